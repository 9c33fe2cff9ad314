//! Quorate: an exact, durable rate limit and quota cluster.
//!
//! As a library, this crate is the cluster's Rust client. `Client` asks for decisions, and
//! `LimitLayer` does so for each request to an axum application. They need none of the server's
//! dependencies: turn the default features off, and the feature `client` on.

// The server reaches the world only through `env`. See clippy.toml.
#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

#[cfg(feature = "server")]
mod api;
#[cfg(feature = "server")]
mod burst;
#[cfg(feature = "server")]
#[allow(clippy::disallowed_methods)]
mod cli;
#[cfg(feature = "client")]
#[allow(clippy::disallowed_methods)]
mod client;
#[cfg(feature = "server")]
mod consensus;
#[cfg(feature = "server")]
#[allow(clippy::disallowed_methods)]
mod env;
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
mod trace;
#[cfg(feature = "server")]
mod webhook;
#[cfg(feature = "client")]
#[cfg_attr(not(feature = "server"), allow(dead_code, unused_imports))]
mod wire;

#[cfg(feature = "client")]
pub use self::client::{
    layer::{Body, LimitLayer, LimitService, Settlement},
    public::{
        Admission, Balance, Charge, ChargePage, ChargeQuery, Client, ClientBuilder, Error, Grant,
        GrantPage, GrantQuery, Hold, Limit, NewGrant, Period, Recorded, Refusal, Replay, Request,
        Reservation, Usage,
    },
};

/// For the binary. They are no part of the API.
#[cfg(feature = "server")]
#[doc(hidden)]
pub use self::{cli::run as main, env::courtesy::note_work};

/// What the simulator, the fuzzers and some tests and benchmarks drive. It is no part of the API either.
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod internals {
    pub use crate::api::{DRAIN_TIMEOUT, envoy_messages};
    pub use crate::burst::{Burst, Step};
    pub use crate::cli::import_envoy::{ImportError, YamlFile, import_envoy};
    pub use crate::consensus::{Settings, message};
    pub use crate::env::{landmark, world};
    pub use crate::ledger::{
        Batch, Command, Executed, Format, Incarnation, Keys, Ledger, Loader, Now, Outcome,
        Proposal, ResolvedPart, ResolvedRequest, Time, Verdict, codec,
    };
    pub use crate::node::embed;
    pub use crate::policy::Policy;
    pub use crate::storage::{Payload, RaftEntry, Types, backup, envelope};
    pub use crate::webhook::Signer;
}

/// Compiles the manual's examples.
#[cfg(all(doctest, feature = "server"))]
#[doc = include_str!("../docs/client.md")]
struct Manual;
