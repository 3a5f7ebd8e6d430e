// Says what the chosen step, stall or other idle time waited for.
const causesOf = ({ causes, idle }) => causes.filter((cause) => cause[2] * 200 >= idle).map(([name, , time]) => `${name} ${percent(time, idle)}`).join(", ");

// The stalls that the report lists are known exactly, even where the timeline has merged gaps.
const listedStalls = gpus.flatMap((gpu, number) => gpu.stalls.map(([[start, end], cause, chain]) => (
  { gpu: number, start, end, isStall: true, idle: end - start, cause: data.causes[cause], chain }
))).sort((a, b) => b.idle - a.idle);

function idleAt(gpu, time) {
  const listed = listedStalls.find((stall) => stall.gpu === gpu && stall.start <= time && time < stall.end);
  const [slice] = slicesIn(gpus[gpu], time, time + 1);
  if (!listed) return slice;
  const same = slice?.isStall ? slice : { causes: [[...listed.cause, listed.idle]], idle: listed.idle };
  return { ...same, start: listed.start, end: listed.end, isStall: true, path: [listed.chain, same.path?.[1] ?? []] };
}

function describeIdle(gpu, idle) {
  const [length, basis] = [duration(idle.end - idle.start), isInferred(gpu, idle) ? ", inferred from NVML" : ""];
  return idle.isStall ? `a stall of ${length} at ${moment(idle.start)}${basis}` : `${duration(idle.idle)} idle within ${length} at ${moment(idle.start)}${basis}`;
}

function describeStep(gpu, at) {
  const { steps } = gpu, basis = isInferred(gpu, { start: steps.start[at], end: steps.end[at] }) ? ", inferred from NVML" : "";
  return `step ${steps.number(at)} at ${moment(steps.start[at])} took ${duration(steps.time(at))}, of which ${duration(steps.idle[at])} idle${basis}`;
}

function chosenSpan() {
  if (view.step === null) return view.at === null ? null : idleAt(view.gpu, view.at);
  const { steps } = gpus[view.gpu];
  return { start: steps.start[stepIndex()], end: steps.end[stepIndex()] };
}

watch(["gpu", "step", "at"], () => {
  const [box, gpu, span] = [byId("chain"), gpus[view.gpu], gpus.length && chosenSpan()];
  box.replaceChildren();
  if (!span) return;
  let idle = span;
  if (view.step === null) {
    element("b", box, `${gpu.name}: ${describeIdle(gpu, idle)}`);
    element("span", box, ` · ${causesOf(idle)}`).className = "faint";
  } else {
    element("b", box, `${gpu.name}: ${describeStep(gpu, stepIndex())}`);
    const times = data.parts.map(() => 0), [first, last] = within(gpu.parts, span.start, span.end);
    for (let at = first; at < last; at++) times[gpu.parts.kind[at]] += gpu.parts.end[at] - gpu.parts.start[at];
    const parts = times.flatMap((time, kind) => (time ? [`${data.parts[kind][0]} ${duration(time)}`] : []));
    if (parts.length > 1) element("span", box, ` · ${parts.join(", ")}`).className = "faint";
    const inside = (slice) => (slice.idle * (Math.min(slice.end, span.end) - Math.max(slice.start, span.start))) / (slice.end - slice.start || 1);
    [idle] = slicesIn(gpu, span.start, span.end).filter((slice) => slice.path).sort((a, b) => inside(b) - inside(a));
    if (idle) element("div", box, `Largest: ${describeIdle(gpu, idle)} · ${causesOf(idle)}`);
  }
  box.style.borderColor = idle?.causes[0]?.[1] ?? "";
  const [chain, stack] = idle?.path ?? [[], []], list = element("ol", box);
  for (const link of chain) element("li", list, text(link));
  if (stack.length) element("div", box, `Stack: ${stack.map(text).join(" ‹ ")}`).className = "faint";
});
