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
use crate::ledger::{Batch, Command, Frozen, Ledger, ProcessId, codec};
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
    last_stamp: Mutex<LastStamp>,
    notice: Listener,
}

fn last_stamp(ledger: &Ledger) -> LastStamp {
    LastStamp {
        stamp: ledger.stamp(),
        applied: Moment::now(),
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
            last_stamp: Mutex::new(last_stamp(&ledger)),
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
        *self.last_stamp.lock()
    }

    pub fn apply(&self, record: &Record) -> Result<(), codec::Error> {
        if let Content::Roster(roster) = &record.content {
            *self.roster.lock() = (record.position.index, roster.clone());
        }
        let batch = decode(record)?;
        self.apply_to(self.ledger.write(), record, batch);
        Ok(())
    }

    /// Applies a small entry of everyday commands, unless the ledger is in use, and says whether it
    /// did. That takes less time than handing it to another thread, and waits for no lock.
    pub fn apply_if_quick(&self, record: &Record) -> Result<bool, codec::Error> {
        if record.weight() > QUICK_BYTES {
            return Ok(false);
        }
        let Some(batch) = decode(record)?.filter(is_everyday) else {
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
            *self.last_stamp.lock() = last_stamp(&ledger);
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
        *self.last_stamp.lock() = last_stamp(&ledger);
        (self.notice)(&ledger, Notice::Replaced);
        drop(ledger);
        self.growth_bytes.store(0, Ordering::Relaxed);
        self.submissions.fail_pending();
        self.proofs.release();
        self.applied.send_replace(index);
        Ok(())
    }
}
