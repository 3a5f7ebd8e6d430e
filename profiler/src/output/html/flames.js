// The flame graph, drawn downwards from the causes.
(() => {
  const ROW = 20, NARROWEST = 0.003, NARROWEST_PARENT = 0.025;
  const node = (name, parent) => ({ name, parent, time: 0, children: new Map() });
  const root = node("all idle time", null);
  for (const [frames, time] of data.gpus.flatMap((gpu) => gpu.stacks)) {
    let at = root;
    root.time += time;
    for (const frame of frames) {
      if (!at.children.has(frame)) at.children.set(frame, node(text(frame), at));
      at = at.children.get(frame);
      at.cause = at.parent.cause ?? at.name;
      at.time += time;
    }
  }
  if (!root.time) return void (byId("flames").hidden = true);

  function draw(focus) {
    const graph = byId("flame-graph");
    graph.replaceChildren();
    let deepest = 0;
    const place = (frame, depth, left, width) => {
      const shade = `color-mix(in srgb, ${colourOf(frame.cause)}, white ${depth === 1 ? 0 : 22 + (depth % 2) * 14}%)`;
      const box = element("div", graph, width > 0.02 ? frame.name : "", {
        top: `${depth * ROW}px`, left: `${100 * left}%`, width: `${100 * width}%`, background: shade,
      });
      if (width <= 0.02) box.style.padding = 0;
      box.onclick = () => draw(frame);
      box.onpointermove = (event) => showTip(event, `${frame.name}\n${duration(frame.time)}, ${percent(frame.time, root.time)} of the idle time`);
      box.onpointerleave = (event) => showTip(event, null);
      deepest = Math.max(deepest, depth);
    };
    const descend = (frame, depth, left) => {
      place(frame, depth, left, frame.time / focus.time);
      if (frame.time / focus.time < NARROWEST_PARENT) return;
      for (const child of [...frame.children.values()].sort((a, b) => b.time - a.time)) {
        if (child.time / focus.time >= NARROWEST) descend(child, depth + 1, left);
        left += child.time / focus.time;
      }
    };
    const above = [];
    for (let frame = focus.parent; frame; frame = frame.parent) above.unshift(frame);
    above.forEach((frame, depth) => place(frame, depth, 0, 1));
    descend(focus, above.length, 0);
    graph.style.height = `${(deepest + 1) * ROW}px`;
  }
  draw(root);
})();
