// Charges for work that succeeds, and for no other. Start `quorate dev`, and run this with Node.

const node = process.env.QUORATE_URL ?? "127.0.0.1:7400";
const url = node.includes("://") ? node : `http://${node}`;
const token = process.env.QUORATE_TOKEN ?? "";
// The cluster takes a confirm for this long after the reservation has expired.
const lateConfirmMs = 3_600_000;

/** An answer that asking again would not change. */
class Refusal extends Error {}

/**
 * Throws on a refusal or a failure.
 * @param {string} path
 * @param {object} body
 * @returns {Promise<unknown>}
 */
async function post(path, body) {
  const reply = await fetch(new URL(path, url), {
    method: "POST",
    headers: { "Content-Type": "application/json", "Quorate-Token": token },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(5000),
  });
  if (!reply.ok) {
    const message = `${reply.status} ${await reply.text()}`;
    throw reply.status < 500 ? new Refusal(message) : new Error(message);
  }
  return reply.json();
}

/**
 * The work is done, so this outlasts an outage. The same confirm twice counts once.
 * @param {string} reservation
 * @param {number} units
 * @returns {Promise<void>}
 */
async function confirm(reservation, units) {
  const deadline = performance.now() + lateConfirmMs;
  for (;;) {
    try {
      await post(`${reservation}/confirm`, { units });
      return;
    } catch (error) {
      if (error instanceof Refusal || performance.now() > deadline) {
        throw error;
      }
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }
}

/**
 * Holds an export's cost while `work` runs, and charges the units that it returns.
 * @param {string} account
 * @param {() => Promise<number>} work
 * @returns {Promise<number>}
 */
async function metered(account, work) {
  const admission = /** @type {{reservation: {id: string}}} */ (
    await post("/v1/reserve", { operation: "export", keys: { account } })
  );
  const reservation = `/v1/reservations/${admission.reservation.id}`;
  /** @type {number} */
  let units;
  try {
    units = await work();
  } catch (error) {
    // If this fails too, the reservation expires.
    await post(`${reservation}/release`, {}).catch(() => {});
    throw error;
  }
  await confirm(reservation, units);
  return units;
}

console.log(`confirmed ${await metered("acme", async () => 200)} units`);

const diskFull = new Error("the disk is full");
try {
  await metered("acme", () => Promise.reject(diskFull));
} catch (error) {
  if (error !== diskFull) {
    throw error;
  }
  console.log(`released: ${diskFull.message}`);
}
