// Draws the content that a report carries, or that live.js fetches.
"use strict";

const CONFIG = { responsive: true, displaylogo: false, showTips: false, modeBarButtons: [["toImage", "resetScale2d"]] };

const DARK = matchMedia("screen and (prefers-color-scheme: dark)");
const charts = document.getElementById("charts");
let drawn = null;

// Plotly would take a swipe for a zoom. A tap still reaches it, as a click.
charts.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
DARK.addEventListener("change", () => drawn && draw(drawn));

// A colour stands under a key such as "fillcolor", or second in a step of a colour scale. It may end in an opacity.
function themed(spec) {
  const colours = DARK.matches ? JSON.parse(charts.dataset.dark) : {};
  const swap = (key, value) =>
    typeof value === "string" && /color$|^1$/.test(key) ? value.replace(/^#\w{6}/, (one) => colours[one] ?? one) : value;
  return JSON.parse(JSON.stringify(spec, swap));
}

function append(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// Charts keep their elements from one refresh to the next, and with them the reader's zoom.
function arrange(sections) {
  const outline = JSON.stringify(sections.map((section) => [section.absent, section.charts.map(({ id }) => id)]));
  if (charts.dataset.outline === outline) return;
  charts.dataset.outline = outline;
  charts.querySelectorAll(".plot").forEach((plot) => Plotly.purge(plot));
  charts.replaceChildren();
  for (const section of sections) {
    if (section.title) append(charts, "h2", { textContent: section.title });
    const grid = append(charts, "div", { className: "grid" });
    for (const chart of section.charts) {
      const figure = append(grid, "figure", { id: chart.id });
      figure.classList.toggle("wide", chart.wide);
      const caption = append(figure, "figcaption");
      append(caption, "h3");
      append(caption, "p");
      append(figure, "div", { className: "plot" });
      append(figure, "div", { className: "figures" });
    }
    for (const text of section.absent) append(charts, "p", { className: "note", textContent: text });
  }
}

async function draw(content) {
  arrange((drawn = content).sections);
  for (const chart of content.sections.flatMap((section) => section.charts)) {
    const figure = document.getElementById(chart.id);
    figure.querySelector("h3").textContent = chart.title;
    figure.querySelector("p").innerHTML = chart.caption; // escaped by the server, as the overview is
    const figures = figure.querySelector(".figures");
    const scrollTop = figures.querySelector(".rows")?.scrollTop;
    figures.innerHTML = chart.table;
    figures.querySelector(".rows")?.scrollTo({ top: scrollTop });
    const plot = figure.querySelector(".plot");
    const { height, ...layout } = chart.layout;
    plot.style.height = `${height}px`;
    const uirevision = layout.yaxis.title.text;
    await Plotly.react(plot, themed(chart.data), themed({ ...layout, uirevision, template: content.template }), CONFIG);
  }
  document.body.dataset.drawn = Number(document.body.dataset.drawn ?? 0) + 1;
}

const carried = document.getElementById("content");
if (carried) draw(JSON.parse(carried.textContent));
