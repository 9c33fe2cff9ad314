// Makes the client's public calls for the scenarios that all clients share. The protocol is in
// clients/scenarios/README.md.

import { createInterface } from "node:readline";
import * as quorate from "quorate";

const OPAQUE = new Set(["keys", "labels", "amounts", "quotas", "uncharged", "result", "headers"]);
const raised = new Error("the work failed");
// The first that fits is the error's type.
const TYPES = [
  [quorate.RateLimitedError, "rate_limited"],
  [quorate.QuotaSpentError, "quota_spent"],
  [quorate.CapReachedError, "cap_reached"],
  [quorate.TooLargeError, "too_large"],
  [quorate.NoSlotError, "no_slot"],
  [quorate.LockedOutError, "locked_out"],
  [quorate.BannedError, "banned"],
  [quorate.RefusedError, "refused"],
  [quorate.ReplayedError, "replayed"],
  [quorate.ConflictError, "conflict"],
  [quorate.UnauthorizedError, "unauthorized"],
  [quorate.DoesNotFitError, "does_not_fit"],
  [quorate.StateFullError, "state_full"],
  [quorate.EndedError, "ended"],
  [quorate.InvalidError, "invalid"],
  [quorate.UnavailableError, "unavailable"],
];

const clients = [];
const holds = new Map();
const running = new Map();

const commands = {
  open({ nodes, token, deadlineMs }) {
    clients.push(new quorate.Client({ nodes, token, deadlineMs }));
  },
  check: ({ request }, client, signal) => client.check({ ...request, signal }),
  record: ({ request }, client, signal) => client.record({ ...request, signal }),
  async reserve({ request, hold }, client, signal) {
    holds.set(hold, await client.reserve({ ...request, signal }));
    return holds.get(hold).admission;
  },
  extend: ({ hold, ttlMs, units, amounts }, _, signal) =>
    holds.get(hold).extend({ ttlMs, units, amounts, signal }),
  confirm: ({ hold, units, amounts, result }, _, signal) =>
    holds
      .get(hold)
      .confirm({ units, amounts, result, signal })
      .finally(() => holds.get(hold).close()),
  release: ({ hold, strike }, _, signal) => holds.get(hold).release({ strike, signal }),
  work: ({ id, request, then, units, amounts }, client, signal) =>
    client.withReservation({ ...request, signal }, async (hold) => {
      print({ id, working: true });
      Object.assign(hold, { units, amounts });
      if (then === "raise") {
        throw raised;
      }
      if (then === "hang") {
        await new Promise((resolve) => signal.addEventListener("abort", resolve));
        signal.throwIfAborted();
      }
    }),
  together: async ({ calls }, _, signal) => ({
    answers: await Promise.all(calls.map((call) => run(call, signal))),
  }),
  cancel: ({ call }) => running.get(call)?.stop.abort(),
  usage: ({ name, keys }, client, signal) => client.usage(name, keys, { signal }),
  grant: ({ grant }, client, signal) => client.grant({ ...grant, signal }),
  void_grant: ({ grant }, client, signal) => client.voidGrant(grant, { signal }),
  async grants({ name, keys, pageSize }, client, signal) {
    return { grants: await all(client.grants({ name, keys, pageSize, signal })) };
  },
  async charges({ account, name, after, pageSize }, client, signal) {
    const pages = await all(client.charges({ account, name, after, pageSize, signal }));
    return { charges: pages.flatMap((it) => it.charges), nextCursor: pages.at(-1).nextCursor };
  },
};

async function all(iterable) {
  const items = [];
  for await (const item of iterable) {
    items.push(item);
  }
  return items;
}

async function run(command, signal) {
  try {
    return { ok: (await commands[command.do](command, clients.at(-1), signal)) ?? {} };
  } catch (error) {
    const own = error === raised ? "raised" : error === signal.reason ? "cancelled" : error.stack;
    const type = TYPES.find(([kind]) => error instanceof kind)?.[1] ?? own;
    const { message, headers, result = null } = error;
    return { error: { ...error, type, message, headers, result } };
  }
}

function renamed(value, rename) {
  if (Array.isArray(value)) {
    return value.map((it) => renamed(it, rename));
  }
  if (value?.constructor !== Object) {
    return value;
  }
  const fields = Object.entries(value).map(([name, inner]) => {
    const isTime = typeof inner === "string" && /(^|_)at$/.test(name);
    const kept = OPAQUE.has(name) ? inner : renamed(inner, rename);
    return [rename(name), isTime ? new Date(inner) : kept];
  });
  return Object.fromEntries(fields);
}

function print(line) {
  const snake = (name) => name.replace(/[A-Z]/g, (it) => `_${it.toLowerCase()}`);
  console.log(JSON.stringify(renamed(line, snake)));
}

for await (const line of createInterface({ input: process.stdin })) {
  const camel = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
  const command = renamed(JSON.parse(line), camel);
  const stop = new AbortController();
  const done = run(command, stop.signal).then((answer) => {
    running.delete(command.id);
    print({ id: command.id, ...answer });
  });
  running.set(command.id, { stop, done });
}
await Promise.all([...running.values()].map((it) => it.done));
await Promise.all(clients.map((client) => client.close()));
