//! Quorate: an exact, durable rate limit and quota cluster.
//!
//! Each module may use only those above it in this list.
//!
//! | module | job |
//! |---|---|
//! | [`policy`] | TOML text to validated limits, plans, routes and error shapes |
//! | [`wire`] | the API's JSON |
//! | [`ledger`] | the replicated state machine |
//! | [`burst`] | what a node decides alone |
//! | [`storage`] | vote, log and checkpoints on disk |
//! | [`tls`] | certificates |
//! | [`consensus`] | Raft, cluster time and the quorum proof |
//! | [`limiter`] | the one decision path |
//! | [`api`] | HTTP |
//! | [`client`] | a client of that API |
//! | [`node`] | start-up and shutdown |
//! | [`cli`] | the commands |

mod api;
mod burst;
mod cli;
mod client;
mod consensus;
mod ledger;
mod limiter;
mod node;
mod policy;
mod storage;
mod tls;
mod wire;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::run()
}
