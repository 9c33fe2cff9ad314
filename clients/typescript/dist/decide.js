// A check, a reserve or a record.
//
// A key must be on the first attempt to be of use, so every call gets one. A request that can have
// none is not sent again once it may have been applied.
import { Call } from "./cluster.js";
import { InvalidError, ReplayedError } from "./errors.js";
import { decoded, encode, joined, snakeCased } from "./json.js";
import { requestIdOf } from "./node.js";
import { passedOn } from "./reply.js";
/** Half of what a key for retries lasts. A call that may go on for longer gets one that lasts a day. */
const BRIEF_CALL_MS = 150_000;
/** The most that an operation's `wait` can be. */
const MAX_WAIT_MS = 60_000;
/** `stop` ends it at once. A reserve's own signal only keeps it from beginning another round. */
export async function decide(cluster, route, request, stop) {
    const { signal, deadlineMs, requestId, limits, waitMs, ...fields } = request;
    const stated = Object.entries(limits ?? {}).map(([name, it]) => [name, snakeCased(it)]);
    const named = snakeCased({ ...fields, limits: limits && Object.fromEntries(stated) });
    const { idempotency_key: callersKey, ...body } = named;
    if (waitMs !== undefined && !(Number.isInteger(waitMs) && waitMs >= 0)) {
        throw new InvalidError("waitMs: must be a whole number");
    }
    const allowedMs = deadlineMs ?? cluster.deadlineMs + (waitMs ?? 0);
    const call = new Call(allowedMs, stop, route === "reserve" ? signal : stop);
    const hasCallersKey = (callersKey ?? null) !== null;
    const prefix = allowedMs > BRIEF_CALL_MS ? "" : "quorate-retry:";
    let key = callersKey ?? prefix + crypto.randomUUID();
    // Now, since the caller may change its objects before a retry.
    const fixed = encode(body);
    const id = requestIdOf(requestId);
    const write = () => {
        const wait_ms = waitMs && Math.min(waitMs, Math.ceil(call.spareMs));
        return {
            method: "POST",
            path: `/v1/${route}`,
            body: joined(fixed, encode({ idempotency_key: key, wait_ms })),
            requestId: id,
            // With no `waitMs`, the operation's own applies, which only the cluster knows.
            queueMs: route === "record" ? 0 : (wait_ms ?? MAX_WAIT_MS),
            isBatchable: !wait_ms,
        };
    };
    const reply = await cluster.send(call, write, "limits").catch((error) => {
        const hasLockout = error instanceof InvalidError && error.code === "idempotency_unsupported";
        if (!hasLockout || hasCallersKey) {
            throw error;
        }
        call.lastRound?.throwIfAborted();
        // No attempt with the key can have been applied.
        key = undefined;
        call.isInDoubt = false;
        call.isRepeatable = Boolean(body.dry_run);
        return cluster.send(call, write, "limits");
    });
    const said = decoded(reply.body);
    const replayed = hasCallersKey && said.replayed === true;
    if (replayed && route !== "record") {
        const isOpen = said.state === "open";
        throw new ReplayedError({ isOpen, mayBeOwn: call.isInDoubt, result: said.result });
    }
    const { operation, cost, delayMs = 0, uncharged = {}, reservation } = said;
    const headers = passedOn(reply);
    return {
        admission: {
            requestId: said.requestId,
            operation,
            cost,
            delayMs,
            limits: said.limits,
            headers,
        },
        replayed,
        uncharged,
        held: reservation && {
            id: reservation.id,
            ttlMs: Math.max(0, Number(reservation.expiresAt) - Number(said.decidedAt) - delayMs),
        },
    };
}
