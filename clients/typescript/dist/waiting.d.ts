/** Calls `act` when the signal is aborted, or at once if it is. Gives what cancels that. */
export declare function onAbort(signal: AbortSignal | undefined, act: () => void): () => void;
/** Calls `act` in `ms`. Gives what cancels that. */
export declare function after(ms: number, act: () => void): () => void;
/** Stops waiting when the signal is aborted. The work goes on. */
export declare function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T>;
/** An abort of `signal` makes it reject, and one of `wake` only cuts it short. */
export declare function sleep(ms: number, signal?: AbortSignal, wake?: AbortSignal): Promise<void>;
/** Whether the work ends within `ms`, in whichever way. */
export declare function endsWithin(ms: number, work: Promise<unknown>): Promise<boolean>;
