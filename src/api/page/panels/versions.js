// The policies that the cluster has had.

/** @import { Versions } from "../scripts/api.js" */
/** @import { Child } from "../scripts/dom.js" */

import * as api from "../scripts/api.js";
import { html } from "../scripts/dom.js";
import * as format from "../scripts/format.js";
import { List } from "../scripts/list.js";
import { badge, empty, foot, small, table, userText } from "../scripts/widgets.js";

/** @type {List<Versions>} */
export const list = new List("versions", 5000, api.versions, draw);

/**
 * @param {Versions} found
 * @returns {Child[]}
 */
function draw({ versions }) {
  if (versions.length === 0) {
    return [empty("The cluster has no policy yet.")];
  }
  const [shown, more] = list.fold(versions);
  const rows = shown.map(({ version, at, token, hash }, index) => {
    const same = versions.find((other) => other.version < version && other.hash === hash);
    return {
      key: String(version),
      cells: [
        [
          `${version} `,
          index === 0 && badge("good", "Running"),
          same && small(`The text of ${same.version}`),
        ],
        at === null ? "Not known" : format.moment(Date.parse(at)),
        token !== null && userText(token),
      ],
    };
  });
  return [
    table([["Version"], ["Applied", "main"], ["By"]], rows),
    foot(html("span", {}, "To go back to one: ", html("code", {}, "quorate policy rollback VERSION")), more),
  ];
}
