//! The other nodes: the members, as the log names them, and those that the flags name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::StoredMembershipOf;
use parking_lot::Mutex;

use super::Core;
use super::identity::Me;
use super::link::Peer;
use crate::storage::{Member, NodeId, Types};

pub struct Peers {
    me: Arc<Me>,
    by_node: Mutex<BTreeMap<NodeId, Arc<Peer>>>,
    /// Whoever is at the addresses in `--peers` and `--join`, members or not.
    pub contacts: Vec<Arc<Peer>>,
    /// While set, no heartbeat is sent.
    pub hushed: AtomicBool,
    /// Raft has been asked to purge the log up to this index.
    pub purge_asked: AtomicU64,
}

impl Peers {
    pub fn new(me: Arc<Me>) -> Peers {
        let listed = me
            .settings
            .peers
            .iter()
            .filter(|(name, _)| *name != me.name);
        let listed = listed.map(|(name, address)| (name.as_str(), address));
        let unnamed = me.settings.join.iter().map(|address| ("", address));
        let contact =
            |(name, address): (_, &String)| Peer::new(&me, name, None, vec![address.clone()]);
        Peers {
            contacts: listed.chain(unnamed).map(contact).collect(),
            by_node: Mutex::default(),
            me,
            hushed: AtomicBool::new(false),
            purge_asked: AtomicU64::new(0),
        }
    }

    /// Every member but this node.
    pub fn all(&self) -> Vec<Arc<Peer>> {
        let members = self.me.members().into_keys();
        members.filter_map(|node| self.by_node(node)).collect()
    }

    /// `None` for this node itself, and for one that its log does not name yet.
    pub fn by_node(&self, node: NodeId) -> Option<Arc<Peer>> {
        self.by_node.lock().get(&node).cloned()
    }

    /// Where a member is looked for, in order.
    pub fn addresses(&self, member: &Member) -> Vec<String> {
        let stored = member.address.clone();
        match self.me.settings.listed(&member.name) {
            Some(listed) if member.is_listed || *listed == stored => vec![listed.clone()],
            // If all members move at once, the flag is the only way for them to meet again.
            Some(listed) => vec![stored, listed.clone()],
            None => vec![stored],
        }
    }

    pub fn meet(&self, node: NodeId, member: &Member) -> Arc<Peer> {
        let mut by_node = self.by_node.lock();
        let new = || Peer::new(&self.me, &member.name, Some(node), Vec::new());
        let peer = by_node.entry(node).or_insert_with(new);
        peer.move_to(self.addresses(member));
        peer.clone()
    }

    pub fn follow(&self, stored: &StoredMembershipOf<Types>) {
        let members: BTreeMap<_, _> = stored
            .nodes()
            .map(|(node, it)| (*node, it.clone()))
            .collect();
        for (node, member) in members.iter().filter(|(node, _)| **node != self.me.node) {
            self.meet(*node, member);
        }
        // Raft may have met a new member that this list does not have yet.
        let is_used =
            |node: &_, peer: &mut _| members.contains_key(node) || Arc::strong_count(peer) > 1;
        self.by_node.lock().retain(is_used);
        self.me
            .set_members(stored.log_id().map_or(0, |id| id.index), members);
    }
}

/// Keeps the peers in step with the log. It ends only when Raft does.
pub async fn follow_membership(core: Arc<Core>) {
    let mut server = core.raft.server_metrics();
    loop {
        let stored = server.borrow_watched().membership_config.clone();
        core.peers.follow(&stored);
        if server.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}
