// The top of the page: whether the cluster works, in a word, and what is wrong if it does not.

/** @import { Overview, Status } from "./api.js" */
/** @import { History } from "./history.js" */
/** @import { Tone } from "./widgets.js" */

import { find, html, show } from "./dom.js";
import * as format from "./format.js";
import { badge, notice } from "./widgets.js";

const NAMES = new Intl.ListFormat("en");

/**
 * @param {Status} status
 * @param {Overview} overview
 * @param {History} history
 */
export function draw(status, overview, history) {
  const version = html("span", { class: "version" }, ` · version ${status.version}`);
  show(find("#served-by"), status.node, version);
  show(find("#pulse"), status.has_quorum ? badge("good", "Live") : badge("bad", "No quorum"));
  sound(`Quorate · ${status.node}`, status.has_quorum ? undefined : trouble(status, overview));
  show(find("#notices"), ...notices(status, overview));
  show(find("#tiles"), ...tiles(status, overview, history));
}

/**
 * The node that served the page does not answer.
 * @param {Overview | undefined} last What it last said.
 */
export function drawGone(last) {
  const others = last?.members.map(({ name }) => name).filter((name) => name !== last.node) ?? [];
  const stale = last
    ? `The figures below are stale: they are from ${format.clock(Date.parse(last.at))}. `
    : "";
  const elsewhere =
    others.length > 0 ? ` The cluster may be well: ${NAMES.format(others)} can show it too.` : "";
  show(find("#pulse"), badge("bad", "Offline"));
  sound("Quorate", [
    `${last?.node ?? "The node"}, which served this page, does not answer.`,
    `${stale}The page keeps trying.${elsewhere}`,
  ]);
  drawUnknown();
}

/**
 * With no quorum, a node cannot know whether an issued token has been revoked, and tells it nothing.
 * @param {Overview | undefined} last What it last said.
 */
export function drawUnchecked(last) {
  show(find("#pulse"), badge("bad", "No quorum"));
  sound("Quorate", [
    `${last?.node ?? "The node"}, which served this page, has no quorum.`,
    "It answers 503 to every check, and cannot verify your token. The page keeps trying. Another node may have a quorum, and an admin token of the node's flags shows more.",
  ]);
  drawUnknown();
}

function drawUnknown() {
  show(find("#notices"));
  const titles = ["Quorum", "Leader", "Admitted", "Refused"];
  show(find("#tiles"), ...titles.map((title) => tile(title, "Unknown", "No answer")));
}

export function clear() {
  show(find("#pulse"));
  sound("Quorate", undefined);
}

/**
 * @param {string} title
 * @param {[string, string] | undefined} alarm A headline, and what it means.
 */
function sound(title, alarm) {
  document.title = alarm ? `${alarm[0]} ${title}` : title;
  show(find("#alarm"), alarm && html("p", {}, html("strong", {}, alarm[0]), ` ${alarm[1]}`));
}

/**
 * Why the node cannot decide.
 * @param {Status} status
 * @param {Overview} overview
 * @returns {[string, string]}
 */
function trouble({ node, role }, { leader, members }) {
  const effect = `${node} answers 503 to every check`;
  if (role === "forming") {
    return ["The cluster has not formed yet.", `Until all its members are up, ${effect}.`];
  }
  if (role === "joining") {
    return [`${node} is not a member yet.`, `Until it is added, ${effect}. Its log has the command.`];
  }
  if (leader !== null && leader !== node) {
    return [`${node} cannot decide.`, `${leader} leads with a quorum, but until it catches up, ${effect}.`];
  }
  const voters = members.filter(({ voter }) => voter);
  const heard = voters.filter(({ report }) => report).length;
  const needed = Math.floor(voters.length / 2) + 1;
  const cause =
    heard < needed
      ? `${node} hears from ${heard} of ${voters.length} voters, itself included, and needs ${needed}. Until more return`
      : "Enough voters answer, but none leads. Until one does";
  // From here, a node that is cut off cannot be told from a majority that is down.
  const doubt =
    voters.length - heard >= needed ? " If the others are up and reach each other, they still decide." : "";
  return ["The quorum is lost.", `${cause}, ${effect}.${doubt}`];
}

/**
 * @param {Status} status
 * @param {Overview} overview
 */
function notices(status, overview) {
  const { has_quorum, leap, notify, policy_version, records } = status;
  const silent = overview.members.filter(({ report }) => !report).map(({ name }) => name);
  const cause = notify?.last_error ? ` The last error: ${notify.last_error}` : "";
  return [
    has_quorum &&
      silent.length > 0 &&
      notice(
        "warn",
        `${NAMES.format(silent)} ${silent.length === 1 ? "does" : "do"} not answer.`,
        "The cluster still has a quorum, and decides as usual.",
      ),
    notify?.unreachable &&
      notice(
        "bad",
        "The webhook receiver is unreachable.",
        `It will get what waits when it returns: ${format.plural(notify.waiting, "event")}.${cause}`,
      ),
    (records.total >= records.max * 0.9 || records.bytes >= records.max_bytes * 0.9) &&
      notice(
        "warn",
        "The ledger is nearly full.",
        `It holds ${format.count(records.total)} of ${format.plural(records.max, "record")}, and ${Math.floor((100 * records.bytes) / records.max_bytes)}% of its bytes. The accounts that hold the most are the first to get a 503.`,
      ),
    ...records.largest
      .filter(({ percent }) => percent >= 25)
      .map(({ keys, tag, percent, cap, limit }) =>
        notice(
          "warn",
          `${Object.entries(keys).flat().join(" ")} holds ${percent}% of ${limit ? `${limit}'s ` : ""}${cap}.`,
          `Past its share it alone is refused. Its tag in alerts is ${tag}.`,
        ),
      ),
    has_quorum &&
      policy_version === 0 &&
      notice("warn", "The cluster has no policy.", "Give it one with: quorate policy apply FILE"),
    has_quorum && pendingFormat(status, overview),
    leap?.undoable_until &&
      notice(
        "warn",
        `Cluster time leapt from ${leap.from} to ${leap.to}.`,
        `After a stop of that length, all is well. If the clocks are wrong, put them right before they show ${leap.undoable_until}, and the leap is undone.`,
      ),
  ];
}

/**
 * @param {Status} status
 * @param {Overview} overview
 */
function pendingFormat({ members }, { format: { active, newest, held_by } }) {
  if (active >= newest || held_by.length === 0) {
    return undefined;
  }
  const causes = members
    .filter(({ name }) => held_by.includes(name))
    .map(({ name, newest_format, hold_format }) => {
      if (hold_format !== undefined && hold_format < newest) {
        return `${name} runs with --hold-format ${hold_format}`;
      }
      return newest_format !== null && newest_format < newest
        ? `${name} has a build that knows only format ${newest_format}`
        : `${name} does not answer`;
    });
  return notice("warn", `The move to format ${newest} is pending.`, `${NAMES.format(causes)}.`);
}

/**
 * @param {Status} status
 * @param {Overview} overview
 * @param {History} history
 */
function tiles(status, { leader, members }, history) {
  const voters = members.filter(({ voter }) => voter);
  const heard = voters.filter(({ report }) => report).length;
  const answering = `${heard} of ${format.plural(voters.length, "voter")} answering`;
  const term = members.find(({ name }) => name === leader)?.report?.term;
  const { admitted, refused, missing } = history.lately();
  const whose = missing.length > 0 ? `Without ${NAMES.format(missing)}` : "Across the cluster";
  const refusedShare = refused > 0 ? (100 * refused) / (admitted + refused) : 0;
  return [
    status.has_quorum || (leader !== null && leader !== status.node)
      ? tile("Quorum", "Held", answering, heard === voters.length ? "good" : "warn")
      : tile("Quorum", "Lost", answering, "bad"),
    leader === null ? tile("Leader", "None", "Out of reach", "bad") : tile("Leader", leader, `Term ${term}`),
    tile("Admitted", perSecond(admitted), whose),
    tile("Refused", perSecond(refused), `${format.rate(refusedShare)}% of requests`),
  ];
}

/** @param {number} rate */
function perSecond(rate) {
  return html("span", {}, format.rate(rate), html("span", { class: "unit" }, " /s"));
}

/**
 * @param {string} title
 * @param {string | Element} figure
 * @param {string} note
 * @param {Tone} tone
 */
function tile(title, figure, note, tone = "") {
  return html(
    "div",
    { class: `card ${tone}`, "data-key": title },
    html("dt", {}, title),
    html("dd", { class: "figure" }, figure),
    html("dd", { class: "note" }, note),
  );
}
