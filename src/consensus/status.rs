//! What a node can say of its cluster without asking anyone.

use std::sync::atomic::Ordering;

use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;

use super::Core;
use super::link::Peer;

#[derive(Debug, Clone)]
pub struct Status {
    pub node: String,
    /// `leader`, `follower`, `candidate`, `learner`, `forming` or `joining`.
    pub role: &'static str,
    /// The last leader that this node knew of. Without a quorum, it may lead no more.
    pub leader: Option<String>,

    pub cluster_id: Option<String>,
    pub term: u64,
    pub applied_index: u64,
    pub checkpoint_index: u64,
    pub purged_index: u64,
    pub members: Vec<Member>,
    /// How far this machine's clock is ahead of cluster time.
    pub clock_skew_ms: Option<i64>,
}

#[derive(Debug, Clone)]
pub struct Member {
    pub name: String,
    pub address: String,
    pub voter: bool,
    /// From this node, in the last second or two.
    pub reachable: bool,
    /// How many of the leader's entries it has not yet stored. Known only at the leader.
    pub lag: Option<u64>,
    /// Of its build, once it has been heard from.
    pub version: Option<String>,
}

pub(super) fn of(core: &Core) -> Status {
    let me = &core.me;
    let metrics = core.raft.metrics().borrow_watched().clone();
    let membership = &metrics.membership_config;
    // Raft's metrics stand still while it waits for a stalled disk. The vote does not.
    let vote = core.store.vote();
    let is_leader = metrics.state == ServerState::Leader && core.own_ballot().is_some();
    let leader = vote.filter(|vote| vote.elected && (vote.node != me.node || is_leader));
    let is_formed = membership.nodes().next().is_some();
    let is_member = membership.get_node(&me.node).is_some();
    let role = match metrics.state {
        _ if is_leader => "leader",
        _ if !is_member && (is_formed || me.is_outside.load(Ordering::Relaxed)) => "joining",
        _ if !is_member => "forming",
        ServerState::Candidate => "candidate",
        ServerState::Learner => "learner",
        ServerState::Follower | ServerState::Leader | ServerState::Shutdown => "follower",
    };

    let own = Member {
        name: me.name.clone(),
        address: me.settings.address(&me.name),
        voter: role == "forming",
        reachable: true,
        lag: None,
        version: Some(env!("CARGO_PKG_VERSION").to_owned()),
    };
    let other = |peer: &Peer| Member {
        name: peer.name.clone(),
        voter: true,
        address: peer.address(),
        reachable: peer.is_reachable(),
        version: peer.version.lock().clone(),
        ..own.clone()
    };
    let mut members = Vec::new();
    for (node, stored) in membership.nodes() {
        let replication = metrics.replication.as_ref().filter(|_| is_leader);
        let matched = replication.and_then(|all| all.get(node));
        let last = metrics.last_log_index.unwrap_or(0);
        members.push(Member {
            voter: membership.voter_ids().any(|voter| voter == *node),
            lag: matched.map(|matched| last.saturating_sub(matched.map_or(0, |id| id.index))),
            ..match core.peers.by_node(*node) {
                Some(peer) => other(&peer),
                None if *node == me.node => own.clone(),
                None => other(&core.peers.meet(*node, stored)),
            }
        });
    }
    // Until there is a log, all that is known is in the flags.
    if members.is_empty() {
        let listed = core.peers.contacts.iter().filter(|it| !it.name.is_empty());
        members.extend(listed.map(|peer| other(peer)).chain([own.clone()]));
    }
    members.sort_by(|a, b| a.name.cmp(&b.name));
    Status {
        node: me.name.clone(),
        role,
        leader: leader.and_then(|leader| me.name_of(leader.node)),
        cluster_id: me
            .cluster
            .get()
            .map(|cluster| format!("{:016x}", cluster.id)),
        term: vote.map_or(0, |vote| vote.term),
        applied_index: core.replica.applied_index(),
        checkpoint_index: metrics.snapshot.map_or(0, |id| id.index),
        purged_index: metrics.purged.map_or(0, |id| id.index),
        members,
        clock_skew_ms: (core.replica.proofs.now())
            .map(|now| super::clock::wall().0 as i64 - now.earliest.0 as i64),
    }
}
