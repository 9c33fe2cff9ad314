import type { Message, Node } from "./node.js";
import { type Reply } from "./reply.js";
/** One call, from its first attempt to its last. */
export declare class Call {
    #private;
    /** An attempt that failed may have been applied all the same. */
    isInDoubt: boolean;
    isRepeatable: boolean;
    /** Ends the call. */
    readonly signal: AbortSignal | undefined;
    /** Ends the call once the round of the nodes that is under way is over. */
    readonly lastRound: AbortSignal | undefined;
    constructor(deadlineMs: number, signal?: AbortSignal, lastRound?: AbortSignal | undefined);
    get leftMs(): number;
    /** The longest that the call can wait, and still ask in time. */
    get spareMs(): number;
}
export declare function checkedDeadline(ms: number): number;
export declare class Cluster {
    #private;
    readonly deadlineMs: number;
    /** Takes a failure that no caller waits for. */
    readonly report: (error: unknown) => void;
    constructor(nodes: Node[], deadlineMs: number, report: (error: unknown) => void);
    /** Gives the first 200 whose body has the field `mark`, by which a node's answer is known. */
    send(call: Call, write: () => Message, mark: string): Promise<Reply>;
    /** Runs work that `close` waits for. Its signal is aborted if that gives up. */
    track<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T>;
    /** Runs work to its end, even if its caller's signal is aborted first. */
    finish<T>(work: (signal: AbortSignal) => Promise<T>, caller?: AbortSignal): Promise<T>;
    close(): Promise<void>;
}
