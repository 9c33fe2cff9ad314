// A `fetch` that connects directly.
/** Where each major version of undici, which is Node's `fetch`, keeps the agent that it uses. */
const AGENTS = ["undici.globalDispatcher.2", "undici.globalDispatcher.1"];
/** By the agent that each stands in for. */
const direct = new WeakMap();
/**
 * Under `NODE_USE_ENV_PROXY`, or from a call of `http.setGlobalProxyFromEnv` on, Node's own goes
 * through `HTTP_PROXY`. That proxy is there for other traffic, and would see the token. Node exports
 * no agent, so one is made from the class in use.
 */
export const directFetch = (url, options) => {
    const agents = AGENTS.map((name) => Reflect.get(globalThis, Symbol.for(name)));
    const proxying = agents.find((agent) => agent?.constructor.name === "EnvHttpProxyAgent");
    if (proxying && !direct.has(proxying)) {
        direct.set(proxying, new proxying.constructor({ noProxy: "*" }));
    }
    return fetch(url, { ...options, ...(proxying && { dispatcher: direct.get(proxying) }) });
};
