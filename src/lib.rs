//! Quorate: an exact, durable rate limit and quota cluster.
//!
//! As a library, this crate is the cluster's Rust client. `Client` asks for decisions, and
//! `LimitLayer` does so for each request to an axum application. They need none of the server's
//! dependencies: turn the default features off, and the feature `client` on.

#[cfg(feature = "server")]
mod api;
#[cfg(feature = "server")]
mod burst;
#[cfg(feature = "server")]
mod cli;
#[cfg(feature = "client")]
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
mod text;
#[cfg(feature = "server")]
mod tls;
#[cfg(feature = "server")]
mod webhook;
#[cfg(feature = "client")]
#[cfg_attr(not(feature = "server"), allow(dead_code, unused_imports))]
mod wire;

#[cfg(feature = "client")]
pub use self::client::{
    layer::{Body, LimitLayer, LimitService, Settlement},
    public::{
        Admission, Client, ClientBuilder, Error, Limit, Refusal, Replay, Request, Reservation,
    },
};

/// The binary's `main`. It is no part of the API.
#[cfg(feature = "server")]
#[doc(hidden)]
pub use self::cli::run as main;

/// Compiles the manual's examples.
#[cfg(all(doctest, feature = "server"))]
#[doc = include_str!("../docs/client.md")]
struct Manual;
