// A bar for each power of two of waiting time.
(() => {
  const MOST = 8, TALLEST = 90;
  const all = gpus.flatMap((gpu) => gpu.histograms.map((each, rank) => ({ ...each, rank, label: gpu.name })));
  byId("latencies").hidden = !all.length;
  for (const { title, buckets, label } of all.sort((a, b) => a.rank - b.rank).slice(0, MOST)) {
    const figure = element("figure", byId("histograms"));
    element("figcaption", figure, `${label}: ${title}`);
    const bars = element("div", figure);
    bars.className = "buckets";
    const most = Math.max(...buckets.map(([, count]) => count));
    buckets.forEach(([bound, count], index) => {
      const bar = element("div", bars, count || "");
      element("i", bar, "", { height: `${1 + (TALLEST * count) / most}px`, background: colourOf("storage.disk") });
      bar.append(buckets.length < 10 || index % 2 ? `≤ ${duration(bound * 1e6)}` : "\u00a0");
    });
  }
})();
