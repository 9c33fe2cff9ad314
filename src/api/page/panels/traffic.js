// The chart of admissions and refusals, summed over all members.

/** @import { History, Rates } from "../scripts/history.js" */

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
 * A round number that is at least `most`, and whose half is whole.
 * @param {number} most
 */
function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  const rounds = [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].map((step) => step * power);
  return rounds.find((round) => round >= most && round % 2 === 0) ?? 10 * power;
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
  const picture = svg(
    "svg",
    { class: "chart", role: "img", "aria-label": label },
    svg("g", {}, ...[0, 0.5, 1].flatMap((part) => rule(part, top))),
    svg("g", {}, ...bars.map((rates, index) => bar(rates, index, top))),
    svg("g", {}, ...timeLabels(first, BARS * minutes)),
    ...handovers.map(({ at, to }) => handover(across(at), to)),
  );
  return [
    html("div", { class: "plot" }, picture),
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
function bar({ admitted, refused, missing, from }, index, top) {
  const slot = 100 / BARS;
  const [low, high] = [(100 * admitted) / top, (100 * refused) / top];
  const column = { x: `${(index + 0.12) * slot}%`, width: `${0.76 * slot}%` };
  const figures = `${format.rate(admitted)} admitted and ${format.rate(refused)} refused a second`;
  return svg(
    "g",
    { class: missing.length > 0 && "partial" },
    svg("title", {}, `${format.clock(from * 1000)}: ${figures}`),
    svg("rect", { class: "slot", x: `${index * slot}%`, width: `${slot}%`, height: "100%" }),
    svg("rect", { ...column, class: "admitted", y: `${100 - low}%`, height: `${low}%` }),
    svg("rect", { ...column, class: "refused", y: `${100 - low - high}%`, height: `${high}%` }),
  );
}

/**
 * @param {number} part Of the height.
 * @param {number} top
 */
function rule(part, top) {
  const y = `${100 - 100 * part}%`;
  return [
    svg("line", { class: "rule", x2: "100%", y1: y, y2: y }),
    svg("text", { x: -6, y, dy: 4, "text-anchor": "end" }, format.compact(part * top)),
  ];
}

/**
 * @param {number} first
 * @param {number} seconds
 */
function timeLabels(first, seconds) {
  return ["start", "middle", "end"].map((anchor, half) => {
    const place = { x: `${50 * half}%`, y: "100%", dy: 17, "text-anchor": anchor };
    return svg("text", place, format.clock(1000 * (first + (half * seconds) / 2)));
  });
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
