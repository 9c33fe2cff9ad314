// Why a call did not succeed. No message holds a token or a key's value.
/** The client has already made every retry that is safe and that fits the deadline. */
export class QuorateError extends Error {
    constructor(message) {
        super(message);
        this.name = new.target.name;
    }
}
/** The work must not be done. Each kind of limit has a subclass, and so has a ban. */
export class RefusedError extends QuorateError {
    requestId;
    /** The limit's name. Null for a ban. */
    refusedBy;
    /** The limit's status, such as 429. */
    status;
    /** When the same request will fit. Null if waiting cannot help. */
    retryAfterMs;
    /** The policy's `error` object. */
    error;
    limits;
    /** An earlier attempt of this call had no clear answer, and may have been admitted. */
    mayHaveSpent;
    #headers;
    constructor(refusal) {
        super(refusal.refusedBy === null ? "banned" : `refused by the limit ${refusal.refusedBy}`);
        this.requestId = refusal.requestId;
        this.refusedBy = refusal.refusedBy;
        this.status = refusal.status;
        this.retryAfterMs = refusal.retryAfterMs;
        this.error = refusal.error;
        this.limits = refusal.limits;
        this.mayHaveSpent = refusal.mayHaveSpent;
        this.#headers = refusal.headers;
    }
    /** To pass on to your own caller. A logged error leaves them out, as one may hold keys' values. */
    get headers() {
        return this.#headers;
    }
}
export class RateLimitedError extends RefusedError {
}
/** A quota has too little left in this period. */
export class QuotaSpentError extends RefusedError {
}
/** A `forever` quota, which caps things owned, is full. */
export class CapReachedError extends RefusedError {
}
export class TooLargeError extends RefusedError {
}
/** A concurrency limit has no free slot. `waitMs` queues for one. */
export class NoSlotError extends RefusedError {
}
export class LockedOutError extends RefusedError {
}
export class BannedError extends RefusedError {
}
/** This repeats an admitted request, so the work must not be done again. */
export class ReplayedError extends QuorateError {
    /** The first request's reservation is not settled yet. A release or an expiry frees the key. */
    isOpen;
    /** The first request may be an earlier attempt of this call, for which no work was done. */
    mayBeOwn;
    #result;
    constructor(replay) {
        super("a request with this idempotency key was already admitted");
        this.isOpen = replay.isOpen;
        this.mayBeOwn = replay.mayBeOwn;
        this.#result = replay.result;
    }
    /** What the first request's confirm stored. A logged error leaves it out. */
    get result() {
        return this.#result;
    }
}
/** An error that has one of the API's codes. */
export class ApiError extends QuorateError {
    code;
    constructor(message, code = "invalid_request") {
        super(message);
        this.code = code;
    }
}
/** Bad input or a bad setting, which changed nothing. */
export class InvalidError extends ApiError {
}
/** The idempotency key, or the grant's id, was used for another request. */
export class ConflictError extends ApiError {
}
/** The token is missing or wrong, or may not make this call. */
export class UnauthorizedError extends ApiError {
}
/** A confirm has too many units for `overage = "refuse"`. The reservation is still open. */
export class DoesNotFitError extends ApiError {
}
/** The reservation has already ended in another way. */
export class EndedError extends ApiError {
}
/** The cluster or a limit is at a cap on its state, or the account holds its share of that. */
export class StateFullError extends ApiError {
}
/** No node decided within the deadline, or it was not safe to ask again. */
export class UnavailableError extends QuorateError {
    /** An attempt had no clear answer, and may have taken effect. */
    mayHaveSpent;
    constructor(why, mayHaveSpent) {
        super(`Quorate is unavailable: ${why}`);
        this.mayHaveSpent = mayHaveSpent;
    }
}
