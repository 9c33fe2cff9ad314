//! openraft, and what it takes from or leaves to its user.
//!
//! It calls out through the [`network`], is called through [`rpc`], and applies committed entries to
//! the [`machine`], which is this node's [`replica`] of the ledger. The [`leader`] makes the entries.
//! [`compaction`] trades old ones for a checkpoint, within what [`retention`] keeps for peers, and a
//! peer that is further behind gets a [`snapshot`]. [`election`] sees to it that a sound node leads.

mod compaction;
mod election;
mod leader;
mod machine;
mod network;
mod pacing;
mod replica;
mod retention;
mod rpc;
mod snapshot;

pub use self::compaction::Compaction;
pub use self::election::{ELECTION_MIN, Election, config};
pub use self::leader::Leader;
pub use self::machine::{Machine, Raft, failure, membership};
pub use self::network::{Followers, Network};
pub use self::replica::{Notice, OnNotice, Replica};
pub use self::rpc::{LostEntries, append_entries, request_vote, transfer_lead};
pub use self::snapshot::Inbound;
