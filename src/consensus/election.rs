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

use super::link::Peer;
use super::message::Health;
use super::{Core, Settings, clock};
use crate::storage::{Ballot, NodeId, Standing};

// `--election-timeout` stretches all of these but the times between two things.
const HEARTBEAT_EVERY: Duration = Duration::from_millis(50);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(120);
/// A candidate that has waited this long for its votes may stand again.
pub const ELECTION_MIN: Duration = Duration::from_millis(150);

/// For this long after hearing from a leader, a node votes for no other.
const LEASE: Duration = Settings::ELECTION_TIMEOUT;

/// Longer than any follower waits before it stands for election.
const SILENCE: Duration = LEASE.saturating_mul(2).saturating_add(HEARTBEAT_EVERY);

/// A proof takes up to three round trips, and must be renewed within its second. And a leader
/// writes only while a majority has answered a heartbeat that it sent within the [`LEASE`].
const MAX_ROUND_TRIP: Duration = Duration::from_millis(250);

const STALL: Duration = Duration::from_secs(1);
const WARM_EVERY: Duration = Duration::from_secs(1);
/// The farther a peer is, the more calls to it overlap, and the longer a new connection takes.
const SPARE_CONNECTION_PER: Duration = Duration::from_millis(25);
const MAX_SPARE_CONNECTIONS: usize = 8;
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(1);

pub fn config(settings: &Settings) -> anyhow::Result<Arc<Config>> {
    let ms = |timeout| settings.stretch(timeout).as_millis() as u64;
    let config = Config {
        // openraft also warns of a heartbeat's reply that takes longer, which at 50 ms would be any
        // of a distant or busy peer. `keep_watch` sends the heartbeats in between.
        heartbeat_interval: ms(HEARTBEAT_TIMEOUT),
        election_timeout_min: ms(ELECTION_MIN),
        election_timeout_max: ms(LEASE),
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
            let name = core.me.name_of(leader.node);
            let name = name.as_deref().unwrap_or("another node");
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
            .store(should_hush(&core, followed.elapsed()), Ordering::Relaxed);
        core.raft.trigger().heartbeat().await.ok();
    }
}

/// A leader that reaches only a minority keeps that minority from voting for anyone else. So once it
/// has been alone for as long as an election takes, it is silent half of the time. openraft's own
/// setting for this falls silent after one lease, which turns a short stall into a long outage.
fn should_hush(core: &Core, alone_for: Duration) -> bool {
    (alone_for.as_millis() / core.stretch(SILENCE).as_millis()) % 2 == 1
}

/// When the leader's port refuses connections, there is no point in waiting past its lease. Voters
/// take turns, highest id first, since Raft lets that one win if two stand at once.
fn is_my_turn(core: &Core) -> Option<bool> {
    let leader = core.store.vote().filter(|ballot| ballot.elected)?.node;
    let overdue = core
        .heard_at
        .lock()
        .elapsed()
        .checked_sub(core.stretch(LEASE))?;
    if overdue > core.stretch(LEASE) || !core.peers.by_node(leader)?.is_gone() {
        return None;
    }
    let mut voters: Vec<_> = core
        .raft
        .voter_ids()
        .filter(|voter| *voter != leader)
        .collect();
    voters.sort_by(|a, b| b.cmp(a));
    let turn = (overdue.as_millis() / core.stretch(HEARTBEAT_EVERY).as_millis()) as usize;
    Some(voters[turn.checked_rem(voters.len())?] == core.me.node)
}

/// Followers have nothing to say to each other until an election, whose calls leave no time for
/// looking up a name and connecting.
pub async fn keep_links_warm(core: Arc<Core>) {
    loop {
        sleep(WARM_EVERY).await;
        let peers = core.peers.all();
        let probes = peers.iter().map(async |peer| {
            let spares = peer.round_trip().div_duration_f32(SPARE_CONNECTION_PER) as usize;
            let probes = (0..=spares.min(MAX_SPARE_CONNECTIONS)).map(|_| peer.probe(WARM_EVERY));
            let health = join_all(probes).await.into_iter().flatten().next();
            let had_missed = peer.missed_probe.swap(health.is_none(), Ordering::Relaxed);
            if let Some((node, health)) = peer.node.zip(health.as_ref()) {
                core.me.mark(node, health.kept);
            }
            report_distance(peer);
            health.is_none() && !had_missed
        });
        if join_all(probes).await.contains(&true) {
            let me = core.me.clone();
            tokio::spawn(async move { me.store_marks().await });
        }
    }
}

fn report_distance(peer: &Peer) {
    let (name, round_trip) = (&peer.name, peer.round_trip());
    let was_too_far = peer.is_too_far.load(Ordering::Relaxed);
    // Two lines, so that a link that stays near one is reported once.
    if round_trip > MAX_ROUND_TRIP && !was_too_far {
        peer.is_too_far.store(true, Ordering::Relaxed);
        tracing::warn!(
            "the link to {name} is too slow: a round trip takes {} ms. Over {MAX_ROUND_TRIP:?} from \
             the leader or from a majority, a node may not prove a quorum in time, and then answers \
             503. Place the nodes closer together",
            round_trip.as_millis()
        );
    } else if round_trip < MAX_ROUND_TRIP * 4 / 5 && was_too_far {
        peer.is_too_far.store(false, Ordering::Relaxed);
        tracing::info!("the link to {name} is quick enough again");
    }
}

fn wants_lead(core: &Core) -> bool {
    let is_leaving = core.leaving.load(Ordering::Relaxed) || core.me.standing() > Standing::Member;
    !is_leaving && core.store.stalled_for() < core.stretch(STALL)
}

pub fn health(core: &Core) -> Health {
    Health {
        wall: clock::wall(),
        wants_lead: wants_lead(core),
        has_proof: core.replica.proofs.now().is_some(),
        kept: core.store.kept(),
    }
}

/// Takes the lead from this node while its disk stalls. Raft would let it lead for ever.
pub async fn watch_disk(core: Arc<Core>) {
    let mut was_stalled = false;
    loop {
        sleep(2 * HEARTBEAT_EVERY).await;
        let is_stalled = core.store.stalled_for() >= core.stretch(STALL);
        match (was_stalled, is_stalled) {
            (false, true) => tracing::warn!(
                "a write to the data directory has taken over {:?}",
                core.stretch(STALL)
            ),
            (true, false) => tracing::info!("the data directory takes writes again"),
            _ => {}
        }
        was_stalled = is_stalled;
        if is_stalled {
            // If nobody's disk is ahead of this one, a change would only add to the delay.
            let own = matched(&core, core.me.node);
            pass_lead(&core, core.raft.voter_ids(), Some(own)).await;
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

/// If this node leads, gives the lead to the willing one of `voters` with the longest log, which must be
/// longer than `more_than`. A transfer cannot be undone, so the voters are asked first.
pub async fn pass_lead(
    core: &Core,
    voters: impl IntoIterator<Item = NodeId>,
    more_than: Option<u64>,
) {
    let Some(ballot) = core.own_ballot() else {
        return;
    };
    let offers = voters.into_iter().map(async |voter| {
        let peer = core.peers.by_node(voter)?;
        let health = peer.probe(core.stretch(PROBE_TIMEOUT)).await?;
        health.wants_lead.then_some(voter)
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
    timeout(core.stretch(TRANSFER_TIMEOUT), transfer).await.ok();
}
