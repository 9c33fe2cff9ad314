/**
 * Under `NODE_USE_ENV_PROXY`, or from a call of `http.setGlobalProxyFromEnv` on, Node's own goes
 * through `HTTP_PROXY`. That proxy is there for other traffic, and would see the token. Node exports
 * no agent, so one is made from the class in use.
 */
export declare const directFetch: typeof fetch;
