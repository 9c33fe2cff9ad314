//! The pure steps of a decision, each by itself: apply, shares and route matching.

mod apply;
mod replica;
mod routes;
mod shares;

use criterion::{criterion_group, criterion_main};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

criterion_group!(benches, apply::bench, shares::bench, routes::bench);
criterion_main!(benches);
