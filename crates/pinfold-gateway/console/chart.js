// Verdicts over time, as stacked bars.

import { byId, make } from "./dom.js";

const VERDICTS = ["allow", "ask", "deny"];
const BARS = 60;

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  return element;
}

/** `span` is in milliseconds. `note` follows the legend. */
export function drawChart(decisions, span, note) {
  const step = span / BARS;
  const start = Math.ceil(Date.now() / step) * step - span;
  const bars = Array.from({ length: BARS }, () => ({ allow: 0, ask: 0, deny: 0 }));
  for (const { time, verdict } of decisions) {
    bars[Math.min(BARS - 1, Math.max(0, Math.floor((Date.parse(time) - start) / step)))][verdict] += 1;
  }
  const highest = Math.max(1, ...bars.map((bar) => bar.allow + bar.ask + bar.deny));
  const totals = VERDICTS.map((verdict) => `${bars.reduce((sum, bar) => sum + bar[verdict], 0)} ${verdict}`);
  const label = `Verdicts over time: ${totals.join(", ")}`;
  const chart = shape("svg", { viewBox: `0 0 ${BARS} ${highest}`, preserveAspectRatio: "none", role: "img", "aria-label": label });
  const when = (at) => {
    const day = span > 3_600_000 ? { weekday: "short" } : {};
    return new Date(start + at * step).toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
  };
  bars.forEach((bar, at) => {
    let y = highest;
    for (const verdict of VERDICTS.filter((it) => bar[it])) {
      y -= bar[verdict];
      const part = shape("rect", { class: verdict, x: at + 0.12, y, width: 0.76, height: bar[verdict] });
      part.appendChild(shape("title", {})).textContent = `${when(at)}: ${bar[verdict]} ${verdict}`;
      chart.append(part);
    }
  });
  byId("chart").replaceChildren(chart, make("div", [0, BARS / 2, BARS].map((at) => make("span", when(at)))));
  const badges = totals.map((total, at) => make(`span.badge.${VERDICTS[at]}`, total));
  byId("legend").replaceChildren(...badges, make("span", `The highest bar is ${highest}. ${note}`));
}
