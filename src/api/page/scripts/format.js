// Numbers, times and keys as people read them.

/** @import { Counts, Keys, Level } from "./api.js" */

const WHOLE = new Intl.NumberFormat("en");
const TENTHS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact" });
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const MOMENT = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeZone: "UTC" });

/** @type {[string, number][]} */
const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
];

export const count = WHOLE.format;
export const compact = COMPACT.format;
/** The time of day in the reader's zone, from milliseconds since 1970. */
export const clock = CLOCK.format;
/** The same, with the date. */
export const moment = MOMENT.format;

/** @param {number} perSecond */
export function rate(perSecond) {
  return perSecond < 10 ? TENTHS.format(perSecond) : count(Math.round(perSecond));
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function plural(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {Counts} counts */
export function amounts(counts) {
  return Object.entries(counts)
    .map(([name, number]) => `${count(number)} ${name}`)
    .join(", ");
}

/**
 * The date that the text has, which for a quota's boundary is in the quota's own zone.
 * @param {string} time RFC 3339.
 */
export function day(time) {
  return DAY.format(Date.parse(time.slice(0, 10)));
}

/**
 * In the largest unit that leaves nothing over.
 * @param {number} ms
 */
export function exactly(ms) {
  const [unit, size] = UNITS.find(([, size]) => ms % size === 0) ?? ["ms", 1];
  return `${count(ms / size)}\u00a0${unit}`;
}

/**
 * In the largest unit of which there are two.
 * @param {number} ms
 */
export function roughly(ms) {
  const [unit, size] = UNITS.find(([, size]) => ms >= 2 * size) ?? ["s", 1000];
  return `${count(Math.max(1, Math.round(ms / size)))}\u00a0${unit}`;
}

/**
 * @param {string} time RFC 3339.
 * @param {number} now
 */
export function until(time, now) {
  const ms = Date.parse(time) - now;
  return ms > 0 ? `in ${roughly(ms)}` : "now";
}

/**
 * Rounded down, so that 100% means that nothing is left. Null if there is no limit.
 * It leaves out earlier grants, or a fresh one would look nearly spent after many of them.
 * @param {Level} level
 */
export function percent({ used, limit, past = 0 }) {
  if (limit === null) {
    return null;
  }
  return limit <= past ? 100 : Number((BigInt(Math.max(used - past, 0)) * 100n) / BigInt(limit - past));
}

/** @param {Level} level */
export function usedOf({ used, limit }) {
  return limit === null ? `${count(used)}, unlimited` : `${count(used)} of ${count(limit)}`;
}

/**
 * An account by its name alone, and any other key with the key's name. A secret is hashed or sealed
 * by now, and its start is enough to tell it from others.
 * @param {Keys} keys
 */
export function subject(keys) {
  const parts = Object.entries(keys).map(([name, value]) => {
    const shown = value.replace(/^((?:secret|sealed):[\w-]{8})[\w-]{14,}$/, "$1…") || '""';
    return name === "account" ? shown : `${name}=${shown}`;
  });
  return parts.join(", ") || "All callers";
}
