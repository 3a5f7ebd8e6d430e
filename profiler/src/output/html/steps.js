// Each step's time over the run, coloured by its largest cause.
(() => {
  const [box, choice] = [byId("step-plot"), byId("step-gpu")], HEALTHY = ["healthy", "#8b94a3"], REACH = 24;
  const stepping = [...gpus.keys()].filter((number) => gpus[number].steps.length);
  if (!stepping.length) return void (byId("steps").hidden = true);
  for (const number of stepping) element("option", choice, gpus[number].name).value = number;
  choice.hidden = stepping.length < 2;
  choice.onchange = () => show({ gpu: +choice.value, step: null, at: null });
  const shown = () => (stepping.includes(view.gpu) ? view.gpu : stepping[0]);
  let plot;

  function nearest({ offsetX, offsetY }) {
    const { steps } = gpus[shown()], [first, last] = within(steps, ...[-REACH, REACH].map((by) => plot.posToVal(offsetX + by, "x") * 1e6));
    const distance = (at) => Math.hypot(plot.valToPos(steps.start[at] / 1e6, "x") - offsetX, plot.valToPos(steps.time(at) / 1e3, "y") - offsetY);
    let best = null;
    for (let at = first; at < last; at++) if (best === null || distance(at) < distance(best)) best = at;
    return best;
  }

  function shade({ ctx, bbox }, { startup, evaluations }) {
    for (const [colour, span] of [["ground", startup], ...evaluations.map((span) => ["evaluation", span])]) {
      const [left, right] = span.map((time) => plot.valToPos(time / 1e6, "x", true));
      ctx.fillStyle = (shade[colour] ??= themed(colour));
      ctx.fillRect(left, bbox.top, right - left, bbox.height);
    }
  }

  function mark() {
    const { steps } = gpus[shown()], ring = plot.over.querySelector(".ring"), at = stepIndex();
    ring.hidden = view.step === null;
    if (!ring.hidden) Object.assign(ring.style, { left: `${plot.valToPos(steps.start[at] / 1e6, "x")}px`, top: `${plot.valToPos(steps.time(at) / 1e3, "y")}px` });
  }

  function draw() {
    const gpu = gpus[(choice.value = shown())], { steps } = gpu, causes = [...new Set(steps.cause)].sort((a, b) => a - b);
    const [faint, line, size] = [themed("faint"), themed("line"), steps.length > 2000 ? 3 : 6];
    const axis = (unit, more) => ({
      stroke: faint, grid: { stroke: line, width: 1 }, ticks: { show: false }, font: "11px system-ui, sans-serif", values: (_, ticks) => ticks.map(unit), ...more,
    });
    const series = causes.map((cause) => {
      const [, colour] = data.causes[cause] ?? HEALTHY;
      return { paths: () => null, points: { show: true, size, width: 0, fill: colour, stroke: colour } };
    });
    const times = causes.map((cause) => Array.from(steps.cause, (its, at) => (its === cause ? steps.time(at) / 1e3 : null)));
    plot?.destroy();
    shade.ground = shade.evaluation = null;
    plot = new uPlot({
      width: box.clientWidth, height: 200, legend: { show: false }, series: [{}, ...series],
      cursor: { x: false, y: false, points: { show: false }, drag: { setScale: false, dist: 6 } },
      scales: { x: { time: false, range: [0, wholeRun.to / 1e6] }, y: { range: (_, least, most) => [0, most * 1.08] } },
      axes: [axis((time) => `${time} s`, { size: 26 }), axis((time) => (time ? duration(time * 1e3) : "0"), { size: 56 })],
      hooks: {
        drawClear: [(made) => shade(made, gpu)],
        draw: [mark],
        setSelect: [({ select: { left, width } }) => {
          const [from, to] = [left, left + width].map((x) => plot.posToVal(x, "x") * 1e6);
          if (width) show(range(from, to - from));
        }],
      },
    }, [Array.from(steps.start, (start) => start / 1e6), ...times], box);
    element("i", plot.over).className = "ring";
    plot.over.onpointermove = (event) => showTip(event, nearest(event) !== null && describeStep(gpu, nearest(event)));
    plot.over.onpointerleave = (event) => showTip(event, null);
    plot.over.onclick = (event) => nearest(event) !== null && show(stepView(shown(), nearest(event)));
    const stages = [["start-up", "var(--ground)", gpu.startup[1] > gpu.startup[0]], ["evaluation", "var(--evaluation)", gpu.evaluations.length]];
    legend("step-legend", [...causes.map((cause) => data.causes[cause] ?? HEALTHY), ...stages.filter((stage) => stage[2])]);
    if (gpu.stride > 1) element("span", byId("step-legend"), `(each point is the slowest of ${gpu.stride} steps)`);
  }
  watch(["gpu"], draw);
  watch(["step"], () => plot.status && mark());

  byId("slowest-step").onclick = () => {
    const { steps } = gpus[shown()];
    show(stepView(shown(), steps.start.reduce((best, _, at) => (steps.time(at) > steps.time(best) ? at : best), 0)));
  };
  box.onkeydown = (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by) show(stepView(shown(), view.step === null ? 0 : stepIndex() + by));
  };
})();
