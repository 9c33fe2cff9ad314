// What came of one attempt at one node.

import * as errors from "./errors.js";
import { decoded, isObject } from "./json.js";

export interface Reply {
  url: string;
  status: number;
  /** By their names in lower case. */
  headers: Record<string, string>;
  /** Empty if it was not a JSON object. */
  body: Record<string, unknown>;
}

/** An attempt that failed in a way that another node, or a later try, may not. */
export class Miss extends Error {
  readonly mayHaveApplied: boolean;

  constructor(message: string, mayHaveApplied: boolean) {
    super(message);
    this.mayHaveApplied = mayHaveApplied;
  }
}

const BY_CODE = new Map<string, typeof errors.ApiError>([
  ["idempotency_conflict", errors.ConflictError],
  ["unauthorized", errors.UnauthorizedError],
  ["forbidden", errors.UnauthorizedError],
  ["does_not_fit", errors.DoesNotFitError],
  ["state_full", errors.StateFullError],
  ["expired", errors.EndedError],
  ["already_confirmed", errors.EndedError],
  ["already_released", errors.EndedError],
  ["unknown_reservation", errors.EndedError],
]);

const BY_KIND = new Map<unknown, typeof errors.RefusedError>([
  ["rate", errors.RateLimitedError],
  ["quota", errors.QuotaSpentError],
  ["size", errors.TooLargeError],
  ["concurrency", errors.NoSlotError],
  ["lockout", errors.LockedOutError],
]);

/** A limit's headers are known by their last words, since the policy picks their prefixes. */
const PASSED_ON =
  /^(ratelimit|ratelimit-policy|retry-after|x-request-id)$|-(limit|remaining|warning|used|cost|reset|scope|subject)$/;

export function passedOn({ headers }: Reply): Record<string, string> {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => PASSED_ON.test(name)));
}

/** The API's code, if the reply is one of its errors. A refusal's code is the policy's own. */
export function codeOf({ body }: Reply): string | undefined {
  const isFailure = typeof body.request_id === "string" && body.refused_by === undefined;
  const code = isFailure && isObject(body.error) ? body.error.code : undefined;
  return typeof code === "string" ? code : undefined;
}

export function isClientError({ status }: Reply): boolean {
  return status >= 400 && status < 500;
}

/** What a reply means that is not the success that was asked for. */
export function failure(reply: Reply, mayHaveSpent: boolean): errors.QuorateError | Miss {
  const { url, status, body } = reply;
  const code = codeOf(reply);
  if (isClientError(reply) && (typeof body.refused_by === "string" || code === "banned")) {
    return refused(reply, mayHaveSpent);
  }
  if (code === undefined) {
    return new Miss(`${url} answered ${status}, but not as a Quorate node does`, true);
  }
  const { message } = body.error as { message: string };
  if ((isClientError(reply) && status !== 408) || code === "state_full") {
    return new (BY_CODE.get(code) ?? errors.InvalidError)(message, code);
  }
  return new Miss(`${url}: ${message}`, status !== 408 && body.outcome !== "not_applied");
}

function refused(reply: Reply, mayHaveSpent: boolean): errors.RefusedError {
  const said = decoded(reply.body) as Partial<errors.Refusal> & { requestId: string };
  const { requestId, refusedBy = null, retryAfterMs = null, error, limits = [] } = said;
  const isForever = limits.some((it) => it.name === refusedBy && it.resetAt === null);
  let Refused = BY_KIND.get(reply.body.kind) ?? errors.RefusedError;
  if (refusedBy === null) {
    Refused = errors.BannedError;
  } else if (reply.body.kind === "quota" && isForever) {
    Refused = errors.CapReachedError;
  }
  const [status, headers] = [reply.status, passedOn(reply)];
  const refusal = { requestId, refusedBy, status, retryAfterMs, error, limits, headers };
  return new Refused({ ...refusal, mayHaveSpent });
}
