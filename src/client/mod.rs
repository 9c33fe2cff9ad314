//! Callers of the HTTP API. Each part uses only those before it.
//!
//! `transport` asks each node once, and is all that the commands need. `public` adds keys, retries
//! and guards for applications, and `layer` puts that in front of a tower service.

pub mod layer;
mod outliving;
pub mod public;
mod transport;

#[cfg(feature = "server")]
pub use self::transport::{Answer, Download, Error, Page, Transport, is_loopback_host};
