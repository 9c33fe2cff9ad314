// Calls that are made at the same time share a request.
//
// A batch leaves at the end of the event loop's turn. Nothing waits for a timer, or for the answer
// to an earlier call.
import { isObject } from "./json.js";
import { codeOf, failure, isClientError, Miss } from "./reply.js";
import { onAbort, unlessAborted } from "./waiting.js";
const MAX_CALLS = 1000;
/** Of 1 MiB, the rest is for the JSON around the calls. */
const MAX_BYTES = 1_000_000;
export class Batcher {
    #post;
    #open;
    constructor(post) {
        this.#post = post;
    }
    /** Gives `undefined` for a call that has not been decided, and is to be sent alone. */
    join(path, body, id, signal) {
        const json = `{"path":"${path}","request_id":"${id}","body":${body}}`;
        // The most that it can take as UTF-8.
        const bytes = 3 * json.length;
        let batch = this.#open;
        if (!batch || batch.members.length === MAX_CALLS || batch.bytes + bytes > MAX_BYTES) {
            const members = [];
            batch = { members, bytes: 0 };
            this.#open = batch;
            setImmediate(() => {
                this.#open = undefined;
                void this.#send(members.filter((it) => !it.signal.aborted));
            });
        }
        batch.bytes += bytes;
        const answer = new Promise((resolve, reject) => {
            batch.members.push({ json, signal, resolve, reject });
        });
        return unlessAborted(answer, signal);
    }
    async #send(members) {
        try {
            const replies = members.length > 1 ? await this.#exchange(members) : [];
            for (const [index, member] of members.entries()) {
                member.resolve(replies[index]);
            }
        }
        catch (error) {
            for (const member of members) {
                member.reject(error);
            }
        }
    }
    async #exchange(members) {
        const deserted = new AbortController();
        let waiting = members.length;
        for (const { signal } of members) {
            onAbort(signal, () => --waiting === 0 && deserted.abort());
        }
        const calls = members.map((it) => it.json).join(",");
        const body = `{"headers":true,"return_waits":true,"calls":[${calls}]}`;
        const reply = await this.#post(body, deserted.signal);
        // It was turned away whole: by a proxy that knows no batches, or for want of room. Alone, a call
        // is refused only if its own account sends too much.
        if (isClientError(reply) || codeOf(reply) === "overloaded") {
            return [];
        }
        const { answers } = reply.body;
        if (!Array.isArray(answers) || answers.length !== members.length) {
            const error = failure(reply, false);
            throw error instanceof Miss ? error : new Miss(error.message, true);
        }
        return answers.map((answer) => {
            const own = replyOf(reply.url, answer);
            return codeOf(own) === "would_wait" ? undefined : own;
        });
    }
}
function replyOf(url, answer) {
    const { status, headers, body } = isObject(answer) ? answer : {};
    const named = Object.entries(isObject(headers) ? headers : {});
    return {
        url,
        status: Number(status),
        headers: Object.fromEntries(named.map(([name, value]) => [name.toLowerCase(), String(value)])),
        body: isObject(body) ? body : {},
    };
}
