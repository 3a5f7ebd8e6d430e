// Each GPU's steps and idle time over the threads' lanes, on one zoomable axis.
(() => {
  if (!gpus.length) return void (byId("timeline").hidden = true);
  const AXIS = 22, LANE = 17, STEPS = 14, GPU = gpus.length > 4 ? 28 : 46, MOST_LISTED = 5;
  const [gpuCanvas, laneCanvas, laneBox] = ["gpus", "lanes", "lane-box"].map(byId);

  // Several recordings get a heading each.
  function stack(items, top, rowsOf) {
    const rows = items.flatMap((item, at) => {
      const heading = item.recording !== items[at - 1]?.recording && data.recordings[item.recording];
      return [...(heading ? [{ heading, height: LANE }] : []), ...rowsOf(item, at)];
    });
    for (const row of rows) [row.top, top] = [top, top + row.height];
    return { rows, height: top };
  }
  const upper = stack(gpus, AXIS, (gpu, number) => [...(gpu.steps.length ? [{ gpu, number, isSteps: true, height: STEPS }] : []), { gpu, number, height: GPU }]);
  const lower = stack(data.lanes, 0, (lane) => [{ lane, runs: track(lane.runs, "kind"), height: LANE }]);

  let labels = 0, width = 1;
  const xOf = (time) => labels + ((time - view.from) / (view.to - view.from)) * width;
  const timeAt = (x) => view.from + ((x - labels) / width) * (view.to - view.from);

  // Each column of pixels stacks the colours in it, so that shares are true at any zoom.
  // `each` tells of every span in view: its index, a kind, and the share of it that the kind takes up.
  function paint(pen, spans, kinds, top, height, each) {
    const shares = [], scale = width / (view.to - view.from), [first, last] = within(spans, view.from, view.to);
    const add = (at, kind, share) => {
      const [left, right] = [Math.max((spans.start[at] - view.from) * scale, 0), Math.min((spans.end[at] - view.from) * scale, width)];
      const columns = (shares[kind] ??= new Float32Array(width));
      for (let x = Math.floor(left); x < right; x++) columns[x] += share * (Math.min(x + 1, right) - Math.max(x, left));
    };
    for (let at = first; at < last; at++) each(at, add);
    const filled = new Float32Array(width);
    shares.forEach((columns, kind) => {
      if (!kinds[kind][1]) return;
      pen.fillStyle = kinds[kind][1];
      for (let x = 0; x < width; x++) {
        const share = Math.min(columns[x], 1 - filled[x]);
        if (share > 0.004) pen.fillRect(labels + x, top + height * (1 - (filled[x] += share)), 1, height * share);
      }
    });
  }

  function prepare(canvas, height) {
    canvas.style.height = `${height}px`;
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, height * devicePixelRatio];
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.textBaseline = "middle";
    return pen;
  }

  function band(pen, colour, [start, end], top, height, least = 0) {
    const [left, right] = [Math.max(xOf(start), labels), Math.min(xOf(end), labels + width)];
    pen.fillStyle = colour;
    if (right >= left) pen.fillRect(left, top, Math.max(right - left, least), height);
  }

  function write(pen, words, x, y, colour, font, room = labels - 8 - x) {
    [pen.fillStyle, pen.font] = [colour, `${font} system-ui, sans-serif`];
    pen.fillText(words, x, y, room);
  }

  function hatching(pen) {
    const tile = Object.assign(document.createElement("canvas"), { width: 6, height: 6 }), brush = tile.getContext("2d");
    brush.fillStyle = themed("card");
    for (let at = 0; at < 12; at++) brush.fillRect((6 - (at >> 1) + (at & 1)) % 6, at >> 1, 1, 1);
    return pen.createPattern(tile, "repeat");
  }

  function drawSteps(pen, { gpu: { steps, parts, startup, evaluations }, top }, { ink, faint, ground }) {
    write(pen, "steps", 12, top + 6, faint, "12px");
    for (const [name, span] of [["start-up", startup], ...evaluations.map((span) => ["evaluation", span])]) {
      band(pen, ground, span, top, STEPS - 2);
      const [left, right] = [Math.max(xOf(span[0]), labels), Math.min(xOf(span[1]), labels + width)];
      if (right - left > 64) write(pen, name, left + 4, top + 6, faint, "11px", 60);
    }
    paint(pen, parts, data.parts, top, STEPS - 2, (at, add) => add(at, parts.kind[at], 1));
    const [first, last] = within(steps, view.from, view.to);
    if ((last - first) * 6 < width) for (let at = first; at < last; at++) band(pen, ink, [steps.end[at], steps.end[at]], top, STEPS - 2, 1);
  }

  function drawGpus(inks) {
    const pen = prepare(gpuCanvas, upper.height), stripes = hatching(pen), chosen = chosenSpan();
    const rough = ((view.to - view.from) * 100) / width, decade = 10 ** Math.floor(Math.log10(rough));
    const tick = [1, 2, 5, 10].map((each) => each * decade).find((each) => each >= rough);
    for (let time = Math.ceil(view.from / tick) * tick; time < view.to; time += tick) {
      write(pen, `${(time / 1e6).toFixed(Math.max(0, 6 - Math.floor(Math.log10(tick))))} s`, xOf(time) + 4, 9, inks.faint, "11px", 90);
      pen.fillRect(xOf(time), 4, 1, AXIS - 7);
    }
    for (const row of upper.rows) {
      const { gpu, top } = row;
      if (row.heading) write(pen, row.heading, 0, top + 8, inks.ink, "12px", labels + width);
      else if (row.isSteps) drawSteps(pen, row, inks);
      else {
        write(pen, gpu.label, 0, top + 0.45 * GPU, inks.ink, "600 13px");
        band(pen, inks.ground, gpu.window, top, GPU - 4);
        paint(pen, gpu.slices, data.causes, top, GPU - 4, (at, add) => {
          const slice = gpu.rows[at];
          for (let each = 4; each < slice.length; each += 2) add(at, slice[each], slice[each + 1] / (slice[1] - slice[0] || 1));
        });
        for (const span of gpu.inferred) band(pen, stripes, span, top, GPU - 4);
        if (chosen && row.number === view.gpu) band(pen, inks.ink, [chosen.start, chosen.end], top + GPU - 4, 3, 3);
      }
    }
  }

  // Only the rows that are scrolled into view.
  function drawLanes({ ink, faint, ground, glow }) {
    const pen = prepare(laneCanvas, lower.height), chosen = chosenSpan();
    const isInView = ({ top }) => top + LANE > laneBox.scrollTop && top < laneBox.scrollTop + laneBox.clientHeight;
    for (const { heading, lane, runs, top } of lower.rows.filter(isInView)) {
      if (heading) write(pen, heading, 0, top + 8, ink, "600 12px", labels + width);
      if (!runs?.length) continue;
      write(pen, lane.label, lane.isMain ? 0 : 12, top + 8, lane.isMain ? ink : faint, "12px");
      band(pen, ground, [runs.start[0], runs.end.at(-1)], top, LANE - 3);
      paint(pen, runs, data.states, top, LANE - 3, (at, add) => add(at, runs.kind[at], 1));
    }
    if (chosen) for (const edge of [chosen.start, chosen.end]) band(pen, glow, [edge, edge], 0, lower.height, 1);
  }

  const inks = () => ({ ink: themed("ink"), faint: themed("faint"), ground: themed("ground"), glow: themed("ink") });
  laneBox.onscroll = () => drawLanes(inks());
  watch(["gpu", "step", "at", "from", "to"], () => {
    labels = Math.min(190, Math.round(gpuCanvas.clientWidth * 0.3));
    width = Math.max(gpuCanvas.clientWidth - labels, 1);
    drawGpus(inks());
    drawLanes(inks());
  });

  const zoom = (factor, around = (view.from + view.to) / 2) => show(range(around - (around - view.from) * factor, (view.to - view.from) * factor));
  const move = (time) => show(range(view.from + time, view.to - view.from));
  const moveStep = (by) => show(stepView(view.gpu, view.step === null ? within(gpus[view.gpu].steps, view.from, view.to)[0] : stepIndex() + by));

  const stalls = [...listedStalls, ...gpus.flatMap((gpu, number) => gpu.rows.flatMap(([start, end, , isStall]) => (
    isStall && !gpu.stalls.some(([span]) => span[0] < end && start < span[1]) ? [{ gpu: number, start, end }] : []
  )))].sort((a, b) => b.end - b.start - (a.end - a.start));
  function nextStall() {
    const current = stalls.findIndex(({ gpu, start, end }) => gpu === view.gpu && view.at !== null && start <= view.at && view.at < end);
    const stall = stalls[(current + 1) % stalls.length];
    if (stall) show(idleView(stall.gpu, stall));
  }
  byId("next-stall").hidden = !stalls.length;
  for (const stall of listedStalls.slice(0, MOST_LISTED)) {
    const whose = gpus.length > 1 ? `${gpus[stall.gpu].name}: ` : "";
    if (!byId("stalls").firstChild) element("span", byId("stalls"), "Longest stalls");
    element("button", byId("stalls"), `${whose}${duration(stall.idle)} at ${moment(stall.start)}`).onclick = () => show(idleView(stall.gpu, stall));
  }

  // Gives words for what is under the pointer, and the view that a click leads to.
  function under({ target, offsetX, offsetY }) {
    const row = (target === gpuCanvas ? upper : lower).rows.find(({ top, height }) => top <= offsetY && offsetY < top + height);
    if (!row || row.heading || offsetX < labels) return [];
    const [from, to, time] = [offsetX - 1, offsetX + 1, offsetX].map(timeAt);
    if (row.gpu && !row.isSteps) {
      const [slice] = slicesIn(row.gpu, from, to).sort((a, b) => b.idle - a.idle);
      return slice ? [`${describeIdle(row.gpu, slice)}\n${causesOf(slice)}`, idleView(row.number, slice)] : [];
    }
    const [at, after] = within(row.runs ?? row.gpu.steps, time, time + 1);
    if (at >= after) return [];
    return row.runs ? [`${data.states[row.runs.kind[at]][0]}, ${duration(row.runs.end[at] - row.runs.start[at])}`] : [describeStep(row.gpu, at), stepView(row.number, at)];
  }

  for (const canvas of [gpuCanvas, laneCanvas]) {
    let grip = null;
    canvas.onpointerdown = (event) => (grip = { x: event.offsetX, time: timeAt(event.offsetX), moved: false });
    canvas.onpointermove = (event) => {
      if (event.buttons && grip && (grip.moved ||= Math.abs(event.offsetX - grip.x) > 3)) move(grip.time - timeAt(event.offsetX));
      else showTip(event, under(event)[0]);
    };
    canvas.onpointerleave = (event) => showTip(event, null);
    canvas.onclick = (event) => !grip?.moved && show(under(event)[1] ?? {});
    canvas.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      zoom(Math.exp(Math.max(-60, Math.min(event.deltaY, 60)) / 150), timeAt(event.offsetX));
    };
  }
  const [zoomIn, zoomOut, showAll] = [() => zoom(0.5), () => zoom(2), () => show(wholeRun)];
  const keys = {
    ArrowLeft: () => move((view.from - view.to) / 5), ArrowRight: () => move((view.to - view.from) / 5),
    "+": zoomIn, "=": zoomIn, "-": zoomOut, Home: showAll, n: nextStall, "[": () => moveStep(-1), "]": () => moveStep(1),
  };
  gpuCanvas.onkeydown = (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  };
  for (const [id, action] of [["zoom-in", zoomIn], ["zoom-out", zoomOut], ["zoom-all", showAll], ["next-stall", nextStall]]) byId(id).onclick = action;

  const idle = data.causes.map(() => 0);
  for (const gpu of gpus) for (const slice of gpu.rows) for (let each = 4; each < slice.length; each += 2) idle[slice[each]] += slice[each + 1];
  const ranked = data.causes.map((cause, at) => [...cause, idle[at]]).filter((cause) => cause[2]).sort((a, b) => b[2] - a[2]);
  const inferred = gpus.some((gpu) => gpu.inferred.length) ? [["hatched: inferred from NVML, with no launch watched", "var(--hatching)"]] : [];
  const parts = data.parts.filter((_, kind) => gpus.some((gpu) => gpu.parts.kind.includes(kind)));
  legend("cause-legend", [["busy"], ...ranked, ...inferred, ...parts.map(([name, colour]) => [`step: ${name}`, colour])]);
  legend("state-legend", data.states);
  if (data.lanesLeftOut) element("span", byId("state-legend"), `(quieter threads left out: ${data.lanesLeftOut})`);
})();
