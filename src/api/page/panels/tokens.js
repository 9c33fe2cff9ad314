// The issued tokens. No answer has their secrets.

/** @import { Tokens } from "../scripts/api.js" */
/** @import { Child } from "../scripts/dom.js" */

import * as api from "../scripts/api.js";
import { html } from "../scripts/dom.js";
import * as format from "../scripts/format.js";
import { List } from "../scripts/list.js";
import { badge, empty, end, foot, small, table, userText } from "../scripts/widgets.js";

/** @type {List<Tokens>} */
export const list = new List("tokens", 5000, api.tokens, draw);

/**
 * @param {Tokens} found
 * @param {number} now
 * @returns {Child[]}
 */
function draw({ tokens }, now) {
  if (tokens.length === 0) {
    return [empty("No token has been issued.")];
  }
  const [shown, more] = list.fold(tokens);
  const rows = shown.map(({ name, role, operations, created_at, created_by, expires_at }) => ({
    key: name,
    cells: [
      [userText(name), small(`By ${created_by}`), small(format.moment(Date.parse(created_at)))],
      [role, operations && small(userText(operations.join(", ")))],
      expires_at !== null && Date.parse(expires_at) <= now ? badge("warn", "Expired") : end(expires_at, now),
    ],
  }));
  return [
    table([["Token", "main"], ["Role"], ["Expires", "number"]], rows),
    foot(
      html("span", {}, `${format.plural(tokens.length, "token")}, beside those of the nodes' flags`),
      more,
    ),
  ];
}
