//! The replica as openraft's state machine, and when its log gives way to a checkpoint.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::{Stream, TryStreamExt};
use openraft::async_runtime::WatchReceiver;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{RaftSnapshotBuilder, Snapshot};
use tokio::task::spawn_blocking;

use super::Core;
use super::pace::Pace;
use super::replica::Replica;
use super::retention::Ceiling;
use crate::ledger::Frozen;
use crate::storage::{self, Checkpoint, Content, Directory, Draft, Record, Store, Summary, Types};

/// A checkpoint up to this size is cheap enough to write whenever the settings ask for one.
const SMALL_CHECKPOINT_BYTES: u64 = 8 << 20;
/// The log that is kept for peers, or four times the checkpoint if that is more.
const MAX_HELD_BYTES: u64 = 512 << 20;

pub struct Machine {
    replica: Arc<Replica>,
    store: Store,
    directory: Arc<Directory>,
    summary: Summary,
}

impl Machine {
    /// `replica` holds the store's checkpoint.
    pub fn new(replica: Arc<Replica>, store: Store, directory: Arc<Directory>) -> Machine {
        let summary = store
            .checkpoint()
            .map(|checkpoint| checkpoint.summary().clone());
        Machine {
            replica,
            store,
            directory,
            summary: summary.unwrap_or_default(),
        }
    }
}

/// Does disk work off the async threads. If it fails, the process ends.
pub async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, storage::Error> + Send + 'static,
) -> io::Result<T> {
    let result = spawn_blocking(work).await?;
    Ok(result.unwrap_or_else(|error| storage::halt(error)))
}

fn snapshot(checkpoint: Arc<Checkpoint>) -> SnapshotOf<Types, Arc<Checkpoint>> {
    Snapshot {
        meta: checkpoint.summary().clone().into(),
        snapshot: checkpoint,
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Arc<Checkpoint>;
    type SnapshotBuilder = Builder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let meta = SnapshotMetaOf::<Types>::from(self.summary.clone());
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (mut records, mut responders) = (Vec::new(), Vec::new());
        while let Some((entry, responder)) = entries.try_next().await? {
            let record = Record::from(entry);
            self.summary.last = Some(record.position);
            if let Content::Roster(roster) = &record.content {
                (self.summary.roster_at, self.summary.roster) = (self.summary.last, roster.clone());
            }
            records.push(record);
            responders.extend(responder);
        }
        let is_applied = match &records[..] {
            [only] => self
                .replica
                .apply_if_quick(only)
                .map_err(io::Error::other)?,
            _ => false,
        };
        if !is_applied {
            let replica = self.replica.clone();
            let apply = move || records.iter().try_for_each(|record| replica.apply(record));
            spawn_blocking(apply).await?.map_err(io::Error::other)?;
        }
        responders
            .into_iter()
            .for_each(|responder| responder.send(()));
        Ok(())
    }

    /// No entry is applied during this call, so the view and its summary agree.
    async fn get_snapshot_builder(&mut self) -> Builder {
        self.replica.growth_bytes.store(0, Ordering::Relaxed);
        Builder {
            view: Some((self.summary.clone(), self.replica.freeze().1)),
            store: self.store.clone(),
            root: self.directory.path().to_owned(),
        }
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        checkpoint: Arc<Checkpoint>,
    ) -> io::Result<()> {
        self.summary = checkpoint.summary().clone();
        let (directory, new) = (self.directory.clone(), checkpoint.clone());
        on_disk(move || directory.raise_format(new.format()?)).await?;
        self.store.adopt(checkpoint.clone()).await?;
        let replica = self.replica.clone();
        on_disk(move || replica.replace(&checkpoint)).await?;
        metrics::counter!("quorate_snapshots_installed_total").increment(1);
        tracing::info!(
            "caught up to entry {} from a snapshot",
            self.summary.index()
        );
        Ok(())
    }

    async fn get_current_snapshot(
        &mut self,
    ) -> io::Result<Option<SnapshotOf<Types, Arc<Checkpoint>>>> {
        Ok(self.store.checkpoint().map(snapshot))
    }
}

pub struct Builder {
    view: Option<(Summary, Frozen)>,
    store: Store,
    root: PathBuf,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Arc<Checkpoint>;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Arc<Checkpoint>>> {
        let (summary, mut chunks) = self.view.take().expect("a builder is used once");
        let root = self.root.clone();
        let write = move || {
            let (mut draft, mut pace) = (Draft::begin(&root, summary)?, Pace::start());
            chunks.try_for_each(|chunk| draft.push_in_steps(&chunk, || pace.step()))?;
            draft.finish()
        };
        let checkpoint = Arc::new(on_disk(write).await?);
        self.store.adopt(checkpoint.clone()).await?;
        metrics::counter!("quorate_checkpoints_total").increment(1);
        Ok(snapshot(checkpoint))
    }
}

/// Asks for a checkpoint when the log has grown enough, and purges behind each one.
pub async fn compact(core: Arc<Core>) {
    let settings = &core.me.settings;
    let (every_entries, every_bytes) = (settings.checkpoint_entries, settings.checkpoint_bytes);
    let index_of = |id: Option<LogIdOf<Types>>| id.map_or(0, |id| id.index);
    let metrics = core.raft.data_metrics();
    let mut checkpointed = index_of(metrics.borrow_watched().purged);
    let (mut purgeable, mut ceiling) = (0, Ceiling::default());
    loop {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let latest = index_of(metrics.borrow_watched().snapshot);
        let logged_bytes = core.replica.logged_bytes.load(Ordering::Relaxed);
        let last_bytes = core.store.checkpoint().map_or(0, |last| last.bytes());
        if latest > checkpointed {
            ceiling.checkpointed(latest, logged_bytes);
            // Half of the log since the checkpoint before stays, for a peer that is a little behind.
            purgeable = latest - (latest - checkpointed) / 2;
            checkpointed = latest;
        }
        let (peers, now) = (core.peers.all().into_iter(), Instant::now());
        let needed = peers.filter_map(|peer| peer.retention.lock().needs_log_after(now));
        let purged = core.peers.purge_asked.load(Ordering::Relaxed);
        let overdue = ceiling.must_purge(purged, logged_bytes, MAX_HELD_BYTES.max(4 * last_bytes));
        let purge = needed.fold(purgeable, u64::min).max(overdue);
        if purge > purged {
            core.raft.trigger().purge_log(purge).await.ok();
            core.peers.purge_asked.store(purge, Ordering::Relaxed);
        }

        let entries = core.replica.applied_index().saturating_sub(checkpointed);
        let bytes = core.replica.growth_bytes.load(Ordering::Relaxed);
        // Rewriting a large ledger costs no more than the log that it makes needless.
        let is_worth_it = last_bytes <= SMALL_CHECKPOINT_BYTES || bytes >= last_bytes;
        if (entries >= every_entries || bytes >= every_bytes) && is_worth_it {
            core.raft.trigger().snapshot().await.ok();
        }
    }
}
