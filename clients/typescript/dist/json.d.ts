import type { Keys } from "./types.js";
export declare function isObject(value: unknown): value is Record<string, unknown>;
/** A field that the API lacks is kept, so that the node refuses a misspelled one. */
export declare function snakeCased(fields: object): Record<string, unknown>;
/** A number past 2^53 has been rounded, and would name another's counter. In a query, so would null. */
export declare function checkedKeys(keys: Keys | undefined): Keys;
export declare function encode(value: unknown): string;
/** Gives the text of one object that has the fields of both. */
export declare function joined(first: string, second: string): string;
/** Gives an answer with its names in camel case, and its times as dates. */
export declare function decoded(value: unknown): unknown;
