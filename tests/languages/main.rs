//! The API as programs in other languages meet it.
//!
//! `.ci/languages` installs the programs and runs these tests. A missing program fails them.

// Public, because these tests use only a part of it.
#[path = "../support/mod.rs"]
pub mod support;

mod common;

mod cloudevents;
mod examples;
mod spec;
mod webhooks;
