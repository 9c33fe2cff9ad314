//! What a node can say of its cluster without asking anyone.

use std::sync::atomic::Ordering;

use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;

use super::Core;
use super::link::Peer;
use super::upgrade::Build;
use crate::ledger::Format;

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
    pub format: Format,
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
    /// Once it has been heard from.
    pub build: Option<Build>,
}

impl Member {
    /// Whether it keeps the cluster from moving past `format`, as far as this node knows.
    pub fn holds_at(&self, format: Format) -> bool {
        !self.reachable || self.build.as_ref().is_none_or(|it| it.allows() <= format)
    }

    pub fn why_it_holds(&self, format: Format) -> String {
        match &self.build {
            Some(it) if it.newest_format <= format => format!("version {}", it.version),
            Some(it) if it.allows() <= format => format!("--hold-format {}", it.allows()),
            _ => "not answering".to_owned(),
        }
    }
}

impl Status {
    /// The members that keep the cluster from a newer format that this build knows.
    pub fn holders(&self) -> impl Iterator<Item = &Member> {
        let members = self.members.iter();
        members.filter(|it| self.format < Format::NEWEST && it.holds_at(self.format))
    }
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
        build: Some(Build::own(&me.settings)),
    };
    let other = |peer: &Peer| Member {
        name: peer.name.clone(),
        voter: true,
        address: peer.address(),
        reachable: peer.is_reachable(),
        build: peer.build.lock().clone(),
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
        format: core.replica.format(),
        clock_skew_ms: (core.replica.proofs.now())
            .map(|now| super::clock::wall().0 as i64 - now.earliest.0 as i64),
    }
}
