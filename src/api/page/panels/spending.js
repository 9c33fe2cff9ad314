// What the journal has of one account: its use by day, and its latest charges.

/** @import { Charge, Spending, Status } from "../scripts/api.js" */

import * as api from "../scripts/api.js";
import { bar, ceiling, plot } from "../scripts/chart.js";
import { find, findAs, html, show, svg } from "../scripts/dom.js";
import * as format from "../scripts/format.js";
import { Poll } from "../scripts/poll.js";
import { empty, foot, Panel, small, subject, table, userText } from "../scripts/widgets.js";

/** @typedef {{date: string, units: number | undefined}} Day Without units if the journal cannot tell. */

const DAYS = 31;
const DAY_MS = 86_400_000;
/** A busy account takes the node long to add up, so the page rests this many times as long. */
const REST = 20;

const daily = new Panel("daily");
const charges = new Panel("charges");
const panels = [daily, charges];
const quotas = findAs(HTMLSelectElement, "#quota");

/** @type {string | undefined} */
let account;
/**
 * Why the node cannot be asked, if it cannot.
 * @type {string | undefined}
 */
let hindrance;
/** @type {Status["journal"]} */
let journal;
let now = 0;

const poll = new Poll(5000, ask, REST);

quotas.addEventListener("change", () => daily.redraw());

async function ask() {
  const id = account ?? "";
  try {
    const found = await api.spending(id);
    return () => {
      daily.show(now, () => drawDays(id, found));
      charges.show(now, () => drawCharges(id, found));
    };
  } catch (error) {
    return () => fail(error instanceof Error ? error.message : String(error));
  }
}

/** @param {string | undefined} id Without one, the panels are hidden. */
export function pick(id) {
  account = id;
  find("#daily").hidden = id === undefined;
  find("#charges").hidden = id === undefined;
  poll.turn(false);
  say("Loading…");
  if (hindrance === undefined) {
    resume();
  } else {
    fail(hindrance);
  }
}

/**
 * @param {number} time Cluster time.
 * @param {Status} status
 */
export function follow(time, status) {
  [now, journal, hindrance] = [time, status.journal, undefined];
  resume();
}

/** @param {string} why */
export function pause(why) {
  hindrance = why;
  poll.turn(false);
  fail(why);
}

function resume() {
  poll.turn(account !== undefined && journal?.enabled === true);
  // What it still holds from before it was turned off would make the days since look idle.
  if (!journal?.enabled) {
    say(journal ? "The policy has turned the journal off." : "The cluster keeps no journal until format 2.");
  }
}

/** @param {string} text */
function say(text) {
  offer([]);
  for (const panel of panels) {
    panel.say(text);
  }
}

/** @param {string} why */
function fail(why) {
  for (const panel of panels) {
    panel.fail(why);
  }
}

/**
 * Lets the reader choose among quotas, whose units do not add up, and gives the chosen one.
 * @param {string[]} names
 */
function offer(names) {
  const chosen = names.includes(quotas.value) ? quotas.value : names[0];
  show(quotas, ...names.map((name) => html("option", { value: name, "data-key": name }, name)));
  if (quotas.value !== chosen) {
    quotas.value = chosen ?? "";
  }
  quotas.hidden = names.length < 2;
  find("#daily details").hidden = chosen === undefined;
  return chosen;
}

/** @param {Spending} found */
function nothing({ days }) {
  if (days.length === 0) {
    return empty("The journal cannot give the whole of today.");
  }
  return empty(days.length === 1 ? "No charge today." : `No charge in the last ${days.length} days.`);
}

/**
 * @param {string} id
 * @param {Spending} found
 */
function drawDays(id, found) {
  const name = offer([...new Set(found.days.flatMap(({ quotas }) => Object.keys(quotas)))].sort());
  const today = found.days.at(-1);
  if (name === undefined || today === undefined) {
    return [nothing(found)];
  }
  const known = new Map(
    found.days.map(({ date, quotas }) => [date, Object.hasOwn(quotas, name) ? quotas[name] : 0]),
  );
  const days = Array.from({ length: DAYS }, (_, index) => {
    const date = new Date(Date.parse(today.date) - (DAYS - 1 - index) * DAY_MS).toISOString().slice(0, 10);
    return { date, units: known.get(date) };
  });
  const rows = days.flatMap(({ date, units }) =>
    units ? { key: date, cells: [format.day(date), format.count(units)] } : [],
  );
  show(find("#daily-figures"), table([["Day"], [name, "number"]], rows.reverse()));

  const total = days.reduce((sum, { units }) => sum + (units ?? 0), 0);
  const span = known.size === 1 ? "today" : `in the last ${known.size} days`;
  const summary = `${format.plural(total, "unit")} of ${name} ${span}`;
  // Before its first charge the journal may have been off, and an empty day proves nothing.
  const oldest = Date.parse(journal?.oldest_at ?? "");
  const isYoung = now - oldest < DAYS * DAY_MS;
  return [
    html("h3", {}, subject({ account: id })),
    chart(summary, days),
    foot(
      html("span", {}, summary),
      known.size < DAYS && html("span", {}, "The journal cannot give the shaded days."),
      known.size === DAYS && isYoung && html("span", {}, `The journal begins at ${format.moment(oldest)}.`),
    ),
  ];
}

/**
 * @param {string} label
 * @param {Day[]} days
 */
function chart(label, days) {
  const top = ceiling(Math.max(...days.map(({ units }) => Math.abs(units ?? 0))));
  // A day may give back more than it charged.
  const bottom = days.some(({ units }) => (units ?? 0) < 0) ? -top : 0;
  const zero = bottom < 0 ? 50 : 0;
  const bars = days.map(({ date, units }, index) => {
    const title = `${format.day(date)}: ${units === undefined ? "not known" : format.count(units)}`;
    const height = units ? Math.max(1, (100 * Math.abs(units)) / (top - bottom)) : 0;
    const about = { title, isPartial: units === undefined };
    return bar(
      index,
      DAYS,
      about,
      (units ?? 0) < 0 ? ["returned", zero - height, height] : ["charged", zero, height],
    );
  });
  const dates = days.filter((_, index) => index % ((DAYS - 1) / 2) === 0).map(({ date }) => format.day(date));
  return plot(label, [bottom, top], dates, svg("g", {}, ...bars));
}

/**
 * @param {string} id
 * @param {Spending} found
 */
function drawCharges(id, found) {
  if (found.latest.length === 0) {
    return [nothing(found)];
  }
  const [shown, more] = charges.fold(found.latest, `Show the latest ${found.latest.length}`);
  const rows = shown.map((charge) => ({ key: charge.id, cells: [describe(charge), units(charge)] }));
  return [
    html("h3", {}, subject({ account: id })),
    table([["Charge"], ["Units", "number main"]], rows),
    foot(html("span", {}, "Newest first"), more),
  ];
}

/** @param {Charge} charge */
function describe({ type, operation, at, keys, labels }) {
  const { account: _, ...others } = keys;
  const labelled = Object.entries(labels).map(([name, value]) => `${name}: ${value}`);
  return [
    operation === null ? type : `${operation} · ${type}`,
    small(
      format.moment(Date.parse(at)),
      Object.keys(others).length > 0 && subject(others),
      labelled.length > 0 && userText(labelled.join(", ")),
    ),
  ];
}

/** @param {Charge} charge */
function units({ quotas, uncharged = {} }) {
  return [
    ...Object.entries(quotas).map(([name, units]) =>
      html("div", {}, format.count(units), html("span", { class: "small" }, ` ${name}`)),
    ),
    ...Object.entries(uncharged).map(([name, units]) =>
      small(`${format.count(units)} over ${name}, not charged`),
    ),
  ];
}
