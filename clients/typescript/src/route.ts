// The path by which the policy's routes pick an operation for an HTTP request.

import { InvalidError } from "./errors.js";

/** As a query parameter, it stands for the header where only a path can be sent. */
const OVERRIDE = "x-http-method-override";
const OVERRIDE_HEADERS = [OVERRIDE, "x-http-method", "x-method-override"];
/** One more than a request may name, so that the node refuses it. */
const MOST_OVERRIDES = 4;

export type HttpHeaders = Record<string, string | string[] | undefined>;

/**
 * Leaves out the query, which may hold secrets, but for method overrides: a request is never
 * cheaper than a route that they name.
 */
export function routePath(method: string, target: string, headers: HttpHeaders): string {
  const [, path = "", query = ""] = /^([^?#]*)(.*)$/s.exec(target) ?? [];
  if (isAmbiguous(path)) {
    throw new InvalidError("the path holds an encoded slash, a dot segment or an empty segment");
  }
  const lists = OVERRIDE_HEADERS.flatMap((name) => headers[name] ?? []);
  for (const [name, value] of new URLSearchParams(query.replace(/[;#]/g, "&"))) {
    if (name === OVERRIDE || (name === "_method" && method === "POST")) {
      lists.push(value);
    }
  }
  const named = lists.flatMap((list) => list.toUpperCase().split(/[,+\s]/));
  const others = new Set(named.filter((it) => it !== method && /^[\w-]+$/.test(it)));
  const pairs = [...others].slice(0, MOST_OVERRIDES).map((it) => `${OVERRIDE}=${it}`);
  return pairs.length > 0 ? `${path}?${pairs.join("&")}` : path;
}

/**
 * Whether the cluster, which normalises a path, could pick another route for it than a router that
 * takes it as it is. The caller could then choose what is charged, and to whom.
 */
function isAmbiguous(path: string): boolean {
  return /\/\/|\\|%2f|%5c|\/(\.|%2e){1,2}(\/|$)/i.test(path);
}
