// The policy: its limits and operations in outline, and its text.

/** @import { Allowance, Limit, Outline, Status } from "../scripts/api.js" */

import { find, html, show } from "../scripts/dom.js";
import * as format from "../scripts/format.js";
import { empty, foot, Panel, small, table, userText } from "../scripts/widgets.js";

/** A limit may have a thousand values by key. The TOML has the rest. */
const MOST_VALUES = 4;

const panel = new Panel("policy");

/** @type {Outline | undefined} */
let current;
/** @type {Map<string, Limit>} */
let limits = new Map();

/** @param {string} name */
export function limit(name) {
  return limits.get(name);
}

/** @param {Status} status */
export function isCurrent(status) {
  return current?.version === status.policy_version;
}

/**
 * @param {Outline} outline
 * @param {number} now
 */
export function draw(outline, now) {
  current = outline;
  limits = new Map(outline.limits.map((limit) => [limit.name, limit]));
  panel.show(now, () => drawOutline(outline), `Version ${outline.version}`);
  show(find("#policy-text"), outline.text);
}

/** @param {number | undefined} now Cluster time, unless the node may have missed a new policy. */
export function confirm(now) {
  if (now === undefined) {
    panel.mark(true);
  } else {
    panel.renew(now);
  }
}

/** @param {Outline} outline */
function drawOutline({ limits, operations }) {
  if (limits.length + operations.length === 0) {
    return [empty("The cluster has no policy yet.")];
  }
  const [someLimits, moreLimits] = panel.fold(limits, "Show all");
  const [someOperations, moreOperations] = panel.fold(operations, "Show all");
  const limitRows = someLimits.map((limit) => ({
    key: limit.name,
    cells: [[limit.name, small(traits(limit))], allowances(limit), limit.per.join(", ") || "All callers"],
  }));
  const operationRows = someOperations.map(({ name, cost, limits }) => ({
    key: name,
    cells: [name, limits.join(", ") || "None", format.count(cost)],
  }));
  const totals = `${format.plural(limits.length, "limit")} and ${format.plural(operations.length, "operation")}`;
  return [
    table([["Limit", "main"], ["Allows", "main"], ["Per"]], limitRows),
    table([["Operation", "main"], ["Limits"], ["Cost", "number slim"]], operationRows),
    foot(html("span", {}, totals), moreLimits || moreOperations),
  ];
}

/** @param {Limit} limit */
function traits({ kind, optional, shadow, delays, unshared, from_request, rolls_over }) {
  const words = [
    kind,
    optional && "optional",
    shadow && "in shadow",
    delays && "delays",
    unshared && "each node alone",
    from_request && "a request may set it",
    rolls_over && "rolls over",
  ];
  return words.filter(Boolean).join(", ");
}

/** @param {Limit} limit */
function allowances(limit) {
  const value = limit.limit;
  if (typeof value !== "object" || !("by" in value)) {
    return allowance(limit, value);
  }
  const named = Object.entries(value.values);
  const shown = named.slice(0, MOST_VALUES);
  return [
    ...shown.map(([key, own]) =>
      html("div", {}, small(userText(`${value.by}=${key}`)), ...allowance(limit, own)),
    ),
    named.length > shown.length && small(`and ${format.count(named.length - shown.length)} more`),
    value.default !== undefined &&
      html("div", {}, small(`any other ${value.by}`), ...allowance(limit, value.default)),
  ];
}

/**
 * @param {Limit} limit
 * @param {Allowance} value
 */
function allowance({ kind, amount, window_ms, period, from_request }, value) {
  if (typeof value === "string") {
    return ["Unlimited"];
  }
  if (from_request && value === Number.MAX_SAFE_INTEGER) {
    return ["What the request says"];
  }
  const per = {
    rate: `in ${format.exactly(window_ms ?? 0)}`,
    lockout: `failures in ${format.exactly(window_ms ?? 0)}`,
    quota: period === "forever" ? "in all" : `a ${period}`,
    concurrency: "at once",
    size: "bytes",
  }[kind];
  const span = amount === null ? per : `${amount} ${per}`;
  if (typeof value === "number") {
    return [`${format.count(value)} ${span}`];
  }
  const { per_seat, min, max } = value;
  const bounds = [
    min && `at least ${format.count(min)}`,
    max !== undefined && `at most ${format.count(max)}`,
  ];
  return [
    `${format.count(per_seat)} ${span}`,
    small(["for each seat", ...bounds].filter(Boolean).join(", ")),
  ];
}
