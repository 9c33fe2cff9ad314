import { Reservation } from "./reservation.js";
import type * as api from "./types.js";
export interface ClientOptions {
    /** `HOST:PORT`, which means `http`, or URLs: a list, or text with commas between them. */
    nodes: string | readonly string[];
    token?: string | undefined;
    /** How long a call may take, retries included: 10 s. Keep it above your operations' `wait`. */
    deadlineMs?: number | undefined;
    /** Takes failures that no caller waits for. By default they go to `console.error`. */
    onError?: ((error: unknown) => void) | undefined;
    /** In place of the global one, as for a proxy or a client certificate. */
    fetch?: typeof fetch | undefined;
}
/**
 * A client of one cluster. Make one and share it, since calls at the same time share a request.
 *
 * A call goes to the node that answered last, and on to the others if that fails. When all have
 * failed, it backs off within its deadline. Whatever a limit refuses is a `RefusedError`.
 */
export declare class Client {
    #private;
    /** Connects to nothing yet. A bad setting is an `InvalidError`. */
    constructor(options: ClientOptions);
    /** Decides a request, and charges it at once. After an abort it may or may not be charged. */
    check(request: api.CheckRequest): Promise<api.Admission>;
    /** Decides a request, and holds its charge. After an abort, a hold that comes within 3 s is released. */
    reserve(request: api.ReserveRequest): Promise<Reservation>;
    /**
     * Reserves, waits out any delay, and runs `work`, during which the reservation does not expire.
     * If that returns, it confirms with the reservation's `units` and `amounts`. If it throws, it
     * releases. The work may also settle by itself.
     */
    withReservation<T>(request: api.ReserveRequest, work: (hold: Reservation) => T | Promise<T>): Promise<T>;
    /**
     * Charges work that is done, so no limit refuses it and an abort does not stop it. To send it
     * again after an `UnavailableError`, give it an `idempotencyKey` from the start.
     */
    record(request: api.RecordRequest): Promise<api.Recorded>;
    /** Reads the counter that `keys` pick of the limit `name`. */
    usage(name: string, keys?: api.Keys, options?: api.Cancellable): Promise<api.Usage>;
    /** Gives back confirmed units of a quota, and gives its counter afterwards. */
    refund(request: api.RefundRequest): Promise<api.Usage>;
    /** Clears a counter's window, slots or lock, and gives it afterwards. */
    reset(name: string, keys: api.Keys, { signal }?: api.Cancellable): Promise<api.Usage>;
    /** Gives a counter of a quota units beside its allowance. A repeat of the `id` adds nothing. */
    grant(request: api.GrantRequest): Promise<api.Grant>;
    /** Voids what is left of a grant. */
    voidGrant(id: string, { signal }?: api.Cancellable): Promise<api.Grant>;
    /** Lists grants, oldest first, and fetches each page as it is needed. */
    grants(query?: api.GrantQuery): AsyncGenerator<api.Grant, void>;
    /**
     * Reads the journal to its present end, page by page. To get each charge exactly once, store a
     * page's `nextCursor` together with its charges, and give it as `after` the next time.
     */
    charges(query?: api.ChargeQuery): AsyncGenerator<api.ChargePage, void>;
    /**
     * Waits for the settlements under way, and for the middleware's requests. If any is left at the
     * client's deadline, it gives those up and throws an `UnavailableError`. Without it, they keep
     * the process alive.
     */
    close(): Promise<void>;
}
