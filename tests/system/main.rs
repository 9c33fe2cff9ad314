//! Tests that need other programs: strace and libfaketime, on Linux.
//!
//! Only `cargo test --test system` runs them, and a missing program fails them.

// Public, because these tests use only a part of it.
#[path = "../support/mod.rs"]
pub mod support;

mod clocks;
mod full_disk;
mod leaps;
mod months;
mod syncs;
mod travellers;
mod webhooks;
