export type HttpHeaders = Record<string, string | string[] | undefined>;
/**
 * Leaves out the query, which may hold secrets, but for method overrides: a request is never
 * cheaper than a route that they name.
 */
export declare function routePath(method: string, target: string, headers: HttpHeaders): string;
