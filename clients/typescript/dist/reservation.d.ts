/// <reference lib="esnext.disposable" preserve="true" />
import type { Actual, Admission, Amounts, Cancellable, Confirmed, Extension } from "./types.js";
/** A held charge. Confirm it, and in any case `close` it, or declare it with `await using`. */
export declare class Reservation {
    #private;
    readonly id: string;
    /** The decision that made it. */
    readonly admission: Admission;
    /** The whole number that a confirm charges, in place of the units reserved. */
    units: number | undefined;
    /** The same for each amount that it names. */
    amounts: Amounts | undefined;
    /** Up to 4 KiB of JSON that a confirm stores, for repeats of your idempotency key. */
    result: unknown;
    /** How long it was last set to stay open, after any delay. */
    get ttlMs(): number;
    /** Neither a confirm nor a release has begun. */
    get isOpen(): boolean;
    /**
     * Charges it, once however often it is sent. From here on the work counts as done.
     *
     * After an abort or an `UnavailableError` the client goes on confirming, for the `ttl` and an
     * hour. After a `DoesNotFitError` or an `InvalidError`, confirm again, or `close` charges what
     * was reserved.
     */
    confirm(options?: Actual & Cancellable): Promise<Confirmed>;
    /**
     * Gives back the units and slots. A lockout counts a failed guess, unless `strike` is false.
     * Once a confirm has begun it gives nothing back, and is an `EndedError`.
     */
    release(options?: {
        strike?: boolean;
    } & Cancellable): Promise<void>;
    /** Moves its expiry, or holds another total. After a limit's refusal it stays as it was. */
    extend(to: Extension): Promise<void>;
    /** Ends its scope: releases it, unless a confirm has begun. It never throws, and waits 2 s at most. */
    close({ strike }?: {
        strike?: boolean;
    }): Promise<void>;
    [Symbol.asyncDispose](): Promise<void>;
}
