// Makes the calls that express-rate-limit 8 makes of a store. The library itself is not run here.

import assert from "node:assert/strict";
import { test } from "node:test";
import { InvalidError, UnavailableError } from "quorate";
import { QuorateStore } from "quorate/express-rate-limit";
import { admin, asAdmin, eventually, nodes, setUp } from "./support.mjs";

function store(client, prefix, options = {}) {
  const made = new QuorateStore({ client, prefix });
  made.init({ windowMs: 3_600_000, ...options });
  return made;
}

test("stores at three nodes count each hit once", async (t) => {
  const key = crypto.randomUUID();
  const stores = nodes.split(",").map((it) => store(setUp(t, { nodes: it }).client, "api"));
  const hits = await Promise.all(
    Array.from({ length: 90 }, (_, n) => stores[n % 3].increment(key)),
  );
  const totals = hits.map((it) => it.totalHits).sort((a, b) => a - b);
  assert.deepEqual(
    totals,
    Array.from({ length: 90 }, (_, n) => n + 1),
  );
  const { resetTime } = hits[0];
  assert(Math.abs(resetTime - Date.now() - 3_600_000) < 60_000);
  assert.deepEqual(await stores[0].get(key), { totalHits: 90, resetTime });
});

test("each key, prefix and window has its own count", async (t) => {
  const { client, keys } = setUp(t);
  const long = keys.account + "é".repeat(600);
  for (const key of [keys.account, `${long}a`, `${long}b`]) {
    for (const it of [
      store(client, "a"),
      store(client, "b"),
      store(client, "a", { windowMs: 600_000 }),
    ]) {
      assert.equal(await it.get(key), undefined);
      assert.equal((await it.increment(key)).totalHits, 1);
      assert.equal((await it.get(key)).totalHits, 1);
    }
  }
  assert.throws(() => new QuorateStore({ client }), InvalidError);
});

test("a count ends with its window, or a reset", async (t) => {
  const { client, keys } = setUp(t, { token: admin });
  const [brief, long] = [store(client, "a", { windowMs: 200 }), store(client, "a")];
  await brief.increment(keys.account);
  await eventually(() => brief.get(keys.account), undefined);
  await long.increment(keys.account);
  await long.resetKey(keys.account);
  assert.equal((await long.increment(keys.account)).totalHits, 1);
});

test("a hit is taken back, and one that is not stays counted", async (t) => {
  const { client, keys, reported } = setUp(t);
  const [key, skipping] = [keys.account, store(client, "a", { skipFailedRequests: true })];
  await skipping.increment(key);
  await skipping.increment(key);
  await skipping.decrement(key);
  assert.equal((await skipping.increment(key)).totalHits, 2);
  const { reservations } = await asAdmin("GET", "/v1/reservations?operation=express&limit=1000");
  for (const { id } of reservations.filter((it) => it.keys.key === key)) {
    await asAdmin("POST", `/v1/reservations/${id}/extend`, { ttl_ms: 1 });
    await eventually(
      async () => (await asAdmin("GET", `/v1/reservations/${id}`)).state,
      "confirmed",
    );
  }
  await skipping.decrement(key);
  await skipping.decrement("never hit");
  assert.deepEqual([(await skipping.get(key)).totalHits, reported], [2, []]);
  await assert.rejects(store(client, "a").decrement(key), InvalidError);
});

test("hits past the limit hold nothing, and take no other back", async (t) => {
  const { client, keys } = setUp(t);
  const [key, skipping] = [
    keys.account,
    store(client, "a", { skipFailedRequests: true, limit: 2 }),
  ];
  const hits = await Promise.all(Array.from({ length: 9 }, () => skipping.increment(key)));
  assert.deepEqual(hits.map((it) => it.totalHits).sort(), [1, 2, 3, 3, 3, 3, 3, 3, 3]);
  assert(hits.every((it) => it.resetTime > Date.now()));
  const { reservations } = await asAdmin("GET", "/v1/reservations?operation=express&limit=1000");
  assert.equal(reservations.filter((it) => it.keys.key === key).length, 2);
  for (let refused = 0; refused < 7; refused++) {
    await skipping.decrement(key);
  }
  assert.equal((await skipping.get(key)).totalHits, 2);
  await skipping.decrement(key);
  assert.equal((await skipping.increment(key)).totalHits, 2);
  const closed = store(client, "b", { skipFailedRequests: true, limit: 0 });
  assert.equal((await closed.increment(key)).totalHits, 1);
});

test("in an outage an increment fails, and what nobody awaits is reported", async (t) => {
  let isDown = false;
  const flaky = (...parts) => (isDown ? Promise.reject(new TypeError()) : fetch(...parts));
  const { client, keys, reported } = setUp(t, { fetch: flaky, deadlineMs: 1200 });
  const skipping = store(client, "a", { skipSuccessfulRequests: true });
  await skipping.increment(keys.account);
  isDown = true;
  await assert.rejects(skipping.increment(keys.account), UnavailableError);
  await skipping.decrement(keys.account);
  assert.equal(reported.length, 1);
  skipping.resetKey(keys.account);
  await eventually(() => reported.length, 2);
  await assert.rejects(skipping.resetKey(keys.account), UnavailableError);
});

test("a banned key is over any limit", async (t) => {
  const { client, keys } = setUp(t);
  const skipping = store(client, "b", { skipFailedRequests: true });
  await skipping.increment(keys.account);
  await asAdmin("POST", "/v1/bans", { keys: { key: keys.account }, ttl_ms: 600_000 });
  const { totalHits } = await store(client, "a").increment(keys.account);
  assert.equal(totalHits, Number.MAX_SAFE_INTEGER);
  await skipping.increment(keys.account);
  await skipping.decrement(keys.account);
  assert.equal((await skipping.get(keys.account)).totalHits, 1);
});
