import { type Reply } from "./reply.js";
/** A running node answers within 2 s. The rest is room for the network. */
export declare const SILENCE_MS = 3000;
export interface Message {
    method: "GET" | "POST" | "DELETE";
    /** Encoded, with any query. */
    path: string;
    body?: string;
    requestId?: string;
    /** How long the node may rightly keep it waiting. */
    queueMs?: number;
    isBatchable?: boolean;
}
export declare class Node {
    #private;
    constructor(address: string, headers: Record<string, string>, send: typeof fetch);
    /** Throws a `Miss` if there is no reply, and the signal's reason if that is aborted first. */
    ask(message: Message, leftMs: number, signal: AbortSignal | undefined): Promise<Reply>;
    hasAnsweredSince(time: number): boolean;
}
export declare function newRequestId(): string;
/** The caller's own if it is short and plain enough to be safe anywhere, as a node picks it. */
export declare function requestIdOf(given: unknown): string;
export declare function segment(name: string): string;
