//! The pure steps of a decision, each by itself: apply, slices and route matching.
//!
//! The product has no library, so its modules are compiled in from their source.

// Cargo sets `cfg(test)` for a benchmark, so the modules' test helpers come too, and go unused.
#[allow(dead_code, unused_imports)]
#[path = "../../src/burst/mod.rs"]
mod burst;
#[allow(dead_code, unused_imports)]
#[path = "../../src/ledger/mod.rs"]
mod ledger;
#[allow(dead_code, unused_imports)]
#[path = "../../src/policy/mod.rs"]
mod policy;
#[path = "../../src/wire"]
mod wire {
    pub mod overrides;
}

mod apply;
mod replica;
mod routes;
mod slices;

use criterion::{criterion_group, criterion_main};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

criterion_group!(benches, apply::bench, slices::bench, routes::bench);
criterion_main!(benches);
