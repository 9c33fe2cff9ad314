//! The handle by which the rest of the node uses consensus.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::RwLockReadGuard;
use tokio::sync::watch;

use super::journal::{Keeper, Mended};
use super::membership::{Change, Changes, Me};
use super::proposal::{Asker, Strain};
use super::raft::{Election, Replica};
use super::status::{Observer, Status, Survey};
use super::transport::message::{ChangeResult, Refused};
use super::{Unavailable, time};
use crate::env::clock::{Instant, timeout};
use crate::env::threads::Thread;
use crate::ledger::{Command, Executed, Frozen, Ledger, Members, Now, Segment, Time};
use crate::storage::{Journal, MemberState, NodeId, Store};

#[derive(Clone)]
pub struct Consensus {
    pub(super) thread: Arc<Thread>,
    pub(super) me: Arc<Me>,
    pub(super) store: Store,
    pub(super) replica: Arc<Replica>,
    pub(super) election: Arc<Election>,
    pub(super) changes: Arc<Changes>,
    pub(super) observer: Arc<Observer>,
    pub(super) keeper: Arc<Keeper>,
}

impl Consensus {
    /// Runs `work` on the thread that owns the peers' connections, even if the caller hangs up.
    /// `None` if that has stopped.
    async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        self.thread.runtime.spawn(work).await.ok()
    }

    /// The ledger counts only together with a [`Self::proof`] taken while this guard is held. Without
    /// one it may be stale, or empty while a snapshot is loaded.
    pub fn ledger(&self) -> RwLockReadGuard<'_, Ledger> {
        self.replica.read()
    }

    /// The ledger as it is now, and the index of the last entry in it.
    pub fn freeze(&self) -> (u64, Frozen) {
        self.replica.freeze()
    }

    /// The index of the last entry in the ledger, which the guard holds still.
    pub fn index_of(&self, ledger: &RwLockReadGuard<'_, Ledger>) -> u64 {
        self.replica.index_of(ledger)
    }

    /// Cluster time, if this node has a quorum proof under 1 s old.
    pub fn proof(&self) -> Option<Now> {
        self.replica.proofs.now()
    }

    /// Has the cluster apply `command` at most once.
    ///
    /// The command is queued by the call itself. Dropping the future withdraws it, unless it has
    /// been sent.
    pub fn propose(
        &self,
        command: Command,
        asker: Option<Asker>,
        deadline: Instant,
    ) -> impl Future<Output = Result<Executed, Unavailable>> + Send + use<> {
        let answer = self.replica.submissions.push(command, asker, deadline);
        async move { answer?.await.unwrap_or(Err(Unavailable::Unknown)) }
    }

    /// Tells the log how short the CPU is. Gives the last time at which the log was overloaded, if it still is.
    pub fn share_strain(&self, strain: Strain) -> Option<Instant> {
        self.replica.submissions.share_strain(strain)
    }

    /// Waits until this node's ledger holds everything that was decided before the call.
    pub async fn catch_up(&self, deadline: Instant) -> Result<Now, Unavailable> {
        self.replica.proofs.fresh(deadline).await
    }

    pub fn journal(&self) -> &Arc<Journal> {
        &self.replica.journal
    }

    /// How much of the journal this node lacked a moment ago.
    pub fn missing_journal_bytes(&self) -> u64 {
        self.replica.missing_journal_bytes.load(Ordering::Relaxed)
    }

    /// Fetches what this node lacks of a segment of the journal.
    pub async fn mend(&self, segment: Segment) -> Mended {
        let keeper = self.keeper.clone();
        let mended = self.run(async move { keeper.mend(&segment).await.ok() });
        mended.await.flatten().unwrap_or(Mended::Unknown)
    }

    /// The index of the last entry in the ledger.
    pub fn applied(&self) -> watch::Receiver<u64> {
        self.replica.applied()
    }

    pub fn status(&self) -> Status {
        self.observer.status()
    }

    /// As this node's log has them, without those that are leaving.
    pub fn members(&self) -> Members {
        self.observer.members()
    }

    pub fn is_leader(&self) -> bool {
        self.observer.votes.own().is_some()
    }

    /// The id of this node's data directory.
    pub fn node(&self) -> NodeId {
        self.me.node
    }

    /// Whether this node leads, and has lost touch with `node`.
    pub fn is_silent(&self, node: NodeId) -> bool {
        self.observer.is_silent(node)
    }

    /// What every member that answers says of itself. It needs no quorum.
    pub async fn survey(&self) -> Result<Survey, Unavailable> {
        let survey = self.run(self.observer.clone().survey());
        survey.await.ok_or(Unavailable::NoQuorum)
    }

    /// What every member that answers has refused lately.
    pub async fn refusals(&self) -> Result<Vec<Refused>, Unavailable> {
        let mut all = self.observer.dashboard.refusals();
        let others = self.run(self.observer.clone().others_refusals());
        all.extend(others.await.ok_or(Unavailable::NoQuorum)?);
        Ok(all)
    }

    /// The time of day, for someone outside who compares it with a clock of their own.
    pub async fn real_time(&self) -> Time {
        let real = self.run(self.observer.clone().real_time());
        real.await.unwrap_or_else(time::wall)
    }

    /// Has the leader change the membership or the lead. It goes on if the future is dropped.
    pub async fn change(&self, change: Change) -> Result<ChangeResult, Unavailable> {
        let changed = self.run(self.changes.clone().make(change)).await;
        changed.unwrap_or(Err(Unavailable::Unknown))
    }

    /// Ends when this node has been removed from its cluster, and should stop.
    pub async fn removed(&self) {
        let mut state = self.me.state.subscribe();
        state.wait_for(|it| *it == MemberState::Removed).await.ok();
    }

    /// Stops standing for election and, at the leader, passes the lead on. Commands still go through.
    pub async fn hand_over(&self) {
        self.run(self.election.clone().hand_over()).await;
    }

    /// Fails whatever waits, and closes the peer port and the data directory.
    pub async fn shutdown(&self) {
        self.replica.proofs.withhold();
        self.replica.submissions.fail_all();
        let me = self.me.clone();
        let stored = self.run(async move { me.store_kept().await });
        timeout(Duration::from_millis(200), stored).await.ok();
        self.thread.stop().await;
        // Everything acknowledged is durable already, so a stalled disk is not worth waiting for.
        let close = self.store.close();
        timeout(Duration::from_secs(1), close).await.ok();
    }
}
