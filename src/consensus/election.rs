//! Keeping a leader while it is sound, and getting another quickly when it is not.
//!
//! openraft elects by itself once a follower has heard nothing for a lease plus a random timeout.
//! This adds what it lacks: a quicker election when the leader's process is gone, and the passing of
//! the lead from a node that is stopping or whose disk has stalled.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, Instant as _, SnapshotPolicy};
use tokio::time::{sleep, timeout};

use super::Core;
use super::message::{Reply, Request};
use crate::storage::{Ballot, NodeId};

const HEARTBEAT_EVERY: Duration = Duration::from_millis(50);
const HEARTBEAT_TIMEOUT_MS: u64 = 120;
const ELECTION_MIN_MS: u64 = 150;
const ELECTION_MAX_MS: u64 = 300;

/// For this long after hearing from a leader, a node votes for no other.
const LEASE: Duration = Duration::from_millis(ELECTION_MAX_MS);

/// Longer than any follower waits before it stands for election.
const SILENCE: Duration = Duration::from_millis(2 * ELECTION_MAX_MS + 50);

const STALL: Duration = Duration::from_secs(1);
const WARM_EVERY: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(1);

pub fn config() -> anyhow::Result<Arc<Config>> {
    let config = Config {
        // openraft also drops a heartbeat's reply after this long, which at 50 ms would rule out
        // distant or busy peers. `keep_watch` sends the heartbeats in between.
        heartbeat_interval: HEARTBEAT_TIMEOUT_MS,
        election_timeout_min: ELECTION_MIN_MS,
        election_timeout_max: ELECTION_MAX_MS,
        enable_pre_vote: Some(true),
        enable_leader_restore: Some(false),
        // `keep_watch` does this too, but later: see `should_hush`.
        quorum_loss_probe_interval: None,
        // `machine::compact` decides both.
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

/// Runs `work` for each leader that this node follows or is, and drops it the moment that this node
/// votes again. So nothing is ever stuck behind a call to an old leader.
pub async fn for_each_leader<F: Future<Output = ()>>(core: &Core, work: impl Fn(Ballot) -> F) {
    let mut votes = core.store.votes();
    loop {
        let leader = votes.borrow_and_update().filter(|ballot| ballot.elected);
        let follow = async {
            if let Some(leader) = leader {
                work(leader).await;
            }
            pending().await
        };
        tokio::select! {
            biased;
            _ = votes.changed() => {}
            () = follow => {}
        }
    }
}

pub async fn announce(core: Arc<Core>) {
    let stored = core.store.vote();
    let announce = async |leader: Ballot| {
        if Some(leader) != stored {
            metrics::counter!("quorate_leader_changes_total").increment(1);
            let name = core.me.name_of(leader.node).unwrap_or_default();
            tracing::info!("{name} is the leader in term {}", leader.term);
        }
    };
    for_each_leader(&core, announce).await;
}

pub async fn keep_watch(core: Arc<Core>) {
    let mut leading_since = None;
    loop {
        sleep(HEARTBEAT_EVERY).await;
        let wants_lead = wants_lead(&core);
        core.raft.runtime_config().elect(wants_lead);
        let Some(ballot) = core.own_ballot() else {
            core.peers.hushed.store(false, Ordering::Relaxed);
            if wants_lead && is_my_turn(&core).unwrap_or(false) {
                core.raft.trigger().elect(true).await.ok();
            }
            continue;
        };
        leading_since.take_if(|(since, _)| *since != ballot);
        let (_, elected) = leading_since.get_or_insert((ballot, openraft::TokioInstant::now()));
        let followed = core.raft.data_metrics().borrow_watched().last_quorum_acked;
        let followed = followed.map_or(*elected, |at| at.into_inner().max(*elected));
        core.peers
            .hushed
            .store(should_hush(followed.elapsed()), Ordering::Relaxed);
        core.raft.trigger().heartbeat().await.ok();
    }
}

/// A leader that reaches only a minority keeps that minority from voting for anyone else. So once it
/// has been alone for as long as an election takes, it is silent half of the time. openraft's own
/// setting for this falls silent after one lease, which turns a short stall into a long outage.
fn should_hush(alone_for: Duration) -> bool {
    (alone_for.as_millis() / SILENCE.as_millis()) % 2 == 1
}

/// When the leader's port refuses connections, there is no point in waiting past its lease. Voters
/// take turns, highest id first, since Raft lets that one win if two stand at once.
fn is_my_turn(core: &Core) -> Option<bool> {
    let leader = core.store.vote().filter(|ballot| ballot.elected)?.node;
    let overdue = core.heard_at.lock().elapsed().checked_sub(LEASE)?;
    if overdue > LEASE || !core.peers.by_node(leader)?.is_gone() {
        return None;
    }
    let mut voters: Vec<_> = core
        .raft
        .voter_ids()
        .filter(|voter| *voter != leader)
        .collect();
    voters.sort_by(|a, b| b.cmp(a));
    let turn = (overdue.as_millis() / HEARTBEAT_EVERY.as_millis()) as usize;
    Some(voters[turn.checked_rem(voters.len())?] == core.me.node)
}

/// Followers have nothing to say to each other until an election, whose calls leave no time for
/// looking up a name and connecting.
pub async fn keep_links_warm(core: Arc<Core>) {
    loop {
        sleep(WARM_EVERY).await;
        if core.me.cluster.get().is_some() {
            let probes = core.peers.iter().map(async |peer| {
                let reply = peer.call(&Request::Probe, WARM_EVERY).await;
                peer.missed_probe.store(reply.is_err(), Ordering::Relaxed);
            });
            join_all(probes).await;
        }
    }
}

pub fn wants_lead(core: &Core) -> bool {
    !core.leaving.load(Ordering::Relaxed) && core.store.stalled_for() < STALL
}

/// Takes the lead from this node while its disk stalls. Raft would let it lead for ever.
pub async fn watch_disk(core: Arc<Core>) {
    let mut was_stalled = false;
    loop {
        sleep(2 * HEARTBEAT_EVERY).await;
        let is_stalled = core.store.stalled_for() >= STALL;
        match (was_stalled, is_stalled) {
            (false, true) => tracing::warn!("a write to the data directory has taken over 1 s"),
            (true, false) => tracing::info!("the data directory takes writes again"),
            _ => {}
        }
        was_stalled = is_stalled;
        if is_stalled {
            // If nobody's disk is ahead of this one, a change would only add to the delay.
            pass_lead(&core, Some(matched(&core, core.me.node))).await;
        }
    }
}

/// How many entries of the leader's log a node has synced.
fn matched(core: &Core, node: NodeId) -> u64 {
    let metrics = core.raft.data_metrics();
    let metrics = metrics.borrow_watched();
    let matched = metrics
        .replication
        .as_ref()
        .and_then(|all| *all.get(&node)?);
    matched.map_or(0, |matched| matched.index + 1)
}

/// If this node leads, gives the lead to the willing voter with the longest log, which must be
/// longer than `more_than`. A transfer cannot be undone, so the voters are asked first.
pub async fn pass_lead(core: &Core, more_than: Option<u64>) {
    let Some(ballot) = core.own_ballot() else {
        return;
    };
    let offers = core.raft.voter_ids().map(async |voter| {
        let reply = core
            .peers
            .by_node(voter)?
            .call(&Request::Probe, PROBE_TIMEOUT)
            .await;
        matches!(
            reply,
            Ok(Reply::Probe {
                wants_lead: true,
                ..
            })
        )
        .then_some(voter)
    });
    let willing = join_all(offers).await.into_iter().flatten();
    let best = willing.map(|voter| (matched(core, voter), voter)).max();
    let Some((_, heir)) = best.filter(|(matched, _)| Some(*matched) > more_than) else {
        return;
    };
    let transfer = async {
        core.raft.trigger().transfer_leader(heir).await.ok();
        let is_new = |vote: &Option<Ballot>| vote.is_some_and(|vote| vote.elected && vote > ballot);
        core.store.votes().wait_for(is_new).await.ok();
    };
    timeout(TRANSFER_TIMEOUT, transfer).await.ok();
}
