//! Carries this node's proposals to whoever leads, again and again until they are answered.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::link::allowance;
use super::message::{Reply, Request};
use super::proof::Proofs;
use super::proposer::{Proposer, Receipt};
use super::{Core, Unavailable};
use crate::ledger::{Answer, Command, Format, ProcessId, Proposal};
use crate::storage::{Ballot, NodeId};

/// A leader keeps what it has taken, so this resend is only a safety net.
const RESEND_AFTER: Duration = Duration::from_millis(250);
/// From a leader's taking a proposal until this node has applied it, at most.
const COMMIT_ROUND_TRIPS: u32 = 3;
const RETRY_AFTER: Duration = Duration::from_millis(20);
const CALL_TIMEOUT: Duration = Duration::from_millis(400);
/// This many callers that wait for a core make the next proposal linger.
const CROWD: usize = 64;
const LINGER_AT_MOST: Duration = Duration::from_millis(30);
const LINGER_STEP: Duration = Duration::from_millis(1);
/// One timer serves every caller's deadline, and is this late at most.
const EXPIRE_EVERY: Duration = Duration::from_millis(15);

pub struct Submissions {
    proposer: Mutex<Proposer>,
    has_work: Notify,
}

impl Submissions {
    pub fn new(process: ProcessId) -> Submissions {
        Submissions {
            proposer: Mutex::new(Proposer::new(process)),
            has_work: Notify::new(),
        }
    }

    pub fn push(
        &self,
        command: Command,
        deadline: Instant,
        proofs: &Proofs,
    ) -> Result<Receipt, Unavailable> {
        self.change(|proposer| {
            // Checked under the lock, so that nothing slips in behind a shutdown's `fail_all`.
            proofs.now().ok_or(Unavailable::NoQuorum)?;
            proposer.push(command, Instant::now(), deadline)
        })
    }

    pub fn settle(&self, answers: Vec<Answer>) {
        self.change(|proposer| {
            answers
                .into_iter()
                .for_each(|answer| proposer.settle(answer, Instant::now()))
        });
    }

    pub fn fail_pending(&self) {
        self.change(Proposer::fail_pending);
    }

    /// For when cluster time has gone back.
    pub fn forget_deadline(&self) {
        self.change(Proposer::forget_deadline);
    }

    pub fn fail_all(&self) {
        self.change(Proposer::fail_all);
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

pub async fn expire(core: Arc<Core>) {
    let replica = &core.replica;
    loop {
        sleep(EXPIRE_EVERY).await;
        replica
            .submissions
            .change(|proposer| match replica.proofs.now() {
                Some(_) => proposer.expire(Instant::now()),
                None => proposer.fail_all(),
            });
    }
}

pub async fn forward(core: Arc<Core>) {
    super::election::for_each_leader(&core, |leader| feed(&core, leader)).await;
}

async fn feed(core: &Core, leader: Ballot) {
    let replica = &core.replica;
    let mut taken = 0;
    loop {
        linger(core, taken).await;
        let next = replica.proofs.now().and_then(|now| {
            let mut proposer = replica.submissions.proposer.lock();
            proposer.next_after(taken, Instant::now(), now.latest)
        });
        let Some(proposal) = next else {
            let has_work = replica.submissions.has_work.notified();
            let peer = core.peers.by_node(leader.node);
            let commit = COMMIT_ROUND_TRIPS * peer.map_or(Duration::ZERO, |peer| peer.round_trip());
            if timeout(RESEND_AFTER + commit, has_work).await.is_err() {
                taken = 0;
            }
            continue;
        };
        let sequence = proposal.sequence;
        if deliver(core, leader.node, proposal).await {
            taken = sequence;
        } else {
            sleep(RETRY_AFTER).await;
        }
    }
}

/// While callers wait for a core, an entry would hold only the few that have had one, and its
/// fixed cost would take the core from the rest. So they get a moment to join it. A full proposal
/// lingers too, which leaves the core time to read the rest and refuse them. A resend does not.
async fn linger(core: &Core, taken: u64) {
    let (callers, started) = (core.callers.metrics(), Instant::now());
    let proposer = &core.replica.submissions.proposer;
    while callers.global_queue_depth() >= CROWD
        && started.elapsed() < LINGER_AT_MOST
        && !proposer.lock().has_pending_after(taken)
    {
        sleep(LINGER_STEP).await;
    }
}

async fn deliver(core: &Core, leader: NodeId, proposal: Arc<Proposal>) -> bool {
    if leader == core.me.node {
        return super::leader::offer(core, proposal);
    }
    let Some(peer) = core.peers.by_node(leader) else {
        return false;
    };
    let bytes = proposal.commands.iter().map(Command::weight).sum();
    let request = match core.replica.format() {
        Format::ONE => Request::ProposeV1((&*proposal).into()),
        _ => Request::Propose(proposal),
    };
    let reply = peer
        .call(&request, allowance(core.stretch(CALL_TIMEOUT), bytes))
        .await;
    matches!(reply, Ok(Reply::Done))
}
