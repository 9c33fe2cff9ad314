//! Quorate: an exact, durable rate limit and quota cluster.

mod policy;

fn main() {}
