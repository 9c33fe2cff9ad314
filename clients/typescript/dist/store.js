// A store for express-rate-limit.
//
// That library asks a store only to count, and compares the count with its own limit. It takes a hit
// back for `skipFailedRequests` and `skipSuccessfulRequests`. A rate has no refund, so there each hit
// is a reservation, which a release takes back and an expiry leaves counted. A reservation costs the
// cluster a record, so it states the limit, past which a flood is refused and costs none.
import { EndedError, InvalidError, RefusedError } from "./errors.js";
import { checked } from "./input.js";
/** The limit and the operation in `cluster/policies/adapters.toml`. */
const NAME = "express";
const MAX_KEY_BYTES = 1024;
/** A hit whose response takes longer than this stays counted. */
const LONGEST_HOLD_MS = 600_000;
/** The store remembers at least this many of the latest hits, and at most twice as many. */
const GENERATION = 20_000;
export class QuorateStore {
    prefix;
    localKeys = false;
    #client;
    #windowMs = 60_000;
    #takesBack = false;
    /** Known only if it is the same for all requests. */
    #limit;
    /** Hits that can be taken back, by key and oldest first. The previous ones are dropped whole. */
    #current = new Map();
    #previous = new Map();
    #generation = { hits: 0, began: performance.now() };
    constructor(options) {
        const { client, prefix } = checked("QuorateStore", options);
        // With a default, two limiters that have the same window would count each other's hits.
        if (typeof prefix !== "string" || prefix === "") {
            throw new InvalidError("prefix: give each limiter's store one of its own");
        }
        this.#client = client;
        this.prefix = prefix;
    }
    init(options) {
        this.#windowMs = Math.ceil(options.windowMs);
        this.#takesBack = Boolean(options.skipFailedRequests || options.skipSuccessfulRequests);
        const { limit } = options;
        this.#limit = Number.isSafeInteger(limit) ? Math.max(0, Number(limit)) : undefined;
    }
    async increment(key) {
        try {
            const counter = counterOf(await this.#count(key));
            // A key that the policy exempts has no counter.
            return { totalHits: counter?.used || 1, resetTime: counter?.resetAt ?? undefined };
        }
        catch (error) {
            // Not even a ban is a failure of the store, which `passOnStoreError` would let through.
            if (!(error instanceof RefusedError)) {
                throw error;
            }
            if (this.#takesBack) {
                this.#remember(key, "refused");
            }
            const limit = error.refusedBy === NAME ? this.#limit : undefined;
            const totalHits = limit === undefined ? Number.MAX_SAFE_INTEGER : limit + 1;
            return { totalHits, resetTime: counterOf(error.limits)?.resetAt ?? undefined };
        }
    }
    /** Takes back this process's latest hit of the key. If the cluster is out of reach, it stays. */
    async decrement(key) {
        if (!this.#takesBack) {
            throw new InvalidError("decrement needs skipFailedRequests or skipSuccessfulRequests");
        }
        const hit = this.#current.get(key)?.pop() ?? this.#previous.get(key)?.pop();
        if (hit === "refused") {
            return;
        }
        // express-rate-limit does not catch a rejection here, so one would end the process.
        await hit?.release().catch((error) => {
            if (!(error instanceof EndedError)) {
                this.#client.report(error);
            }
        });
    }
    async get(key) {
        const keys = { ...(await this.#keysOf(key)), window_ms: this.#windowMs };
        const { used, resetAt } = await this.#client.usage(NAME, keys);
        return used > 0 ? { totalHits: used, resetTime: resetAt ?? undefined } : undefined;
    }
    resetKey(key) {
        const reset = this.#reset(key);
        // The limiter's `resetKey` is declared to return nothing, so few callers catch a rejection.
        reset.catch((error) => this.#client.report(error));
        return reset;
    }
    async #reset(key) {
        this.#current.delete(key);
        this.#previous.delete(key);
        await this.#client.reset(NAME, { ...(await this.#keysOf(key)), window_ms: this.#windowMs });
    }
    async #count(key) {
        const request = { operation: NAME, keys: await this.#keysOf(key) };
        const windowMs = this.#windowMs;
        if (!this.#takesBack) {
            return (await this.#client.check({ ...request, limits: { [NAME]: { windowMs } } })).limits;
        }
        const limits = { [NAME]: { windowMs, limit: this.#limit } };
        const hit = await this.#client.reserve({ ...request, limits, ttlMs: this.#holdMs });
        this.#remember(key, hit);
        return hit.admission.limits;
    }
    get #holdMs() {
        return Math.min(this.#windowMs, LONGEST_HOLD_MS);
    }
    #remember(key, hit) {
        const now = performance.now();
        if (this.#generation.hits >= GENERATION || now - this.#generation.began > this.#holdMs) {
            [this.#previous, this.#current] = [this.#current, new Map()];
            this.#generation = { hits: 0, began: now };
        }
        this.#generation.hits++;
        const hits = this.#current.get(key) ?? [];
        hits.push(hit);
        this.#current.set(key, hits);
    }
    async #keysOf(key) {
        // A `keyGenerator` may give anything, such as `undefined` for a header that is absent.
        const bytes = new TextEncoder().encode(String(key));
        if (bytes.length <= MAX_KEY_BYTES) {
            return { key: String(key), limiter: this.prefix };
        }
        const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
        return { key: `sha256:${btoa(String.fromCharCode(...hash))}`, limiter: this.prefix };
    }
}
function counterOf(limits) {
    return limits.find((it) => it.name === NAME);
}
