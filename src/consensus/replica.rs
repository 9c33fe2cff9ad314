//! This node's copy of the ledger, and those who wait for it to change.
//!
//! Whatever changes it may block, and so runs off the async threads: a long read or a large policy
//! can hold it up for longer than a heartbeat. [`Replica::apply_if_quick`] is the one exception.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::sync::watch;

use super::clock::Moment;
use super::forward::Submissions;
use super::proof::Proofs;
use super::time::LastStamp;
use super::{Listener, Notice};
use crate::ledger::{Batch, Command, Format, Frozen, Ledger, ProcessId, Zones, codec};
use crate::storage::{self, Checkpoint, Content, Record, Roster, Summary};

/// A few hundred decisions.
const QUICK_BYTES: usize = 16 << 10;

pub struct Replica {
    pub process: ProcessId,
    pub submissions: Submissions,
    pub proofs: Proofs,
    /// The bytes of log that were applied since the last checkpoint's view.
    pub growth_bytes: AtomicU64,
    /// The same since the start.
    pub logged_bytes: AtomicU64,
    /// The last membership that was applied, and the index of its entry.
    pub roster: Mutex<(u64, Roster)>,
    ledger: RwLock<Ledger>,
    /// Changes only while the ledger is locked for writing.
    index: AtomicU64,
    applied: watch::Sender<u64>,
    latest: Mutex<Latest>,
    notice: Listener,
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

fn decode(record: &Record) -> Result<Option<Batch>, codec::Error> {
    match &record.content {
        Content::Batch(encoded) => Batch::decode(&encoded.0).map(Some),
        Content::Blank | Content::Roster(_) => Ok(None),
    }
}

/// Whether the work is in proportion to the batch's size. A short policy may drop a million counters.
fn is_everyday(batch: &Batch) -> bool {
    let mut commands = batch.proposals.iter().flat_map(|it| &it.commands);
    !batch.sweep
        && commands.all(|it| {
            matches!(
                it,
                Command::Decide(_) | Command::Settle(..) | Command::Report(_)
            )
        })
}

fn roster(summary: &Summary) -> (u64, Roster) {
    (
        summary.roster_at.map_or(0, |at| at.index),
        summary.roster.clone(),
    )
}

impl Replica {
    pub fn new(ledger: Ledger, summary: &Summary, notice: Listener) -> Replica {
        let (process, index) = (ProcessId(rand::random()), summary.index());
        Replica {
            process,
            submissions: Submissions::new(process),
            proofs: Proofs::default(),
            growth_bytes: AtomicU64::new(0),
            logged_bytes: AtomicU64::new(0),
            latest: Mutex::new(Latest::of(&ledger)),
            roster: Mutex::new(roster(summary)),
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

    pub fn apply(&self, record: &Record) -> Result<(), codec::Error> {
        if let Content::Roster(roster) = &record.content {
            *self.roster.lock() = (record.position.index, roster.clone());
        }
        let batch = decode(record)?;
        batch.iter().for_each(Batch::compile);
        self.apply_to(self.ledger.write(), record, batch);
        Ok(())
    }

    /// Applies a small entry of everyday commands, unless the ledger is in use, and says whether it
    /// did. That takes less time than handing it to another thread, and waits for no lock.
    pub fn apply_if_quick(&self, record: &Record) -> Result<bool, codec::Error> {
        if record.weight() > QUICK_BYTES {
            return Ok(false);
        }
        let leapt_ms = self.last_stamp().leapt_ms;
        let is_quick = |batch: &Batch| is_everyday(batch) && batch.leapt_ms == leapt_ms;
        let Some(batch) = decode(record)?.filter(is_quick) else {
            return Ok(false);
        };
        // Any batch ends the reservations that are due, which may be thousands.
        let is_light =
            |ledger: &Ledger| ledger.next_expiry() > batch.stamp.now.max(ledger.stamp().now);
        let Some(ledger) = self.ledger.try_write().filter(|ledger| is_light(ledger)) else {
            return Ok(false);
        };
        self.apply_to(ledger, record, Some(batch));
        Ok(true)
    }

    fn apply_to(
        &self,
        mut ledger: RwLockWriteGuard<Ledger>,
        record: &Record,
        batch: Option<Batch>,
    ) {
        let index = record.position.index;
        let mut answers = Vec::new();
        self.index.store(index, Ordering::Relaxed);
        if let Some(batch) = &batch {
            let applied = ledger.apply(index, batch, self.process);
            self.follow(&ledger);
            if !applied.recalls.is_empty() {
                (self.notice)(&ledger, Notice::Recalls(applied.recalls));
            }
            answers = applied.answers;
        }
        drop(ledger);
        for bytes in [&self.growth_bytes, &self.logged_bytes] {
            bytes.fetch_add(record.weight() as u64, Ordering::Relaxed);
        }
        self.applied.send_replace(index);
        self.submissions.settle(answers);
    }

    /// Called with the ledger locked, so that no request sees it with a time that it has left.
    fn follow(&self, ledger: &Ledger) {
        let before = std::mem::replace(&mut *self.latest.lock(), Latest::of(ledger));
        if ledger.format() > before.format {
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
        let index = checkpoint.summary().index();
        *self.roster.lock() = roster(checkpoint.summary());

        let mut ledger = self.ledger.write();
        *ledger = new;
        self.index.store(index, Ordering::Relaxed);
        self.follow(&ledger);
        (self.notice)(&ledger, Notice::Replaced);
        drop(ledger);
        self.growth_bytes.store(0, Ordering::Relaxed);
        self.submissions.fail_pending();
        self.proofs.release();
        self.applied.send_replace(index);
        Ok(())
    }
}
