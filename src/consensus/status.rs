//! What operators are told: what a node can say of its cluster by itself, and what it hears when it
//! asks every member. Neither needs a quorum, and no limit rests on them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant, ServerState};

use super::membership::Me;
use super::raft::{self, Raft, Replica};
use super::time::{self, PROOF_LIFE, wall};
use super::transport::message::{Build, NodeStatus, Refused, Reply, Rpc, Traffic};
use super::transport::{Peer, Peers};
use super::votes::Votes;
use crate::ledger::{Format, Members, Time};
use crate::storage::NodeId;

/// A member that takes longer is left out.
const CALL_TIMEOUT: Duration = Duration::from_millis(300);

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
    pub members: Vec<MemberStatus>,
    pub format: Format,
    /// How far this machine's clock is ahead of cluster time.
    pub clock_skew_ms: Option<i64>,
}

#[derive(Debug, Clone)]
pub struct MemberStatus {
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

impl MemberStatus {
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
    pub fn holders(&self) -> impl Iterator<Item = &MemberStatus> {
        let members = self.members.iter();
        members.filter(|it| self.format < Format::NEWEST && it.holds_at(self.format))
    }
}

pub struct Survey {
    /// When it began, in cluster time or, without a quorum, by this machine's clock.
    pub at: Time,
    /// As this node sees the cluster.
    pub status: Status,
    /// By name, this node's too.
    pub nodes: BTreeMap<String, NodeStatus>,
}

impl Survey {
    /// The leader that has a quorum. A deposed one may take a second to learn that it has none.
    pub fn leader(&self) -> Option<(&String, &NodeStatus)> {
        let nodes = self.nodes.iter();
        let leaders = nodes.filter(|(_, it)| it.role == "leader" && it.has_proof);
        leaders.max_by_key(|(_, it)| it.term)
    }
}

/// The counts that a node keeps for the page, and gives to any member that asks.
pub trait Dashboard: Send + Sync {
    fn traffic(&self) -> Traffic;
    fn refusals(&self) -> Vec<Refused>;
}

pub struct Observer {
    pub me: Arc<Me>,
    pub raft: Raft,
    pub votes: Votes,
    pub peers: Arc<Peers>,
    pub replica: Arc<Replica>,
    pub dashboard: Arc<dyn Dashboard>,
}

impl Observer {
    pub fn status(&self) -> Status {
        let me = &self.me;
        let metrics = self.raft.metrics().borrow_watched().clone();
        let membership = &metrics.membership_config;
        let vote = self.votes.last();
        let is_leader = metrics.state == ServerState::Leader && self.votes.own().is_some();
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

        let own = MemberStatus {
            name: me.name.clone(),
            address: me.settings.address(&me.name),
            voter: role == "forming",
            reachable: true,
            lag: None,
            build: Some(Build::own(me.settings.hold_format)),
        };
        let other = |peer: &Peer| MemberStatus {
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
            members.push(MemberStatus {
                voter: membership.voter_ids().any(|voter| voter == *node),
                lag: matched.map(|matched| last.saturating_sub(matched.map_or(0, |id| id.index))),
                ..match self.peers.by_node(*node) {
                    Some(peer) => other(&peer),
                    None if *node == me.node => own.clone(),
                    None => other(&self.peers.meet(*node, stored)),
                }
            });
        }
        // Until there is a log, all that is known is in the flags.
        if members.is_empty() {
            let listed = self.peers.contacts.iter().filter(|it| !it.name.is_empty());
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
            applied_index: self.replica.applied_index(),
            checkpoint_index: metrics.snapshot.map_or(0, |id| id.index),
            purged_index: metrics.purged.map_or(0, |id| id.index),
            members,
            format: self.replica.format(),
            clock_skew_ms: (self.replica.proofs.now())
                .map(|now| wall().0 as i64 - now.earliest.0 as i64),
        }
    }

    pub fn members(&self) -> Members {
        let membership = raft::membership(&self.raft);
        let staying = membership.nodes().filter(|(_, it)| !it.is_leaving);
        Members {
            leader: self.status().leader,
            nodes: (staying.map(|(id, it)| (it.name.clone(), (*id, it.address.clone())))).collect(),
        }
    }

    /// Whether this node leads, and `node` is no member or has not answered it for a proof's life.
    pub fn is_silent(&self, node: NodeId) -> bool {
        if node == self.me.node || self.votes.own().is_none() {
            return false;
        }
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        match metrics.heartbeat.as_ref().map(|all| all.get(&node)) {
            None => false,
            Some(None) => true,
            Some(Some(Some(heard))) => heard.elapsed() > PROOF_LIFE,
            Some(Some(None)) => self.peers.by_node(node).is_none_or(|it| !it.is_reachable()),
        }
    }

    pub fn node_status(&self) -> NodeStatus {
        let status = self.status();
        let members = status.members.into_iter();
        NodeStatus {
            role: status.role.to_owned(),
            has_proof: self.replica.proofs.now().is_some(),
            term: status.term,
            applied_index: status.applied_index,
            lags: members.filter_map(|it| Some((it.name, it.lag?))).collect(),
            traffic: self.dashboard.traffic(),
        }
    }

    pub async fn survey(self: Arc<Self>) -> Survey {
        let at = self
            .replica
            .proofs
            .now()
            .map_or_else(wall, |now| now.earliest);
        let theirs = self
            .ask_all(Rpc::Status)
            .await
            .filter_map(|(name, reply)| match reply {
                Reply::Status(status) => Some((name, status)),
                _ => None,
            });
        Survey {
            at,
            status: self.status(),
            nodes: theirs
                .chain([(self.me.name.clone(), self.node_status())])
                .collect(),
        }
    }

    /// None while a peer may not know the question.
    pub async fn others_refusals(self: Arc<Self>) -> Vec<Refused> {
        if !self.replica.format().lists_refusals() {
            return Vec::new();
        }
        let lists = self
            .ask_all(Rpc::Refusals)
            .await
            .flat_map(|(_, reply)| match reply {
                Reply::Refusals(theirs) => theirs,
                _ => Vec::new(),
            });
        lists.collect()
    }

    pub async fn real_time(self: Arc<Self>) -> Time {
        let cluster = self.replica.proofs.now().map(|now| now.earliest);
        time::real_time(&self.peers, cluster, self.call_timeout()).await
    }

    async fn ask_all(&self, rpc: Rpc) -> impl Iterator<Item = (String, Reply)> + use<> {
        self.peers
            .ask_all(&rpc, self.call_timeout())
            .await
            .into_iter()
    }

    fn call_timeout(&self) -> Duration {
        self.me.settings.timeouts().stretch(CALL_TIMEOUT)
    }
}
