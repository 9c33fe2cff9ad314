import type { Keys } from "./types.js";
/** By the call that takes them. */
declare const FIELDS: {
    Client: string[];
    QuorateStore: string[];
    check: string[];
    reserve: string[];
    record: string[];
    confirm: string[];
    release: string[];
    extend: string[];
    refund: string[];
    grant: string[];
    grants: string[];
    charges: string[];
};
export declare function checked<T extends object>(call: keyof typeof FIELDS, given: T): T;
/** A number past 2^53 has been rounded, and would name another's counter. In a query, so would null. */
export declare function checkedKeys(keys: Keys | undefined): Keys;
/** Makes a class refuse a field that it lacks. Outside strict mode, a sealed object would only drop it. */
export declare function refuseOtherFields(prototype: object): void;
export {};
