// The three lists that one call gives: nearest quotas, refusing keys, reservations.

/** @import { Highlights, Usage } from "../scripts/api.js" */

import * as api from "../scripts/api.js";
import { html } from "../scripts/dom.js";
import * as format from "../scripts/format.js";
import { Poll } from "../scripts/poll.js";
import {
  empty,
  foot,
  meter,
  Panel,
  share,
  small,
  subject,
  subjectButton,
  table,
} from "../scripts/widgets.js";
import * as policy from "./policy.js";

/** A large ledger is walked less often than it is asked for. Past this age, the lists say so. */
const FRESH_MS = 15_000;

const nearest = new Panel("nearest");
const refusing = new Panel("refusing");
const reservations = new Panel("reservations");
const panels = [nearest, refusing, reservations];

let now = 0;
/** @type {number | undefined} */
let walkedAt;

const poll = new Poll(5000, async () => {
  try {
    const found = await api.highlights();
    return () => draw(found);
  } catch (error) {
    return () => fail(error instanceof Error ? error.message : String(error));
  }
});

/** @param {number} time Cluster time. */
export function follow(time) {
  now = time;
  poll.turn(true);
  for (const panel of panels) {
    panel.redraw();
  }
  markIfOld();
}

/** @param {string} why */
export function pause(why) {
  poll.turn(false);
  fail(why);
}

/** @param {string} why */
function fail(why) {
  for (const panel of panels) {
    panel.fail(why);
  }
}

function markIfOld() {
  for (const panel of panels) {
    if (walkedAt !== undefined && now - walkedAt > FRESH_MS) {
      panel.mark(true);
    }
  }
}

/** @param {Highlights} found */
function draw(found) {
  walkedAt = Date.parse(found.at);
  const caption = `As of ${format.clock(walkedAt)}`;
  nearest.show(walkedAt, () => drawNearest(found), caption);
  refusing.show(walkedAt, () => drawRefusing(found), caption);
  reservations.show(walkedAt, () => drawReservations(found), caption);
  markIfOld();
}

/** @param {Usage} usage */
function identity({ name, keys, window_ms }) {
  return JSON.stringify([name, keys, window_ms]);
}

/** @param {Highlights} found */
function drawNearest({ nearest: all, totals }) {
  if (all.length === 0) {
    return [empty("No quota that has a limit has been used in its present period.")];
  }
  const [shown, more] = nearest.fold(all, `Show the nearest ${all.length}`);
  const rows = shown.map((usage) => ({
    key: identity(usage),
    cells: [
      [subjectButton(usage.keys), small(usage.name, policy.limit(usage.name)?.shadow && ", in shadow")],
      [
        meter(usage),
        small(format.usedOf(usage), usage.reset_at && ` · resets ${format.until(usage.reset_at, now)}`),
      ],
      share(usage),
    ],
  }));
  const passed = `${format.count(totals.from_80)} at or past the 80% mark, ${format.count(totals.from_95)} at or past 95%`;
  return [
    table([["Account", "main"], ["Used"], ["Share", "number slim"]], rows),
    foot(html("span", {}, passed), more),
  ];
}

/** @param {Usage} usage */
function roomAgain({ kind, reset_at }) {
  if (reset_at) {
    return format.until(reset_at, now);
  }
  return kind === "quota" ? "on a refund" : "on a release";
}

/** @param {Highlights} found */
function drawRefusing({ refusing: all, totals }) {
  if (all.length === 0) {
    return [empty("Nothing was refused in the last minute.")];
  }
  const [shown, more] = refusing.fold(all, `Show ${all.length}`);
  const rows = shown.map((usage) => ({
    key: identity(usage),
    cells: [
      subjectButton(usage.keys),
      [
        usage.name,
        usage.window_ms !== undefined && `, over ${format.exactly(usage.window_ms)}`,
        small(format.usedOf(usage), ` at ${format.clock(Date.parse(usage.refused_at))}`),
      ],
      roomAgain(usage),
    ],
  }));
  const total = `${format.plural(totals.refusing, "counter")} refused a request in the last minute`;
  return [
    table(
      [
        ["Key", "main"],
        ["Limit", "main"],
        ["Resets", "number"],
      ],
      rows,
    ),
    foot(html("span", {}, total), more),
  ];
}

/** @param {Highlights} found */
function drawReservations({ reservations: all, totals }) {
  if (all.length === 0) {
    return [empty("No reservation is open.")];
  }
  const [shown, more] = reservations.fold(all, `Show the oldest ${all.length}`);
  const rows = shown.map(({ id, operation, keys, units, amounts, expires_at }) => ({
    key: id,
    cells: [
      [
        subject(keys),
        small(`${operation} · `, html("code", {}, id)),
        amounts && small(format.amounts(amounts)),
      ],
      format.count(units),
      format.until(expires_at, now),
    ],
  }));
  const total = `${format.count(totals.reservations)} open, oldest first`;
  return [
    table([["Held for"], ["Units", "number slim"], ["Expires", "number slim"]], rows),
    foot(html("span", {}, total), more),
  ];
}
