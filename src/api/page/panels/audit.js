// The audit trail, newest first: who changed what, from what to what.

/** @import { AuditEntry } from "../scripts/api.js" */
/** @import { Child } from "../scripts/dom.js" */

import * as api from "../scripts/api.js";
import { html } from "../scripts/dom.js";
import * as format from "../scripts/format.js";
import { List } from "../scripts/list.js";
import { empty, small, table, userText } from "../scripts/widgets.js";

/**
 * @typedef {Omit<AuditEntry, "before" | "after"> & {lines: string[], total: number}} Row
 * @typedef {{cursor: string | undefined, rows: Row[], next: string | null}} Page
 */

const ROWS = 10;
/** An entry with more lines than this folds them away. */
const OPEN_LINES = 3;
const MOST_LINES = 100;
/** The entry's time, token and target say these. */
const TOLD_ELSEWHERE = /^(created_at$|created_by$|keys\.)/;

/** @type {Page | undefined} */
let page;
/**
 * The id of the newest entry when that was fetched.
 * @type {string | undefined}
 */
let newest;

/** @type {List<Page>} */
export const list = new List("audit", 5000, ask, draw);

/**
 * An entry may hold every setting of a policy, so a page is fetched again only once the trail has grown.
 * Even an old one is then, since an erasure changes it.
 * @param {string | undefined} cursor
 * @returns {Promise<Page>}
 */
async function ask(cursor) {
  if (page && page.cursor === cursor && newest !== undefined) {
    const later = await api.audit("oldest", newest, 1).catch(() => undefined);
    if (later?.entries.length === 0) {
      return page;
    }
  }
  const head = cursor === undefined ? undefined : await api.audit("newest", undefined, 1);
  const found = await api.audit("newest", cursor, ROWS);
  newest = (head ?? found).entries[0]?.id;
  page = { cursor, rows: found.entries.map(toRow), next: found.has_more ? found.next_cursor : null };
  return page;
}

/**
 * @param {AuditEntry} entry
 * @returns {Row}
 */
function toRow({ before, after, ...rest }) {
  /** @param {AuditEntry["before"]} value */
  const fields = (value) =>
    new Map(
      rest.action === "policy.set"
        ? [...flatten({ version: value?.version }, ""), ...settings(value?.settings)]
        : flatten(value, "").filter(([field]) => !TOLD_ELSEWHERE.test(field)),
    );
  const [old, now] = [fields(before), fields(after)];
  const changed = [...new Set([...old.keys(), ...now.keys()])].filter((it) => old.get(it) !== now.get(it));
  const lines = changed.slice(0, MOST_LINES).map((field) => {
    if (before === null) {
      return `${field}: ${now.get(field)}`;
    }
    return after === null
      ? `${field} was ${old.get(field)}`
      : `${field}: ${old.get(field) ?? "none"} → ${now.get(field) ?? "none"}`;
  });
  return { ...rest, lines, total: changed.length };
}

/**
 * A member of one of a policy's sets, such as a route, is a field with no value.
 * @param {unknown} tables
 * @returns {[string, string][]}
 */
function settings(tables) {
  return flatten(tables, "").map(([field, value]) => [field, value || "present"]);
}

/**
 * Each value that is set, by a path such as `overrides.monthly`.
 * @param {unknown} value
 * @param {string} path
 * @returns {[string, string][]}
 */
function flatten(value, path) {
  if (value === null || value === undefined) {
    return [];
  }
  if (typeof value !== "object" || Array.isArray(value)) {
    return [[path || "value", typeof value === "string" ? value : JSON.stringify(value)]];
  }
  return Object.entries(value).flatMap(([name, inner]) => flatten(inner, path ? `${path}.${name}` : name));
}

/**
 * @param {Page} found
 * @returns {Child[]}
 */
function draw({ rows, next }) {
  const drawn = rows.map((row) => ({
    key: row.id,
    cells: [
      [userText(row.token), small(format.moment(Date.parse(row.at)))],
      [row.action, small(userText(row.target))],
      drawChange(row),
    ],
  }));
  return [
    rows.length === 0
      ? empty("Nothing has been changed.")
      : table([["By"], ["Action"], ["Change", "half"]], drawn),
    list.foot(rows.length > 1 ? "Newest first" : "", next, ["Newer", "Older"]),
  ];
}

/** @param {Row} row */
function drawChange({ lines, total }) {
  const rest = lines.slice(OPEN_LINES).map(userText);
  return [
    ...lines.slice(0, OPEN_LINES).map(userText),
    rest.length > 0 &&
      html(
        "details",
        {},
        html("summary", { class: "small" }, `${format.count(total - OPEN_LINES)} more`),
        ...rest,
        total > lines.length && small("The rest is in: quorate audit --json"),
      ),
  ];
}
