//! The journal on disk: a file for each segment, with the bytes that the ledger gave it.
//!
//! The ledger's [`crate::ledger::Manifest`] says what should be here, and [`files`] knows what is. A
//! node that caught up by a snapshot, or whose disk was damaged, has holes, and fills them from its peers.
//! A full segment gets an [`index`], so that a [`search`] for one account or one day reads little.
//! The audit [`trail`] is a second run of segments in the same folder.
//!
//! Nothing is synced until a checkpoint is made, since until then a replay of the log writes it again.

mod files;
mod index;
mod search;
#[cfg(test)]
mod tests;
mod trail;

pub use self::files::Journal;
pub use self::search::{Found, Line, Query, search};
pub use self::trail::{Entry, entries};
