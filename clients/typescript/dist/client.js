import { Call, Cluster } from "./cluster.js";
import { decide } from "./decide.js";
import { directFetch } from "./direct.js";
import { InvalidError, UnavailableError } from "./errors.js";
import { checked, checkedKeys } from "./input.js";
import { decoded, encode, snakeCased } from "./json.js";
import { Node, SILENCE_MS, segment } from "./node.js";
import { Reservation } from "./reservation.js";
import { after, onAbort, unlessAborted } from "./waiting.js";
/** Room for a node that hangs, a change of leader and two pauses. */
const DEFAULT_DEADLINE_MS = 10_000;
/**
 * A client of one cluster. Make one and share it, since calls at the same time share a request.
 *
 * A call goes to the node that answered last, and on to the others if that fails. When all have
 * failed, it backs off within its deadline. Whatever a limit refuses is a `RefusedError`.
 */
export class Client {
    #cluster;
    /** Connects to nothing yet. A bad setting is an `InvalidError`. */
    constructor(options) {
        checked("Client", options);
        const { nodes = [], deadlineMs = DEFAULT_DEADLINE_MS, fetch: send = directFetch } = options;
        const { onError = (error) => console.error("quorate:", error) } = options;
        const headers = { "content-type": "application/json" };
        const token = options.token?.trim();
        if (token) {
            // Otherwise `fetch` would refuse it, in words that quote it.
            if (/[^ -~]/.test(token)) {
                throw new InvalidError("the token holds a character that is not printable ASCII");
            }
            headers.authorization = `Bearer ${token}`;
        }
        const addresses = [nodes].flat().flatMap((it) => it.split(","));
        if (addresses.length === 0) {
            throw new InvalidError("nodes: none was given");
        }
        const known = addresses.map((address) => new Node(address, headers, send));
        this.#cluster = new Cluster(known, deadlineMs, onError);
    }
    /** Decides a request, and charges it at once. After an abort it may or may not be charged. */
    async check(request) {
        const { signal } = checked("check", request);
        return (await decide(this.#cluster, "check", request, signal)).admission;
    }
    /** Decides a request, and holds its charge. After an abort, a hold that comes within 3 s is released. */
    async reserve(request) {
        const { signal } = checked("reserve", request);
        signal?.throwIfAborted();
        const reserving = this.#cluster.track(async () => {
            const stop = new AbortController();
            let cancel = () => { };
            const unwatch = onAbort(signal, () => {
                cancel = after(SILENCE_MS, () => stop.abort());
            });
            try {
                const { admission, held } = await decide(this.#cluster, "reserve", request, stop.signal);
                if (held === undefined) {
                    throw new UnavailableError("a reserve was admitted with no reservation", true);
                }
                return new Reservation(this.#cluster, held, admission);
            }
            finally {
                unwatch();
                cancel();
            }
        });
        try {
            return await unlessAborted(reserving, signal);
        }
        catch (error) {
            // No work was begun, so no guess was made.
            reserving.then((unclaimed) => unclaimed.close({ strike: false })).catch(() => { });
            throw error;
        }
    }
    /**
     * Reserves, waits out any delay, and runs `work`, during which the reservation does not expire.
     * If that returns, it confirms with the reservation's `units` and `amounts`. If it throws, it
     * releases. The work may also settle by itself.
     */
    async withReservation(request, work) {
        const hold = await this.reserve(request);
        await hold.begin(request.signal);
        try {
            const value = await work(hold);
            if (hold.isOpen) {
                await hold.confirm();
            }
            return value;
        }
        finally {
            await hold.close();
        }
    }
    /**
     * Charges work that is done, so no limit refuses it and an abort does not stop it. To send it
     * again after an `UnavailableError`, give it an `idempotencyKey` from the start.
     */
    async record(request) {
        const { admission, replayed, uncharged } = await this.#cluster.finish((stop) => decide(this.#cluster, "record", request, stop), checked("record", request).signal);
        return { ...admission, replayed, uncharged };
    }
    /** Reads the counter that `keys` pick of the limit `name`. */
    async usage(name, keys = {}, options = {}) {
        const path = withQuery(`/v1/usage/${segment(name)}`, Object.entries(checkedKeys(keys)));
        return usageOf(await this.#ask({ method: "GET", path }, "used", options.signal));
    }
    /** Gives back confirmed units of a quota, and gives its counter afterwards. */
    async refund(request) {
        const { signal, ...refund } = checked("refund", request);
        const body = encode({ idempotency_key: crypto.randomUUID(), ...snakeCased(refund) });
        return usageOf(await this.#ask({ method: "POST", path: "/v1/refund", body }, "used", signal));
    }
    /** Clears a counter's window, slots or lock, and gives it afterwards. */
    async reset(name, keys, { signal } = {}) {
        const body = encode({ name, keys: checkedKeys(keys), idempotency_key: crypto.randomUUID() });
        return usageOf(await this.#ask({ method: "POST", path: "/v1/reset", body }, "used", signal));
    }
    /** Gives a counter of a quota units beside its allowance. A repeat of the `id` adds nothing. */
    async grant(request) {
        const { signal, ...grant } = checked("grant", request);
        const body = encode(snakeCased(grant));
        return grantOf(await this.#ask({ method: "POST", path: "/v1/grants", body }, "spent", signal));
    }
    /** Voids what is left of a grant. */
    async voidGrant(id, { signal } = {}) {
        const path = `/v1/grants/${segment(id)}`;
        return grantOf(await this.#ask({ method: "DELETE", path }, "spent", signal));
    }
    /** Lists grants, oldest first, and fetches each page as it is needed. */
    async *grants(query = {}) {
        const { name = "", keys = {}, pageSize = 100, signal } = checked("grants", query);
        for (let cursor = ""; cursor !== null;) {
            // These come first, and even when empty, so that no key is taken for one of them.
            const own = Object.entries({ name, cursor, limit: pageSize });
            const path = withQuery("/v1/grants", [...own, ...Object.entries(keys)]);
            const page = await this.#ask({ method: "GET", path }, "grants", signal);
            yield* page.grants.map(grantOf);
            cursor = page.nextCursor;
        }
    }
    /**
     * Reads the journal to its present end, page by page. To get each charge exactly once, store a
     * page's `nextCursor` together with its charges, and give it as `after` the next time.
     */
    async *charges(query = {}) {
        const { signal, pageSize, ...filter } = checked("charges", query);
        for (let hasMore = true; hasMore;) {
            const path = withQuery("/v1/charges", Object.entries({ ...filter, limit: pageSize }));
            // A search may be long, so a probe tells it from a node that hangs.
            const page = await this.#ask({ method: "GET", path, queueMs: Infinity }, "charges", signal);
            const charges = page.charges.map((it) => ({
                amounts: {},
                uncharged: {},
                ...it,
            }));
            filter.after = page.nextCursor;
            hasMore = page.hasMore === true;
            yield { charges: charges, nextCursor: filter.after, hasMore };
        }
    }
    /**
     * Waits for the settlements under way, and for the middleware's requests. If any is left at the
     * client's deadline, it gives those up and throws an `UnavailableError`. Without it, they keep
     * the process alive.
     */
    close() {
        return this.#cluster.close();
    }
    /** @internal */
    report(error) {
        this.#cluster.report(error);
    }
    /** @internal */
    track(work) {
        return this.#cluster.track(work);
    }
    async #ask(message, mark, signal) {
        const call = new Call(this.#cluster.deadlineMs, signal);
        const reply = await this.#cluster.send(call, () => message, mark);
        return decoded(reply.body);
    }
}
function withQuery(path, parameters) {
    const query = new URLSearchParams();
    for (const [name, value] of parameters) {
        if (value !== undefined) {
            query.append(name, value instanceof Date ? (value.toJSON() ?? "invalid") : String(value));
        }
    }
    return `${path}?${query}`;
}
function usageOf(answer) {
    return { grants: [], history: [], ...answer };
}
function grantOf(answer) {
    return { replayed: false, ...answer };
}
