"use strict";
// Names come from the job, so they only ever go into the page as text.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const text = (id) => data.strings[id];

// A family shares a hue.
const CAUSE_COLOURS = {
  "storage.disk": "#4d9bf0", "storage.network": "#38bdd6", "storage.fuse": "#7f8ff4",
  "storage.object": "#3fc1b0", "storage.cache": "#9cc7f5",
  "pipeline.preprocess": "#f59a3c", "pipeline.handoff": "#c99a6b",
  "pipeline.restart": "#e8c547", "pipeline.wait": "#f7c08a",
  "cpu.contention": "#f06a6a", "cpu.affinity": "#f59393", "cpu.quota": "#e8558d", "cpu.memory": "#d9776a",
  "trainer.compute": "#b08af2", "trainer.launch": "#cdb6f7", "trainer.transfer": "#9a86d6",
  "trainer.gil": "#d77be0", "trainer.gc": "#e5a6ea", "trainer.checkpoint": "#a273d1", "trainer.wait": "#bfa3d4",
  "peer.wait": "#a7c957", "demand.wait": "#8fb8a8",
};
const colourOf = (cause) => CAUSE_COLOURS[cause] ?? "#98a0ad";

function element(tag, parent, content = "", style = {}) {
  const made = parent.appendChild(document.createElement(tag));
  made.textContent = content;
  Object.assign(made.style, style);
  return made;
}

function duration(microseconds) {
  const [value, unit] = microseconds < 995 ? [microseconds, "µs"]
    : microseconds < 995e3 ? [microseconds / 1e3, "ms"] : [microseconds / 1e6, "s"];
  return `${value.toFixed(value < 9.95 ? 1 : 0)} ${unit}`;
}

const percent = (part, whole) => `${Math.round((100 * part) / whole)}%`;

function showTip(event, words) {
  const tip = byId("tip");
  tip.hidden = !words;
  if (!words) return;
  tip.textContent = words;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
}

const isDark = () => {
  const chosen = document.documentElement.style.colorScheme;
  return chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
};
byId("theme").onclick = () => {
  document.documentElement.style.colorScheme = isDark() ? "light" : "dark";
  dispatchEvent(new Event("resize"));
};
matchMedia("(prefers-color-scheme: dark)").onchange = () => dispatchEvent(new Event("resize"));

for (const bar of document.querySelectorAll("[data-cause]")) bar.style.background = colourOf(bar.dataset.cause);
