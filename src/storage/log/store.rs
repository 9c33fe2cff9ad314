//! The store as openraft sees it: the end of the log in memory, and a queue to the writer.
//!
//! A change takes effect in memory and joins the queue under one lock, so a read that has to go to
//! the disk is behind every write that it could have seen. Only a vote waits for its sync. Raft
//! bounds the queue: a follower gets no more entries until it has synced the last, and a leader
//! whose disk falls behind gives up the lead.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};

use super::mark::DurableMark;
use super::recovery::{self, Recovered};
use super::segments::{Extent, Segments};
use super::writer::{Job, Progress, Writer};
use crate::env::threads::{dedicated, halt};
use crate::storage::records::guarded;
use crate::storage::{
    Checkpoint, Directory, Entry, Error, Fault, Identity, LogId, RaftEntry, Types, Vote,
};

/// How much of the log's end stays in memory.
const TAIL_BYTES: usize = 4 << 20;

/// Entries read for a peer stop after the one that passes this.
const REPLICATION_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    tail: Mutex<Tail>,
    vote: watch::Sender<Option<Vote>>,
    jobs: mpsc::UnboundedSender<Job>,
    progress: Arc<Progress>,
    /// Loses its sender when the writer has closed the files.
    writer: watch::Receiver<()>,
}

struct Tail {
    entries: BTreeMap<u64, Entry>,
    bytes: usize,
    /// Entries below this index are on disk only.
    starts_at: u64,
    purged: Option<LogId>,
    last: Option<LogId>,
    committed: Option<LogId>,
}

impl Tail {
    fn push(&mut self, entry: Entry) {
        self.last = Some(entry.log_id);
        self.bytes += entry.weight();
        self.entries.insert(entry.log_id.index, entry);
        while self.bytes > TAIL_BYTES {
            self.pop_first();
        }
    }

    fn pop_first(&mut self) {
        if let Some((index, entry)) = self.entries.pop_first() {
            self.bytes -= entry.weight();
            self.starts_at = index + 1;
        }
    }

    fn purge(&mut self, purged: LogId) {
        while self.entries.range(..=purged.index).next().is_some() {
            self.pop_first();
        }
        self.purged = Some(purged);
        if LogId::index_after(self.last) <= purged.index {
            self.last = Some(purged);
        }
    }

    fn truncate_after(&mut self, last: Option<LogId>) {
        let end = LogId::index_after(last);
        let dropped = self.entries.split_off(&end);
        self.bytes -= dropped.values().map(Entry::weight).sum::<usize>();
        self.starts_at = self.starts_at.min(end);
        self.last = self.last.min(last);
    }
}

impl Store {
    /// Makes a new directory the home of `identity`. Blocks on the disk.
    pub fn create(directory: Arc<Directory>, identity: &Identity) -> Result<Store, Error> {
        Store::create_from(directory, identity, |_| Ok(None))
    }

    /// The same, with the checkpoint that `write` makes in the directory.
    pub(in crate::storage) fn create_from(
        directory: Arc<Directory>,
        identity: &Identity,
        write: impl FnOnce(&Path) -> Result<Option<Checkpoint>, Fault>,
    ) -> Result<Store, Error> {
        Store::start(directory, identity, |directory| {
            directory.create(identity, || {
                let (root, checkpoint) = (directory.path(), write(directory.path())?);
                Ok((
                    recovery::create(root, identity.node, checkpoint.as_ref())?,
                    checkpoint,
                ))
            })
        })
    }

    /// Opens the directory that `identity` came from, and checks the whole log. Blocks on the disk.
    pub fn open(directory: Arc<Directory>, identity: &Identity) -> Result<Store, Error> {
        Store::start(directory, identity, |directory| {
            Ok((Segments::open(directory.path())?, None))
        })
    }

    fn start(
        directory: Arc<Directory>,
        identity: &Identity,
        open: impl FnOnce(&Directory) -> Result<(Segments, Option<Checkpoint>), Fault>,
    ) -> Result<Store, Error> {
        let root = directory.path().to_owned();
        let recover = || {
            let (segments, made) = open(&directory)?;
            recovery::recover(&directory, segments, identity.node, made)
        };
        let Recovered {
            segments,
            mark,
            vote,
            purged,
            last,
            checkpoint,
        } = guarded(&root, recover).map_err(|fault| fault.at(&root))?;

        let committed = mark.get().committed;
        let progress = Arc::new(Progress::default());
        *progress.checkpoint.lock() = checkpoint.map(Arc::new);
        *progress.extent.lock() = segments.extent();
        let next_mark = DurableMark {
            vote,
            last,
            committed,
        };
        let mut writer = Writer::new(segments, mark, next_mark, progress.clone());
        let (jobs, mut queue) = mpsc::unbounded_channel();
        let (running, writer_running) = watch::channel(());
        let write = async move {
            if let Err(fault) = writer.run(&directory, &mut queue).await {
                halt(fault.at(directory.path()));
            }
            drop((queue, writer, directory, running));
        };
        dedicated("log-writer", write).map_err(|error| Fault::Io(error).at(&root))?;

        Ok(Store(Arc::new(Shared {
            tail: Mutex::new(Tail {
                entries: BTreeMap::new(),
                bytes: 0,
                starts_at: LogId::index_after(last),
                purged,
                last,
                committed,
            }),
            vote: watch::Sender::new(vote),
            jobs,
            progress,
            writer: writer_running,
        })))
    }

    /// The vote from the moment it is cast, which is before anyone is told of it.
    pub fn vote(&self) -> Option<Vote> {
        *self.0.vote.borrow()
    }

    pub fn votes(&self) -> watch::Receiver<Option<Vote>> {
        self.0.vote.subscribe()
    }

    pub fn checkpoint(&self) -> Option<Arc<Checkpoint>> {
        self.0.progress.checkpoint.lock().clone()
    }

    /// How many entries this node has, in its log or its checkpoint.
    pub fn entries(&self) -> u64 {
        let checkpointed = self.checkpoint().and_then(|it| it.meta().last);
        LogId::index_after(self.0.tail.lock().last).max(LogId::index_after(checkpointed))
    }

    /// How many of them are both committed and synced. No crash takes [`Self::entries`] below it.
    pub fn kept(&self) -> u64 {
        self.0.progress.kept.load(Ordering::Relaxed)
    }

    pub fn warn_of_votes_slower_than(&self, limit: Duration) {
        *self.0.progress.slow_vote.lock() = Some(limit);
    }

    /// Durably makes `checkpoint` the current one, unless a later one is.
    pub async fn adopt(&self, checkpoint: Arc<Checkpoint>) -> io::Result<()> {
        self.submit(Job::Adopt(checkpoint))?;
        self.synced().await
    }

    pub fn extent(&self) -> Extent {
        *self.0.progress.extent.lock()
    }

    /// Goes on in a new segment if the only one may hold this entry, so that a purge can remove that.
    pub fn leave_segment_of(&self, index: u64) {
        self.submit(Job::Leave(index)).ok();
    }

    /// How long the writer has been waiting for the disk.
    pub fn stalled_for(&self) -> Duration {
        let since = *self.0.progress.busy_since.lock();
        since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Waits until everything given to the store so far is durable.
    pub async fn synced(&self) -> io::Result<()> {
        let (done, finished) = oneshot::channel();
        self.submit(Job::Barrier(done))?;
        finished.await.map_err(closed)
    }

    /// Finishes the queued work and lets go of the files.
    pub async fn close(&self) {
        self.submit(Job::Close).ok();
        self.0.writer.clone().changed().await.ok();
    }

    fn submit(&self, job: Job) -> io::Result<()> {
        self.0.jobs.send(job).map_err(closed)
    }

    /// The entries among `indexes`, or those up to the first that passes `max_bytes`.
    async fn read(&self, indexes: Range<u64>, max_bytes: usize) -> io::Result<Vec<RaftEntry>> {
        let (reply, from_disk) = oneshot::channel();
        let (older, newer) = {
            let tail = self.0.tail.lock();
            let start = indexes.start.max(LogId::index_after(tail.purged));
            let end = indexes.end.max(start);
            let older = start..end.min(tail.starts_at);
            if !older.is_empty() {
                self.submit(Job::Read {
                    indexes: older.clone(),
                    max_bytes,
                    reply,
                })?;
            }
            let newer = tail.entries.range(start..end).map(|(_, entry)| entry);
            (older, up_to(max_bytes, newer.cloned()).collect::<Vec<_>>())
        };
        let older = match older.is_empty() {
            true => Vec::new(),
            false => from_disk.await.map_err(closed)?,
        };
        let entries = up_to(max_bytes, older.into_iter().chain(newer));
        Ok(entries.map(RaftEntry::from).collect())
    }
}

fn up_to(max_bytes: usize, entries: impl Iterator<Item = Entry>) -> impl Iterator<Item = Entry> {
    let mut bytes = 0;
    entries.take_while(move |entry| {
        let has_room = bytes < max_bytes;
        bytes += entry.weight();
        has_room
    })
}

fn closed(_: impl Sized) -> io::Error {
    io::Error::other("the store is closed")
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<RaftEntry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<RaftEntry>> {
        self.read(start..end, REPLICATION_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.vote().map(Into::into))
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Store;

    async fn get_log_reader(&mut self) -> Store {
        self.clone()
    }

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let tail = self.0.tail.lock();
        Ok(LogState {
            last_purged_log_id: tail.purged.map(Into::into),
            last_log_id: tail.last.map(Into::into),
        })
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let vote = Vote::from(*vote);
        self.0.vote.send_replace(Some(vote));
        self.submit(Job::Vote(vote))?;
        self.synced().await
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.0.tail.lock().committed = committed.map(Into::into);
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(self.0.tail.lock().committed.map(Into::into))
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = RaftEntry> + Send,
    {
        let entries: Vec<Entry> = entries.into_iter().map(Entry::from).collect();
        let mut tail = self.0.tail.lock();
        entries.iter().for_each(|entry| tail.push(entry.clone()));
        self.submit(Job::Append {
            entries,
            // A start that knows less only replays less, so this needs no write of its own.
            committed: tail.committed,
            done: callback,
        })
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let last = last.map(LogId::from);
        let mut tail = self.0.tail.lock();
        tail.truncate_after(last);
        self.submit(Job::TruncateAfter(last))
    }

    async fn purge(&mut self, purged: LogIdOf<Types>) -> io::Result<()> {
        let mut tail = self.0.tail.lock();
        tail.purge(purged.into());
        self.submit(Job::Purge(purged.into()))
    }
}
