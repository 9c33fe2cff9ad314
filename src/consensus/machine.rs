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
use super::replica::Replica;
use crate::ledger::Frozen;
use crate::storage::{self, Checkpoint, Content, Draft, Record, Store, Summary, Types};

/// A checkpoint up to this size is cheap enough to write whenever the settings ask for one.
const SMALL_CHECKPOINT_BYTES: u64 = 8 << 20;

pub struct Machine {
    replica: Arc<Replica>,
    store: Store,
    root: PathBuf,
    summary: Summary,
}

impl Machine {
    /// `replica` holds the store's checkpoint.
    pub fn new(replica: Arc<Replica>, store: Store, root: PathBuf) -> Machine {
        let summary = store
            .checkpoint()
            .map(|checkpoint| checkpoint.summary().clone());
        Machine {
            replica,
            store,
            root,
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
        let replica = self.replica.clone();
        let apply = move || records.iter().try_for_each(|record| replica.apply(record));
        spawn_blocking(apply).await?.map_err(io::Error::other)?;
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
            root: self.root.clone(),
        }
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        checkpoint: Arc<Checkpoint>,
    ) -> io::Result<()> {
        self.summary = checkpoint.summary().clone();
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
            let mut draft = Draft::begin(&root, summary)?;
            chunks.try_for_each(|chunk| draft.push(&chunk))?;
            draft.finish()
        };
        let checkpoint = Arc::new(on_disk(write).await?);
        self.store.adopt(checkpoint.clone()).await?;
        metrics::counter!("quorate_checkpoints_total").increment(1);
        Ok(snapshot(checkpoint))
    }
}

/// Asks for a checkpoint when the log has grown enough, and purges behind each one.
pub async fn compact(core: Arc<Core>, every_entries: u64, every_bytes: u64) {
    let index_of = |id: Option<LogIdOf<Types>>| id.map_or(0, |id| id.index);
    let metrics = core.raft.data_metrics();
    let mut checkpointed = index_of(metrics.borrow_watched().purged);
    let mut purgeable = 0;
    loop {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let latest = index_of(metrics.borrow_watched().snapshot);
        if latest > checkpointed {
            // Half of the log since the checkpoint before stays, for a peer that is a little behind.
            purgeable = latest - (latest - checkpointed) / 2;
            checkpointed = latest;
        }
        let (peers, now) = (core.peers.iter(), Instant::now());
        let needed = peers.filter_map(|peer| peer.retention.lock().needs_log_after(now));
        let purge = needed.fold(purgeable, u64::min);
        if purge > core.peers.purge_asked.load(Ordering::Relaxed) {
            core.raft.trigger().purge_log(purge).await.ok();
            core.peers.purge_asked.store(purge, Ordering::Relaxed);
        }

        let entries = core.replica.applied_index().saturating_sub(checkpointed);
        let bytes = core.replica.growth_bytes.load(Ordering::Relaxed);
        let last_bytes = core.store.checkpoint().map_or(0, |last| last.bytes());
        // Rewriting a large ledger costs no more than the log that it makes needless.
        let is_worth_it = last_bytes <= SMALL_CHECKPOINT_BYTES || bytes >= last_bytes;
        if (entries >= every_entries || bytes >= every_bytes) && is_worth_it {
            core.raft.trigger().snapshot().await.ok();
        }
    }
}
