//! The vote and the entries.
//!
//! [`Store`] keeps the end of the log in memory, and queues each change for the [`writer`]. That puts
//! it into the current one of the [`segments`], syncs, and raises the durable [`mark`]. At a start,
//! [`recovery`] reads it all back.

mod mark;
mod recovery;
mod segments;
mod store;
mod writer;

pub(super) use self::recovery::{Recovered, recover};
pub(super) use self::segments::Segments;
pub use self::store::Store;
