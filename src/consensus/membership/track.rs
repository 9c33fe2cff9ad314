//! Keeping track of the other members: who they are, whether they answer, and which one leads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::StoredMembershipOf;

use super::identity::Me;
use crate::consensus::raft::Raft;
use crate::consensus::transport::Peers;
use crate::consensus::votes::Votes;
use crate::env::clock::sleep;
use crate::storage::{Types, Vote};

const PROBE_EVERY: Duration = Duration::from_secs(1);

pub fn set_members(me: &Me, peers: &Peers, stored: &StoredMembershipOf<Types>) {
    peers.set_members(stored.nodes().filter(|(node, _)| **node != me.node));
    let members = stored.nodes().map(|(node, it)| (*node, it.clone()));
    me.set_members(
        stored.log_id().map_or(0, |id| id.index),
        BTreeMap::from_iter(members),
    );
}

/// Keeps the members in step with the log.
pub async fn members(me: Arc<Me>, peers: Arc<Peers>, raft: Raft) {
    let mut server = raft.server_metrics();
    loop {
        let stored = server.borrow_watched().membership_config.clone();
        set_members(&me, &peers, &stored);
        if server.changed().await.is_err() {
            // Raft has stopped, and its failure says why.
            return std::future::pending().await;
        }
    }
}

/// Followers have nothing to say to each other until an election, whose calls leave no time for
/// looking up a name and connecting. The probes also tell how much of the log each has stored.
pub async fn health(me: Arc<Me>, peers: Arc<Peers>) {
    loop {
        sleep(PROBE_EVERY).await;
        let probes = peers.all().into_iter().map(|peer| {
            let me = &me;
            async move {
                let (health, has_fallen_silent) = peer.keep_warm(PROBE_EVERY).await;
                if let Some((node, health)) = peer.node.zip(health) {
                    me.note_kept(node, health.kept);
                }
                has_fallen_silent
            }
        });
        if join_all(probes).await.contains(&true) {
            let me = me.clone();
            tokio::spawn(async move { me.store_kept().await });
        }
    }
}

/// Logs and counts each change of leader.
pub async fn leaders(me: Arc<Me>, votes: Votes) {
    let (me, stored) = (&me, votes.last());
    let announce = |leader: Vote| async move {
        if Some(leader) != stored {
            metrics::counter!("quorate_leader_changes_total").increment(1);
            let name = me.name_of(leader.node);
            let name = name.as_deref().unwrap_or("another node");
            tracing::info!("{name} is the leader in term {}", leader.term);
        }
    };
    votes.for_each_leader(announce).await;
}
