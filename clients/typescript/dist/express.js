// Express middleware: reserve, run the handlers, and settle by how the response ended.
import * as errors from "./errors.js";
import { checked } from "./input.js";
import { requestIdOf } from "./node.js";
import { routePath } from "./route.js";
import { onAbort, sleep } from "./waiting.js";
/** Bad input that an application's own callers can cause. Any other is a fault in its setup. */
const CALLERS_FAULTS = new Set([
    "invalid_request",
    "missing_key",
    "missing_size",
    "no_route",
    "idempotency_unsupported",
    "body_too_large",
]);
const connections = new WeakMap();
/**
 * Reserves what `describe` gives for each request, and answers in the handlers' place if that fails.
 * With no `operation`, the policy's routes pick one by the request's method and path.
 *
 * A 2xx or a 3xx is confirmed, and any other response is released. A handler finds the reservation
 * in `res.locals.quorate`, to set its `units` or `amounts`, extend it, or settle it itself.
 */
export function limit(client, describe) {
    const serve = async (req, res, next, stop) => {
        const closed = closeOf(req, res);
        const { locals } = res;
        const described = checked("reserve", await describe(req, res));
        const id = requestIdOf(described.requestId ?? req.headers["x-request-id"]);
        let hold;
        try {
            hold = await client.reserve({ ...withHttp(described, req), requestId: id, signal: closed });
            await hold.begin(closed);
        }
        catch (error) {
            if (closed.aborted) {
                return;
            }
            if (!(error instanceof errors.QuorateError)) {
                throw error;
            }
            locals.quorateError = error;
            return refuse(client, res, id, error);
        }
        // Something before this, such as a timeout, has answered meanwhile.
        if (res.headersSent) {
            return hold.close({ strike: false });
        }
        const settled = untilOver(res, closed, hold, stop).then(() => settle(client, res, hold));
        locals.quorate = hold;
        addHeaders(res, hold.admission.headers);
        next();
        await settled;
    };
    // A server may say that it has closed before its responses do, so `close` waits for all of this.
    return (req, res, next) => {
        client.track((stop) => serve(req, res, next, stop)).catch(next);
    };
}
function withHttp(described, req) {
    const length = req.headers["content-length"];
    const request = { ...described, size: described.size ?? (length ? Number(length) : undefined) };
    if (request.operation !== undefined || request.path !== undefined) {
        return request;
    }
    return {
        ...request,
        method: req.method,
        path: routePath(req.method, req.originalUrl, req.headers),
    };
}
/** A signal for the end of the response, or of its connection. */
function closeOf({ socket }, res) {
    // A pipelined response that has not had its turn is never told that the connection has closed.
    const connection = connections.get(socket) ?? signalOf(socket).signal;
    connections.set(socket, connection);
    const closed = signalOf(res);
    const unwatch = onAbort(connection, () => closed.abort());
    onAbort(closed.signal, unwatch);
    return closed.signal;
}
function signalOf(stream) {
    const closed = new AbortController();
    stream.once("close", () => closed.abort());
    if (stream.destroyed) {
        closed.abort();
    }
    return closed;
}
/** Waits until the response's outcome is known. */
async function untilOver(res, closed, hold, stop) {
    await new Promise((resolve) => onAbort(closed, resolve));
    if (!res.headersSent && !res.writableEnded) {
        // A handler goes on although its caller has hung up. If it were released, its work would be free.
        const ended = new AbortController();
        const end = res.end;
        res.end = (...parts) => {
            ended.abort();
            return end.apply(res, parts);
        };
        onAbort(stop, () => ended.abort());
        onAbort(hold.ending, () => ended.abort());
        await sleep(hold.ttlMs, undefined, ended.signal);
    }
    // The handler's own listener for `close` may yet say what it produced.
    await new Promise((resolve) => setImmediate(resolve));
}
async function settle(client, res, hold) {
    const { limits, requestId } = hold.admission;
    // A confirm clears a lockout's strikes, and a failed login often redirects too.
    const hasLockout = limits.some((it) => it.kind === "lockout" && !it.shadow);
    const isAnswered = res.headersSent || res.writableEnded;
    const isDone = isAnswered
        ? res.statusCode < (hasLockout ? 300 : 400)
        : !hasLockout && (hold.units ?? hold.amounts) !== undefined;
    if (isDone && hold.isOpen) {
        await hold.confirm().catch((cause) => {
            client.report(new Error(`the confirm of the request ${requestId} failed`, { cause }));
        });
    }
    await hold.close({ strike: !isAnswered || res.statusCode < 500 });
}
/** No answer names a node or an address. */
function refuse(client, res, id, error) {
    const send = (status, body, headers) => {
        if (!res.headersSent) {
            res.statusCode = status;
            res.setHeader("content-type", "application/json");
            addHeaders(res, { "x-request-id": id, ...headers });
            res.end(JSON.stringify(body));
        }
    };
    const fail = (status, code, message, headers = {}) => send(status, { request_id: id, error: { code, message } }, headers);
    const soon = { "retry-after": "1" };
    if (error instanceof errors.RefusedError) {
        send(error.status, { error: error.error }, error.headers);
    }
    else if (error instanceof errors.ReplayedError && error.isOpen) {
        fail(409, "in_progress", "a request with this idempotency key has not ended yet", soon);
    }
    else if (error instanceof errors.ReplayedError) {
        fail(409, "already_done", "a request with this idempotency key was done");
    }
    else if (error instanceof errors.ConflictError) {
        fail(422, error.code, "this idempotency key was used for another request");
    }
    else if (error instanceof errors.InvalidError && CALLERS_FAULTS.has(error.code)) {
        fail(error.code === "no_route" ? 403 : 400, error.code, error.message);
    }
    else if (error instanceof errors.UnavailableError || error instanceof errors.StateFullError) {
        client.report(error);
        fail(503, "unavailable", "the request's limits cannot be checked now, so it was not run", soon);
    }
    else {
        client.report(error);
        fail(500, "misconfigured", "the request's limits are not set up properly, so it was not run");
    }
}
/** A header that the response already has stays as it is. */
function addHeaders(res, headers) {
    for (const [name, value] of Object.entries(headers)) {
        if (!res.hasHeader(name)) {
            res.setHeader(name, value);
        }
    }
}
