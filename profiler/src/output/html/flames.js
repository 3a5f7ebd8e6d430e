// The flame graph, drawn downwards from the causes.
(() => {
  const ROW = 20, NARROWEST = 0.003, NARROWEST_NAMED = 0.02;
  const [graph, search, language] = ["flame-graph", "search", "language"].map(byId);
  const node = (name, parent, isOwn) => ({ name, parent, isOwn, cause: parent && (parent.cause ?? name), time: 0, children: new Map() });
  let root, focus;

  function build() {
    focus = root = node("all idle time", null);
    for (const [frames, time] of gpus.flatMap((gpu) => gpu[view.language])) {
      let at = root;
      root.time += time;
      for (const frame of frames) {
        if (!at.children.has(frame)) at.children.set(frame, node(text(frame < 0 ? ~frame : frame), at, frame < 0));
        at = at.children.get(frame);
        at.time += time;
      }
    }
    byId("flames").hidden = !root.time;
  }

  const matches = (frame) => view.search && frame.name.toLowerCase().includes(view.search.toLowerCase());
  const matchedTime = (frame) => (matches(frame) ? frame.time : [...frame.children.values()].reduce((sum, child) => sum + matchedTime(child), 0));

  function draw() {
    graph.replaceChildren();
    [search.value, language.value] = [view.search, view.language];
    byId("matched").textContent = view.search && `${percent(matchedTime(root), root.time)} of the idle time matches`;
    let deepest = 0;
    const place = (frame, depth, left, width) => {
      const shade = `color-mix(in srgb, ${colourOf(frame.cause)}, white ${depth === 1 ? 10 : 30 + (depth % 2) * 12}%)`;
      const box = element("button", graph, width > NARROWEST_NAMED ? frame.name : "", {
        top: `${depth * ROW}px`, left: `${100 * left}%`, width: `${100 * width}%`, background: shade,
      });
      const words = `${frame.name}\n${duration(frame.time)}, ${percent(frame.time, root.time)} of the idle time`;
      Object.assign(box, { frame, ariaLabel: words, tabIndex: width > NARROWEST_NAMED ? 0 : -1 });
      for (const [name, isSo] of [["own", frame.isOwn], ["match", matches(frame)], ["dim", view.search && !matches(frame)]]) box.classList.toggle(name, !!isSo);
      box.onclick = () => {
        focus = frame;
        draw();
        [...graph.children].find((each) => each.frame === frame).focus();
      };
      box.onpointermove = (event) => showTip(event, words);
      box.onpointerleave = (event) => showTip(event, null);
      deepest = Math.max(deepest, depth);
    };
    const descend = (frame, depth, left) => {
      place(frame, depth, left, frame.time / focus.time);
      if (frame.time / focus.time < NARROWEST_NAMED && !matchedTime(frame)) return;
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
  watch(["language"], build);
  watch(["language", "search"], draw);
  search.oninput = () => show({ search: search.value });
  language.onchange = () => show({ language: language.value });
})();
