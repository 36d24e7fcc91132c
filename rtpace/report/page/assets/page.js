// Draws the content that a report carries, or keeps fetching it for a live page.
"use strict";

const FORMAT = 1;
const REFRESH_MS = 2000;
const ENDED = "The run has ended, and this is its last state. rtpace report writes it to a file.";
const CONFIG = { responsive: true, displaylogo: false, showTips: false, modeBarButtons: [["toImage", "resetScale2d"]] };

function append(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// Charts keep their elements from one refresh to the next, and with them the reader's zoom.
function arrange(sections) {
  const charts = document.getElementById("charts");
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
  arrange(content.sections);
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
    await Plotly.react(plot, chart.data, { ...layout, uirevision, template: content.template }, CONFIG);
  }
  document.body.dataset.drawn = Number(document.body.dataset.drawn ?? 0) + 1;
}

async function follow() {
  const link = document.getElementById("link");
  let shown = "";
  let heard = null;
  for (;;) {
    // A hidden tab asks for nothing, so that it costs the watched machine nothing.
    if (!document.hidden) {
      const text = await fetch("content.json").then((reply) => (reply.ok ? reply.text() : null)).catch(() => null);
      link.hidden = text !== null;
      if (text === null) {
        link.textContent = `rtpace does not answer. This is how things stood at ${heard?.toLocaleTimeString() ?? "the start"}.`;
      } else {
        heard = new Date();
      }
      if (text !== null && text !== shown) {
        const content = JSON.parse((shown = text));
        if (content.format !== FORMAT) return location.reload();
        document.title = `${content.title} · rtpace`;
        document.getElementById("overview").innerHTML = content.overview;
        await draw(content);
        if (content.last) return Object.assign(link, { hidden: false, textContent: ENDED });
      }
    }
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

const carried = document.getElementById("content");
if (carried) draw(JSON.parse(carried.textContent));
else follow();
