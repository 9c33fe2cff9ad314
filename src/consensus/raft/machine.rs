//! The replica as openraft's state machine, and Raft over it.

use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::{Stream, TryStreamExt};
use openraft::async_runtime::WatchReceiver;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{RaftSnapshotBuilder, Snapshot};

use super::replica::Replica;
use crate::env::courtesy::{make_way, making_way};
use crate::env::landmark;
use crate::env::threads::blocking;
use crate::ledger::Frozen;
use crate::storage::{
    Checkpoint, Directory, Draft, Entry, Journal, Member, NodeId, Pace, Payload, SnapshotMeta,
    Store, Types, on_disk,
};

pub type Raft = openraft::Raft<Types, Machine>;

/// As this node's log has it, which may not be committed yet.
pub fn membership(raft: &Raft) -> openraft::Membership<NodeId, Member> {
    let stored = raft
        .server_metrics()
        .borrow_watched()
        .membership_config
        .clone();
    stored.membership().clone()
}

/// Ends only when Raft does, with the cause.
pub async fn failure(raft: &Raft) -> String {
    // These change rarely, and lose their sender when Raft's core stops for any reason.
    let mut server = raft.server_metrics();
    while server.changed().await.is_ok() {}
    match &raft.metrics().borrow_watched().running_state {
        Err(fatal) => fatal.to_string(),
        Ok(()) => "Raft panicked".into(),
    }
}

pub struct Machine {
    node: NodeId,
    replica: Arc<Replica>,
    store: Store,
    directory: Arc<Directory>,
    meta: SnapshotMeta,
}

impl Machine {
    /// `replica` holds the store's checkpoint.
    pub fn new(
        node: NodeId,
        replica: Arc<Replica>,
        store: Store,
        directory: Arc<Directory>,
    ) -> Machine {
        let meta = store
            .checkpoint()
            .map(|checkpoint| checkpoint.meta().clone());
        Machine {
            node,
            replica,
            store,
            directory,
            meta: meta.unwrap_or_default(),
        }
    }

    /// Until it has come to the entry that adds it, a new node decides nothing and no quorum needs it.
    /// So it makes way for whatever else its machine does, even with its ledger locked.
    fn paced<T, F: FnOnce() -> T>(&self, work: F) -> impl FnOnce() -> T + use<T, F> {
        let is_member = self.meta.membership.has(self.node);
        move || if is_member { work() } else { making_way(work) }
    }
}

pub fn snapshot(checkpoint: Arc<Checkpoint>) -> SnapshotOf<Types, Arc<Checkpoint>> {
    Snapshot {
        meta: checkpoint.meta().clone().into(),
        snapshot: checkpoint,
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Arc<Checkpoint>;
    type SnapshotBuilder = Builder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let meta = SnapshotMetaOf::<Types>::from(self.meta.clone());
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut committed: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (mut entries, mut responders) = (Vec::new(), Vec::new());
        while let Some((entry, responder)) = committed.try_next().await? {
            let entry = Entry::from(entry);
            self.meta.last = Some(entry.log_id);
            if let Payload::Membership(membership) = &entry.payload {
                (self.meta.membership_at, self.meta.membership) =
                    (self.meta.last, membership.clone());
            }
            entries.push(entry);
            responders.extend(responder);
        }
        let quick = match &entries[..] {
            [only] => self.replica.apply_if_quick(only),
            _ => ControlFlow::Continue(None),
        };
        if let ControlFlow::Continue(mut decoded) = quick {
            let replica = self.replica.clone();
            let apply =
                move || (entries.iter()).try_for_each(|it| replica.apply(it, decoded.take()));
            blocking(self.paced(apply))
                .await?
                .map_err(io::Error::other)?;
            if self.replica.journal.is_behind() {
                let journal = self.replica.journal.clone();
                on_disk(move || journal.flush()).await?;
            }
        }
        responders
            .into_iter()
            .for_each(|responder| responder.send(()));
        Ok(())
    }

    /// No entry is applied during this call, so the view and its log id agree.
    async fn get_snapshot_builder(&mut self) -> Builder {
        self.replica.growth_bytes.store(0, Ordering::Relaxed);
        Builder {
            view: Some((self.meta.clone(), self.replica.freeze().1)),
            store: self.store.clone(),
            journal: self.replica.journal.clone(),
            root: self.directory.path().to_owned(),
        }
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        checkpoint: Arc<Checkpoint>,
    ) -> io::Result<()> {
        self.meta = checkpoint.meta().clone();
        let journal = self.replica.journal.clone();
        on_disk(move || journal.sync()).await?;
        let (directory, new) = (self.directory.clone(), checkpoint.clone());
        on_disk(move || directory.raise_format(new.format()?)).await?;
        self.store.adopt(checkpoint.clone()).await?;
        let replica = self.replica.clone();
        on_disk(self.paced(move || replica.replace(&checkpoint))).await?;
        landmark::reached(landmark::SNAPSHOT_INSTALLED);
        metrics::counter!("quorate_snapshots_installed_total").increment(1);
        tracing::info!("caught up to entry {} from a snapshot", self.meta.index());
        Ok(())
    }

    async fn get_current_snapshot(
        &mut self,
    ) -> io::Result<Option<SnapshotOf<Types, Arc<Checkpoint>>>> {
        Ok(self.store.checkpoint().map(snapshot))
    }
}

pub struct Builder {
    view: Option<(SnapshotMeta, Frozen)>,
    store: Store,
    journal: Arc<Journal>,
    root: PathBuf,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Arc<Checkpoint>;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Arc<Checkpoint>>> {
        let (meta, mut chunks) = self.view.take().expect("a builder is used once");
        let (root, journal) = (self.root.clone(), self.journal.clone());
        let write = move || {
            // No replay will write these charges again.
            journal.sync()?;
            let mut draft = Draft::begin(&root, meta)?.at_pace(Some(Pace::resting()));
            chunks = chunks.in_steps(make_way);
            chunks.try_for_each(|chunk| draft.push(&chunk))?;
            draft.finish()
        };
        let checkpoint = Arc::new(on_disk(write).await?);
        self.store.adopt(checkpoint.clone()).await?;
        metrics::counter!("quorate_checkpoints_total").increment(1);
        Ok(snapshot(checkpoint))
    }
}
