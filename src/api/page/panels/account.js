// The usage, balance and history of one account, or of any keys that were picked from a list.

/** @import { Balance, Keys, PastPeriod, Scheduled, Terms, Usage, Usages } from "../scripts/api.js" */

import * as api from "../scripts/api.js";
import { find, findAs, html, onPress } from "../scripts/dom.js";
import * as format from "../scripts/format.js";
import { Poll } from "../scripts/poll.js";
import {
  empty,
  end,
  foot,
  meter,
  Panel,
  share,
  small,
  subject,
  table,
  userText,
} from "../scripts/widgets.js";
import * as policy from "./policy.js";
import * as spending from "./spending.js";

const panel = new Panel("account");
const field = findAs(HTMLInputElement, "#account-id");

/** @type {Keys | undefined} */
let picked;
/**
 * Why the node cannot be asked, if it cannot.
 * @type {string | undefined}
 */
let hindrance;
let now = 0;

const poll = new Poll(2000, async () => {
  const keys = picked ?? {};
  try {
    const found = await api.usages(keys);
    return () => panel.show(now, () => draw(keys, found));
  } catch (error) {
    return () => panel.fail(error instanceof Error ? error.message : String(error));
  }
});

panel.say("Enter an account, or pick one from a list.");
find("#lookup").addEventListener("submit", (event) => {
  event.preventDefault();
  pick({ account: field.value });
});
onPress(document.body, "data-usage", (keys) => {
  pick(JSON.parse(keys));
  find("#account").focus();
});

/** @param {Keys} keys */
function pick(keys) {
  picked = keys;
  field.value = keys.account ?? "";
  spending.pick(keys.account);
  panel.say("Loading…");
  if (hindrance === undefined) {
    poll.restart();
    poll.turn(true);
  } else {
    panel.fail(hindrance);
  }
}

/** @param {number} time Cluster time. */
export function follow(time) {
  [now, hindrance] = [time, undefined];
  poll.turn(picked !== undefined);
}

/** @param {string} why */
export function pause(why) {
  hindrance = why;
  poll.turn(false);
  if (picked) {
    panel.fail(why);
  }
}

/**
 * @param {Keys} keys
 * @param {Usages} found
 */
function draw(keys, { account, usages }) {
  const terms = account ? describe(account) : "Not a stored account: no plan, one seat";
  const quotas = usages.filter(({ kind }) => kind === "quota");
  const others = usages.filter(({ kind }) => kind !== "quota");
  const isOwn = (/** @type {Usage} */ { name }) => account?.overridden.includes(name) ?? false;
  return [
    html("h3", {}, subject(keys)),
    "account" in keys && small(terms),
    account?.scheduled && drawScheduled(account.scheduled),
    usages.length === 0 && empty("No limit counts by just this."),
    ...[...quotas, ...others].map((usage) => drawUsage(usage, isOwn(usage))),
  ];
}

/** @param {Terms} terms */
function describe({ plan, seats }) {
  return `${plan === null ? "No plan" : `Plan ${plan}`} · ${format.plural(seats, "seat")}`;
}

/** @param {Scheduled} scheduled */
function drawScheduled(scheduled) {
  const { at, also } = scheduled;
  return small(
    `From ${format.moment(Date.parse(at))}, ${format.until(at, now)}: ${describe(scheduled)}`,
    also.length > 0 && ` · new ${also.join(", ").replaceAll("_", " ")}`,
  );
}

/**
 * @param {Usage} usage
 * @param {boolean} isOverridden
 */
function drawUsage(usage, isOverridden) {
  const { name, kind, used, reserved, top_up, past, reset_at, balance, history = [] } = usage;
  const amount = policy.limit(name)?.amount;
  const isQuota = kind === "quota";
  const facts = [
    isQuota && reset_at && `Resets ${format.day(reset_at)}, ${format.until(reset_at, now)}`,
    !isQuota && reset_at && used > 0 && `Resets ${format.until(reset_at, now)}`,
    reserved > 0 && `${format.count(reserved)} reserved`,
    top_up && `${format.count(top_up)} topped up`,
    past && `The share leaves out ${format.count(past)} of earlier grants`,
    isOverridden && "Overridden",
    policy.limit(name)?.shadow && "In shadow",
    policy.limit(name)?.unshared && "At this node alone",
    isQuota && reset_at && history.length === 0 && "No earlier period",
  ].filter(Boolean);
  return html(
    "div",
    { class: "usage", "data-key": name },
    html(
      "div",
      { class: "line" },
      html(
        "span",
        {},
        html("strong", {}, name),
        html("span", { class: "small" }, amount ? ` ${kind} of ${amount}` : ` ${kind}`),
      ),
      html("span", { class: "number" }, `${format.usedOf(usage)} `, share(usage)),
    ),
    meter(usage),
    facts.length > 0 && small(facts.join(" · ")),
    balance && drawBalance(balance, reset_at),
    history.length > 0 && drawHistory(history),
  );
}

/**
 * @param {Balance} balance
 * @param {string | null} periodEnd
 */
function drawBalance({ allowance_used, allowance_remaining, grants, total }, periodEnd) {
  const left = allowance_remaining === null ? "Unlimited" : format.count(allowance_remaining);
  const allowance = {
    key: "allowance",
    cells: ["Allowance", [left, small(`${format.count(allowance_used)} used`)], end(periodEnd, now)],
  };
  const [shown, more] = panel.fold(grants, `Show ${grants.length}`);
  const rows = shown.map(({ id, units, remaining, starts_at, expires_at, note }) => ({
    key: `grant ${id}`,
    cells: [
      [
        id.startsWith("rollover:") ? "Rolled over" : userText(id),
        small(note && userText(note), starts_at && `Starts ${format.until(starts_at, now)}`),
      ],
      [format.count(remaining), small(`of ${format.count(units)}`)],
      end(expires_at, now),
    ],
  }));
  return html(
    "div",
    { class: "balance", "data-key": "balance" },
    table(
      [
        ["Balance", "main"],
        ["Left", "number"],
        ["Ends", "number"],
      ],
      [allowance, ...rows],
    ),
    more && foot(html("span", {}, format.plural(total, "grant")), more),
  );
}

/** @param {PastPeriod[]} periods */
function drawHistory(periods) {
  const rows = periods.map((period) => ({
    key: period.start,
    cells: [format.day(period.start), meter(period), format.usedOf(period)],
  }));
  return table([["Period from"], ["Share"], ["Used", "number main"]], rows);
}
