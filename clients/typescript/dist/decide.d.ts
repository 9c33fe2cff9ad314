import { type Cluster } from "./cluster.js";
import type { Admission, Amounts, CheckRequest, RecordRequest, ReserveRequest } from "./types.js";
export interface Decision {
    admission: Admission;
    /** It repeats the caller's own key. Under the client's, a repeat is an answer that was lost. */
    replayed: boolean;
    uncharged: Amounts;
    held: {
        id: string;
        ttlMs: number;
    } | undefined;
}
/** `stop` ends it at once. A reserve's own signal only keeps it from beginning another round. */
export declare function decide(cluster: Cluster, route: "check" | "reserve" | "record", request: CheckRequest & ReserveRequest & RecordRequest, stop: AbortSignal | undefined): Promise<Decision>;
