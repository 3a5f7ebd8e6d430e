"use strict";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
document.getElementById("theme").onclick = () => {
  const style = document.documentElement.style;
  style.colorScheme = (style.colorScheme ? style.colorScheme === "dark" : prefersDark.matches) ? "light" : "dark";
  dispatchEvent(new Event("resize"));
};
prefersDark.onchange = () => dispatchEvent(new Event("resize"));
