export { Client, type ClientOptions } from "./client.js";
export * from "./errors.js";
export type { Reservation } from "./reservation.js";
export type * from "./types.js";
