/// <reference lib="esnext.disposable" preserve="true" />
// An open reservation, and its settlement.
//
// The same ending twice counts once, so a settlement is always safe to send again. Each runs as a
// task, which outlives a caller who stops waiting.
import { Call } from "./cluster.js";
import { DoesNotFitError, EndedError, InvalidError, UnavailableError } from "./errors.js";
import { checked, refuseOtherFields } from "./input.js";
import { encode, snakeCased } from "./json.js";
import { segment } from "./node.js";
import { after, endsWithin, sleep } from "./waiting.js";
/** How long after its expiry the cluster still takes a reservation's confirm. */
const LATE_CONFIRM_MS = 3_600_000;
/** How long the end of a scope waits, so that a prompt retry finds its key and its slot free. */
const CLOSE_PATIENCE_MS = 2000;
/** Bounds how often a reservation is renewed. */
const LEAST_TTL_MS = 1000;
/** A held charge. Confirm it, and in any case `close` it, or declare it with `await using`. */
export class Reservation {
    id;
    /** The decision that made it. */
    admission;
    /** The whole number that a confirm charges, in place of the units reserved. */
    units;
    /** The same for each amount that it names. */
    amounts;
    /** Up to 4 KiB of JSON that a confirm stores, for repeats of your idempotency key. */
    result;
    #cluster;
    #ending = new AbortController();
    #ttlMs;
    #began;
    #isClosed = false;
    /**
     * The totals that it was extended to. A confirm states them, since an attempt at an earlier extend
     * may reach the cluster late, and set the hold back.
     */
    #extended = {};
    /** Confirms to try in turn when the scope ends, since the cluster refused the one asked for. */
    #owed = [];
    #cancelRenewal;
    /** @internal */
    constructor(cluster, held, admission) {
        this.#cluster = cluster;
        this.#ttlMs = held.ttlMs;
        this.id = held.id;
        this.admission = admission;
    }
    /** How long it was last set to stay open, after any delay. */
    get ttlMs() {
        return this.#ttlMs;
    }
    /** Neither a confirm nor a release has begun. */
    get isOpen() {
        return this.#began === undefined;
    }
    /** @internal Is aborted when one of them begins. */
    get ending() {
        return this.#ending.signal;
    }
    /**
     * Charges it, once however often it is sent. From here on the work counts as done.
     *
     * After an abort or an `UnavailableError` the client goes on confirming, for the `ttl` and an
     * hour. After a `DoesNotFitError` or an `InvalidError`, confirm again, or `close` charges what
     * was reserved.
     */
    confirm(options = {}) {
        const { signal, ...given } = { ...options };
        const { units, amounts, result } = this;
        const actual = over(this.#extended, { units, amounts, result, ...snakeCased(given) });
        this.#begin("confirm");
        this.#owed = [];
        const confirming = async (stop) => {
            try {
                checked("confirm", options);
                const { body } = await this.#send("confirm", actual, stop);
                const { units, amounts = {}, uncharged = {} } = body;
                return { units, amounts, uncharged };
            }
            catch (error) {
                if (error instanceof UnavailableError && !stop.aborted) {
                    void this.#persist([actual, ...fallbacks(actual, this.#extended)]);
                }
                else if (isRejected(error)) {
                    this.#owed = fallbacks(actual, this.#extended);
                    if (this.#isClosed || signal?.aborted) {
                        void this.close();
                    }
                }
                throw error;
            }
        };
        return this.#cluster.finish(confirming, signal);
    }
    /**
     * Gives back the units and slots. A lockout counts a failed guess, unless `strike` is false.
     * Once a confirm has begun it gives nothing back, and is an `EndedError`.
     */
    async release(options = {}) {
        const { strike = true, signal } = checked("release", options);
        if (this.#began === "confirm") {
            await this.close();
            throw new EndedError("a confirm of the reservation has begun", "already_confirmed");
        }
        this.#begin("release");
        const releasing = async (stop) => {
            await this.#send("release", { strike }, stop).catch((error) => {
                if (!(error instanceof EndedError && error.code === "expired")) {
                    throw error;
                }
            });
        };
        await this.#cluster.finish(releasing, signal);
    }
    /** Moves its expiry, or holds another total. After a limit's refusal it stays as it was. */
    async extend(to) {
        const { signal, ...extension } = checked("extend", to);
        const totals = over({}, { units: extension.units, amounts: extension.amounts });
        await this.#send("extend", snakeCased(extension), signal);
        this.#extended = over(this.#extended, totals);
        if (extension.ttlMs !== undefined) {
            this.#ttlMs = extension.ttlMs;
            if (this.#cancelRenewal) {
                this.#renewIn(this.#ttlMs / 2);
            }
        }
    }
    /** Ends its scope: releases it, unless a confirm has begun. It never throws, and waits 2 s at most. */
    async close({ strike = true } = {}) {
        this.#isClosed = true;
        const ending = this.isOpen
            ? this.release({ strike }).catch(this.#cluster.report)
            : this.#persist(this.#owed.splice(0));
        await endsWithin(CLOSE_PATIENCE_MS, ending);
    }
    [Symbol.asyncDispose]() {
        return this.close();
    }
    /** @internal Waits out any delay, and then keeps it from expiring until it is settled. */
    async begin(signal) {
        try {
            if (this.admission.delayMs > 0) {
                await sleep(this.admission.delayMs, signal);
            }
            signal?.throwIfAborted();
        }
        catch (error) {
            // No work was begun, so no guess was made.
            await this.close({ strike: false });
            throw error;
        }
        this.#renewIn(this.#ttlMs / 2);
    }
    #begin(ending) {
        this.#began ??= ending;
        this.#ending.abort(ending);
        this.#cancelRenewal?.();
    }
    #renewIn(ms) {
        this.#cancelRenewal?.();
        if (!this.isOpen) {
            return;
        }
        this.#cancelRenewal = after(ms, () => {
            this.extend({ ttlMs: Math.max(this.#ttlMs, LEAST_TTL_MS) }).catch((error) => {
                // After any other error it has ended. If it expired, it can still be confirmed.
                if (error instanceof UnavailableError) {
                    this.#renewIn(LEAST_TTL_MS / 2);
                }
            });
        });
    }
    /** Outlasts an outage, and makes the first of these confirms that the cluster takes. */
    #persist(choices) {
        const persisting = async (stop) => {
            for (const actual of choices) {
                try {
                    await this.#send("confirm", actual, stop, this.#ttlMs + LATE_CONFIRM_MS);
                    return;
                }
                catch (cause) {
                    if (!isRejected(cause) || actual === choices.at(-1)) {
                        throw new Error(`the reservation ${this.id} is not known to be charged`, { cause });
                    }
                }
            }
        };
        return this.#cluster.track(persisting).catch(this.#cluster.report);
    }
    async #send(verb, body, signal, deadlineMs = this.#cluster.deadlineMs) {
        const path = `/v1/reservations/${segment(this.id)}/${verb}`;
        const message = { method: "POST", path, body: encode(body), isBatchable: true };
        return this.#cluster.send(new Call(deadlineMs, signal), () => message, "state");
    }
}
refuseOtherFields(Reservation.prototype);
/** A copy, so that a retry says the same, though the work may go on counting. */
function over(base, actual) {
    const amounts = (base.amounts ?? actual.amounts) && { ...base.amounts, ...actual.amounts };
    return { ...actual, units: actual.units ?? base.units, amounts };
}
function isRejected(error) {
    return error instanceof DoesNotFitError || error instanceof InvalidError;
}
/** A result that is too long must not change what is charged. */
function fallbacks({ result, ...charge }, extended) {
    return result === undefined ? [extended, {}] : [charge, extended, {}];
}
