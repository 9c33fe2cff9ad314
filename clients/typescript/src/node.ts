// One node: its address as people type it, and one attempt at it.

import { Batcher } from "./batch.js";
import { InvalidError } from "./errors.js";
import { isObject } from "./json.js";
import { Miss, type Reply } from "./reply.js";
import { after, onAbort, sleep } from "./waiting.js";

/** A running node answers within 2 s. The rest is room for the network. */
export const SILENCE_MS = 3000;
/** A request that has no answer after this long is in a queue, or its node hangs. */
const PROBE_AFTER_MS = 2500;
const PROBE_MS = 1000;
/** Node's codes for failures that come before a request is written. */
const NOT_CONNECTED =
  /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT|ERR_SSL_WRONG_VERSION_NUMBER)$|CERT|SIGNATURE/;

export interface Message {
  method: "GET" | "POST" | "DELETE";
  /** Encoded, with any query. */
  path: string;
  body?: string;
  requestId?: string;
  /** How long the node may rightly keep it waiting. */
  queueMs?: number;
  isBatchable?: boolean;
}

export class Node {
  readonly #url: string;
  readonly #headers: Record<string, string>;
  readonly #fetch: typeof fetch;
  readonly #batcher: Batcher;
  #underWay = 0;
  #answeredAt = -Infinity;
  #probe: Promise<boolean> | undefined;

  constructor(address: string, headers: Record<string, string>, send: typeof fetch) {
    this.#url = parseUrl(address.trim());
    this.#headers = headers;
    this.#fetch = send;
    this.#batcher = new Batcher((body, signal) =>
      this.#exchange({ method: "POST", path: "/v1/batch", body }, signal),
    );
  }

  /** Throws a `Miss` if there is no reply, and the signal's reason if that is aborted first. */
  async ask(message: Message, leftMs: number, signal: AbortSignal | undefined): Promise<Reply> {
    const { queueMs = 0 } = message;
    const ended = new AbortController();
    const end = (): void => ended.abort();
    const watches = [onAbort(signal, end), after(Math.min(leftMs, SILENCE_MS + queueMs), end)];
    const probe = (): void => {
      watches.push(end);
      this.#whileAlive(ended.signal).then(end, end);
    };
    if (queueMs > 0) {
      watches.push(after(PROBE_AFTER_MS, probe));
    }
    try {
      return await this.#send(message, ended.signal);
    } catch (error) {
      signal?.throwIfAborted();
      throw ended.signal.aborted ? new Miss(`${this.#url} did not answer in time`, true) : error;
    } finally {
      for (const cancel of watches) {
        cancel();
      }
    }
  }

  hasAnsweredSince(time: number): boolean {
    return this.#answeredAt > time;
  }

  async #send(message: Message, signal: AbortSignal): Promise<Reply> {
    if (!message.isBatchable) {
      return this.#exchange(message, signal);
    }
    const isAlone = this.#underWay++ === 0;
    try {
      const { path, body = "{}", requestId = newRequestId() } = message;
      const reply = isAlone ? undefined : await this.#batcher.join(path, body, requestId, signal);
      return reply ?? (await this.#exchange(message, signal));
    } finally {
      this.#underWay--;
    }
  }

  async #exchange(message: Message, signal: AbortSignal): Promise<Reply> {
    const { method, path, body = null, requestId } = message;
    const headers = requestId ? { ...this.#headers, "x-request-id": requestId } : this.#headers;
    const [url, send] = [this.#url, this.#fetch];
    try {
      const response = await send(url + path, {
        method,
        headers,
        body,
        signal,
        redirect: "manual",
      });
      const text = await response.text();
      this.#answeredAt = performance.now();
      const { status } = response;
      return { url, status, headers: Object.fromEntries(response.headers), body: parse(text) };
    } catch (error) {
      throw missOf(url, error);
    }
  }

  async #whileAlive(signal: AbortSignal): Promise<void> {
    while (await this.#isAlive()) {
      await sleep(PROBE_AFTER_MS, signal);
    }
  }

  /** Whether it has answered anything of late, or does so now. All who wait share one probe. */
  async #isAlive(): Promise<boolean> {
    if (this.hasAnsweredSince(performance.now() - PROBE_AFTER_MS)) {
      return true;
    }
    this.#probe ??= this.#exchange(
      { method: "GET", path: "/healthz" },
      AbortSignal.timeout(PROBE_MS),
    )
      .then((reply) => reply.status === 200)
      .catch(() => false)
      .finally(() => {
        this.#probe = undefined;
      });
    return this.#probe;
  }
}

export function newRequestId(): string {
  return `req_${crypto.randomUUID()}`;
}

/** The caller's own if it is short and plain enough to be safe anywhere, as a node picks it. */
export function requestIdOf(given: unknown): string {
  return typeof given === "string" && /^[\w.:/+=@-]{1,128}$/.test(given) ? given : newRequestId();
}

export function segment(name: string): string {
  // However these are encoded, a URL's reader takes them for another route.
  if (["", ".", ".."].includes(name)) {
    throw new InvalidError(`\`${name}\` cannot be a name`);
  }
  return encodeURIComponent(name);
}

function parse(text: string): Record<string, unknown> {
  try {
    const value: unknown = JSON.parse(text);
    return isObject(value) ? value : {};
  } catch {
    return {};
  }
}

/** It quotes only the cause's code, since a request's URL may hold the value of a secret key. */
function missOf(url: string, error: unknown): Miss {
  const cause = isObject(error) && isObject(error.cause) ? error.cause : {};
  // A name with several addresses has an error for each.
  const first: unknown = Array.isArray(cause.errors) ? cause.errors[0] : cause;
  const { code = "no cause given", syscall, message } = isObject(first) ? first : {};
  if (message === "bad port") {
    return new Miss(`cannot connect to ${url} (fetch bars this port)`, false);
  }
  return syscall === "connect" || NOT_CONNECTED.test(String(code))
    ? new Miss(`cannot connect to ${url} (${code})`, false)
    : new Miss(`${url} did not answer (${code})`, true);
}

function parseUrl(address: string): string {
  // These do not quote the address, since that is where people put a token.
  if (address.includes("@")) {
    throw new InvalidError("a node's URL takes no user name or password");
  }
  if (/[?#]/.test(address)) {
    throw new InvalidError("a node's URL must end before the `?` or `#`");
  }
  const whole = address.includes("://") ? address : `http://${address}`;
  if (!URL.canParse(whole) || !/^https?:/i.test(whole)) {
    throw new InvalidError(`\`${address}\` is not HOST:PORT, or an http:// or https:// URL`);
  }
  return new URL(whole).href.replace(/\/+$/, "");
}
