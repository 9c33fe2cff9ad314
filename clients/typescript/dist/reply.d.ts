import * as errors from "./errors.js";
export interface Reply {
    url: string;
    status: number;
    /** By their names in lower case. */
    headers: Record<string, string>;
    /** Empty if it was not a JSON object. */
    body: Record<string, unknown>;
}
/** An attempt that failed in a way that another node, or a later try, may not. */
export declare class Miss extends Error {
    readonly mayHaveApplied: boolean;
    constructor(message: string, mayHaveApplied: boolean);
}
export declare function passedOn({ headers }: Reply): Record<string, string>;
/** The API's code, if the reply is one of its errors. A refusal's code is the policy's own. */
export declare function codeOf({ body }: Reply): string | undefined;
export declare function isClientError({ status }: Reply): boolean;
/** What a reply means that is not the success that was asked for. */
export declare function failure(reply: Reply, mayHaveSpent: boolean): errors.QuorateError | Miss;
