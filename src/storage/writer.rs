//! The one thread that touches the log's databases.
//!
//! It does its jobs in the order given, syncs once for all that were waiting, raises the floor, and
//! only then reports them done. With no job it writes nothing.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use openraft::storage::IOFlushed;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::oneshot;

use super::floor::{Floor, FloorFile};
use super::recovery::{Note, read_entry};
use super::shelf::{Row, Shelf};
use super::volumes::Volumes;
use super::{Ballot, Checkpoint, Directory, Fault, Position, Record, Types, seal};

const FLOOR_SYNC_EVERY: Duration = Duration::from_secs(1);

/// sled takes its own flush for durable, and reuses a segment of 512 KiB soon after it has
/// rewritten the contents elsewhere. A real sync must come between the two, so one comes after this
/// many bytes, which sled multiplies up to sixfold.
const MAX_UNSYNCED_BYTES: usize = 96 << 10;

/// What a removal counts for, since it makes sled rewrite pages too.
const REMOVAL_BYTES: usize = 2 << 10;

pub enum Job {
    Vote(Ballot),
    Append {
        records: Vec<Record>,
        committed: Option<Position>,
        done: IOFlushed<Types>,
    },
    TruncateAfter(Option<Position>),
    Purge(Position),
    /// Makes the checkpoint current, unless a later one is.
    Adopt(Arc<Checkpoint>),
    Read {
        indexes: Range<u64>,
        max_bytes: usize,
        reply: oneshot::Sender<Vec<Record>>,
    },
    /// Answered once every job before it is durable.
    Barrier(oneshot::Sender<()>),
    Close,
}

/// What other threads may see of the writer's work.
#[derive(Default)]
pub struct Progress {
    pub busy_since: Mutex<Option<Instant>>,
    pub kept: AtomicU64,
    pub slow_vote: Mutex<Option<Duration>>,
    pub checkpoint: Mutex<Option<Arc<Checkpoint>>>,
}

pub struct Writer {
    volumes: Volumes,
    floor: FloorFile,
    progress: Arc<Progress>,
    /// The floor as it will be after the next sync.
    next_floor: Floor,
    unsynced_bytes: usize,
}

impl Writer {
    pub fn new(
        volumes: Volumes,
        floor: FloorFile,
        next_floor: Floor,
        progress: Arc<Progress>,
    ) -> Writer {
        Writer {
            volumes,
            floor,
            progress,
            next_floor,
            unsynced_bytes: 0,
        }
    }

    /// Works until it is closed or every sender is gone.
    pub fn run(mut self, directory: &Directory, jobs: &Receiver<Job>) -> Result<(), Fault> {
        let mut floor_synced = Instant::now();
        let mut open = true;
        while open {
            let patience = FLOOR_SYNC_EVERY.saturating_sub(floor_synced.elapsed());
            let first = jobs.recv_timeout(patience);
            *self.progress.busy_since.lock() = Some(Instant::now());
            open = match first {
                Ok(first) => self.work(
                    directory,
                    [first].into_iter().chain(jobs.try_iter()).collect(),
                )?,
                Err(RecvTimeoutError::Timeout) => true,
                Err(RecvTimeoutError::Disconnected) => false,
            };
            self.volumes.turn(self.next_floor.last, !open)?;
            if floor_synced.elapsed() >= FLOOR_SYNC_EVERY || !open {
                self.floor.sync()?;
                floor_synced = Instant::now();
            }
            *self.progress.busy_since.lock() = None;
        }
        Ok(())
    }

    /// Returns whether to go on.
    fn work(&mut self, directory: &Directory, jobs: Vec<Job>) -> Result<bool, Fault> {
        let (mut appends, mut barriers) = (Vec::new(), Vec::new());
        let (mut open, mut changed, mut voted) = (true, false, false);
        let (started, mut last_purged) = (Instant::now(), None);
        for job in jobs {
            changed |= matches!(
                job,
                Job::Vote(_) | Job::Append { .. } | Job::TruncateAfter(_) | Job::Purge(_)
            );
            match job {
                Job::Vote(vote) => {
                    self.note(Note::Vote, &vote)?;
                    self.next_floor.vote = Some(vote);
                    voted = true;
                }
                Job::Append {
                    records,
                    committed,
                    done,
                } => {
                    if let Some(format) = records.iter().filter_map(Record::format).max() {
                        directory
                            .raise_format(format)
                            .map_err(|error| error.fault)?;
                    }
                    self.append(&records)?;
                    self.next_floor.committed = committed;
                    appends.push(done);
                }
                Job::TruncateAfter(last) => self.truncate_after(last)?,
                Job::Purge(purged) => {
                    self.purge(purged)?;
                    last_purged = Some(purged);
                }
                Job::Adopt(checkpoint) => self.adopt(checkpoint)?,
                Job::Read {
                    indexes,
                    max_bytes,
                    reply,
                } => drop(reply.send(self.read(indexes, max_bytes)?)),
                Job::Barrier(done) => barriers.push(done),
                Job::Close => open = false,
            }
        }
        if changed {
            self.sync()?;
        }
        if voted && (self.progress.slow_vote.lock()).is_some_and(|slow| started.elapsed() >= slow) {
            tracing::warn!(
                "a vote took {} ms to reach the disk; a majority this slow cannot elect a leader \
                 unless --election-timeout is raised",
                started.elapsed().as_millis()
            );
        }
        self.floor.write(self.next_floor)?;
        let [last, committed] =
            [self.next_floor.last, self.next_floor.committed].map(Position::index_after);
        self.progress
            .kept
            .store(last.min(committed), Ordering::Relaxed);
        if let Some(purged) = last_purged {
            self.volumes.purged(purged)?;
        }
        for done in appends {
            done.io_completed(Ok(()));
        }
        for done in barriers {
            done.send(()).ok();
        }
        Ok(open)
    }

    fn append(&mut self, records: &[Record]) -> Result<(), Fault> {
        for record in records {
            self.put(Row::Entries, record.position.index, record)?;
            self.next_floor.last = Some(record.position);
        }
        Ok(())
    }

    fn truncate_after(&mut self, last: Option<Position>) -> Result<(), Fault> {
        // The floor comes down first, or a crash half way would look like damage.
        self.sync()?;
        self.next_floor.last = self.next_floor.last.min(last);
        self.floor.write(self.next_floor)?;
        self.floor.sync()?;
        let (shelf, end) = (self.volumes.current(), Position::index_after(last));
        while shelf.remove_last(Row::Entries, end..u64::MAX)? {
            account(shelf, &mut self.unsynced_bytes, REMOVAL_BYTES)?;
        }
        self.sync()?;
        self.volumes.end_older_at(end)
    }

    fn purge(&mut self, purged: Position) -> Result<(), Fault> {
        self.note(Note::Purged, &purged)?;
        if Position::index_after(self.next_floor.last) <= purged.index {
            self.next_floor.last = Some(purged);
        }
        Ok(())
    }

    fn adopt(&mut self, checkpoint: Arc<Checkpoint>) -> Result<(), Fault> {
        let old = self.progress.checkpoint.lock().clone();
        if old
            .as_ref()
            .is_some_and(|old| old.summary().last > checkpoint.summary().last)
        {
            return Ok(());
        }
        checkpoint.set_current(true);
        self.note(Note::Manifest, &checkpoint.manifest)?;
        self.sync()?;
        *self.progress.checkpoint.lock() = Some(checkpoint);
        if let Some(old) = old {
            old.set_current(false);
        }
        Ok(())
    }

    fn read(&self, indexes: Range<u64>, max_bytes: usize) -> Result<Vec<Record>, Fault> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        for index in indexes {
            let record = read_entry(&self.volumes, index)?;
            bytes += record.weight();
            records.push(record);
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(records)
    }

    fn note(&mut self, note: Note, value: &impl Serialize) -> Result<(), Fault> {
        self.put(Row::Notes, note as u64, value)
    }

    fn put(&mut self, row: Row, number: u64, value: &impl Serialize) -> Result<(), Fault> {
        let shelf = self.volumes.current();
        shelf.put(row, number, &seal::encode(value), |bytes| {
            account(shelf, &mut self.unsynced_bytes, bytes)
        })
    }

    fn sync(&mut self) -> Result<(), Fault> {
        let started = Instant::now();
        self.volumes.current().sync()?;
        self.unsynced_bytes = 0;
        metrics::histogram!("quorate_storage_sync_seconds").record(started.elapsed());
        Ok(())
    }
}

fn account(shelf: &Shelf, unsynced_bytes: &mut usize, bytes: usize) -> Result<(), Fault> {
    *unsynced_bytes += bytes;
    if *unsynced_bytes >= MAX_UNSYNCED_BYTES {
        shelf.sync()?;
        *unsynced_bytes = 0;
    }
    Ok(())
}
