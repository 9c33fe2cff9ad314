//! What only the leader does: stamping and committing batches, running cluster time, giving proofs.
//!
//! One entry is under way at a time, and the next holds every proposal that came meanwhile, so the
//! cost of a sync is shared by as many commands as the load brings.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::impls::ProgressResponder;
use openraft::type_config::alias::VoteOf;
use openraft::{LinearizerOption, ReadPolicy, ServerState};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::machine::{Raft, membership};
use super::pacing::Pacing;
use super::replica::Replica;
use crate::consensus::proposal::Inbox;
use crate::consensus::settings::Timeouts;
use crate::consensus::time::{self, ClockReading, LeaderClock, PROOF_LIFE};
use crate::consensus::transport::Peers;
use crate::consensus::transport::message::{Build, Reply, Rpc};
use crate::consensus::votes::Votes;
use crate::env::clock::{Instant, Moment, sleep, sleep_until, timeout, timeout_at};
use crate::ledger::{Batch, Format, Stamp, Zones};
use crate::storage::{EncodedBatch, NodeId, Types, Vote};

const SWEEP_CHECK_EVERY: Duration = Duration::from_millis(50);
const STEER_EVERY: Duration = Duration::from_millis(250);
const CLOCKS_DISAGREE: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(10);
const WALL_TIMEOUT: Duration = Duration::from_millis(400);
/// How long the voters beyond a majority get to give their time.
const WALL_GRACE: Duration = Duration::from_millis(100);

/// What this node keeps for one term as leader.
pub struct LeaderState {
    vote: Vote,
    clock: Mutex<LeaderClock>,
    /// That of the entries that it writes.
    format: Mutex<Format>,
    /// Held from an entry's stamp until Raft has it. Two that swapped could read as an undone leap.
    writing: tokio::sync::Mutex<()>,
}

impl LeaderState {
    /// Whether cluster time has leapt, or gone back, and the ledger here does not show it yet.
    fn has_unrecorded_leap(&self, replica: &Replica) -> bool {
        replica.format().undoes_leaps()
            && self.clock.lock().leapt_ms() != replica.last_stamp().leapt_ms
    }
}

/// Drops the term's state and its waiting proposals when this node stops leading, however it stops.
struct Term<'a>(&'a Leader);

impl Drop for Term<'_> {
    fn drop(&mut self) {
        self.0.state.send_replace(None);
        self.0.inbox.clear();
    }
}

pub struct Leader {
    /// Gives the cluster's id, which a node has before it can lead.
    pub cluster: Box<dyn Fn() -> u64 + Send + Sync>,
    pub raft: Raft,
    pub votes: Votes,
    pub peers: Arc<Peers>,
    pub replica: Arc<Replica>,
    pub inbox: Arc<Inbox>,
    pub timeouts: Timeouts,
    pub build: Build,
    /// Set from when this node, as leader, has committed its first stamp.
    pub state: watch::Sender<Option<Arc<LeaderState>>>,
}

impl Leader {
    pub async fn lead(self: Arc<Self>) {
        self.votes
            .for_each_leader(|vote| self.serve_term(vote))
            .await;
    }

    /// Keeps this node's quorum proof alive, whoever leads.
    pub async fn renew_proofs(self: Arc<Self>) {
        let (leader, proofs) = (&*self, &self.replica.proofs);
        let renew = |vote: Vote| proofs.renew(move || leader.ask_for_proof(vote.node));
        self.votes.for_each_leader(renew).await;
    }

    /// One attempt at a quorum proof: asks `leader` to [`Self::prove`], and catches up with its answer.
    async fn ask_for_proof(&self, leader: NodeId) -> Option<ClockReading> {
        let asked = Moment::now();
        let reply = match leader == self.votes.node {
            true => self.prove().await,
            false => self
                .peers
                .by_node(leader)?
                .call(&Rpc::Prove, PROOF_LIFE)
                .await
                .ok()?,
        };
        let Reply::Proof { index, time } = reply else {
            return None;
        };
        let received = Moment::now();
        let mut applied = self.replica.applied();
        let caught_up = applied.wait_for(|applied| *applied >= index);
        caught_up.await.ok()?;
        Some(ClockReading {
            time,
            asked,
            received,
        })
    }

    /// Confirms with a majority that this node leads, and says what a replica must have applied.
    pub async fn prove(&self) -> Reply {
        let prove = async {
            self.votes.own()?;
            let mut states = self.state.subscribe();
            let state = states.wait_for(Option::is_some).await.ok()?.clone()?;
            // It may wait for the heartbeat that is under way, and then for its own.
            let read_index =
                LinearizerOption::from(ReadPolicy::ReadIndex).with_wait_timeout(PROOF_LIFE);
            let confirmed = self.raft.get_read_linearizer(read_index).await.ok()?;
            let last = confirmed.read_log_id();
            if last.committed_leader_id().term != state.vote.term {
                return None;
            }
            let now = Moment::now();
            let time = state.clock.lock().time(now);
            // A jump that only this process knew of would be undone by its restart.
            if self.replica.last_stamp().has_missed_jump(time, now)
                || state.has_unrecorded_leap(&self.replica)
            {
                self.commit(&state, Batch::default()).await;
            }
            Some(Reply::Proof {
                index: last.index(),
                time,
            })
        };
        let proof = timeout(PROOF_LIFE, prove).await;
        proof.ok().flatten().unwrap_or(Reply::Declined)
    }

    /// Runs for as long as `vote` stands, if it made this node the leader.
    async fn serve_term(&self, vote: Vote) {
        if vote.node != self.votes.node {
            return;
        }
        let _term = Term(self);
        let Some(state) = self.begin_term(vote).await else {
            return;
        };
        self.state.send_replace(Some(state.clone()));
        tokio::join!(self.steer(&state), self.commit_batches(&state));
    }

    async fn begin_term(&self, vote: Vote) -> Option<Arc<LeaderState>> {
        // Raft opens a term with a blank entry. Once that is applied, so is every earlier stamp.
        let leader_id = VoteOf::<Types>::from(vote).leader_id;
        let wait = self.raft.wait(None);
        let is_current = |metrics: &openraft::RaftMetrics<Types>| {
            let applied_by = metrics.last_applied.map(|applied| applied.leader_id);
            metrics.state == ServerState::Leader && applied_by == Some(leader_id)
        };
        wait.metrics(is_current, "the term's first entry")
            .await
            .ok()?;

        // A new cluster decides nothing by old rules, and nor does a node that has nobody to wait for.
        let mut format = self.replica.format();
        let is_new = self.replica.last_stamp().stamp == Stamp::default();
        if format < Format::NEWEST && (is_new || membership(&self.raft).nodes().count() == 1) {
            format = format.max(self.allowed_by_all().await);
        }

        let proofs = &self.replica.proofs;
        let clock = loop {
            // With a live proof the time is known, and a change of leader should not wait.
            let grace = proofs.now().map_or(WALL_GRACE, |_| Duration::ZERO);
            let (walls, majority) = self.read_walls(grace).await;
            if walls.len() >= majority {
                let last = self.replica.last_stamp();
                break LeaderClock::take_over(last, proofs.last(), &walls, majority, Moment::now());
            }
            sleep(RETRY_AFTER).await;
        };
        let state = Arc::new(LeaderState {
            vote,
            clock: Mutex::new(clock),
            format: Mutex::new(format),
            writing: tokio::sync::Mutex::default(),
        });
        // The next leader must find this clock in the log before anyone holds a proof from it.
        self.commit(&state, Batch::default()).await;
        Some(state)
    }

    /// The newest format that every member allows, by a hello that it gives now.
    pub async fn allowed_by_all(&self) -> Format {
        let membership = membership(&self.raft);
        let others = membership
            .nodes()
            .filter(|(node, _)| **node != self.votes.node);
        let peers: Vec<_> = others
            .map(|(node, member)| self.peers.meet(*node, member))
            .collect();
        let answers = peers.into_iter().map(|peer| async move {
            let greeted = peer.greet().await;
            greeted.map_or(Format::ONE, |(_, hello)| Build::of(&hello).allows())
        });
        let own = self.build.allows();
        join_all(answers).await.into_iter().fold(own, Format::min)
    }

    /// Writes the entry that moves the cluster to `format`, if this node leads by `vote`.
    pub async fn move_to(&self, vote: Vote, format: Format) {
        let state = self.state.borrow().clone();
        if let Some(state) = state.filter(|state| state.vote == vote) {
            *state.format.lock() = format;
            self.commit(&state, Batch::default()).await;
        }
    }

    /// Keeps cluster time near the voters' wall clocks.
    async fn steer(&self, state: &LeaderState) {
        let mut disagreed = false;
        loop {
            sleep(STEER_EVERY).await;
            let (walls, majority) = self.read_walls(WALL_GRACE).await;
            let last = self.replica.last_stamp();
            state
                .clock
                .lock()
                .undo_leap(last, &walls, majority, Moment::now());
            state.clock.lock().steer(&walls, majority, Moment::now());
            if state.has_unrecorded_leap(&self.replica) {
                self.commit(state, Batch::default()).await;
            }
            let spread = time::spread(&walls, Moment::now());
            if spread > CLOCKS_DISAGREE && !disagreed {
                tracing::warn!(
                    "the nodes' clocks are {} s apart; set them right",
                    spread.as_secs()
                );
            }
            disagreed = spread > CLOCKS_DISAGREE;
        }
    }

    /// Reads the wall clocks of the voters that answer, and says how many voters make a majority.
    async fn read_walls(&self, grace: Duration) -> (Vec<ClockReading>, usize) {
        // While the voters change, time goes by the old ones: a commit needs their majority too.
        let voters = membership(&self.raft)
            .get_joint_config()
            .first()
            .cloned()
            .unwrap_or_default();
        let limit = self.timeouts.stretch(WALL_TIMEOUT);
        time::read_walls(&self.peers, self.votes.node, voters, limit, grace).await
    }

    async fn commit_batches(&self, state: &LeaderState) {
        let (mut sweep_check, mut pacing) = (Instant::now(), Pacing::default());
        loop {
            let mut sweep = false;
            if Instant::now() >= sweep_check {
                let due = self.replica.try_read().and_then(|ledger| ledger.next_due());
                sweep = due.is_some_and(|due| due <= state.clock.lock().time(Moment::now()));
                if !sweep {
                    sweep_check = Instant::now() + SWEEP_CHECK_EVERY;
                }
            }
            let proposals = self.inbox.take_batch();
            if proposals.is_empty() && !sweep {
                timeout_at(sweep_check, self.inbox.arrived.notified())
                    .await
                    .ok();
                continue;
            }
            let commands: usize = proposals
                .iter()
                .map(|proposal| proposal.commands.len())
                .sum();
            if commands > 0 {
                metrics::histogram!("quorate_batch_commands").record(commands as f64);
            }
            let batch = Batch {
                sweep,
                proposals,
                ..Batch::default()
            };
            let started = Instant::now();
            let next = pacing.next_after(&batch.proposals, started);
            self.commit(state, batch).await;
            // A sweep does a bounded amount of work, so another may be due. Decisions get a turn first.
            if sweep {
                sweep_check = Instant::now() + started.elapsed().min(SWEEP_CHECK_EVERY);
            }
            if Instant::now() < next {
                sleep_until(next).await;
            }
        }
    }

    /// Returns once the batch is applied here. Raft refuses writes while a majority is out of reach,
    /// and a copy of a batch does no harm, so every failure is worth another try.
    async fn commit(&self, state: &LeaderState, mut batch: Batch) {
        let leader_id = VoteOf::<Types>::from(state.vote).leader_id;
        loop {
            let turn = state.writing.lock().await;
            (batch.format, batch.cluster) = (*state.format.lock(), (self.cluster)());
            batch.zones = self.replica.lacks_zones().then(|| Zones::bundled().clone());
            (batch.stamp, batch.leapt_ms) = {
                let clock = state.clock.lock();
                (clock.stamp(Moment::now()), clock.leapt_ms())
            };
            let entry = EncodedBatch(batch.encode().into());
            let (responder, applied) = ProgressResponder::complete_only();
            let write = self
                .raft
                .write(entry)
                .with_leader(leader_id)
                .responder(responder);
            let is_queued = write.await.is_ok();
            drop(turn);
            if is_queued && matches!(applied.await, Ok(Ok(_))) {
                return;
            }
            sleep(RETRY_AFTER).await;
        }
    }
}
