//! When the log gives way to a checkpoint.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::LogIdOf;

use super::machine::Raft;
use super::network::Followers;
use super::replica::Replica;
use super::retention::Ceiling;
use crate::env::clock::sleep;
use crate::storage::{Store, Types};

/// A checkpoint up to this size is cheap enough to write whenever the settings ask for one.
const SMALL_CHECKPOINT_BYTES: u64 = 8 << 20;
/// The log that is kept for peers, or four times the checkpoint if that is more.
const MAX_HELD_BYTES: u64 = 512 << 20;

pub struct Compaction {
    pub raft: Raft,
    pub store: Store,
    pub replica: Arc<Replica>,
    pub followers: Arc<Followers>,
    /// A checkpoint is due once the log has grown by this many entries, or this many bytes.
    pub every_entries: u64,
    pub every_bytes: u64,
}

impl Compaction {
    /// Asks for a checkpoint when the log has grown enough, and purges behind each one.
    pub async fn run(self) {
        let index_of = |id: Option<LogIdOf<Types>>| id.map_or(0, |id| id.index);
        let metrics = self.raft.data_metrics();
        let mut checkpointed = index_of(metrics.borrow_watched().purged);
        let (mut purgeable, mut ceiling) = (0, Ceiling::default());
        loop {
            sleep(Duration::from_millis(50)).await;
            let latest = index_of(metrics.borrow_watched().snapshot);
            let logged_bytes = self.replica.logged_bytes.load(Ordering::Relaxed);
            let last_bytes = self.store.checkpoint().map_or(0, |last| last.bytes());
            if latest > checkpointed {
                ceiling.checkpointed(latest, logged_bytes);
                // Half of the log since the checkpoint before stays, for a peer that is a little behind.
                purgeable = latest - (latest - checkpointed) / 2;
                checkpointed = latest;
            }
            let purged = self.followers.purge_asked.load(Ordering::Relaxed);
            let overdue =
                ceiling.must_purge(purged, logged_bytes, MAX_HELD_BYTES.max(4 * last_bytes));
            let purge = purgeable.min(self.followers.needed_after()).max(overdue);
            if purge > purged {
                self.raft.trigger().purge_log(purge).await.ok();
                self.followers.purge_asked.store(purge, Ordering::Relaxed);
            }

            let entries = self.replica.applied_index().saturating_sub(checkpointed);
            let bytes = self.replica.growth_bytes.load(Ordering::Relaxed);
            // Rewriting a large ledger costs no more than the log that it makes needless.
            let is_worth_it = last_bytes <= SMALL_CHECKPOINT_BYTES || bytes >= last_bytes;
            if (entries >= self.every_entries || bytes >= self.every_bytes) && is_worth_it {
                self.raft.trigger().snapshot().await.ok();
            }
        }
    }
}
