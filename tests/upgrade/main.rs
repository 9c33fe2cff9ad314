//! Upgrades from the last release, which `.ci/last-release` builds from the repository's history.
//! `LAST_RELEASE_BINARY` names a ready one instead.
//!
//! Only `cargo test --test upgrade` runs these. They need git, strace and libfaketime, on Linux.

// Public, because these tests use only a part of them.
#[path = "../cluster/common.rs"]
pub mod common;
#[path = "../support/mod.rs"]
pub mod support;

mod builds;
mod crashes;
mod held;
mod receiver;
mod rolling;
mod rules;
mod stored;
mod traffic;
