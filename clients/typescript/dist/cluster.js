// Calls over several nodes: failover, pauses and deadlines, and the work that outlives its caller.
//
// A call moves on to the next node only when that cannot apply it twice: it never left, the node
// said that it was not applied, or a repeat does no harm.
import { InvalidError, UnavailableError } from "./errors.js";
import { failure, Miss } from "./reply.js";
import { endsWithin, sleep, unlessAborted } from "./waiting.js";
/** A pause leaves this much of the deadline: an attempt that is cut short only adds doubt. */
const ROOM_TO_ASK_MS = 500;
const FIRST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 30_000;
const JITTER = 0.2;
/** One call, from its first attempt to its last. */
export class Call {
    /** An attempt that failed may have been applied all the same. */
    isInDoubt = false;
    isRepeatable = true;
    /** Ends the call. */
    signal;
    /** Ends the call once the round of the nodes that is under way is over. */
    lastRound;
    #endsAt;
    constructor(deadlineMs, signal, lastRound = signal) {
        this.#endsAt = performance.now() + checkedDeadline(deadlineMs);
        this.signal = signal;
        this.lastRound = lastRound;
    }
    get leftMs() {
        return this.#endsAt - performance.now();
    }
    /** The longest that the call can wait, and still ask in time. */
    get spareMs() {
        return Math.max(0, this.leftMs - ROOM_TO_ASK_MS);
    }
}
export function checkedDeadline(ms) {
    if (typeof ms !== "number" || !(ms > 0)) {
        throw new InvalidError("deadlineMs: must be a number over zero");
    }
    return ms;
}
export class Cluster {
    deadlineMs;
    /** Takes a failure that no caller waits for. */
    report;
    #nodes;
    #tasks = new Map();
    /** The node to ask first, so that a dead one costs a run of calls one timeout. */
    #preferred = 0;
    /** Ends the pauses under way, which may be longer than `close` waits. */
    #closing = new AbortController();
    constructor(nodes, deadlineMs, report) {
        this.#nodes = nodes;
        this.deadlineMs = checkedDeadline(deadlineMs);
        this.report = report;
    }
    /** Gives the first 200 whose body has the field `mark`, by which a node's answer is known. */
    async send(call, write, mark) {
        for (let pauseMs = FIRST_PAUSE_MS;;) {
            const closing = this.#closing.signal;
            const misses = [];
            const reply = await this.#round(call, write, mark, misses);
            if (reply) {
                return reply;
            }
            const jittered = pauseMs * (1 + JITTER * (2 * Math.random() - 1));
            if (jittered > call.spareMs) {
                throw new UnavailableError(misses.join("; "), call.isInDoubt);
            }
            await sleep(jittered, call.lastRound, closing);
            pauseMs = closing.aborted ? FIRST_PAUSE_MS : Math.min(2 * pauseMs, LONGEST_PAUSE_MS);
        }
    }
    async #round(call, write, mark, misses) {
        const all = [...this.#nodes.entries()];
        for (const [index, node] of [...all.slice(this.#preferred), ...all.slice(0, this.#preferred)]) {
            call.signal?.throwIfAborted();
            const askedAt = performance.now();
            try {
                const reply = await node.ask(write(), call.leftMs, call.signal);
                const isSuccess = reply.status === 200 && mark in reply.body;
                const error = isSuccess ? undefined : failure(reply, call.isInDoubt);
                if (!(error instanceof Miss)) {
                    this.#preferred = index;
                }
                if (error) {
                    throw error;
                }
                return reply;
            }
            catch (error) {
                // This call may end here, and the next should not meet the same node first. An abort counts
                // against a silent node, or callers with little patience would never leave one that hangs.
                const isSilent = call.signal?.aborted && !node.hasAnsweredSince(askedAt);
                if ((error instanceof Miss || isSilent) && this.#preferred === index) {
                    this.#preferred = (index + 1) % all.length;
                }
                if (!(error instanceof Miss)) {
                    throw error;
                }
                call.isInDoubt ||= error.mayHaveApplied;
                if (error.mayHaveApplied && !call.isRepeatable) {
                    const why = `${error.message}; the request may have taken effect, so it was not sent again`;
                    throw new UnavailableError(why, true);
                }
                misses.push(error.message);
            }
            if (call.leftMs <= 0) {
                break;
            }
        }
        return undefined;
    }
    /** Runs work that `close` waits for. Its signal is aborted if that gives up. */
    track(work) {
        const stop = new AbortController();
        const task = work(stop.signal);
        const forget = () => this.#tasks.delete(task);
        this.#tasks.set(task, stop);
        task.then(forget, forget);
        return task;
    }
    /** Runs work to its end, even if its caller's signal is aborted first. */
    finish(work, caller) {
        const task = this.track(work);
        task.catch((error) => caller?.aborted && this.report(error));
        return unlessAborted(task, caller);
    }
    async close() {
        this.#closing.abort();
        this.#closing = new AbortController();
        if (await endsWithin(this.deadlineMs, this.#drain())) {
            return;
        }
        const error = new UnavailableError("the client was closed with settlements under way", true);
        for (const stop of this.#tasks.values()) {
            stop.abort(error);
        }
        throw error;
    }
    async #drain() {
        do {
            await Promise.allSettled(this.#tasks.keys());
            // The end of one task may begin another.
            await new Promise((resolve) => setImmediate(resolve));
        } while (this.#tasks.size > 0);
    }
}
