// The tests run under clients/scenarios/with_nodes.py, and find Express by NODE_PATH.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { createRequire } from "node:module";
import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual, promisify } from "node:util";
import { Client } from "quorate";

export const express = createRequire(import.meta.url)("express");
export const { QUORATE_URL: nodes, QUORATE_TOKEN: token, QUORATE_ADMIN_TOKEN: admin } = process.env;
assert(nodes, "run this under clients/scenarios/with_nodes.py");

/** A client and an account for one test, and the failures that the client reported. */
export function setUp(t, options = {}) {
  const reported = [];
  const client = new Client({ nodes, token, onError: (it) => reported.push(it), ...options });
  t.after(() => client.close());
  const keys = { account: crypto.randomUUID() };
  const reader = new Client({ nodes, token });
  const counts = (name, confirmed, reserved = 0) =>
    eventually(
      async () => {
        const usage = await reader.usage(name, keys);
        return { confirmed: usage.confirmed, reserved: usage.reserved };
      },
      { confirmed, reserved },
    );
  return { client, keys, reported, counts };
}

export async function eventually(look, wanted) {
  const end = Date.now() + 20_000;
  let found = await look();
  while (!isDeepStrictEqual(found, wanted) && Date.now() < end) {
    await setTimeout(10);
    found = await look();
  }
  assert.deepEqual(found, wanted);
}

export async function asAdmin(method, path, body) {
  const headers = { authorization: `Bearer ${admin}` };
  const url = `http://${nodes.split(",")[0]}${path}`;
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) });
  const answer = await response.json();
  assert.equal(response.status, 200, JSON.stringify(answer));
  return answer;
}

/** Runs a CommonJS program in a process of its own, and gives what it printed. */
export async function run(program, env) {
  const options = { cwd: import.meta.dirname, env, timeout: 60_000 };
  const command = ["--input-type=commonjs", "-e", program];
  return (await promisify(execFile)(process.execPath, command, options)).stdout.trim();
}

/** Serves on loopback until the test ends, and gives the port. */
export async function serve(t, listener) {
  const server = createServer(listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return server.address().port;
}

/** Sends the path as it is. `destroy` hangs up. */
export function begin(port, method, path, headers = {}, body = undefined) {
  const sent = request({ host: "127.0.0.1", port, method, path, headers, agent: false });
  return sent.on("error", () => {}).end(body);
}

export async function call(...parts) {
  const [response] = await once(begin(...parts), "response");
  const text = Buffer.concat(await response.toArray()).toString();
  const code = text.startsWith("{") ? JSON.parse(text).error?.code : undefined;
  return { status: response.statusCode, headers: response.headers, text, code };
}

export function gate() {
  let open;
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  return { open, opened };
}
