//! The one thread that touches the log's databases.
//!
//! It does its jobs in the order given, syncs once for all that were waiting, raises the mark, and
//! only then reports them done. With no job it writes nothing.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use openraft::storage::IOFlushed;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use super::mark::{DurableMark, MarkFile};
use super::segments::{Extent, Note, Segments};
use crate::env::clock::{Instant, timeout_at};
use crate::env::landmark;
use crate::env::threads::disk_ready;
use crate::storage::records::{RecordStore, Row, guarded};
use crate::storage::{Checkpoint, Directory, Entry, Fault, LogId, Types, Vote, envelope};

const MARK_SYNC_EVERY: Duration = Duration::from_secs(1);

/// sled takes its own flush for durable, and reuses a block of 512 KiB soon after it has
/// rewritten the contents elsewhere. A real sync must come between the two, so one comes after this
/// many bytes, which sled multiplies up to sixfold.
const MAX_UNSYNCED_BYTES: usize = 96 << 10;

/// What a removal counts for, since it makes sled rewrite pages too.
const REMOVAL_BYTES: usize = 2 << 10;

pub enum Job {
    Vote(Vote),
    Append {
        entries: Vec<Entry>,
        committed: Option<LogId>,
        done: IOFlushed<Types>,
    },
    TruncateAfter(Option<LogId>),
    Purge(LogId),
    /// Begins a new segment, if the current one is the only one and may hold this entry.
    Leave(u64),
    /// Makes the checkpoint current, unless a later one is.
    Adopt(Arc<Checkpoint>),
    Read {
        indexes: Range<u64>,
        max_bytes: usize,
        reply: oneshot::Sender<Vec<Entry>>,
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
    pub extent: Mutex<Extent>,
}

/// What is left to do for some jobs once their writes are made.
#[derive(Default)]
struct Written {
    appends: Vec<IOFlushed<Types>>,
    barriers: Vec<oneshot::Sender<()>>,
    voted_at: Option<Instant>,
    purged: Option<LogId>,
    needs_sync: bool,
    closes: bool,
}

pub struct Writer {
    segments: Segments,
    mark: MarkFile,
    progress: Arc<Progress>,
    /// The mark as it will be after the next sync.
    next_mark: DurableMark,
    unsynced_bytes: usize,
}

impl Writer {
    pub fn new(
        segments: Segments,
        mark: MarkFile,
        next_mark: DurableMark,
        progress: Arc<Progress>,
    ) -> Writer {
        Writer {
            segments,
            mark,
            progress,
            next_mark,
            unsynced_bytes: 0,
        }
    }

    /// Works until it is closed or every sender is gone. After a fault the queue stays open, so that
    /// nothing else can fail for it before the fault is reported.
    pub async fn run(
        &mut self,
        directory: &Directory,
        queue: &mut mpsc::UnboundedReceiver<Job>,
    ) -> Result<(), Fault> {
        let mut mark_synced = Instant::now();
        let mut open = true;
        while open {
            let first = timeout_at(mark_synced + MARK_SYNC_EVERY, queue.recv()).await;
            *self.progress.busy_since.lock() = Some(Instant::now());
            open = !matches!(first, Ok(None));
            let mut jobs = Vec::from_iter(first.ok().flatten());
            if !jobs.is_empty() {
                jobs.extend(std::iter::from_fn(|| queue.try_recv().ok()));
                let written = guarded(directory.path(), || self.write(directory, jobs))?;
                open = !written.closes;
                disk_ready().await;
                guarded(directory.path(), || self.report(written))?;
            }
            guarded(directory.path(), || {
                self.segments.turn(self.next_mark.last, !open)?;
                if mark_synced.elapsed() >= MARK_SYNC_EVERY || !open {
                    self.mark.sync()?;
                    mark_synced = Instant::now();
                }
                Ok(())
            })?;
            *self.progress.extent.lock() = self.segments.extent();
            *self.progress.busy_since.lock() = None;
        }
        Ok(())
    }

    fn write(&mut self, directory: &Directory, jobs: Vec<Job>) -> Result<Written, Fault> {
        let mut written = Written::default();
        for job in jobs {
            written.needs_sync |= matches!(
                job,
                Job::Vote(_) | Job::Append { .. } | Job::TruncateAfter(_) | Job::Purge(_)
            );
            match job {
                Job::Vote(vote) => {
                    landmark::reached(landmark::VOTE_CAST);
                    written.voted_at.get_or_insert_with(Instant::now);
                    self.note(Note::Vote, &vote)?;
                    self.next_mark.vote = Some(vote);
                }
                Job::Append {
                    entries,
                    committed,
                    done,
                } => {
                    if let Some(format) = entries.iter().filter_map(Entry::format).max() {
                        directory.raise_format(format)?;
                    }
                    self.append(&entries)?;
                    self.next_mark.committed = committed;
                    written.appends.push(done);
                }
                Job::TruncateAfter(last) => self.truncate_after(last)?,
                Job::Purge(purged) => {
                    self.purge(purged)?;
                    written.purged = Some(purged);
                }
                Job::Leave(index) if index < self.segments.extent().oldest => {}
                Job::Leave(_) => self.segments.begin_next()?,
                Job::Adopt(checkpoint) => self.adopt(checkpoint)?,
                Job::Read {
                    indexes,
                    max_bytes,
                    reply,
                } => drop(reply.send(self.read(indexes, max_bytes)?)),
                Job::Barrier(done) => written.barriers.push(done),
                Job::Close => written.closes = true,
            }
        }
        Ok(written)
    }

    /// Makes what was written durable, and then says so.
    fn report(&mut self, written: Written) -> Result<(), Fault> {
        if written.needs_sync {
            self.sync()?;
        }
        if let Some(started) = written.voted_at
            && (self.progress.slow_vote.lock()).is_some_and(|slow| started.elapsed() >= slow)
        {
            tracing::warn!(
                "a vote took {} ms to reach the disk; a majority this slow cannot elect a leader \
                 unless --election-timeout is raised",
                started.elapsed().as_millis()
            );
        }
        self.mark.write(self.next_mark)?;
        let [last, committed] =
            [self.next_mark.last, self.next_mark.committed].map(LogId::index_after);
        self.progress
            .kept
            .store(last.min(committed), Ordering::Relaxed);
        if let Some(purged) = written.purged {
            self.segments.purged(purged)?;
        }
        for done in written.appends {
            done.io_completed(Ok(()));
        }
        for done in written.barriers {
            done.send(()).ok();
        }
        Ok(())
    }

    fn append(&mut self, entries: &[Entry]) -> Result<(), Fault> {
        for entry in entries {
            self.put(Row::Entries, entry.log_id.index, entry)?;
            self.next_mark.last = Some(entry.log_id);
        }
        Ok(())
    }

    fn truncate_after(&mut self, last: Option<LogId>) -> Result<(), Fault> {
        landmark::reached(landmark::LOG_TRUNCATED);
        // The mark comes down first, or a crash half way would look like damage.
        self.sync()?;
        self.next_mark.last = self.next_mark.last.min(last);
        self.mark.write(self.next_mark)?;
        self.mark.sync()?;
        let (segment, end) = (self.segments.current(), LogId::index_after(last));
        while segment.remove_last(Row::Entries, end..u64::MAX)? {
            account(segment, &mut self.unsynced_bytes, REMOVAL_BYTES)?;
        }
        self.sync()?;
        self.segments.end_older_at(end)
    }

    fn purge(&mut self, purged: LogId) -> Result<(), Fault> {
        self.note(Note::Purged, &purged)?;
        if LogId::index_after(self.next_mark.last) <= purged.index {
            self.next_mark.last = Some(purged);
        }
        Ok(())
    }

    fn adopt(&mut self, checkpoint: Arc<Checkpoint>) -> Result<(), Fault> {
        let old = self.progress.checkpoint.lock().clone();
        if old
            .as_ref()
            .is_some_and(|old| old.meta().last > checkpoint.meta().last)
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

    fn read(&self, indexes: Range<u64>, max_bytes: usize) -> Result<Vec<Entry>, Fault> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for index in indexes {
            let entry = self.segments.entry(index)?;
            bytes += entry.weight();
            entries.push(entry);
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(entries)
    }

    fn note(&mut self, note: Note, value: &impl Serialize) -> Result<(), Fault> {
        self.put(Row::Notes, note as u64, value)
    }

    fn put(&mut self, row: Row, number: u64, value: &impl Serialize) -> Result<(), Fault> {
        let segment = self.segments.current();
        segment.put(row, number, &envelope::encode(value), |bytes| {
            account(segment, &mut self.unsynced_bytes, bytes)
        })
    }

    fn sync(&mut self) -> Result<(), Fault> {
        let started = Instant::now();
        self.segments.current().sync()?;
        self.unsynced_bytes = 0;
        metrics::histogram!("quorate_storage_sync_seconds").record(started.elapsed());
        Ok(())
    }
}

fn account(segment: &RecordStore, unsynced_bytes: &mut usize, bytes: usize) -> Result<(), Fault> {
    *unsynced_bytes += bytes;
    if *unsynced_bytes >= MAX_UNSYNCED_BYTES {
        segment.sync()?;
        *unsynced_bytes = 0;
    }
    Ok(())
}
