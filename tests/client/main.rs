//! The Rust client and the tower layer, through the crate's public API, against real nodes.

// Public, because these tests use only a part of it.
#[path = "../support/mod.rs"]
pub mod support;

#[expect(dead_code, reason = "its `main` is not run")]
#[path = "../../examples/metered.rs"]
mod metered;

mod batches;
mod billing;
mod common;
mod decisions;
mod example;
mod guard;
mod layer;
mod meters;
mod relay;
mod retries;
mod settings;
