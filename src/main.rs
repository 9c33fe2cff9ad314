//! Quorate: an exact, durable rate limit and quota cluster.

mod burst;
mod consensus;
mod ledger;
mod policy;
mod storage;
mod wire;

fn main() {}
