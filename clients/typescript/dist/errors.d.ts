import type { Limit } from "./types.js";
/** The client has already made every retry that is safe and that fits the deadline. */
export declare class QuorateError extends Error {
    constructor(message: string);
}
export interface Refusal {
    requestId: string;
    refusedBy: string | null;
    status: number;
    retryAfterMs: number | null;
    error: unknown;
    limits: Limit[];
    headers: Record<string, string>;
    mayHaveSpent: boolean;
}
/** The work must not be done. Each kind of limit has a subclass, and so has a ban. */
export declare class RefusedError extends QuorateError {
    #private;
    readonly requestId: string;
    /** The limit's name. Null for a ban. */
    readonly refusedBy: string | null;
    /** The limit's status, such as 429. */
    readonly status: number;
    /** When the same request will fit. Null if waiting cannot help. */
    readonly retryAfterMs: number | null;
    /** The policy's `error` object. */
    readonly error: unknown;
    readonly limits: Limit[];
    /** An earlier attempt of this call had no clear answer, and may have been admitted. */
    readonly mayHaveSpent: boolean;
    constructor(refusal: Refusal);
    /** To pass on to your own caller. A logged error leaves them out, as one may hold keys' values. */
    get headers(): Record<string, string>;
}
export declare class RateLimitedError extends RefusedError {
}
/** A quota has too little left in this period. */
export declare class QuotaSpentError extends RefusedError {
}
/** A `forever` quota, which caps things owned, is full. */
export declare class CapReachedError extends RefusedError {
}
export declare class TooLargeError extends RefusedError {
}
/** A concurrency limit has no free slot. `waitMs` queues for one. */
export declare class NoSlotError extends RefusedError {
}
export declare class LockedOutError extends RefusedError {
}
export declare class BannedError extends RefusedError {
}
/** This repeats an admitted request, so the work must not be done again. */
export declare class ReplayedError extends QuorateError {
    #private;
    /** The first request's reservation is not settled yet. A release or an expiry frees the key. */
    readonly isOpen: boolean;
    /** The first request may be an earlier attempt of this call, for which no work was done. */
    readonly mayBeOwn: boolean;
    constructor(replay: {
        isOpen: boolean;
        mayBeOwn: boolean;
        result: unknown;
    });
    /** What the first request's confirm stored. A logged error leaves it out. */
    get result(): unknown;
}
/** An error that has one of the API's codes. */
export declare class ApiError extends QuorateError {
    readonly code: string;
    constructor(message: string, code?: string);
}
/** Bad input or a bad setting, which changed nothing. */
export declare class InvalidError extends ApiError {
}
/** The idempotency key, or the grant's id, was used for another request. */
export declare class ConflictError extends ApiError {
}
/** The token is missing or wrong, or may not make this call. */
export declare class UnauthorizedError extends ApiError {
}
/** A confirm has too many units for `overage = "refuse"`. The reservation is still open. */
export declare class DoesNotFitError extends ApiError {
}
/** The reservation has already ended in another way. */
export declare class EndedError extends ApiError {
}
/** The cluster or a limit is at a cap on its state, or the account holds its share of that. */
export declare class StateFullError extends ApiError {
}
/** No node decided within the deadline, or it was not safe to ask again. */
export declare class UnavailableError extends QuorateError {
    /** An attempt had no clear answer, and may have taken effect. */
    readonly mayHaveSpent: boolean;
    constructor(why: string, mayHaveSpent: boolean);
}
