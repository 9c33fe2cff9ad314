//! What a node can say of its cluster without asking anyone.

use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;

use super::Core;

#[derive(Debug, Clone)]
pub struct Status {
    pub node: String,
    /// `leader`, `follower`, `candidate`, `learner` or `forming`.
    pub role: &'static str,
    /// The last leader that this node knew of. Without a quorum, it may lead no more.
    pub leader: Option<String>,

    pub cluster_id: Option<String>,
    pub term: u64,
    pub applied_index: u64,
    pub checkpoint_index: u64,
    pub purged_index: u64,
    pub members: Vec<Member>,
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
}

pub(super) fn of(core: &Core) -> Status {
    let me = &core.me;
    let metrics = core.raft.metrics().borrow_watched().clone();
    let membership = &metrics.membership_config;
    // Raft's metrics stand still while it waits for a stalled disk. The vote does not.
    let vote = core.store.vote();
    let is_leader = metrics.state == ServerState::Leader && core.own_ballot().is_some();
    let leader = vote.filter(|vote| vote.elected && (vote.node != me.node || is_leader));
    let role = match metrics.state {
        _ if is_leader => "leader",
        _ if membership.nodes().next().is_none() => "forming",
        ServerState::Candidate => "candidate",
        ServerState::Learner => "learner",
        ServerState::Follower | ServerState::Leader | ServerState::Shutdown => "follower",
    };

    let member = |name: &String| {
        let node = membership
            .nodes()
            .find(|(_, known)| *known == name)
            .map(|(node, _)| *node);
        let replication = metrics.replication.as_ref().filter(|_| is_leader);
        let matched = node.and_then(|node| replication?.get(&node));
        let last = metrics.last_log_index.unwrap_or(0);
        Member {
            name: name.clone(),
            address: core
                .peers
                .by_name(name)
                .map_or(&me.address, |peer| &peer.address)
                .clone(),
            // While the cluster forms, everyone in `--peers` is a voter to be.
            voter: node.is_none_or(|node| membership.voter_ids().any(|voter| voter == node)),
            reachable: core
                .peers
                .by_name(name)
                .is_none_or(|peer| peer.is_reachable()),
            lag: matched.map(|matched| last.saturating_sub(matched.map_or(0, |id| id.index))),
        }
    };
    Status {
        node: me.name.clone(),
        role,
        leader: leader
            .and_then(|leader| me.name_of(leader.node))
            .map(str::to_owned),

        cluster_id: me
            .cluster
            .get()
            .map(|cluster| format!("{:016x}", cluster.id)),
        term: vote.map_or(0, |vote| vote.term),
        applied_index: core.replica.applied_index(),
        checkpoint_index: metrics.snapshot.map_or(0, |id| id.index),
        purged_index: metrics.purged.map_or(0, |id| id.index),
        members: me.members.iter().map(member).collect(),
    }
}
