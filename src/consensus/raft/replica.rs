//! This node's copy of the ledger, and those who wait for it to change.
//!
//! Whatever changes it may block, and so runs off the async threads: a long read or a large policy
//! can hold it up for longer than a heartbeat. [`Replica::apply_if_quick`] is the one exception.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::sync::watch;

use crate::consensus::proposal::Submissions;
use crate::consensus::time::{LastStamp, Proofs};
use crate::env::clock::{Moment, sleep};
use crate::env::courtesy::{making_way, rest};
use crate::env::landmark;
use crate::env::threads::{blocking, clean_up};
use crate::ledger::{
    Applied, Batch, Command, Draft, Format, Frozen, Incarnation, Ledger, Segment, Zones, codec,
};
use crate::storage::{self, Checkpoint, Entry, Journal, Membership, Payload, SnapshotMeta};

/// A few hundred decisions.
const QUICK_BYTES: usize = 32 << 10;

pub type OnNotice = Box<dyn Fn(Notice) + Send + Sync>;

#[derive(Debug)]
pub enum Notice {
    /// An entry has made this many recalls.
    Recalls(u64),
    /// A snapshot replaced the ledger, and any recall in the entries that it skipped was missed.
    Replaced,
}

pub struct Replica {
    pub submissions: Arc<Submissions>,
    pub proofs: Arc<Proofs>,
    /// The bytes of log that were applied since the last checkpoint's view.
    pub growth_bytes: AtomicU64,
    /// The same since the start.
    pub logged_bytes: AtomicU64,
    /// The last membership that was applied, and the index of its entry.
    pub membership: Mutex<(u64, Membership)>,
    pub incarnation: Incarnation,
    /// It has been given all that the ledger's manifest lists, unless a snapshot skipped that.
    pub journal: Arc<Journal>,
    /// How much of that it lacked, as last seen.
    pub missing_journal_bytes: AtomicU64,
    ledger: RwLock<Ledger>,
    /// Changes only while the ledger is locked for writing.
    index: AtomicU64,
    applied: watch::Sender<u64>,
    latest: Mutex<Latest>,
    notice: OnNotice,
}

/// What consensus needs to know of the ledger, without waiting for its lock.
#[derive(Clone, Copy)]
struct Latest {
    stamp: LastStamp,
    format: Format,
    has_older_zones: bool,
}

impl Latest {
    fn of(ledger: &Ledger) -> Latest {
        Latest {
            stamp: LastStamp {
                stamp: ledger.stamp(),
                applied: Moment::now(),
                leapt_ms: ledger.leaps().leapt_ms,
                undoable_ms: ledger.leaps().undoable(),
            },
            format: ledger.format(),
            has_older_zones: Zones::bundled().is_newer_than(&ledger.rules().zones),
        }
    }
}

fn decode(entry: &Entry) -> Result<Option<Batch>, codec::Error> {
    match &entry.payload {
        Payload::Batch(encoded) => Batch::decode(&encoded.0).map(Some),
        Payload::Blank | Payload::Membership(_) => Ok(None),
    }
}

/// Whether the work is in proportion to the batch's size.
fn is_everyday(batch: &Batch) -> bool {
    !batch.sweep
        && batch.commands().all(|it| {
            matches!(
                it,
                Command::Decide(_) | Command::Settle(..) | Command::Report(_) | Command::Tallies(_)
            )
        })
}

fn membership(meta: &SnapshotMeta) -> (u64, Membership) {
    (
        meta.membership_at.map_or(0, |at| at.index),
        meta.membership.clone(),
    )
}

impl Replica {
    pub fn new(
        ledger: Ledger,
        journal: Journal,
        meta: &SnapshotMeta,
        incarnation: Incarnation,
        notice: OnNotice,
    ) -> Replica {
        let (proofs, index) = (Arc::<Proofs>::default(), meta.index());
        Replica {
            incarnation,
            journal: Arc::new(journal),
            submissions: Arc::new(Submissions::new(incarnation, proofs.clone())),
            proofs,
            missing_journal_bytes: AtomicU64::new(0),
            growth_bytes: AtomicU64::new(0),
            logged_bytes: AtomicU64::new(0),
            latest: Mutex::new(Latest::of(&ledger)),
            membership: Mutex::new(membership(meta)),
            ledger: RwLock::new(ledger),
            index: AtomicU64::new(index),
            applied: watch::Sender::new(index),
            notice,
        }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Ledger> {
        self.ledger.read()
    }

    pub fn try_read(&self) -> Option<RwLockReadGuard<'_, Ledger>> {
        self.ledger.try_read()
    }

    pub fn freeze(&self) -> (u64, Frozen) {
        let ledger = self.read();
        (self.index_of(&ledger), ledger.freeze())
    }

    pub fn index_of(&self, _: &RwLockReadGuard<'_, Ledger>) -> u64 {
        self.index.load(Ordering::Relaxed)
    }

    pub fn applied(&self) -> watch::Receiver<u64> {
        self.applied.subscribe()
    }

    pub fn applied_index(&self) -> u64 {
        *self.applied.borrow()
    }

    pub fn last_stamp(&self) -> LastStamp {
        self.latest.lock().stamp
    }

    pub fn format(&self) -> Format {
        self.latest.lock().format
    }

    /// Whether the log has yet to get this build's zone rules, or newer ones.
    pub fn lacks_zones(&self) -> bool {
        let latest = self.latest.lock();
        latest.format == Format::ONE || latest.has_older_zones
    }

    /// `decoded` is the entry's batch, if [`Self::apply_if_quick`] has given it back.
    pub fn apply(&self, entry: &Entry, decoded: Option<Batch>) -> Result<(), codec::Error> {
        if let Payload::Membership(membership) = &entry.payload {
            *self.membership.lock() = (entry.log_id.index, membership.clone());
        }
        let batch = decoded.map_or_else(|| decode(entry), |batch| Ok(Some(batch)))?;
        let commands = || batch.iter().flat_map(Batch::commands);
        commands().for_each(|it| self.compile(it));
        self.apply_to(self.ledger.write(), entry, batch.as_ref());
        commands().for_each(|it| self.compile_in_turn(it));
        Ok(())
    }

    /// Compiles the policy that a command sets ahead of apply, which would do so with the ledger locked.
    fn compile(&self, command: &Command) {
        match command {
            Command::Seed { policy: text, .. } | Command::SetPolicy { text, .. } => {
                text.policy();
            }
            Command::SetDraft { draft, .. } => {
                self.draft(*draft).as_ref().map(Draft::policy);
            }
            _ => {}
        }
    }

    /// Follows the last piece of a draft.
    fn compile_in_turn(&self, command: &Command) {
        if let Command::Draft(piece) = command
            && let Some(turn_ms) = piece.turn_ms
            && let Some(draft) = self.draft(piece.draft)
        {
            let ledger = self.read();
            let earlier =
                (ledger.holders().active()).filter(|it| it.incarnation < self.incarnation);
            let turn = Duration::from_millis(turn_ms * earlier.count() as u64);
            tokio::spawn(async move {
                sleep(turn).await;
                blocking(move || making_way(|| drop(draft.policy()))).await
            });
        }
    }

    fn draft(&self, id: u64) -> Option<Draft> {
        self.read().drafts().whole(id).cloned()
    }

    /// Applies a small entry of everyday commands, unless the ledger is in use. That takes less time
    /// than handing it to another thread, and waits for no lock. Else gives back what it has decoded.
    pub fn apply_if_quick(&self, entry: &Entry) -> ControlFlow<(), Option<Batch>> {
        let is_small = entry.weight() <= QUICK_BYTES && !self.journal.is_behind();
        let Some(Ok(Some(batch))) = is_small.then(|| decode(entry)) else {
            return ControlFlow::Continue(None);
        };
        let is_quick = is_everyday(&batch) && batch.leapt_ms == self.last_stamp().leapt_ms;
        // Any batch ends the reservations that are due, which may be thousands.
        let is_light =
            |ledger: &Ledger| ledger.next_expiry() > batch.stamp.now.max(ledger.stamp().now);
        let ledger = is_quick.then(|| self.ledger.try_write()).flatten();
        let Some(ledger) = ledger.filter(|ledger| is_light(ledger)) else {
            return ControlFlow::Continue(Some(batch));
        };
        self.apply_to(ledger, entry, Some(&batch));
        ControlFlow::Break(())
    }

    fn apply_to(&self, mut ledger: RwLockWriteGuard<Ledger>, entry: &Entry, batch: Option<&Batch>) {
        let index = entry.log_id.index;
        self.index.store(index, Ordering::Relaxed);
        let applied = batch.map_or_else(Applied::default, |batch| {
            let mut applied = ledger.apply(index, batch, self.incarnation);
            self.journal.append(std::mem::take(&mut applied.appended));
            self.follow(&ledger);
            applied
        });
        drop(ledger);
        if !applied.discarded.is_empty() {
            // Slowly, since the system's taking much memory back at once stalls the whole process.
            clean_up(move || applied.discarded.free(rest));
        }
        if applied.recalls > 0 {
            (self.notice)(Notice::Recalls(applied.recalls));
        }
        for bytes in [&self.growth_bytes, &self.logged_bytes] {
            bytes.fetch_add(entry.weight() as u64, Ordering::Relaxed);
        }
        self.applied.send_replace(index);
        self.submissions.settle(applied.answers);
    }

    /// Called with the ledger locked, so that no request sees it with a time that it has left.
    fn follow(&self, ledger: &Ledger) {
        let before = std::mem::replace(&mut *self.latest.lock(), Latest::of(ledger));
        if ledger.format() > before.format {
            landmark::reached(landmark::FORMAT_MOVED);
            tracing::info!("the cluster is at format {}", ledger.format());
        }
        let back_ms = before.stamp.leapt_ms - ledger.leaps().leapt_ms;
        if back_ms < 0 && !ledger.leaps().pending.is_empty() {
            let seconds = back_ms.unsigned_abs() / 1000;
            tracing::warn!(
                "cluster time has leapt {seconds} s ahead. If the clocks are wrong, put them right \
                 within 7 days and nothing is lost"
            );
        }
        if back_ms > 0 {
            tracing::warn!(
                "a leap is undone: cluster time has gone {} s back",
                back_ms / 1000
            );
            self.proofs
                .turn_back(ledger.stamp().now, back_ms.unsigned_abs());
            self.submissions.forget_deadline();
        }
    }

    /// How many bytes of these segments are not in this node's files.
    pub fn lack<'a>(&self, segments: impl IntoIterator<Item = &'a Segment>) -> u64 {
        let holes = segments.into_iter().flat_map(|it| self.journal.holes(it));
        holes.map(|it| it.end - it.start).sum()
    }

    pub fn replace(&self, checkpoint: &Checkpoint) -> Result<(), storage::Error> {
        // The old ledger goes first, so that two are never in memory. Nothing is decided meanwhile.
        self.proofs.withhold();
        let old = {
            let mut ledger = self.ledger.write();
            self.index.store(0, Ordering::Relaxed);
            std::mem::take(&mut *ledger)
        };
        drop(old);
        let new = checkpoint.load()?;
        let index = checkpoint.meta().index();
        *self.membership.lock() = membership(checkpoint.meta());

        let missing = self.lack(new.segments());
        self.missing_journal_bytes.store(missing, Ordering::Relaxed);

        let mut ledger = self.ledger.write();
        *ledger = new;
        self.index.store(index, Ordering::Relaxed);
        self.follow(&ledger);
        drop(ledger);
        self.growth_bytes.store(0, Ordering::Relaxed);
        self.submissions.fail_pending();
        self.proofs.release();
        (self.notice)(Notice::Replaced);
        self.applied.send_replace(index);
        Ok(())
    }
}
