//! The page at `/ui`, in headless Chromium, in front of real nodes.
//!
//! `.ci/browser` installs the programs and runs these tests. A missing program fails them.
//! Screenshots go to `target/tmp/screenshots/`.

// Public, because these tests use only a part of it.
#[path = "../support/mod.rs"]
pub mod support;

mod browser;
mod scene;

mod access;
mod accounts;
mod faults;
mod formats;
mod handling;
mod live;
mod operating;
mod routes;
mod spending;
