export declare function isObject(value: unknown): value is Record<string, unknown>;
export declare function snakeCased(fields: object): Record<string, unknown>;
export declare function encode(value: unknown): string;
/** Gives the text of one object that has the fields of both. */
export declare function joined(first: string, second: string): string;
/** Gives an answer with its names in camel case, and its times as dates. */
export declare function decoded(value: unknown): unknown;
