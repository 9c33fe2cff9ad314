// Watches the cluster, and lets the panels poll only while the node can answer them.

/** @import { Overview, Status } from "./api.js" */

import * as account from "../panels/account.js";
import * as accounts from "../panels/accounts.js";
import * as audit from "../panels/audit.js";
import * as bans from "../panels/bans.js";
import * as check from "../panels/check.js";
import * as highlights from "../panels/highlights.js";
import * as members from "../panels/members.js";
import * as policy from "../panels/policy.js";
import * as spending from "../panels/spending.js";
import * as tokens from "../panels/tokens.js";
import * as traffic from "../panels/traffic.js";
import * as versions from "../panels/versions.js";
import * as api from "./api.js";
import * as gate from "./gate.js";
import * as health from "./health.js";
import { History } from "./history.js";
import { Poll } from "./poll.js";

const lists = [accounts, bans, versions, tokens, audit].map(({ list }) => list);
const history = new History();
/** @type {Overview | undefined} */
let last;

const watch = new Poll(1000, async () => {
  try {
    // In turn, so that a node that wants a token turns only one call away.
    const overview = await api.overview();
    const status = await api.status();
    const outline = policy.isCurrent(status) ? undefined : await api.outline();
    return () => {
      if (outline) {
        policy.draw(outline, Date.parse(overview.at));
        check.offer(outline);
      }
      draw(status, overview);
    };
  } catch (error) {
    return () => fail(error);
  }
});

/**
 * @param {Status} status
 * @param {Overview} overview
 */
function draw(status, overview) {
  const now = Date.parse(overview.at);
  last = overview;
  history.add(overview);
  gate.open(status.token);
  check.allowCharging(status.token.role === "admin");
  health.draw(status, overview, history);
  traffic.draw(history, now);
  members.draw(overview, history);
  policy.confirm(status.has_quorum ? now : undefined);
  if (status.has_quorum) {
    highlights.follow(now);
    account.follow(now);
    spending.follow(now, status);
    for (const list of lists) {
      list.follow(now);
    }
  } else {
    pause("this node has no quorum");
  }
}

/** @param {unknown} error */
function fail(error) {
  if (!(error instanceof api.Failure)) {
    throw error;
  }
  pause(error.message);
  if (error.status === 401 || error.status === 403) {
    watch.turn(false);
    health.clear();
    gate.ask(error.status);
    return;
  }
  if (error.code === "no_quorum") {
    health.drawUnchecked(last);
  } else {
    health.drawGone(last);
  }
  traffic.panel.fail(error.message);
  members.panel.fail(error.message);
  policy.confirm(undefined);
}

/** @param {string} why */
function pause(why) {
  highlights.pause(why);
  account.pause(why);
  spending.pause(why);
  for (const list of lists) {
    list.pause(why);
  }
}

// A hidden tab asks nothing, so what it shows on its return is old until the next answer.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) {
    const why = "the tab was hidden";
    pause(why);
    health.clear();
    traffic.panel.fail(why);
    members.panel.fail(why);
  }
});

gate.start(() => watch.turn(true));
watch.turn(true);
