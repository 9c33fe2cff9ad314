// What is particular to this client. The scenarios in clients/scenarios have the rest.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { inspect } from "node:util";
import { Client, EndedError, InvalidError, UnavailableError } from "quorate";
import { admin, asAdmin, eventually, nodes, run, serve, setUp, token } from "./support.mjs";

test("a bad setting is refused, in words that hold no secret", () => {
  for (const options of [
    {},
    { nodes: "" },
    { nodes: "ftp://a" },
    undefined,
    { nodes, timeout: 1 },
    { nodes: "s3cret@a:1" },
    { nodes: "a:1?token=s3cret" },
    { nodes, token: "s3cret\nmore" },
    { nodes, deadlineMs: 0 },
    { nodes, deadlineMs: "10" },
  ]) {
    const isDiscreet = (it) => it instanceof InvalidError && !inspect(it).includes("s3cret");
    assert.throws(() => new Client(options), isDiscreet, inspect(options));
  }
  assert(!inspect(new Client({ nodes, token }), { depth: null }).includes(token));
});

test("settings may be as a file has them", async (t) => {
  const spaced = `${nodes.replaceAll(",", "/, http://")}\r\n`;
  const { client, keys } = setUp(t, { nodes: [spaced], token: `\ufeff${token}\r\n` });
  assert.equal((await client.check({ operation: "spend", keys })).cost, 3);
});

test("a value that JSON would lose, or a misspelled field, is refused", async (t) => {
  const { client, keys, counts } = setUp(t);
  for (const wrong of [
    { cost: NaN },
    { cost: 1.5 },
    { amounts: { tokens: Infinity } },
    { at: new Date("never") },
    { idempotenceKey: "k" },
  ]) {
    await assert.rejects(client.record({ operation: "spend", keys, ...wrong }), InvalidError);
  }
  await assert.rejects(client.reserve({ operation: "spend", keys, dryRun: true }), InvalidError);
  await client.check({ operation: "spend", keys, dryRun: true });
  await counts("units", 0);
});

test("a call of the wrong form is refused, and says what it takes", async (t) => {
  const { client, keys, counts } = setUp(t);
  const hold = await client.reserve({ operation: "spend", keys });
  for (const [call, message] of [
    [() => client.check("spend", keys), /^check takes one object/],
    [() => client.reserve({ operation: "spend", cots: 5 }), /`cots`.* idempotencyKey/],
    [() => client.record(), /^record takes/],
    [() => client.grants({ account: "acme" }).next(), /`account`/],
    [() => client.charges("acme").next(), /^charges takes/],
    [() => hold.extend(5), /^extend takes/],
    [() => hold.release(false), /^release takes/],
    [() => hold.confirm(5), /^confirm takes one object, with the fields units/],
    [() => hold.confirm(null), /^confirm takes/],
    // Not in strict mode, as in CommonJS.
    [async () => new Function("hold", "hold.unit = 7")(hold), /no field `unit`/],
  ]) {
    await assert.rejects(call, { name: "InvalidError", message });
  }
  await hold.confirm({ units: 5 });
  await counts("units", 5);
});

test("a key that may name another's counter is refused by every call", async (t) => {
  const { client } = setUp(t, { token: admin });
  for (const account of [2 ** 53, null]) {
    const keys = { account };
    for (const call of [
      () => client.check({ operation: "spend", keys }),
      () => client.usage("units", keys),
      () => client.reset("units", keys),
      () => client.refund({ name: "units", keys, units: 1 }),
      () => client.grant({ id: "g", name: "units", keys, units: 1 }),
      () => client.grants({ keys }).next(),
    ]) {
      await assert.rejects(call, { name: "InvalidError", message: /must be a string, a bigint/ });
    }
  }
  const account = 2n ** 64n + BigInt(Date.now());
  await client.check({ operation: "spend", keys: { account } });
  assert.equal((await client.usage("units", { account: String(account) })).used, 3);
});

test("a retry says what the first attempt did, though its caller's objects have changed", async (t) => {
  let attempts = 0;
  const lossy = async (...parts) => {
    const response = await fetch(...parts);
    return ++attempts === 1 ? Promise.reject(new TypeError()) : response;
  };
  const { client, keys, counts } = setUp(t, { fetch: lossy });
  const reused = { ...keys };
  const checked = client.check({ operation: "spend", keys: reused });
  reused.account = `not ${keys.account}`;
  await checked;
  await counts("units", 3);
  assert.equal((await client.usage("units", reused)).used, 0);
});

test("callers with little patience leave a node that hangs", async (t) => {
  const hanging = `127.0.0.1:${await serve(t, () => {})}`;
  for (const verb of ["check", "reserve"]) {
    const { client, keys } = setUp(t, { nodes: `${hanging},${nodes}` });
    const stop = new AbortController();
    const asked = client[verb]({ operation: "spend", keys, signal: stop.signal });
    stop.abort();
    await assert.rejects(asked, { name: "AbortError" });
    await client.close();
    // This one gives a node all its time, so it has no second to ask.
    await client.check({ operation: "spend", keys, deadlineMs: 2000 });
  }
});

test("disposal releases, and nothing releases once a confirm has begun", async (t) => {
  const { client, keys, counts } = setUp(t);
  await (await client.reserve({ operation: "spend", keys }))[Symbol.asyncDispose]();
  await counts("units", 0);
  const hold = await client.reserve({ operation: "spend", keys });
  await assert.rejects(hold.confirm({ units: NaN }), InvalidError);
  await assert.rejects(hold.release(), EndedError);
  await counts("units", 3);
});

test("a confirm that is turned away charges the last total, though the hold was set back", async (t) => {
  const { client, keys, counts } = setUp(t);
  const hold = await client.reserve({ operation: "spend", keys });
  await hold.extend({ units: 9 });
  await asAdmin("POST", `/v1/reservations/${hold.id}/extend`, { units: 5 });
  await assert.rejects(hold.confirm({ units: -1 }), InvalidError);
  await hold.close();
  await counts("units", 9);
});

test("a result that is too long does not change the charge", async (t) => {
  const { client, keys, counts } = setUp(t);
  const work = (hold) => Object.assign(hold, { units: 9, result: "x".repeat(5000) });
  await assert.rejects(client.withReservation({ operation: "spend", keys }, work), InvalidError);
  await counts("units", 9);
});

test("more calls than a batch takes share one signal, and each is charged", async (t) => {
  const { client, keys, counts } = setUp(t, { deadlineMs: 60_000 });
  const warnings = [];
  process.on("warning", (it) => warnings.push(it));
  const { signal } = new AbortController();
  const record = () => client.record({ operation: "remove", keys, cost: 1, signal });
  await Promise.all(Array.from({ length: 1200 }, record));
  await counts("units", 1200);
  assert.deepEqual(warnings, []);
});

test("close gives up on a confirm in the background, and says which", async (t) => {
  const noConfirms = (url, options) =>
    url.endsWith("/confirm") ? Promise.reject(new TypeError()) : fetch(url, options);
  const { client, keys, reported } = setUp(t, { fetch: noConfirms, deadlineMs: 1200 });
  const hold = await client.reserve({ operation: "spend", keys });
  await assert.rejects(hold.confirm(), UnavailableError);
  await assert.rejects(client.close(), UnavailableError);
  await client.close();
  assert.match(reported[0].message, new RegExp(hold.id));
});

test("close does not wait out a background confirm's pause", async (t) => {
  let failures = 0;
  const flaky = (url, options) =>
    url.endsWith("/confirm") && ++failures <= 3
      ? Promise.reject(new TypeError())
      : fetch(url, options);
  const options = { nodes: nodes.split(",")[0], fetch: flaky, deadlineMs: 1200 };
  const { client, keys, counts } = setUp(t, options);
  const hold = await client.reserve({ operation: "spend", keys, deadlineMs: 10_000 });
  await assert.rejects(hold.confirm(), UnavailableError);
  // The pause is now 1.6 s at least.
  await eventually(() => failures, 3);
  await client.close();
  await counts("units", 3);
});

test("a refund gives units back, and answers have dates", async (t) => {
  const { client, keys } = setUp(t, { token: admin });
  await client.check({ operation: "spend", keys, labels: { user_at: "home" } });
  assert.equal((await client.refund({ name: "units", keys, units: 2 })).used, 1);
  const { value: page } = await client.charges({ account: keys.account }).next();
  assert(page.charges[0].decidedAt instanceof Date);
  assert.deepEqual(page.charges[0].labels, { user_at: "home" });
});

test("a proxy that Node is told to use, at its start or later, is passed by", async (t) => {
  const HTTP_PROXY = `http://127.0.0.1:${await serve(t, (req) => req.socket.destroy())}`;
  const { keys, counts } = setUp(t);
  const program = `const client = new (require("quorate").Client)(${JSON.stringify({ nodes, token })});
    if (!process.env.NODE_USE_ENV_PROXY) require("node:http").setGlobalProxyFromEnv?.();
    client.check(${JSON.stringify({ operation: "spend", keys })});`;
  await run(program, { HTTP_PROXY, NODE_USE_ENV_PROXY: "1" });
  await run(program, { HTTP_PROXY });
  await counts("units", 6);
});

test("the repository's package.json is this one's, with other paths", () => {
  const read = (path) => readFileSync(new URL(path, import.meta.url), "utf8");
  const root = JSON.parse(read("../../../package.json").replaceAll("clients/typescript/", ""));
  const own = JSON.parse(read("../package.json"));
  // At the root, `type` would hold for every script in the repository. So this file goes along for it.
  const { type, description, files, ...alike } = own;
  assert.deepEqual(root, {
    ...alike,
    description: root.description,
    files: [...files, "package.json"],
  });
});
