// What the page is showing. The address holds it, so that a link opens on the same thing.
// `step` is a step's number, and `at` is a moment within a stall or other idle time.
const wholeRun = { from: 0, to: Math.max(data.length, 100) };
const firstView = { gpu: 0, step: null, at: null, ...wholeRun, search: "", language: "python" };
const view = { ...firstView }, watchers = [];
const TIMES = ["at", "from", "to"];

// Calls `draw` whenever one of the keys changes, and when the window or its colours do.
const watch = (keys, draw) => watchers.push({ keys, draw });

function redraw(changed) {
  for (const { keys, draw } of watchers) if (!changed || keys.some((key) => changed.includes(key))) draw();
}

function range(from, length) {
  const kept = Math.min(Math.max(length, 100), wholeRun.to), start = Math.max(0, Math.min(from, wholeRun.to - kept));
  return { from: start, to: start + kept };
}

let addressTimer;
function show(change) {
  const changed = Object.keys(change).filter((key) => view[key] !== change[key]);
  Object.assign(view, change);
  redraw(changed);
  const isSet = (key) => key === "gpu" || view[key] !== firstView[key];
  const pairs = Object.keys(view).filter(isSet).map((key) => [key, TIMES.includes(key) ? (view[key] / 1e6).toFixed(6) : view[key]]);
  // Browsers limit how often an address may change, and a notebook's frame has none.
  clearTimeout(addressTimer);
  if (location.protocol !== "about:") addressTimer = setTimeout(() => history.replaceState(null, "", `#${new URLSearchParams(pairs)}`), 50);
}

function stepView(gpu, index) {
  const { steps } = gpus[gpu], at = Math.max(0, Math.min(index, steps.length - 1)), length = steps.end[at] - steps.start[at];
  return steps.length ? { gpu, step: steps.number(at), at: null, ...range(steps.start[at] - length / 2, 2 * length) } : {};
}

const idleView = (gpu, { start, end }) => ({ gpu, step: null, at: (start + end) / 2, ...range(start - 2 * (end - start), 5 * (end - start)) });
const stepIndex = () => Math.floor(view.step / gpus[view.gpu].stride);

function followAddress(hash = location.hash) {
  const given = new URLSearchParams(hash.slice(1));
  const number = (key) => (given.get(key) && Number.isFinite(+given.get(key)) ? given.get(key) * (TIMES.includes(key) ? 1e6 : 1) : null);
  const gpu = gpus[number("gpu")] ? number("gpu") : 0, [step, from, to] = ["step", "from", "to"].map(number);
  Object.assign(view, firstView, { gpu, at: number("at"), search: given.get("search") ?? "" });
  if (given.get("language") === "native") view.language = "native";
  if (step !== null && gpus.length) Object.assign(view, stepView(gpu, Math.floor(step / gpus[gpu].stride)));
  if ((from ?? to) !== null) Object.assign(view, range(from ?? 0, (to ?? wholeRun.to) - (from ?? 0)));
  redraw();
  if ((view.step ?? view.at) !== null) byId("timeline").scrollIntoView({ block: "nearest" });
}

addEventListener("hashchange", () => followAddress());
addEventListener("resize", () => redraw());
// In a notebook's frame, such a link would load the notebook.
for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.onclick = (event) => {
    event.preventDefault();
    followAddress(link.getAttribute("href"));
    show({});
  };
}
