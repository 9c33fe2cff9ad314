//! Quorate: an exact, durable rate limit and quota cluster.

#[cfg(feature = "server")]
mod api;
#[cfg(feature = "server")]
mod burst;
#[cfg(feature = "server")]
mod cli;
#[cfg(feature = "server")]
mod client;
#[cfg(feature = "server")]
mod consensus;
#[cfg(feature = "server")]
mod ledger;
#[cfg(feature = "server")]
mod limiter;
#[cfg(feature = "server")]
mod node;
#[cfg(feature = "server")]
mod policy;
#[cfg(feature = "server")]
mod storage;
#[cfg(feature = "server")]
mod tls;
#[cfg(feature = "server")]
mod webhook;
#[cfg(feature = "server")]
mod wire;

/// The binary's `main`. It is no part of the API.
#[cfg(feature = "server")]
#[doc(hidden)]
pub use self::cli::run as main;
