// Names come from the job, so they only ever go into the page as text. Times are microseconds.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const text = (id) => data.strings[id];
const colourOf = (name) => data.causes.find((cause) => cause[0] === name)?.[1] ?? "#8b94a3";

function element(tag, parent, content = "", style = {}) {
  const made = parent.appendChild(document.createElement(tag));
  made.textContent = content;
  Object.assign(made.style, style);
  return made;
}

// A canvas can't read the style sheet's variables.
function themed(name) {
  const probe = element("i", document.body, "", { color: `var(--${name})` });
  const colour = getComputedStyle(probe).color;
  probe.remove();
  return colour;
}

function legend(id, entries) {
  byId(id).replaceChildren();
  for (const [name, background] of entries) {
    const entry = element("span", byId(id));
    element("i", entry, "", { background: background ?? "var(--ground)" });
    entry.append(name);
  }
}

function duration(microseconds) {
  const [value, unit] = microseconds < 995 ? [microseconds, "µs"]
    : microseconds < 995e3 ? [microseconds / 1e3, "ms"] : [microseconds / 1e6, "s"];
  return `${value.toFixed(value < 9.95 || (unit === "s" && value < 99.95) ? 1 : 0)} ${unit}`;
}

const moment = (microseconds) => `${(microseconds / 1e6).toFixed(1)} s`;
const percent = (part, whole) => `${Math.round((100 * part) / (whole || 1))}%`;

function showTip(event, words) {
  const tip = byId("tip");
  tip.hidden = !words;
  if (!words) return;
  tip.textContent = words;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
}

// A track is sorted, disjoint spans, as columns: `start`, `end`, and any others.
function track(rows, ...names) {
  const width = 2 + names.length, length = rows.length / width, made = { length };
  for (const name of ["start", "end", ...names]) made[name] = new Float64Array(length);
  for (let row = 0, reached = 0; row < length; row++) {
    made.start[row] = reached + rows[row * width];
    made.end[row] = reached = made.start[row] + rows[row * width + 1];
  }
  names.forEach((name, column) => {
    const values = made[name];
    for (let row = 0; row < length; row++) values[row] = rows[row * width + 2 + column];
  });
  return made;
}

// The first index of those that reach into a span, and the one after the last.
function within({ start, end, length }, from, to) {
  const first = (isPast) => {
    let [low, high] = [0, length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (isPast(middle)) high = middle;
      else low = middle + 1;
    }
    return low;
  };
  return [first((at) => end[at] > from), first((at) => start[at] >= to)];
}

const gpus = data.gpus.map((gpu) => {
  const slices = { length: gpu.slices.length, start: gpu.slices.map((row) => row[0]), end: gpu.slices.map((row) => Math.max(row[1], row[0] + 1)) };
  const steps = track(gpu.steps, "offset", "evaluating", "idle", "cause");
  steps.number = (at) => at * gpu.stride + steps.offset[at];
  steps.time = (at) => steps.end[at] - steps.start[at] - steps.evaluating[at];
  const recording = data.recordings[gpu.recording];
  return { ...gpu, rows: gpu.slices, slices, steps, parts: track(gpu.parts, "kind"), name: recording ? `${gpu.label} of ${recording}` : gpu.label };
});

function sliceOf(gpu, at) {
  const [start, end, path, isStall, ...rest] = gpu.rows[at], causes = [];
  for (let each = 0; each < rest.length; each += 2) causes.push([...data.causes[rest[each]], rest[each + 1]]);
  return { start, end, isStall, causes, idle: causes.reduce((sum, cause) => sum + cause[2], 0), path: gpu.paths[path] };
}

function slicesIn(gpu, from, to) {
  const [first, last] = within(gpu.slices, from, to);
  return Array.from({ length: Math.max(last - first, 0) }, (_, at) => sliceOf(gpu, first + at));
}

const isInferred = (gpu, { start, end }) => gpu.inferred.some(([from, to]) => from < end && start < to);

for (const bar of document.querySelectorAll("[data-cause]")) bar.style.background = colourOf(bar.dataset.cause);
