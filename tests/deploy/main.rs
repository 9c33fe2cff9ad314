//! The files in cluster/ that deploy and watch Quorate, each given to the program that reads it.
//!
//! `.ci/deploy` installs the programs and runs these tests. A missing program fails them.

// Public, because these tests use only a part of it.
#[path = "../support/mod.rs"]
pub mod support;

mod common;
mod control_plane;
mod docker;
mod host;
mod load;
mod workers;

mod chart;
mod compose;
mod kubernetes;
mod monitoring;
mod systemd;
