// The stored accounts, by id.

/** @import { Accounts } from "../scripts/api.js" */
/** @import { Child } from "../scripts/dom.js" */

import * as api from "../scripts/api.js";
import { find, findAs } from "../scripts/dom.js";
import * as format from "../scripts/format.js";
import { List } from "../scripts/list.js";
import { empty, small, subjectButton, table, userText } from "../scripts/widgets.js";

let filter = { prefix: "", plan: "" };

/** @type {List<Accounts>} */
export const list = new List("accounts", 10_000, (cursor) => api.accounts({ ...filter, cursor }), draw);

find("#account-filter").addEventListener("submit", (event) => {
  event.preventDefault();
  const [prefix, plan] = [findAs(HTMLInputElement, "#prefix"), findAs(HTMLInputElement, "#plan")];
  filter = { prefix: prefix.value, plan: plan.value.trim() };
  list.reset();
});

/**
 * @param {Accounts} found
 * @param {number} now
 * @returns {Child[]}
 */
function draw({ accounts, next_cursor }, now) {
  const rows = accounts.map(({ id, plan, seats, overrides, scheduled }) => ({
    key: id,
    cells: [
      subjectButton({ account: id }),
      [
        plan === null ? "No plan" : userText(plan),
        Object.keys(overrides).length > 0 && small(`Overrides ${Object.keys(overrides).join(", ")}`),
        scheduled && small(`Changes ${format.until(scheduled.at, now)}`),
      ],
      format.count(seats),
    ],
  }));
  const none = filter.prefix || filter.plan ? "No stored account matches." : "No account is stored.";
  return [
    rows.length === 0 ? empty(none) : table([["Account"], ["Plan"], ["Seats", "number slim"]], rows),
    list.foot("An account needs no record to use limits, and is then not listed.", next_cursor),
  ];
}
