// Keeps a live page up to date: the present in any tab, and the charts while they can be seen.
"use strict";

const FORMAT = 2;
const ASK_EVERY_MS = 500;
const PATIENCE_MS = 3000;
const REDRAW_MS = 2000;
const MARKS = { alarm: "⚠ ", ended: "✓ ", plain: "" };
const UNITS = [["days", 86400], ["h", 3600], ["min", 60]];

let present = { name: "", notices: [], unheard: {} };
let heardMs = Date.now();
let [announced, shown, drawing, redrawAtMs] = ["", "", Promise.resolve(), 0];

// It runs in a worker, whose timers are held up neither by a background tab nor by a slow chart.
async function keepAsking(url, everyMs, patienceMs) {
  for (;;) {
    try {
      const reply = await fetch(url, { signal: AbortSignal.timeout(patienceMs) });
      postMessage({ news: await reply.json(), atMs: Date.now() });
    } catch (error) {
      postMessage({ silence: error.name === "TypeError" ? "gone" : "hangs" });
    }
    await new Promise((resolve) => setTimeout(resolve, everyMs));
  }
}

// The server says how old each thing was as it answered, and only this browser's clock counts on from there.
function showAges() {
  for (const element of document.querySelectorAll("[data-age]")) {
    const seconds = Number(element.dataset.age) + Math.max(0, Date.now() - heardMs) / 1000;
    const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
    element.textContent = `${Math.floor(seconds / size)}\u00a0${unit} ago`;
  }
}

function announce(notices) {
  const header = document.getElementById("notices");
  header.replaceChildren();
  for (const { tone, title, text, age_s } of notices) {
    const line = append(header, "p", { className: tone });
    append(line, "b", { textContent: MARKS[tone] + title });
    line.append(` ${text} `);
    if (age_s !== undefined) append(line, "span").dataset.age = age_s;
  }
  const headline = notices.filter(({ tone }) => tone !== "plain").map(({ tone, title }) => MARKS[tone] + title);
  const title = [...new Set(headline), present.name, "rtpace"].filter(Boolean).join(" · ");
  if (announced !== title) document.getElementById("spoken").textContent = headline.join(" ");
  document.title = announced = title;
  showAges();
}

function hear({ data: { news, atMs, silence } }) {
  if (present.last) return;
  document.body.classList.toggle("unheard", Boolean(silence));
  if (silence) {
    const title = silence === "gone" ? "Page server gone" : "Page server not answering";
    const text = `${present.unheard[silence] ?? ""} This page shows how things stood`;
    return announce([{ tone: "alarm", title, text, age_s: 0 }, ...present.notices.filter(({ tone }) => tone !== "plain")]);
  }
  if (news.format !== FORMAT) return location.reload();
  [present, heardMs] = [news, atMs];
  document.getElementById("present").innerHTML = present.html; // escaped by the server
  announce(present.notices);
  if (present.last) asker.terminate();
  // The charts cost the watched machine something, so a hidden tab asks only for the last ones.
  if (present.last || (!document.hidden && performance.now() >= redrawAtMs)) {
    redrawAtMs = Infinity;
    const text = fetch("content.json").then((reply) => (reply.ok ? reply.text() : ""), () => "");
    drawing = drawing.then(() => text).then(redraw).catch(console.error);
    drawing.then(() => (redrawAtMs = performance.now() + REDRAW_MS));
  }
}

async function redraw(text) {
  if (!text || text === shown) return;
  const content = JSON.parse((shown = text));
  document.getElementById("overview").innerHTML = content.overview;
  await draw(content);
}

const asking = `(${keepAsking})(${JSON.stringify(`${new URL("present.json", location)}`)}, ${ASK_EVERY_MS}, ${PATIENCE_MS})`;
const asker = new Worker(URL.createObjectURL(new Blob([asking], { type: "text/javascript" })));
asker.onmessage = hear;
setInterval(showAges, 250);
