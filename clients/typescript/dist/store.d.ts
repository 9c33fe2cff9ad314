import type { Client } from "./client.js";
export interface StoreOptions {
    client: Client;
    /** Names the limiter, such as `"login"`. Stores that have the same prefix and window share counts. */
    prefix: string;
}
/** What the store reads of express-rate-limit's options. */
export interface LimiterOptions {
    windowMs: number;
    limit?: unknown;
    skipFailedRequests?: boolean;
    skipSuccessfulRequests?: boolean;
}
export interface Hits {
    totalHits: number;
    resetTime: Date | undefined;
}
export declare class QuorateStore {
    #private;
    readonly prefix: string;
    readonly localKeys = false;
    constructor(options: StoreOptions);
    init(options: LimiterOptions): void;
    increment(key: string): Promise<Hits>;
    /** Takes back this process's latest hit of the key. If the cluster is out of reach, it stays. */
    decrement(key: string): Promise<void>;
    get(key: string): Promise<Hits | undefined>;
    resetKey(key: string): Promise<void>;
}
