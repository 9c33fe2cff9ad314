//! Raft around the ledger: every node applies the same commands, in the same order, each once.
//!
//! openraft elects a leader and replicates its log. This module gives it a disk and a network, and
//! adds what a rate limiter needs beyond that: a clock that all nodes share, and a way for a
//! follower to know that it may answer by itself. Callers see only [`Consensus`].
//!
//! A command waits in this node's queue, and goes to the leader in a numbered proposal
//! ([`proposal`]). The leader stamps a batch of proposals with cluster time ([`time`]) and appends it
//! as one entry. Every node applies that entry to its replica of the ledger ([`raft`]), and the node
//! that proposed the command takes the outcome from its own apply.
//!
//! Each module uses only those above it:
//!
//! | module | job |
//! |---|---|
//! | [`transport`] | The messages between nodes, and the connections that carry them |
//! | [`settings`], [`votes`], [`unavailable`] | The flags; who leads; why there was no answer |
//! | [`time`] | Cluster time, and the quorum proof |
//! | [`proposal`] | From a caller's command to the leader's inbox; load shedding |
//! | [`raft`] | openraft's state machine and network; elections, snapshots and the leader's work |
//! | [`journal`] | Writing the journal, and filling its holes from peers |
//! | [`membership`] | This node's identity; forming, joining and changing a cluster |
//! | [`status`], [`upgrade`] | What operators are told, and the move to a newer format |
//! | [`server`] | Hands each peer's message to whoever answers it |
//! | [`handle`], [`start`] | What callers see, and the wiring of it all |
//!
//! # Invariants
//!
//! - **A command is applied at most once.** Messages may be lost, late or repeated, so a proposal is
//!   sent until it shows in the log, and the ledger ignores a number that it has seen.
//! - **Nothing is decided without a live quorum proof**: a majority followed the leader less than a
//!   second ago, and this replica has all that was committed then. So a node that is cut off stops.
//! - **No live proof's time is behind the time that the log calls known**, so the ledger can tell
//!   how old a node's admissions may be.
//! - **A node never votes with a memory that it has lost.** Its id belongs to its data directory.
//! - **Heartbeats never wait for callers.** All of this runs on a thread of its own, which waits for
//!   no disk and no lock on the ledger. So a flood cannot cost a healthy cluster its leader.
//!
//! # What it leaves out
//!
//! There is one Raft group, with no sharding. The leader has no lease for reads, which would rest on
//! the nodes' clocks. A peer that knows the cluster's secret is trusted not to lie. And it knows
//! nothing of limits: what a command means is the ledger's business.

mod handle;
mod journal;
mod membership;
mod proposal;
mod raft;
mod server;
mod settings;
mod start;
mod status;
#[cfg(test)]
mod tests;
mod time;
mod transport;
mod unavailable;
mod upgrade;
mod votes;

pub use self::handle::Consensus;
pub use self::journal::Mended;
pub use self::membership::Change;
pub use self::proposal::{Asker, LIGHT_BYTES, Strain};
pub use self::raft::Notice;
pub use self::settings::Settings;
pub use self::start::Host;
pub use self::status::{Dashboard, MemberStatus, Status, Survey};
pub use self::transport::Credentials;
pub use self::transport::message::{self, Cause, ChangeResult, Objection, Refused, Traffic};
pub use self::unavailable::Unavailable;
