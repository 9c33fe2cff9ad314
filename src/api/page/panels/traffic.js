// The chart of admissions and refusals, summed over all members.

/** @import { History, Rates } from "../scripts/history.js" */

import { bar, ceiling, plot } from "../scripts/chart.js";
import { find, findAs, html, svg } from "../scripts/dom.js";
import * as format from "../scripts/format.js";
import { Panel } from "../scripts/widgets.js";

/** So a bar has as many seconds as the chart has minutes. */
const BARS = 60;

export const panel = new Panel("traffic");
find("#span").addEventListener("change", () => panel.redraw());

/**
 * @param {History} history
 * @param {number} now
 */
export function draw(history, now) {
  panel.show(now, () => chart(history, Number(findAs(HTMLInputElement, "#span :checked").value)));
}

/**
 * @param {History} history
 * @param {number} minutes
 */
function chart(history, minutes) {
  // Bars begin on whole multiples, so that a finished one never changes.
  const first = (Math.ceil(history.end / minutes) - BARS) * minutes;
  const bars = Array.from({ length: BARS }, (_, index) => {
    const from = first + index * minutes;
    const to = Math.min(from + minutes, history.end);
    return { ...history.rates(from, to), from };
  });
  const top = ceiling(Math.max(...bars.map(({ admitted, refused }) => admitted + refused)));
  const whole = history.rates(first, history.end);
  const [admitted, refused] = [whole.admitted, whole.refused].map((rate) =>
    format.count(Math.round(rate * (history.end - first))),
  );
  const handovers = history.handovers.filter(({ at }) => at / 1000 >= first);
  /** @param {number} ms */
  const across = (ms) => Math.min(100, (100 * (ms / 1000 - first)) / (BARS * minutes));

  const label = `${admitted} admitted and ${refused} refused in the last ${format.plural(minutes, "minute")}`;
  const times = [0, 0.5, 1].map((part) => format.clock(1000 * (first + part * BARS * minutes)));
  return [
    plot(
      label,
      [0, top],
      times,
      svg("g", {}, ...bars.map((rates, index) => drawBar(rates, index, top))),
      ...handovers.map(({ at, to }) => handover(across(at), to)),
    ),
    html(
      "div",
      { class: "foot legend" },
      html("span", { class: "admitted" }, `${admitted} admitted`),
      html("span", { class: "refused" }, `${refused} refused`),
      whole.missing.length > 0 && html("span", {}, `No figures from ${whole.missing.join(", ")}`),
    ),
  ];
}

/**
 * @param {Rates & {from: number}} rates
 * @param {number} index
 * @param {number} top
 */
function drawBar({ admitted, refused, missing, from }, index, top) {
  const [low, high] = [(100 * admitted) / top, (100 * refused) / top];
  const figures = `${format.rate(admitted)} admitted and ${format.rate(refused)} refused a second`;
  const about = { title: `${format.clock(from * 1000)}: ${figures}`, isPartial: missing.length > 0 };
  return bar(index, BARS, about, ["admitted", 0, low], ["refused", low, high]);
}

/**
 * @param {number} percent Of the width.
 * @param {string} leader
 */
function handover(percent, leader) {
  const x = `${percent}%`;
  return svg(
    "g",
    {},
    svg("line", { class: "handover", x1: x, x2: x, y2: "100%" }),
    svg("text", { x, y: -3, "text-anchor": percent > 50 ? "end" : "start" }, `${leader} leads`),
  );
}
