//! Quorate: an exact, durable rate limit and quota cluster.

mod burst;
mod ledger;
mod policy;
mod wire;

fn main() {}
