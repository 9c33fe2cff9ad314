/** What limits count by, such as `{ account: "acme" }`. A key that is `undefined` is left out. */
export type Keys = Record<string, string | number | bigint | undefined>;
/** Whole numbers by the names of the policy's amounts or quotas. */
export type Amounts = Record<string, number>;
export interface Cancellable {
    /** Makes the call reject with the signal's reason. */
    signal?: AbortSignal | undefined;
}
interface Described extends Cancellable {
    /** An operation of the policy. Give it, or `method` and `path`, which pick one by its routes. */
    operation?: string | undefined;
    method?: string | undefined;
    path?: string | undefined;
    keys?: Keys | undefined;
    /** The units to charge, in place of the operation's cost. */
    cost?: number | undefined;
    amounts?: Amounts | undefined;
    /** Values for the limits that have `from_request`. */
    limits?: Record<string, {
        limit?: number | undefined;
        windowMs?: number | undefined;
    }> | undefined;
    /** Up to 8 short strings, which the journal keeps with the charge. */
    labels?: Record<string, string> | undefined;
    /** Bytes, for a size limit. */
    size?: number | undefined;
    /** Covers your own retries, in any process, for 24 hours. The client's retries need none. */
    idempotencyKey?: string | undefined;
    /** A repeat of the idempotency key with another fingerprint is a `ConflictError`. */
    fingerprint?: string | undefined;
    /** Names the call in logs and the journal, if it has up to 128 letters, digits and `-_.:/+=@`. */
    requestId?: string | undefined;
    /** How long this call may take, in place of the client's deadline. */
    deadlineMs?: number | undefined;
}
export interface CheckRequest extends Described {
    /** How long to queue for room, in place of the operation's `wait`. It adds to the deadline. */
    waitMs?: number | undefined;
    /** Answers as if, and spends nothing. */
    dryRun?: boolean | undefined;
}
export interface ReserveRequest extends Omit<CheckRequest, "dryRun"> {
    /** How long the reservation stays open, in place of the operation's `ttl`. */
    ttlMs?: number | undefined;
}
export interface RecordRequest extends Described {
    /** When the work was done; by default, now. */
    at?: Date | undefined;
}
/** Where one limit stands. */
export interface Limit {
    name: string;
    kind: string;
    /** Null, like `remaining`, if it is unlimited. */
    limit: number | null;
    remaining: number | null;
    /** Reserved units included. */
    used: number;
    resetAt: Date | null;
    shadow?: boolean;
    wouldRefuse?: boolean;
}
/** An admitted request, whose work may be done. */
export interface Admission {
    requestId: string;
    operation: string;
    cost: number;
    /** Under `on_exceed = "delay"`: wait this long before the work. */
    delayMs: number;
    limits: Limit[];
    /** To pass on to your own caller: `ratelimit-*`, `quota-*` and the like, in lower case. */
    headers: Record<string, string>;
}
export interface Recorded extends Admission {
    /** Your idempotency key was used before, so nothing was added. */
    replayed: boolean;
    /** By quota with `overage = "cap"`: the units that did not fit. */
    uncharged: Amounts;
}
/** What a confirm charges. What is left out is charged as it was reserved. */
export interface Actual {
    units?: number | undefined;
    amounts?: Amounts | undefined;
    /** Up to 4 KiB of JSON, kept for repeats of your idempotency key. */
    result?: unknown;
}
export interface Confirmed {
    units: number;
    amounts: Amounts;
    /** By quota with `overage = "cap"`: the units that did not fit. */
    uncharged: Amounts;
}
export interface Extension extends Cancellable {
    /** Makes the reservation expire this long from now. */
    ttlMs?: number | undefined;
    /** The new total, which must fit. */
    units?: number | undefined;
    amounts?: Amounts | undefined;
}
/** One counter. */
export interface Usage {
    name: string;
    kind: string;
    keys: Record<string, string>;
    /** With top-ups and grants. Null, like `remaining`, if it is unlimited. */
    limit: number | null;
    /** Confirmed plus reserved. */
    used: number;
    confirmed: number;
    reserved: number;
    remaining: number | null;
    resetAt: Date | null;
    /** Those that can be spent now, in the order of spending. */
    grants: {
        id: string;
        remaining: number;
        expiresAt: Date | null;
    }[];
    /** A quota's closed periods that saw any use, newest first. */
    history: Period[];
}
export interface Period {
    start: Date;
    end: Date;
    limit: number | null;
    used: number;
    confirmed: number;
    reserved: number;
    /** How much of `confirmed` was paid by grants. */
    granted?: number;
}
export interface RefundRequest extends Cancellable {
    /** The quota. */
    name: string;
    keys?: Keys | undefined;
    units: number;
    /** A time in the period to refund; by default, now. */
    at?: Date | undefined;
    /** Covers your own retries for 35 days. */
    idempotencyKey?: string | undefined;
}
export interface GrantRequest extends Cancellable {
    /** Yours to pick, such as the payment's. A repeat adds nothing. */
    id: string;
    /** The quota. */
    name: string;
    keys?: Keys | undefined;
    units: number;
    startsAt?: Date | undefined;
    expiresAt?: Date | undefined;
    /** The lowest is spent first. The period's allowance has 0, which is the default. */
    priority?: number | undefined;
    note?: string | undefined;
}
/** Its `units` are the sum of what is spent, reserved, remaining, expired and voided. */
export interface Grant {
    id: string;
    name: string;
    keys: Record<string, string>;
    units: number;
    spent: number;
    reserved: number;
    remaining: number;
    expired: number;
    voided: number;
    priority: number;
    startsAt: Date;
    expiresAt: Date | null;
    voidedAt?: Date;
    note: string | null;
    /** The call had been made before, perhaps by the client's own retry, and changed nothing. */
    replayed: boolean;
}
export interface GrantQuery extends Cancellable {
    /** Only this quota's. */
    name?: string | undefined;
    /** Only those that have these keys. */
    keys?: Keys | undefined;
    pageSize?: number | undefined;
}
export interface ChargeQuery extends Cancellable {
    /** A page's `nextCursor`, or a charge's `id`. By default, all that the journal keeps. */
    after?: string | undefined;
    account?: string | undefined;
    /** Only those that this quota has a part in. */
    name?: string | undefined;
    from?: Date | undefined;
    to?: Date | undefined;
    pageSize?: number | undefined;
}
/** One change of what quotas have confirmed. */
export interface Charge {
    id: string;
    /** `check`, `confirm`, `expiry`, `record`, `refund`, `reset` or `import`. */
    type: string;
    /** A time in the period that was charged. */
    at: Date;
    decidedAt: Date;
    operation: string | null;
    requestId: string | null;
    reservation?: string;
    keys: Record<string, string>;
    labels: Record<string, string>;
    /** Units by quota. Those of a refund or a reset are negative. */
    quotas: Amounts;
    amounts: Amounts;
    uncharged: Amounts;
}
export interface ChargePage {
    charges: Charge[];
    /** The `after` of the next page. At the journal's end it gives what is charged later. */
    nextCursor: string;
    hasMore: boolean;
}
export {};
