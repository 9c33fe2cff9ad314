// The keys that are banned.

/** @import { Bans } from "../scripts/api.js" */
/** @import { Child } from "../scripts/dom.js" */

import * as api from "../scripts/api.js";
import * as format from "../scripts/format.js";
import { List } from "../scripts/list.js";
import { empty, end, small, subjectButton, table, userText } from "../scripts/widgets.js";

/** @type {List<Bans>} */
export const list = new List("bans", 5000, api.bans, draw);

/**
 * @param {Bans} found
 * @param {number} now
 * @returns {Child[]}
 */
function draw({ bans, next_cursor }, now) {
  const rows = bans.map(({ keys, created_at, expires_at, note }) => ({
    key: JSON.stringify(keys),
    cells: [
      [subjectButton(keys), small(note && userText(note), `Since ${format.moment(Date.parse(created_at))}`)],
      end(expires_at, now),
    ],
  }));
  return [
    rows.length === 0 ? empty("Nothing is banned.") : table([["Keys"], ["Ends", "number main"]], rows),
    list.foot(rows.length > 1 ? "Oldest first" : "", next_cursor),
  ];
}
