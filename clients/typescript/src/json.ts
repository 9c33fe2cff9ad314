// Between the API's JSON and the client's types.

import { InvalidError } from "./errors.js";

/** Their content is named by the user or the policy, and stays as it is. */
const OPAQUE = new Set(["keys", "labels", "amounts", "quotas", "uncharged", "result", "error"]);
const TIME = /_at$|^(at|start|end|history_from)$/;

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function snakeCased(fields: object): Record<string, unknown> {
  const rename = (name: string): string => name.replace(/[A-Z]/g, (it) => `_${it.toLowerCase()}`);
  const given = Object.entries(fields).filter(([, value]) => value !== undefined);
  return Object.fromEntries(given.map(([name, value]) => [rename(name), value]));
}

export function encode(value: unknown): string {
  try {
    return JSON.stringify(value, strictly);
  } catch (error) {
    throw new InvalidError(error instanceof Error ? error.message : String(error));
  }
}

/** Gives the text of one object that has the fields of both. */
export function joined(first: string, second: string): string {
  return `{${[first.slice(1, -1), second.slice(1, -1)].filter(Boolean).join(",")}}`;
}

/** JSON writes NaN and a bad date as null, which a node would take for the default. */
function strictly(this: Record<string, unknown>, name: string, value: unknown): unknown {
  const given = this[name];
  if ((typeof given === "number" || given instanceof Date) && !Number.isFinite(Number(given))) {
    throw new RangeError(`${name}: ${given} is not a value`);
  }
  return typeof value === "bigint" ? String(value) : value;
}

/** Gives an answer with its names in camel case, and its times as dates. */
export function decoded(value: unknown): unknown {
  if (Array.isArray(value)) {
    return value.map(decoded);
  }
  if (!isObject(value)) {
    return value;
  }
  const fields: Record<string, unknown> = {};
  for (const [name, inner] of Object.entries(value)) {
    const renamed = name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
    if (typeof inner === "string" && TIME.test(name)) {
      fields[renamed] = new Date(inner);
    } else {
      fields[renamed] = OPAQUE.has(name) ? inner : decoded(inner);
    }
  }
  return fields;
}
