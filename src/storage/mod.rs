//! The data directory: what a node must still know after a crash.
//!
//! Raft is safe only if a node never forgets a vote that it has cast or an entry that it has
//! acknowledged. So the directory holds the node's identity ([`directory`]), its vote and its
//! [`log`], and one [`checkpoint`] of the ledger, which stands for the entries that were purged. A
//! start loads the checkpoint and replays the rest. A [`backup`] is the same view of the ledger as
//! one file, with the [`journal`] of its charges. `docs/storage.md` describes the bytes, and [`layout`] has the names on disk.
//!
//! # Invariants
//!
//! - **Nothing is reported as stored before a real `fdatasync`.** sled alone never makes one.
//! - **Damage is never taken for absence.** sled opens a damaged file as a shorter history. So every
//!   record is in an [`envelope`] with a checksum, and a durable mark outside sled says how much of
//!   the log must be there. A node that finds less refuses to start.
//! - **A crash at any point leaves the state before a step or the one after.** Files are replaced by
//!   rename, and whatever nothing refers to yet is removed at the next start.
//! - **A directory says its format before it holds anything in it**, so an older build stops early.
//!
//! # What it leaves out
//!
//! It repairs nothing but the journal: a damaged node is replaced from its peers or from a backup. It reads no
//! counter from the disk, since the whole ledger is in memory. And a write that fails ends the
//! process, because nobody can know what a failed sync has kept.

pub mod backup;
mod checkpoint;
mod directory;
pub mod envelope;
mod error;
pub mod journal;
mod layout;
mod log;
mod records;
#[cfg(test)]
mod tests;
mod types;

pub use self::backup::Remains;
pub use self::checkpoint::{Checkpoint, Draft, Pace};
pub use self::directory::{Cluster, Directory, Identity, MemberState};
pub use self::error::{Error, Fault, on_disk};
pub use self::journal::Journal;
pub use self::log::Store;
pub use self::types::{
    EncodedBatch, Entry, LogId, Member, Membership, NodeId, Payload, RaftEntry, SnapshotMeta,
    Types, Vote,
};
