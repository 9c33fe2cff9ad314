import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { run } from "./support.mjs";

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

test("a node with TLS is asked only if its authority is trusted", async (t) => {
  const binary = process.env.QUORATE_BINARY;
  const home = mkdtempSync(join(tmpdir(), "quorate-"));
  const address = `127.0.0.1:${await freePort()}`;
  // A node would read the clients' variables as its flags.
  execFileSync(binary, ["certs", home, "localhost"], { env: {}, stdio: "ignore" });
  const flags = {
    node: "n1",
    certs: home,
    listen: address,
    "peer-listen": `127.0.0.1:${await freePort()}`,
    "data-dir": join(home, "data"),
    policy: join(import.meta.dirname, "../../scenarios/middleware.toml"),
  };
  const command = ["serve", ...Object.entries(flags).map(([name, it]) => `--${name}=${it}`)];
  const node = spawn(binary, command, { env: {}, stdio: "ignore" });
  const stopped = once(node, "exit");
  t.after(async () => {
    node.kill("SIGKILL");
    await stopped;
    rmSync(home, { recursive: true });
  });

  const program = (deadlineMs) => `const { Client } = require("quorate");
    const client = new Client({ nodes: "https://${address}", deadlineMs: ${deadlineMs} });
    const keys = { account: "acme" };
    const work = () => client.withReservation({ operation: "remove", keys }, () => {});
    Promise.all(Array.from({ length: 20 }, work))
      .then(() => client.usage("units", keys))
      .then((it) => console.log(it.confirmed), (it) => console.log(it.mayHaveSpent, it.message));`;
  assert.equal(await run(program(30_000), { NODE_EXTRA_CA_CERTS: join(home, "ca.crt") }), "1000");
  assert.match(await run(program(2500), {}), /^false .* cannot connect .*(CERT|SIGNATURE)/);
});
