//! Carries this node's proposals to whoever leads, again and again until they are answered.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::inbox::Inbox;
use super::proposer::{Proposer, Receipt};
use super::shedding::{Asker, Strain};
use crate::consensus::Unavailable;
use crate::consensus::settings::Timeouts;
use crate::consensus::time::Proofs;
use crate::consensus::transport::message::{Reply, Rpc};
use crate::consensus::transport::{Peers, allowance};
use crate::consensus::votes::Votes;
use crate::env::clock::{Instant, sleep, timeout};
use crate::env::landmark;
use crate::ledger::{Answer, Command, Format, Incarnation, Proposal};
use crate::storage::NodeId;

/// A leader keeps what it has taken, so this resend is only a safety net.
const RESEND_AFTER: Duration = Duration::from_millis(250);
/// From a leader's taking a proposal until this node has applied it, at most.
const COMMIT_ROUND_TRIPS: u32 = 3;
const RETRY_AFTER: Duration = Duration::from_millis(20);
const CALL_TIMEOUT: Duration = Duration::from_millis(400);
/// This many callers that wait for a core make the next proposal linger.
const CROWD: usize = 64;
const LINGER: Duration = Duration::from_millis(30);
/// While callers take turns it goes by how far the runtime is behind. A quiet account's command may wait
/// out several, so it is short unless the core is needed to read requests.
const LINGER_TIMES_BEHIND: u32 = 3;
const LEAST_LINGER: Duration = Duration::from_millis(12);
const MOST_LINGER: Duration = Duration::from_millis(60);
const LINGER_STEP: Duration = Duration::from_millis(1);
/// One timer serves every caller's deadline, and is this late at most.
const EXPIRE_EVERY: Duration = Duration::from_millis(15);

/// The proposer, as callers, the replica and the [`Forwarder`] share it.
pub struct Submissions {
    proofs: Arc<Proofs>,
    proposer: Mutex<Proposer>,
    has_work: Notify,
}

impl Submissions {
    pub fn new(incarnation: Incarnation, proofs: Arc<Proofs>) -> Submissions {
        Submissions {
            proofs,
            proposer: Mutex::new(Proposer::new(incarnation)),
            has_work: Notify::new(),
        }
    }

    pub fn push(
        &self,
        command: Command,
        asker: Option<Asker>,
        deadline: Instant,
    ) -> Result<Receipt, Unavailable> {
        self.change(|proposer| {
            // Checked under the lock, so that nothing slips in behind a shutdown's `fail_all`.
            self.proofs.now().ok_or(Unavailable::NoQuorum)?;
            proposer.push(command, asker, Instant::now(), deadline)
        })
    }

    pub fn share_strain(&self, strain: Strain) -> Option<Instant> {
        self.proposer.lock().share_strain(strain)
    }

    pub fn settle(&self, answers: Vec<Answer>) {
        self.change(|proposer| {
            answers
                .into_iter()
                .for_each(|answer| proposer.settle(answer, Instant::now()))
        });
    }

    /// For when a snapshot has replaced the ledger.
    pub fn fail_pending(&self) {
        self.change(|proposer| {
            if proposer.has_pending_after(0) {
                landmark::reached(landmark::SNAPSHOT_OVER_PROPOSAL);
            }
            proposer.fail_pending();
        });
    }

    /// For when cluster time has gone back.
    pub fn forget_deadline(&self) {
        self.change(Proposer::forget_deadline);
    }

    pub fn fail_all(&self) {
        self.change(Proposer::fail_all);
    }

    /// Answers the callers whose time is up, and all of them when the quorum is lost.
    pub async fn expire(self: Arc<Self>) {
        loop {
            sleep(EXPIRE_EVERY).await;
            self.change(|proposer| match self.proofs.now() {
                Some(_) => proposer.expire(Instant::now()),
                None => proposer.fail_all(),
            });
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Proposer) -> T) -> T {
        let mut proposer = self.proposer.lock();
        let could_propose = proposer.can_propose();
        let result = change(&mut proposer);
        let wake = proposer.can_propose() && !could_propose;
        drop(proposer);
        if wake {
            self.has_work.notify_one();
        }
        result
    }
}

pub struct Forwarder {
    pub votes: Votes,
    pub submissions: Arc<Submissions>,
    /// This node's own, for when it leads.
    pub inbox: Arc<Inbox>,
    pub peers: Arc<Peers>,
    pub timeouts: Timeouts,
    /// The runtime whose tasks propose.
    pub callers: Handle,
}

impl Forwarder {
    /// `format` gives the ledger's, which is the one that the leader is sure to read.
    pub async fn run(self, format: impl Fn() -> Format) {
        let cores = self.callers.metrics().num_workers() as u32;
        self.submissions.proposer.lock().run_on(cores);
        self.votes
            .for_each_leader(|vote| self.feed(vote.node, &format))
            .await;
    }

    async fn feed(&self, leader: NodeId, format: impl Fn() -> Format) {
        let mut taken = 0;
        loop {
            self.linger(taken).await;
            let next = self.submissions.proofs.now().and_then(|now| {
                let mut proposer = self.submissions.proposer.lock();
                proposer.next_after(taken, Instant::now(), now.latest)
            });
            let Some(proposal) = next else {
                let has_work = self.submissions.has_work.notified();
                let peer = self.peers.by_node(leader);
                let commit =
                    COMMIT_ROUND_TRIPS * peer.map_or(Duration::ZERO, |peer| peer.round_trip());
                if timeout(RESEND_AFTER + commit, has_work).await.is_err() {
                    taken = 0;
                }
                continue;
            };
            let sequence = proposal.sequence;
            if self.deliver(leader, proposal, format()).await {
                taken = sequence;
            } else {
                sleep(RETRY_AFTER).await;
            }
        }
    }

    /// While callers wait for a core, an entry would hold only the few that have had one, and its
    /// fixed cost would take the core from the rest. So they get a moment to join it. A full proposal
    /// lingers too, which leaves the core time to read the rest and refuse them. A resend does not.
    async fn linger(&self, taken: u64) {
        let (callers, started) = (self.callers.metrics(), Instant::now());
        let lingers = || {
            let proposer = self.submissions.proposer.lock();
            let longest = match proposer.strain().behind {
                Some(behind) => (LINGER_TIMES_BEHIND * behind).clamp(LEAST_LINGER, MOST_LINGER),
                None if callers.global_queue_depth() >= CROWD => LINGER,
                None => Duration::ZERO,
            };
            started.elapsed() < longest && !proposer.has_pending_after(taken)
        };
        while lingers() {
            sleep(LINGER_STEP).await;
        }
    }

    async fn deliver(&self, leader: NodeId, proposal: Arc<Proposal>, format: Format) -> bool {
        if leader == self.votes.node {
            return self.inbox.offer(proposal);
        }
        let Some(peer) = self.peers.by_node(leader) else {
            return false;
        };
        let bytes = proposal.commands.iter().map(Command::weight).sum();
        let rpc = match format {
            Format::ONE => Rpc::ProposeV1((&*proposal).into()),
            _ => Rpc::Propose(proposal),
        };
        let reply = peer
            .call(&rpc, allowance(self.timeouts.stretch(CALL_TIMEOUT), bytes))
            .await;
        matches!(reply, Ok(Reply::Done))
    }
}
