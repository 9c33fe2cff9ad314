// What the bar charts share: their scale, rules and labels.

/** @import { Child } from "./dom.js" */

import { html, svg } from "./dom.js";
import * as format from "./format.js";

/**
 * A round number that is at least `most`, and whose half is whole.
 * @param {number} most
 */
export function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  const rounds = [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].map((step) => step * power);
  return rounds.find((round) => round >= most && round % 2 === 0) ?? 10 * power;
}

/**
 * @param {string} label What it shows, for those who cannot see it.
 * @param {[number, number]} scale The values at its bottom and its top. Rules mark them and their middle.
 * @param {string[]} times Of its start, its middle and its end.
 * @param {Child[]} marks
 */
export function plot(label, [bottom, top], times, ...marks) {
  const rules = [0, 0.5, 1].flatMap((part) => {
    const y = `${100 - 100 * part}%`;
    return [
      svg("line", { class: "rule", x2: "100%", y1: y, y2: y }),
      svg("text", { x: -6, y, dy: 4, "text-anchor": "end" }, format.compact(bottom + part * (top - bottom))),
    ];
  });
  const labels = ["start", "middle", "end"].map((anchor, half) =>
    svg("text", { x: `${50 * half}%`, y: "100%", dy: 17, "text-anchor": anchor }, times[half]),
  );
  const attributes = { class: "chart", role: "img", "aria-label": label };
  const picture = svg("svg", attributes, svg("g", {}, ...rules), svg("g", {}, ...labels), ...marks);
  return html("div", { class: "plot" }, picture);
}

/**
 * @param {number} index
 * @param {number} count Of the chart's bars.
 * @param {{title: string, isPartial: boolean}} about One that lacks figures is shaded.
 * @param {[string, number, number][]} parts Each one's class, foot and height, in percent of the chart's.
 */
export function bar(index, count, { title, isPartial }, ...parts) {
  const slot = 100 / count;
  const column = { x: `${(index + 0.12) * slot}%`, width: `${0.76 * slot}%` };
  return svg(
    "g",
    { class: isPartial && "partial" },
    svg("title", {}, title),
    svg("rect", { class: "slot", x: `${index * slot}%`, width: `${slot}%`, height: "100%" }),
    ...parts.map(([series, foot, height]) =>
      svg("rect", { ...column, class: series, y: `${100 - foot - height}%`, height: `${height}%` }),
    ),
  );
}
