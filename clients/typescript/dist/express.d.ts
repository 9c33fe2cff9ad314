import type { Client } from "./client.js";
import * as errors from "./errors.js";
import type { Reservation } from "./reservation.js";
import { type HttpHeaders } from "./route.js";
import type { ReserveRequest } from "./types.js";
declare global {
    namespace Express {
        interface Locals {
            /** The request's reservation, behind Quorate's middleware. */
            quorate: Reservation;
            /** Why that middleware answered in the handlers' place. */
            quorateError?: errors.QuorateError;
        }
    }
}
/** What the middleware needs of Express's request. */
export interface HttpRequest {
    method: string;
    originalUrl: string;
    headers: HttpHeaders;
    socket: Closing;
}
/** The same of its response, less `locals`, whose type Express would give to a route's other handlers. */
export interface HttpResponse extends Closing {
    statusCode: number;
    headersSent: boolean;
    writableEnded: boolean;
    hasHeader(name: string): boolean;
    setHeader(name: string, value: string): unknown;
    end(body?: string): unknown;
}
interface Closing {
    destroyed: boolean;
    once(event: "close", listener: () => void): unknown;
}
/**
 * Reserves what `describe` gives for each request, and answers in the handlers' place if that fails.
 * With no `operation`, the policy's routes pick one by the request's method and path.
 *
 * A 2xx or a 3xx is confirmed, and any other response is released. A handler finds the reservation
 * in `res.locals.quorate`, to set its `units` or `amounts`, extend it, or settle it itself.
 */
export declare function limit<Req extends HttpRequest, Res extends HttpResponse>(client: Client, describe: (req: Req, res: Res) => ReserveRequest | Promise<ReserveRequest>): (req: Req, res: Res, next: (error?: unknown) => void) => void;
export {};
