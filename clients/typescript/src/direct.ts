// A `fetch` that connects directly.

/** Where each major version of undici, which is Node's `fetch`, keeps the agent that it uses. */
const AGENTS = ["undici.globalDispatcher.2", "undici.globalDispatcher.1"];

/**
 * Under `NODE_USE_ENV_PROXY`, Node's own goes through `HTTP_PROXY`. That proxy is there for other
 * traffic, and would see the token. Node exports no agent, so one is made from the class in use.
 */
export function directFetch(): typeof fetch {
  const agents = AGENTS.map((name) => Reflect.get(globalThis, Symbol.for(name)));
  const proxying = agents.find((agent) => agent?.constructor.name === "EnvHttpProxyAgent");
  const own = proxying && { dispatcher: new proxying.constructor({ noProxy: "*" }) };
  return (url, options) => fetch(url, { ...options, ...own });
}
