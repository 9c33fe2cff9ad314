//! Changes to the membership, and how one gets from any node to the leader's [`Coordinator`].
//!
//! Every change may be repeated: it says what should be so, and does nothing if that is so already.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::identity::Me;
use super::leader::Coordinator;
use crate::consensus::Unavailable;
use crate::consensus::raft::{self, Raft};
use crate::consensus::time::Proofs;
use crate::consensus::transport::Peers;
use crate::consensus::transport::message::{ChangeResult, Objection, Reply, ResolvedChange, Rpc};
use crate::consensus::votes::Votes;
use crate::env::clock::{Instant, sleep};
use crate::storage::MemberState;

/// A removal takes the longest, since it waits for the node to finish its requests.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(15);
const RETRY_AFTER: Duration = Duration::from_millis(50);
/// For what a node asks in the background, and will ask again.
const AROUND_TIMEOUT: Duration = Duration::from_secs(1);

/// What an operator asks for.
#[derive(Debug)]
pub enum Change {
    /// With no address, it is the one that the name has had, or has in `--peers`.
    Add {
        name: String,
        address: Option<String>,
        may_replace: bool,
    },
    Remove(String),
    /// With no name, to any other voter.
    Transfer(Option<String>),
}

fn result(reply: Reply) -> Option<ChangeResult> {
    match reply {
        Reply::Changed(changed) => Some(changed),
        _ => None,
    }
}

pub struct Changes {
    pub me: Arc<Me>,
    pub raft: Raft,
    pub votes: Votes,
    pub peers: Arc<Peers>,
    pub proofs: Arc<Proofs>,
    pub coordinator: Arc<Coordinator>,
}

impl Changes {
    /// Returns once this node's own log shows the change.
    pub async fn make(self: Arc<Self>, change: Change) -> Result<ChangeResult, Unavailable> {
        let (proofs, deadline) = (&self.proofs, Instant::now() + PATIENCE);
        proofs.fresh(deadline).await?;
        let change = match self.resolve(change) {
            Ok(change) => change,
            Err(objection) => return Ok(Err(objection)),
        };
        let insist = async {
            let mut is_repeat = false;
            while Instant::now() < deadline && proofs.now().is_some() {
                if let Some(changed) = self.to_leader(change.clone()).await {
                    proofs.fresh(deadline).await.ok();
                    return Ok(changed.map(|it| it || is_repeat));
                }
                is_repeat = true;
                sleep(RETRY_AFTER).await;
            }
            Err(Unavailable::Unknown)
        };
        // The leader finishes a removal only when the node has gone, which waits for this answer.
        let is_own_removal = matches!(change, ResolvedChange::Remove(node) if node == self.me.node);
        let mut state = self.me.state.subscribe();
        let removed = async { drop(state.wait_for(|it| *it == MemberState::Removed).await) };
        tokio::select! {
            changed = insist => changed,
            () = removed, if is_own_removal => Ok(Ok(true)),
        }
    }

    fn resolve(&self, change: Change) -> Result<ResolvedChange, Objection> {
        let find = |name: &str| {
            let membership = raft::membership(&self.raft);
            let found = membership.nodes().find(|(_, member)| member.name == name);
            found
                .map(|(node, _)| *node)
                .ok_or_else(|| self.me.unknown_member(name))
        };
        Ok(match change {
            Change::Add {
                name,
                address,
                may_replace,
            } => ResolvedChange::Add {
                name,
                address,
                may_replace,
            },
            Change::Remove(name) => ResolvedChange::Remove(find(&name)?),
            Change::Transfer(Some(name)) => ResolvedChange::LeadTo(find(&name)?),
            Change::Transfer(None) => ResolvedChange::LeadAwayFrom(
                self.votes.last().map_or(self.me.node, |vote| vote.node),
            ),
        })
    }

    /// `None` if no leader answered. The change may have been made all the same.
    pub async fn to_leader(&self, change: ResolvedChange) -> Option<ChangeResult> {
        let leader = self.votes.leader()?.node;
        if leader == self.me.node {
            return self.coordinator.run(change).await;
        }
        let is_passed_on = true;
        let rpc = Rpc::Change {
            change,
            is_passed_on,
        };
        let peer = self.peers.by_node(leader)?;
        result(peer.call(&rpc, CALL_TIMEOUT).await.ok()?)
    }

    /// For a node that may not know the leader: has every peer pass the change on.
    pub async fn ask_around(&self, change: ResolvedChange) -> Option<ChangeResult> {
        if self.votes.own().is_some() && self.proofs.now().is_some() {
            return self.coordinator.run(change).await;
        }
        let is_passed_on = false;
        let rpc = Rpc::Change {
            change,
            is_passed_on,
        };
        let peers = [self.peers.all(), self.peers.contacts.clone()].concat();
        let calls = peers.iter().map(|peer| peer.call(&rpc, AROUND_TIMEOUT));
        let mut calls: FuturesUnordered<_> = calls.collect();
        while let Some(reply) = calls.next().await {
            if let Some(changed) = reply.ok().and_then(result) {
                return Some(changed);
            }
        }
        None
    }
}
