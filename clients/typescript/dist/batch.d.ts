import { type Reply } from "./reply.js";
type Post = (body: string, signal: AbortSignal) => Promise<Reply>;
export declare class Batcher {
    #private;
    constructor(post: Post);
    /** Gives `undefined` for a call that has not been decided, and is to be sent alone. */
    join(path: string, body: string, id: string, signal: AbortSignal): Promise<Reply | undefined>;
}
export {};
