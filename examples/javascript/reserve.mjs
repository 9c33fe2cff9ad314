// Charges for work that succeeds, and for no other. Start `quorate dev`, and run this with Node.

import { Client } from "quorate";

const client = new Client({
  nodes: process.env.QUORATE_URL ?? "127.0.0.1:7400,127.0.0.1:7401,127.0.0.1:7402",
  token: process.env.QUORATE_TOKEN,
});
const request = { operation: "export", keys: { account: "acme" } };

// The export's cost is held while the work runs, and what the work used is charged when it returns.
const units = await client.withReservation(request, async (hold) => {
  hold.units = 200;
  return hold.units;
});
console.log(`confirmed ${units} units`);

const diskFull = new Error("the disk is full");
try {
  await client.withReservation(request, () => Promise.reject(diskFull));
} catch (error) {
  if (error !== diskFull) {
    throw error;
  }
  console.log(`released: ${diskFull.message}`);
}

await client.close();
