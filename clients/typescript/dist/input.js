// The mistakes that the types rule out, and that plain JavaScript can still make. Each would
// otherwise pass unseen, and charge a default or another's counter.
import { InvalidError } from "./errors.js";
import { isObject } from "./json.js";
const DESCRIBED = [
    "operation",
    "method",
    "path",
    "keys",
    "cost",
    "amounts",
    "limits",
    "labels",
    "size",
    "idempotencyKey",
    "fingerprint",
    "requestId",
    "deadlineMs",
    "signal",
];
/** By the call that takes them. */
const FIELDS = {
    Client: ["nodes", "token", "deadlineMs", "onError", "fetch"],
    QuorateStore: ["client", "prefix"],
    check: [...DESCRIBED, "waitMs", "dryRun"],
    reserve: [...DESCRIBED, "waitMs", "ttlMs"],
    record: [...DESCRIBED, "at"],
    confirm: ["units", "amounts", "result", "signal"],
    release: ["strike", "signal"],
    extend: ["ttlMs", "units", "amounts", "signal"],
    refund: ["name", "keys", "units", "at", "idempotencyKey", "signal"],
    grant: ["id", "name", "keys", "units", "startsAt", "expiresAt", "priority", "note", "signal"],
    grants: ["name", "keys", "pageSize", "signal"],
    charges: ["after", "account", "name", "from", "to", "pageSize", "signal"],
};
export function checked(call, given) {
    const known = FIELDS[call];
    const takes = () => `${call} takes one object, with the fields ${known.join(", ")}`;
    if (!isObject(given)) {
        throw new InvalidError(takes());
    }
    for (const [name, value] of Object.entries(given)) {
        if (value !== undefined && !known.includes(name)) {
            throw new InvalidError(`unknown field \`${name}\`: ${takes()}`);
        }
    }
    checkedKeys(given.keys);
    return given;
}
/** A number past 2^53 has been rounded, and would name another's counter. In a query, so would null. */
export function checkedKeys(keys) {
    for (const [name, value] of Object.entries(keys ?? {})) {
        if (!["string", "bigint", "undefined"].includes(typeof value) && !Number.isSafeInteger(value)) {
            throw new InvalidError(`keys.${name}: must be a string, a bigint or an integer under 2^53`);
        }
    }
    return keys ?? {};
}
/** Makes a class refuse a field that it lacks. Outside strict mode, a sealed object would only drop it. */
export function refuseOtherFields(prototype) {
    const set = (_, name) => {
        throw new InvalidError(`a ${prototype.constructor.name} has no field \`${String(name)}\` to set`);
    };
    Object.setPrototypeOf(prototype, new Proxy({}, { set }));
}
