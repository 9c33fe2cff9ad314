// Calls to the node that served the page, the token that they carry, and the shapes of the answers.

/**
 * @typedef {Record<string, string>} Keys
 * @typedef {Record<string, number>} Counts
 *
 * @typedef {object} Status
 * @property {string} node
 * @property {string} role
 * @property {string} version
 * @property {{name: string, role: string}} token
 * @property {boolean} has_quorum
 * @property {number} policy_version
 * @property {{total: number, max: number, bytes: number, max_bytes: number,
 *   largest: {keys: Record<string, string>, tag: string, cap: string, limit?: string,
 *   percent: number}[]}} records
 * @property {{enabled: boolean, oldest_at: string | null}} [journal]
 * @property {{waiting: number, dropped: number, failures: number, unreachable: boolean,
 *   last_error?: string | null}} [notify]
 * @property {{name: string, newest_format: number | null, hold_format?: number}[]} members
 * @property {{from: string, to: string, undoable_until: string | null, undone_at: string | null}} [leap]
 *
 * @typedef {object} Member
 * @property {string} name
 * @property {string} address
 * @property {boolean} voter
 * @property {string | null} version
 * @property {number | null} lag
 * @property {{role: string, has_quorum: boolean, term: number, admitted: number[],
 *   refused: number[]} | null} report
 *
 * @typedef {object} Overview
 * @property {string} node
 * @property {string} at
 * @property {string | null} leader
 * @property {string} traffic_from
 * @property {Member[]} members
 * @property {{active: number, newest: number, held_by: string[]}} format
 *
 * @typedef {{limit: number | null, used: number, past?: number}} Level
 * @typedef {Level & {start: string, end: string}} PastPeriod
 * @typedef {Level & {name: string, kind: string, keys: Keys, reserved: number, top_up?: number,
 *   reset_at: string | null, window_ms?: number, history?: PastPeriod[], balance?: Balance}} Usage
 * @typedef {{id: string, operation: string, keys: Keys, units: number, expires_at: string,
 *   amounts?: Counts}} Reservation
 *
 * @typedef {object} Balance
 * @property {number} allowance_used
 * @property {number | null} allowance_remaining
 * @property {{id: string, units: number, remaining: number, starts_at: string | null,
 *   expires_at: string | null, note: string | null}[]} grants
 * @property {number} total
 *
 * @typedef {object} Highlights
 * @property {string} at
 * @property {Usage[]} nearest
 * @property {(Usage & {refused_at: string})[]} refusing
 * @property {Reservation[]} reservations
 * @property {{from_80: number, from_95: number, refusing: number, reservations: number}} totals
 *
 * @typedef {{plan: string | null, seats: number}} Terms
 * @typedef {Terms & {at: string, also: string[]}} Scheduled
 *
 * @typedef {object} Usages
 * @property {(Terms & {overridden: string[], scheduled: Scheduled | null}) | null} account
 * @property {Usage[]} usages
 *
 * @typedef {{id: string, at: string, type: string, operation: string | null, keys: Keys, labels: Keys,
 *   quotas: Counts, uncharged?: Counts}} Charge
 * @typedef {{days: {date: string, quotas: Counts}[], latest: Charge[]}} Spending
 *
 * @typedef {number | string | {per_seat: number, min?: number, max?: number}} Allowance
 * @typedef {{by: string, values: Record<string, Allowance>, default?: Allowance}} ByKey
 *
 * @typedef {object} Limit
 * @property {string} name
 * @property {string} kind
 * @property {Allowance | ByKey} limit
 * @property {string[]} per
 * @property {number | null} window_ms
 * @property {string | null} period
 * @property {boolean} optional
 * @property {boolean} shadow
 * @property {boolean} delays
 * @property {boolean} unshared
 * @property {string | null} amount
 * @property {boolean} from_request
 * @property {boolean} rolls_over
 *
 * @typedef {object} Outline
 * @property {number} version
 * @property {Limit[]} limits
 * @property {{name: string, cost: number, limits: string[]}[]} operations
 * @property {{name: string, default: number | null}[]} amounts
 * @property {string[]} secret_keys
 * @property {string} text
 *
 * @typedef {{id: string, plan: string | null, seats: number, overrides: Record<string, unknown>,
 *   scheduled?: {at: string} | null}} Account
 * @typedef {{accounts: Account[], next_cursor: string | null}} Accounts
 * @typedef {{keys: Keys, created_at: string, expires_at: string | null, note: string | null}} Ban
 * @typedef {{bans: Ban[], next_cursor: string | null}} Bans
 * @typedef {{name: string, role: string, operations: string[] | null, created_at: string,
 *   created_by: string, expires_at: string | null}} Token
 * @typedef {{tokens: Token[]}} Tokens
 * @typedef {{version: number, at: string | null, token: string | null, hash: string}} Version
 * @typedef {{versions: Version[]}} Versions
 * @typedef {{id: string, at: string, token: string, action: string, target: string,
 *   before: Record<string, unknown> | null, after: Record<string, unknown> | null}} AuditEntry
 * @typedef {{entries: AuditEntry[], next_cursor: string, has_more: boolean}} Audit
 *
 * @typedef {object} Decision
 * @property {boolean} allowed
 * @property {number} cost
 * @property {boolean} [dry_run]
 * @property {number} [delay_ms]
 * @property {string} [refused_by]
 * @property {number | null} [retry_after_ms]
 * @property {(Level & {name: string, remaining: number | null, would_refuse?: boolean})[]} limits
 */

const ROOT = new URL("../../", import.meta.url);
const STORED_AS = "quorate-token";
/** A running node answers within 2 s. */
const PATIENCE_MS = 4000;
/** In one page of a list. */
const ROWS = "10";

/** An answer that is no success, or with the status 0, no answer. */
export class Failure extends Error {
  /**
   * @param {number} status
   * @param {string} message
   * @param {{error?: {code?: unknown}}} [body]
   */
  constructor(status, message, body) {
    super(message);
    this.status = status;
    this.body = body;
    this.code = body?.error?.code;
  }
}

/**
 * A browser that is set to keep no site data throws. The token then lasts until a reload.
 * @returns {Storage | undefined}
 */
function storage() {
  try {
    return sessionStorage;
  } catch {
    return undefined;
  }
}

let token = storage()?.getItem(STORED_AS) ?? "";

export function hasToken() {
  return token !== "";
}

/** @param {string} text Empty to forget it. */
export function setToken(text) {
  token = text;
  if (text === "") {
    storage()?.removeItem(STORED_AS);
  } else {
    storage()?.setItem(STORED_AS, text);
  }
}

/**
 * @param {string} path
 * @param {RequestInit} request
 * @param {number} patienceMs
 * @returns {Promise<unknown>}
 */
async function call(path, request, patienceMs) {
  // A header holds bytes. `Authorization` is left to any proxy in front of the node.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token));
  const response = await fetch(new URL(path, ROOT), {
    ...request,
    headers: hasToken() ? { "Quorate-Token": bytes } : {},
    cache: "no-store",
    redirect: "error",
    signal: AbortSignal.timeout(patienceMs),
  }).catch(() => undefined);
  const body = await response?.json().catch(() => undefined);
  // What is not JSON comes from a proxy, which stands in for a node that is gone.
  if (response === undefined || body === undefined) {
    throw new Failure(0, "the node does not answer");
  }
  if (!response.ok) {
    throw new Failure(response.status, String(body.error?.message ?? response.status), body);
  }
  return body;
}

/**
 * @template T
 * @param {string} path
 */
function get(path, patienceMs = PATIENCE_MS) {
  return /** @type {Promise<T>} */ (call(path, {}, patienceMs));
}

/** @returns {Promise<Status>} */
export const status = () => get("v1/status");

/** @returns {Promise<Overview>} */
export const overview = () => get("v1/overview");

/** @returns {Promise<Outline>} */
export const outline = () => get("v1/overview/policy");

/**
 * A walk over millions of counters takes its time.
 * @returns {Promise<Highlights>}
 */
export const highlights = () => get("v1/overview/highlights", 60_000);

/**
 * @param {Keys} keys A secret only as its hash, since they go in the URL.
 * @returns {Promise<Usages>}
 */
export const usages = (keys) => get(`v1/overview/usage?${new URLSearchParams(keys)}`);

/**
 * A node that lacks part of the journal fetches it first.
 * @param {string} account
 * @returns {Promise<Spending>}
 */
export const spending = (account) => get(`v1/overview/spending?${new URLSearchParams({ account })}`, 60_000);

/**
 * One page of a list, which may take a walk over the ledger.
 * @template T
 * @param {string} path
 * @param {Record<string, string | undefined>} query Those with no value are left out.
 * @returns {Promise<T>}
 */
function page(path, query) {
  const given = Object.entries({ limit: ROWS, ...query }).flatMap(([name, value]) =>
    value ? [[name, value]] : [],
  );
  return get(`${path}?${new URLSearchParams(given)}`, 60_000);
}

/**
 * @param {{prefix: string, plan: string, cursor: string | undefined}} query
 * @returns {Promise<Accounts>}
 */
export const accounts = (query) => page("v1/accounts", query);

/**
 * @param {string | undefined} cursor
 * @returns {Promise<Bans>}
 */
export const bans = (cursor) => page("v1/bans", { cursor });

/** @returns {Promise<Tokens>} */
export const tokens = () => get("v1/tokens");

/** @returns {Promise<Versions>} */
export const versions = () => get("v1/policy/versions");

/**
 * @param {"oldest" | "newest"} order
 * @param {string | undefined} after
 * @param {number} rows
 * @returns {Promise<Audit>}
 */
export const audit = (order, after, rows) => page("v1/audit", { order, after, limit: String(rows) });

/**
 * A refusal is an answer like an admission.
 * @param {object} body
 * @returns {Promise<{status: number, decision: Decision}>}
 */
export async function check(body) {
  try {
    const answer = await call("v1/check", { method: "POST", body: JSON.stringify(body) }, PATIENCE_MS);
    return { status: 200, decision: /** @type {Decision} */ (answer) };
  } catch (error) {
    if (error instanceof Failure && error.body instanceof Object && "refused_by" in error.body) {
      return { status: error.status, decision: /** @type {Decision} */ (error.body) };
    }
    throw error;
  }
}
