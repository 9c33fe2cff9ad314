//! When the log gives way to a checkpoint: as it grows, and so that an erased account leaves the disk.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::LogIdOf;

use super::machine::Raft;
use super::network::Followers;
use super::replica::Replica;
use super::retention::Ceiling;
use crate::env::clock::{Instant, sleep};
use crate::storage::{Store, Types};

/// A checkpoint up to this size is cheap enough to write whenever the settings ask for one.
const SMALL_CHECKPOINT_BYTES: u64 = 8 << 20;
/// The log that is kept for peers, or four times the checkpoint if that is more.
const MAX_HELD_BYTES: u64 = 512 << 20;

/// An erasure costs a checkpoint or two. The next waits a second for each MiB of one, up to this.
const MAX_REST: Duration = Duration::from_secs(3600);

/// Getting the entries that name erased accounts out of every file.
struct Shedding {
    /// The last of those that this round is for.
    index: Option<u64>,
    rest_until: Instant,
}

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
        let mut shedding = Shedding {
            index: None,
            rest_until: Instant::now(),
        };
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
            let shed = self.must_shed(&mut shedding, last_bytes);
            purgeable = purgeable.max(shed.filter(|it| *it <= latest).unwrap_or(0));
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
            let is_due = entries >= self.every_entries || bytes >= self.every_bytes;
            let is_needed = shed.is_some_and(|it| latest < it && it <= checkpointed + entries);
            if is_due && is_worth_it || is_needed {
                self.raft.trigger().snapshot().await.ok();
            }
        }
    }

    /// Up to where the log must be purged for an erasure's sake. sled keeps the bytes of what is removed,
    /// so the log goes on in a new segment, and a purge past the end of the old one removes its folder.
    /// That also takes a checkpoint from after the erasure.
    fn must_shed(&self, shedding: &mut Shedding, checkpoint_bytes: u64) -> Option<u64> {
        let (extent, now) = (self.store.extent(), Instant::now());
        if shedding.index.take_if(|it| *it < extent.oldest).is_some() {
            shedding.rest_until = now + Duration::from_secs(checkpoint_bytes >> 20).min(MAX_REST);
        }
        if shedding.index.is_none() && shedding.rest_until <= now {
            let index = self.replica.try_read()?.erased_index();
            shedding.index = Some(index).filter(|it| extent.oldest.max(1) <= *it);
        }
        let index = shedding.index?;
        if extent.older_ends_at.is_none() {
            self.store.leave_segment_of(index);
        }
        extent.older_ends_at.map(|end| end.saturating_sub(1))
    }
}
