// Charges for work that succeeds, and for no other. Start `quorate dev`, and run this with Node.

const node = process.env.QUORATE_URL ?? "127.0.0.1:7400";
const url = node.includes("://") ? node : `http://${node}`;
const token = process.env.QUORATE_TOKEN ?? "";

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
  const answer = await reply.json();
  if (!reply.ok) {
    throw new Error(`${reply.status} ${JSON.stringify(answer.error)}`);
  }
  return answer;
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
    await post(`${reservation}/release`, {});
    throw error;
  }
  await post(`${reservation}/confirm`, { units });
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
