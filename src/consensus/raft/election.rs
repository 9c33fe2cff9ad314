//! Keeping a leader while it is sound, and getting another quickly when it is not.
//!
//! openraft elects by itself once a follower has heard nothing for a lease plus a random timeout.
//! This adds what it lacks: a quicker election when the leader's process is gone, and the passing of
//! the lead from a node that is stopping or whose disk has stalled.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, Instant as _, SnapshotPolicy};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::machine::Raft;
use super::network::Followers;
use crate::consensus::settings::{Settings, Timeouts};
use crate::consensus::time::{Proofs, wall};
use crate::consensus::transport::Peers;
use crate::consensus::transport::message::Health;
use crate::consensus::votes::Votes;
use crate::env::clock::{Instant, sleep, timeout};
use crate::env::landmark;
use crate::storage::{MemberState, NodeId, Store, Vote};

// `--election-timeout` stretches all of these but the times between two things.
const HEARTBEAT_EVERY: Duration = Duration::from_millis(50);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(120);
/// A candidate that has waited this long for its votes may stand again.
pub const ELECTION_MIN: Duration = Duration::from_millis(150);

/// For this long after hearing from a leader, a node votes for no other.
const LEASE: Duration = Settings::ELECTION_TIMEOUT;

/// Longer than any follower waits before it stands for election.
const SILENCE: Duration = LEASE.saturating_mul(2).saturating_add(HEARTBEAT_EVERY);

const STALL: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(1);

pub fn config(timeouts: Timeouts) -> anyhow::Result<Arc<Config>> {
    let ms = |timeout| timeouts.stretch(timeout).as_millis() as u64;
    let config = Config {
        // openraft also warns of a heartbeat's reply that takes longer, which at 50 ms would be any
        // of a distant or busy peer. `keep_watch` sends the heartbeats in between.
        heartbeat_interval: ms(HEARTBEAT_TIMEOUT),
        election_timeout_min: ms(ELECTION_MIN),
        election_timeout_max: ms(LEASE),
        enable_pre_vote: Some(true),
        enable_leader_restore: Some(false),
        // `keep_watch` does this too, but later: see `should_mute`.
        quorum_loss_probe_interval: None,
        // `Compaction` decides both.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        max_payload_entries: 1024,
        // A node whose disk hangs stops reading these, and each message may hold an entry.
        api_channel_size: Some(256),
        broadcast_submitted_on_append: Some(true),
        ..Config::default()
    };
    Ok(Arc::new(config.validate()?))
}

pub struct Election {
    pub raft: Raft,
    pub store: Store,
    pub votes: Votes,
    pub peers: Arc<Peers>,
    pub followers: Arc<Followers>,
    pub proofs: Arc<Proofs>,
    pub timeouts: Timeouts,
    pub state: watch::Receiver<MemberState>,
    /// When a leader was last heard from.
    pub heard_at: Mutex<Instant>,
    /// The node is about to stop, and no longer wants the lead.
    pub is_stopping: AtomicBool,
}

impl Election {
    pub fn heard_from(&self, leader: Vote) {
        if self.votes.last() <= Some(leader) {
            *self.heard_at.lock() = Instant::now();
        }
    }

    /// Stops standing for election and, at the leader, passes the lead on.
    pub async fn hand_over(self: Arc<Self>) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.raft.runtime_config().elect(false);
        self.pass_lead(self.raft.voter_ids(), None).await;
    }

    /// Sends the heartbeats at a leader, and elsewhere looks for a reason to stand early.
    pub async fn keep_watch(self: Arc<Self>) {
        let mut leading_since = None;
        loop {
            sleep(HEARTBEAT_EVERY).await;
            let wants_lead = self.wants_lead();
            self.raft.runtime_config().elect(wants_lead);
            let Some(vote) = self.votes.own() else {
                self.followers.is_muted.store(false, Ordering::Relaxed);
                if wants_lead && self.is_my_turn().unwrap_or(false) {
                    self.raft.trigger().elect(true).await.ok();
                }
                continue;
            };
            leading_since.take_if(|(since, _)| *since != vote);
            let (_, elected) = leading_since.get_or_insert((vote, openraft::TokioInstant::now()));
            let followed = self.raft.data_metrics().borrow_watched().last_quorum_acked;
            let followed = followed.map_or(*elected, |at| at.into_inner().max(*elected));
            self.followers
                .is_muted
                .store(self.should_mute(followed.elapsed()), Ordering::Relaxed);
            self.raft.trigger().heartbeat().await.ok();
        }
    }

    /// A leader that reaches only a minority keeps that minority from voting for anyone else. So once it
    /// has been alone for as long as an election takes, it is silent half of the time. openraft's own
    /// setting for this falls silent after one lease, which turns a short stall into a long outage.
    fn should_mute(&self, alone_for: Duration) -> bool {
        (alone_for.as_millis() / self.timeouts.stretch(SILENCE).as_millis()) % 2 == 1
    }

    /// When the leader's port refuses connections, there is no point in waiting past its lease. Voters
    /// take turns, highest id first, since Raft lets that one win if two stand at once.
    fn is_my_turn(&self) -> Option<bool> {
        let leader = self.votes.leader()?.node;
        let overdue = self
            .heard_at
            .lock()
            .elapsed()
            .checked_sub(self.timeouts.stretch(LEASE))?;
        if overdue > self.timeouts.stretch(LEASE) || !self.peers.by_node(leader)?.is_gone() {
            return None;
        }
        let mut voters: Vec<_> = self
            .raft
            .voter_ids()
            .filter(|voter| *voter != leader)
            .collect();
        voters.sort_by(|a, b| b.cmp(a));
        let turn =
            (overdue.as_millis() / self.timeouts.stretch(HEARTBEAT_EVERY).as_millis()) as usize;
        Some(voters[turn.checked_rem(voters.len())?] == self.votes.node)
    }

    fn wants_lead(&self) -> bool {
        let is_leaving =
            self.is_stopping.load(Ordering::Relaxed) || *self.state.borrow() > MemberState::Member;
        !is_leaving && self.store.stalled_for() < self.timeouts.stretch(STALL)
    }

    pub fn health(&self) -> Health {
        Health {
            wall: wall(),
            wants_lead: self.wants_lead(),
            has_proof: self.proofs.now().is_some(),
            kept: self.store.kept(),
        }
    }

    /// Takes the lead from this node while its disk stalls. Raft would let it lead for ever.
    pub async fn watch_disk(self: Arc<Self>) {
        let mut was_stalled = false;
        loop {
            sleep(2 * HEARTBEAT_EVERY).await;
            let is_stalled = self.store.stalled_for() >= self.timeouts.stretch(STALL);
            match (was_stalled, is_stalled) {
                (false, true) => tracing::warn!(
                    "a write to the data directory has taken over {:?}",
                    self.timeouts.stretch(STALL)
                ),
                (true, false) => tracing::info!("the data directory takes writes again"),
                _ => {}
            }
            was_stalled = is_stalled;
            if is_stalled {
                // If nobody's disk is ahead of this one, a change would only add to the delay.
                let own = self.matched(self.votes.node);
                self.pass_lead(self.raft.voter_ids(), Some(own)).await;
            }
        }
    }

    /// How many entries of the leader's log a node has synced.
    fn matched(&self, node: NodeId) -> u64 {
        let metrics = self.raft.data_metrics();
        let metrics = metrics.borrow_watched();
        let matched = metrics
            .replication
            .as_ref()
            .and_then(|all| *all.get(&node)?);
        matched.map_or(0, |matched| matched.index + 1)
    }

    /// If this node leads, gives the lead to the willing one of `voters` with the longest log, which must be
    /// longer than `more_than`. A transfer cannot be undone, so the voters are asked first.
    pub async fn pass_lead(
        &self,
        voters: impl IntoIterator<Item = NodeId>,
        more_than: Option<u64>,
    ) {
        let Some(vote) = self.votes.own() else {
            return;
        };
        let offers = voters.into_iter().map(|voter| async move {
            let peer = self.peers.by_node(voter)?;
            let health = peer.probe(self.timeouts.stretch(PROBE_TIMEOUT)).await?;
            health.wants_lead.then_some(voter)
        });
        let willing = join_all(offers).await.into_iter().flatten();
        let best = willing.map(|voter| (self.matched(voter), voter)).max();
        let Some((_, heir)) = best.filter(|(matched, _)| Some(*matched) > more_than) else {
            return;
        };
        landmark::reached(landmark::LEAD_PASSED_ON);
        let transfer = async {
            self.raft.trigger().transfer_leader(heir).await.ok();
            let is_new = |last: &Option<Vote>| last.is_some_and(|it| it.elected && it > vote);
            self.store.votes().wait_for(is_new).await.ok();
        };
        timeout(self.timeouts.stretch(TRANSFER_TIMEOUT), transfer)
            .await
            .ok();
    }
}
