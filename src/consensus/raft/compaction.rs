//! When the log gives way to a checkpoint: as it grows, and so that an erased account leaves the disk.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::LogIdOf;

use super::machine::{Raft, membership};
use super::network::Followers;
use super::replica::Replica;
use super::retention::Ceiling;
use crate::env::clock::{Instant, sleep};
use crate::storage::{Store, Types};

/// A checkpoint up to this size is cheap enough to write whenever the settings ask for one.
const SMALL_CHECKPOINT_BYTES: u64 = 8 << 20;
/// The log that is kept for peers, or four times the checkpoint if that is more.
const MAX_HELD_BYTES: u64 = 512 << 20;

/// An erasure costs a checkpoint or two. The next waits so long for each MiB of one.
const REST: Duration = Duration::from_secs(1);
/// Members take turns at those, so that a quorum is seldom writing one. This is over what a MiB takes.
const TURN: Duration = Duration::from_millis(250);
const MAX_WAIT: Duration = Duration::from_secs(3600);

/// Getting the entries that name erased accounts out of every file.
struct Shedding {
    /// The last of those that this round is for.
    index: Option<u64>,
    rest_until: Instant,
    /// Of the next round, once that has an entry to shed.
    turn_at: Option<Instant>,
}

impl Shedding {
    fn new(now: Instant) -> Shedding {
        Shedding {
            index: None,
            rest_until: now,
            turn_at: None,
        }
    }

    /// Gives the entry that must go now, of a log that reaches back to `oldest`.
    /// `erased` is the last that names an erased account, and so many members are `ahead` of this one.
    fn step(
        &mut self,
        erased: u64,
        oldest: u64,
        checkpoint_bytes: u64,
        ahead: u32,
        now: Instant,
    ) -> Option<u64> {
        let after = |each: Duration| now + (each * (checkpoint_bytes >> 20) as u32).min(MAX_WAIT);
        if self.index.take_if(|it| *it < oldest).is_some() {
            self.rest_until = after(REST);
        }
        let is_wanted = self.index.is_none() && oldest.max(1) <= erased;
        self.turn_at = is_wanted.then(|| self.turn_at.unwrap_or(after(TURN * ahead)));
        if (self.turn_at.take_if(|it| self.rest_until.max(*it) <= now)).is_some() {
            self.index = Some(erased);
        }
        self.index
    }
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
        let mut shedding = Shedding::new(Instant::now());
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
        let (erased, extent) = (self.replica.try_read()?.erased_index(), self.store.extent());
        let members = membership(&self.raft);
        let ahead = members.nodes().filter(|it| it.0 < self.raft.node_id());
        let (ahead, now) = (ahead.count() as u32, Instant::now());
        let index = shedding.step(erased, extent.oldest, checkpoint_bytes, ahead, now)?;
        if extent.older_ends_at.is_none() {
            self.store.leave_segment_of(index);
        }
        extent.older_ends_at.map(|end| end.saturating_sub(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which each round begins, and its entry. Entries are numbered by their second,
    /// and a round takes ten.
    fn rounds(erasures: &[u64], checkpoint_bytes: u64, ahead: u32) -> Vec<(u64, u64)> {
        let start = Instant::now();
        let (mut shedding, mut rounds) = (Shedding::new(start), Vec::<(u64, u64)>::new());
        for second in 0..5000 {
            let erased = erasures.iter().rfind(|it| **it <= second).unwrap_or(&0);
            let ended = rounds.iter().rfind(|it| it.0 + 10 <= second);
            let (oldest, now) = (ended.map_or(0, |it| it.0 + 1), start + REST * second as u32);
            let index = shedding.step(*erased, oldest, checkpoint_bytes, ahead, now);
            let begun = index.filter(|index| rounds.iter().all(|it| it.1 != *index));
            rounds.extend(begun.map(|index| (second, index)));
        }
        rounds
    }

    #[test]
    fn members_take_turns_at_a_large_checkpoint_only() {
        let begin = |bytes| [0, 1, 2].map(|ahead| rounds(&[5], bytes, ahead));
        assert_eq!(begin(1 << 19), [[(5, 5)]; 3]);
        assert_eq!(begin(100 << 20), [[(5, 5)], [(30, 5)], [(55, 5)]]);
        assert_eq!(begin(1 << 40), [[(5, 5)], [(3605, 5)], [(3605, 5)]]);
    }

    #[test]
    fn later_erasures_join_a_turn_or_wait_out_the_rest_and_put_off_neither() {
        let begin = |ahead| rounds(&[5, 20, 35, 1000], 100 << 20, ahead);
        assert_eq!(begin(0), [(5, 5), (115, 35), (1000, 1000)]);
        assert_eq!(begin(1), [(30, 20), (140, 35), (1025, 1000)]);
    }
}
