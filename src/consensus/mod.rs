//! Raft around the ledger: ordering commands, applying each once, cluster time and the quorum proof.
//!
//! A command goes from this node's [`proposer`] to the [`leader`], into the log, and comes back as
//! an outcome when this node's own [`replica`] applies it. Nothing may be decided here without a
//! live [`proof`].
//!
//! All of it runs on one thread of its own, which never waits for a disk or the ledger. So a flood
//! of requests cannot starve the heartbeats and cost a healthy cluster its leader.

mod backlog;
mod belonging;
mod clock;
mod connection;
mod election;
mod errand;
mod forward;
mod identity;
mod leader;
mod link;
mod machine;
mod message;
mod network;
mod pace;
mod peers;
mod proof;
mod proposer;
pub mod refusals;
mod replica;
mod retention;
mod server;
mod settings;
mod snapshot;
mod start;
mod status;
mod steward;
mod survey;
#[cfg(test)]
mod tests;
mod time;
pub mod traffic;
mod upgrade;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use openraft::Membership;
use openraft::async_runtime::WatchReceiver;
use parking_lot::RwLockReadGuard;
use tokio::sync::watch;

pub use self::connection::Credentials;
pub use self::errand::Change;
pub use self::message::{Cause, Objection, Refused, Verdict};
pub use self::pace::Pace;
pub use self::settings::Settings;
pub use self::start::NO_THREAD;
pub use self::status::{Member as MemberStatus, Status};
pub use self::survey::Survey;
use crate::ledger::{Command, Decided, Frozen, Ledger, Now, ProcessId, Recall};
use crate::storage::{self, Ballot, Member, NodeId, Standing, Store, Types};

type Raft = openraft::Raft<Types, machine::Machine>;

/// Called with the ledger still locked, so that no request sees the change before it is heeded.
pub type Listener = Box<dyn Fn(&Ledger, Notice) + Send + Sync>;

#[derive(Debug)]
pub enum Notice {
    Recalls(Vec<Recall>),
    /// A snapshot replaced the ledger, and any recall in the entries that it skipped was missed.
    Replaced,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("no quorum could be reached in time; nothing was applied")]
    NoQuorum,
    #[error("too many commands are waiting; nothing was applied")]
    Overloaded,
    #[error("no answer came in time; the command may have been applied")]
    Unknown,
}

/// What the tasks of a running node share.
struct Core {
    raft: Raft,
    store: Store,
    me: Arc<identity::Me>,
    peers: Arc<peers::Peers>,
    replica: Arc<replica::Replica>,
    leadership: leader::Leadership,
    inbound: snapshot::Inbound,
    /// The runtime whose tasks propose.
    callers: tokio::runtime::Handle,
    /// Held while the membership is changed.
    steward: Arc<tokio::sync::Mutex<()>>,
    /// When a leader was last heard from.
    heard_at: parking_lot::Mutex<Instant>,
    /// The node is about to stop, and no longer wants the lead.
    leaving: AtomicBool,
}

impl Core {
    /// As this node's log has it, which may not be committed yet.
    fn membership(&self) -> Membership<NodeId, Member> {
        let server = self.raft.server_metrics();
        server
            .borrow_watched()
            .membership_config
            .membership()
            .clone()
    }

    fn stretch(&self, timeout: Duration) -> Duration {
        self.me.settings.stretch(timeout)
    }

    /// The vote that made this node leader, unless it has seen a later one.
    fn own_ballot(&self) -> Option<Ballot> {
        let ballot = self.store.vote();
        ballot.filter(|ballot| ballot.elected && ballot.node == self.me.node)
    }
}

#[derive(Clone)]
pub struct Consensus {
    core: Arc<Core>,
    thread: Arc<start::Thread>,
}

impl Consensus {
    /// Returns once the data directory is open and the peer port is bound. Forming a cluster and
    /// electing a leader go on in the background.
    pub async fn start(settings: Settings, notice: Listener) -> anyhow::Result<Consensus> {
        start::start(settings, notice, Box::new(|reason| storage::halt(reason))).await
    }

    pub fn process(&self) -> ProcessId {
        self.core.replica.process
    }

    /// The ledger counts only together with a [`Self::proof`] taken while this guard is held. Without
    /// one it may be stale, or empty while a snapshot is loaded.
    pub fn ledger(&self) -> RwLockReadGuard<'_, Ledger> {
        self.core.replica.read()
    }

    /// The ledger as it is now, and the index of the last entry in it.
    pub fn freeze(&self) -> (u64, Frozen) {
        self.core.replica.freeze()
    }

    /// The index of the last entry in the ledger, which the guard holds still.
    pub fn index_of(&self, ledger: &RwLockReadGuard<'_, Ledger>) -> u64 {
        self.core.replica.index_of(ledger)
    }

    /// Cluster time, if this node has a quorum proof under 1 s old.
    pub fn proof(&self) -> Option<Now> {
        self.core.replica.proofs.now()
    }

    /// Has the cluster apply `command` at most once.
    ///
    /// The command is queued by the call itself. Dropping the future withdraws it, unless it has
    /// been sent.
    pub fn propose(
        &self,
        command: Command,
        deadline: Instant,
    ) -> impl Future<Output = Result<Decided, Unavailable>> + Send + use<> {
        let replica = &self.core.replica;
        let answer = replica.submissions.push(command, deadline, &replica.proofs);
        async move { answer?.await.unwrap_or(Err(Unavailable::Unknown)) }
    }

    /// Waits until this node's ledger holds everything that was decided before the call.
    pub async fn catch_up(&self, deadline: Instant) -> Result<Now, Unavailable> {
        self.core.replica.proofs.fresh(deadline).await
    }

    /// The index of the last entry in the ledger.
    pub fn applied(&self) -> watch::Receiver<u64> {
        self.core.replica.applied()
    }

    pub fn status(&self) -> Status {
        status::of(&self.core)
    }

    /// Has the leader change the membership or the lead. It goes on if the future is dropped.
    pub async fn change(&self, change: Change) -> Result<Verdict, Unavailable> {
        let change = errand::change(self.core.clone(), change);
        let changed = self.thread.runtime.spawn(change).await;
        changed.unwrap_or(Err(Unavailable::Unknown))
    }

    /// Ends when this node has been removed from its cluster, and should stop.
    pub async fn removed(&self) {
        let mut standing = self.core.me.standing.subscribe();
        standing.wait_for(|it| *it == Standing::Removed).await.ok();
    }

    /// Stops standing for election and, at the leader, passes the lead on. Commands still go through.
    pub async fn hand_over(&self) {
        let core = self.core.clone();
        let leave = async move {
            core.leaving.store(true, Ordering::Relaxed);
            core.raft.runtime_config().elect(false);
            election::pass_lead(&core, core.raft.voter_ids(), None).await;
        };
        self.thread.runtime.spawn(leave).await.ok();
    }

    /// Fails whatever waits, and closes the peer port and the data directory.
    pub async fn shutdown(&self) {
        self.core.replica.proofs.withhold();
        self.core.replica.submissions.fail_all();
        let me = self.core.me.clone();
        let marks = self
            .thread
            .runtime
            .spawn(async move { me.store_marks().await });
        tokio::time::timeout(Duration::from_millis(200), marks)
            .await
            .ok();
        self.thread.stop().await;
        // Everything acknowledged is durable already, so a stalled disk is not worth waiting for.
        let close = self.core.store.close();
        tokio::time::timeout(Duration::from_secs(1), close)
            .await
            .ok();
    }
}
