import assert from "node:assert/strict";
import { once } from "node:events";
import { connect } from "node:net";
import { test } from "node:test";
import { limit } from "quorate/express";
import { asAdmin, begin, call, eventually, express, gate, serve, setUp } from "./support.mjs";

/** Express with the middleware under /api, in front of `handler`. */
async function application(t, request, handler, options) {
  const it = setUp(t, options);
  const app = express().set("env", "test");
  const runs = { count: 0 };
  const limited = limit(it.client, (req) => ({
    keys: it.keys,
    idempotencyKey: req.get("idempotency-key"),
    ...request,
  }));
  app.use("/api", limited, (req, res, next) => {
    runs.count++;
    handler(req, res, next);
  });
  return { ...it, runs, port: await serve(t, app) };
}

const byQuery = (req, res) => res.sendStatus(Number(req.query.status ?? 200));

test("a success is charged, and a failure is not", async (t) => {
  const { port, counts, client, reported } = await application(t, {}, (req, res) => {
    if (req.query.throws) {
      throw new Error("the disk is full");
    }
    byQuery(req, res);
  });
  const { status, headers } = await call(port, "GET", "/api/items/1", { "x-request-id": "r1" });
  assert.deepEqual([status, headers["quota-limit"], headers["x-request-id"]], [200, "1000", "r1"]);
  assert.equal((await call(port, "POST", "/api/items/1?status=303")).status, 303);
  assert.equal((await call(port, "GET", "/api/items/1?status=404")).status, 404);
  assert.equal((await call(port, "POST", "/api/items/1?throws=1")).status, 500);
  await client.close();
  await counts("units", 6);
  assert.deepEqual(reported, []);
});

test("a handler says what it used, or settles by itself", async (t) => {
  const { port, counts, reported } = await application(t, {}, async (req, res) => {
    const hold = res.locals.quorate;
    if (req.query.free) {
      await hold.release();
    } else if (req.query.status) {
      await hold.confirm({ units: 20, amounts: { tokens: 5 } });
    } else {
      Object.assign(hold, { units: 7, amounts: { tokens: 0 } });
    }
    byQuery(req, res);
  });
  for (const query of ["", "free=1", "status=500"]) {
    await call(port, "GET", `/api/items/1?${query}`);
  }
  await counts("units", 27);
  await counts("budget", 5);
  assert.deepEqual(reported, []);
});

test("units that cannot be charged are reported with the request's id", async (t) => {
  const { port, counts, reported } = await application(t, {}, (_, res) => {
    res.locals.quorate.units = 7.5;
    res.end();
  });
  await call(port, "GET", "/api/items/1", { "x-request-id": "r75" });
  await counts("units", 3);
  assert.match(`${reported[0].message} ${reported[0].cause.message}`, /r75 .*whole number/);
});

test("a refusal is the policy's, and no handler runs", async (t) => {
  const { port, runs } = await application(t, { operation: "scarce" }, byQuery);
  await call(port, "GET", "/api");
  const { status, text, headers } = await call(port, "GET", "/api");
  assert.deepEqual([status, text, runs.count], [429, '{"error":{"code":"slow_down"}}', 1]);
  assert(Number(headers["retry-after"]) > 3000);
});

test("a ban is a 403", async (t) => {
  const { port, runs, keys } = await application(t, {}, byQuery);
  await asAdmin("POST", "/v1/bans", { keys, ttl_ms: 600_000 });
  const { status, code } = await call(port, "GET", "/api/items/1");
  assert.deepEqual([status, code, runs.count], [403, "banned", 0]);
});

test("what is not decided is not run, and the answer names no node", async (t) => {
  const hangsUp = `127.0.0.1:${await serve(t, (req) => req.socket.destroy())}`;
  for (const [request, options, wanted] of [
    [{}, { nodes: hangsUp, deadlineMs: 500 }, [503, "unavailable", 1]],
    [{}, { token: "wrong" }, [500, "misconfigured", 1]],
    [{ operation: "spned" }, {}, [500, "misconfigured", 1]],
    [{ keys: { account: undefined } }, {}, [400, "missing_key", 0]],
    [{ method: "GET", path: "/none" }, {}, [403, "no_route", 0]],
  ]) {
    const { port, runs, reported } = await application(t, request, byQuery, options);
    const { status, code, text } = await call(port, "GET", "/api/items/1");
    assert.deepEqual([status, code, reported.length], wanted);
    assert(runs.count === 0 && !text.includes("127.0.0.1"));
  }
});

test("an error of the description goes to Express", async (t) => {
  const broken = limit(setUp(t).client, () => Promise.reject(new Error("no session")));
  const app = express().use(broken, (error, _req, res, _next) =>
    res.status(401).end(error.message),
  );
  assert.equal((await call(await serve(t, app), "GET", "/")).text, "no session");
});

test("a caller cannot pick a cheaper route", async (t) => {
  const { port, counts, runs } = await application(t, {}, byQuery);
  for (const path of ["a%2Fb", "%2e%2E", "..", "/1", "a\\b"]) {
    assert.equal((await call(port, "GET", `/api/items/${path}`)).status, 400, path);
  }
  assert.equal(runs.count, 0);
  await call(port, "POST", "/api/items/1?_method=delete");
  await call(port, "GET", "/api/items/1", { "x-http-method-override": "DELETE" });
  await call(port, "GET", "/api/items/1?_method=delete");
  await counts("units", 103);
});

test("the size is the Content-Length", async (t) => {
  const { port } = await application(t, { operation: "upload" }, byQuery);
  assert.equal((await call(port, "POST", "/api", {}, "x".repeat(10))).status, 200);
  assert.equal((await call(port, "POST", "/api", {}, "x".repeat(11))).status, 413);
});

test("a repeat of an idempotency key does not run", async (t) => {
  const done = gate();
  const { port, counts, runs } = await application(t, {}, (_, res) =>
    done.opened.then(() => res.end()),
  );
  const repeat = (method = "POST") =>
    call(port, method, "/api/items/1", { "idempotency-key": "k" });
  const first = repeat();
  await counts("units", 0, 3);
  assert.equal((await repeat()).code, "in_progress");
  done.open();
  await first;
  await counts("units", 3);
  assert.equal((await repeat()).code, "already_done");
  assert.deepEqual([(await repeat("DELETE")).status, runs.count], [422, 1]);
});

test("a stream is held until it ends, and charged what it produced if it is cut", async (t) => {
  const { port, counts } = await application(t, {}, async (_, res) => {
    await res.locals.quorate.extend({ amounts: { tokens: 400 } });
    res.on("close", () => {
      res.locals.quorate.amounts = { tokens: 12 };
    });
    res.write("twelve tokens");
  });
  const stream = begin(port, "POST", "/api/items/1");
  await once(stream, "response");
  await counts("budget", 0, 400);
  stream.destroy();
  await counts("budget", 12);
});

test("a listener for close says what was produced, also if the response ends well", async (t) => {
  const { port, counts } = await application(t, {}, (_, res) => {
    res.on("close", () => Object.assign(res.locals.quorate, { units: 12 }));
    res.end();
  });
  await call(port, "GET", "/api/items/1");
  await counts("units", 12);
});

test("close waits for the charge of a stream that a shutdown cuts", async (t) => {
  const { client, keys } = setUp(t);
  const limited = limit(client, () => ({ operation: "spend", keys }));
  const server = express()
    .use(limited, (_, res) => res.write("a part"))
    .listen(0, "127.0.0.1");
  await once(server, "listening");
  await once(begin(server.address().port, "GET", "/"), "response");
  server.close().closeAllConnections();
  await once(server, "close");
  await client.close();
  assert.equal((await client.usage("units", keys)).confirmed, 3);
});

test("a hang-up is noticed, even by a request that was pipelined", async (t) => {
  const request = { amounts: { tokens: 1 }, ttlMs: 2000 };
  const ids = [];
  const { port, runs } = await application(t, request, (_, res) => ids.push(res.locals.quorate.id));
  const socket = connect(port, "127.0.0.1");
  socket.write("GET /api/items/1 HTTP/1.1\r\nHost: a\r\n\r\n".repeat(12));
  await eventually(() => runs.count, 12);
  socket.destroy();
  for (const id of ids) {
    await eventually(
      async () => (await asAdmin("GET", `/v1/reservations/${id}`)).state,
      "released",
    );
  }
});

test("a request whose caller hangs up is settled by how its handler ends", async (t) => {
  for (const [method, finish, units] of [
    ["POST", (res) => res.status(201).json({}), 3],
    ["GET", (res) => res.json({}), 3],
    ["GET", (res) => res.locals.quorate.confirm({ units: 7 }), 7],
    ["POST", (res) => res.status(500).json({}), 0],
  ]) {
    const [began, hungUp, done] = [gate(), gate(), gate()];
    const { port, counts, client } = await application(t, {}, async (_, res) => {
      res.on("close", hungUp.open);
      began.open();
      await done.opened;
      finish(res);
    });
    const sent = begin(port, method, "/api/items/1");
    await began.opened;
    sent.destroy();
    await hungUp.opened;
    await counts("units", 0, 3);
    done.open();
    await client.close();
    await counts("units", units);
  }
});

test("a hold is renewed while its handler runs, and for one more ttl after a hang-up", async (t) => {
  const began = gate();
  const { port } = await application(t, { ttlMs: 2000 }, (_, res) =>
    began.open(res.locals.quorate),
  );
  const write = begin(port, "POST", "/api/items/1");
  const { id } = await began.opened;
  const read = () => asAdmin("GET", `/v1/reservations/${id}`);
  const first = Date.parse((await read()).expires_at);
  await eventually(async () => Date.parse((await read()).expires_at) > first + 1500, true);
  write.destroy();
  await eventually(async () => (await read()).state, "released");
});

test("a caller who hangs up during a delay or in a queue is not served", async (t) => {
  const delayed = await application(t, { operation: "later" }, byQuery);
  await call(delayed.port, "POST", "/api");
  const second = begin(delayed.port, "POST", "/api");
  await delayed.counts("units", 1, 1);
  second.destroy();
  await delayed.counts("units", 1);
  assert.equal(delayed.runs.count, 1);

  const { client, keys, counts } = setUp(t);
  const [arrived, left] = [gate(), gate()];
  const queued = limit(client, (_, res) => {
    res.on("close", left.open);
    arrived.open();
    return { operation: "queue", keys };
  });
  const port = await serve(t, express().use(queued, byQuery));
  const slot = await client.reserve({ operation: "queue", keys });
  const waiting = begin(port, "POST", "/");
  await arrived.opened;
  waiting.destroy();
  await left.opened;
  await slot.release();
  await client.close();
  await counts("units", 0);
});

test("a lockout counts a 4xx, a redirect and a hang-up, and a success clears it", async (t) => {
  const login = { operation: "login", ttlMs: 2000 };
  const { port, client, keys, runs } = await application(t, login, (req, res) => {
    if (req.query.status) {
      byQuery(req, res);
    }
  });
  const strikes = async () => {
    await client.close();
    return (await client.usage("guesses", keys)).used;
  };
  for (const [status, wanted] of [
    [401, 1],
    [302, 2],
    [500, 2],
  ]) {
    await call(port, "POST", `/api?status=${status}`);
    assert.equal(await strikes(), wanted);
  }
  const guess = begin(port, "GET", "/api");
  await eventually(() => runs.count, 4);
  guess.destroy();
  await eventually(async () => (await client.usage("guesses", keys)).reserved, 0);
  assert.equal(await strikes(), 3);
  await call(port, "POST", "/api?status=200");
  assert.equal(await strikes(), 0);
});
