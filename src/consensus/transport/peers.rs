//! The other nodes: the members, as the log names them, and those that the flags name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::message::{Reply, Rpc};
use super::peer::{Local, Peer};
use crate::storage::{Member, NodeId};

pub struct Peers {
    local: Arc<dyn Local>,
    /// The names and addresses in `--peers`.
    listed: Vec<(String, String)>,
    /// Every member but this node.
    members: Mutex<Vec<Arc<Peer>>>,
    /// Those, and any other that Raft still calls or calls already.
    by_node: Mutex<BTreeMap<NodeId, Arc<Peer>>>,
    /// Whoever is at the addresses in `--peers` and `--join`, members or not. The latter have no name.
    pub contacts: Vec<Arc<Peer>>,
}

impl Peers {
    pub fn new(
        local: Arc<dyn Local>,
        own_name: &str,
        listed: &[(String, String)],
        join: &[String],
    ) -> Peers {
        let others = listed.iter().filter(|(name, _)| name != own_name);
        let others = others.map(|(name, address)| (name.as_str(), address));
        let unnamed = join.iter().map(|address| ("", address));
        let contact = |(name, address): (_, &String)| {
            Peer::new(local.clone(), name, None, vec![address.clone()])
        };
        Peers {
            contacts: others.chain(unnamed).map(contact).collect(),
            listed: listed.to_vec(),
            members: Mutex::default(),
            by_node: Mutex::default(),
            local,
        }
    }

    /// Every member but this node.
    pub fn all(&self) -> Vec<Arc<Peer>> {
        self.members.lock().clone()
    }

    /// `None` for this node itself, and for one that its log does not name yet.
    pub fn by_node(&self, node: NodeId) -> Option<Arc<Peer>> {
        self.by_node.lock().get(&node).cloned()
    }

    /// Where a member is looked for, in order.
    pub fn addresses(&self, member: &Member) -> Vec<String> {
        let stored = member.address.clone();
        let listed = self.listed.iter().find(|it| it.0 == member.name);
        match listed.map(|it| it.1.clone()) {
            Some(listed) if member.is_listed || listed == stored => vec![listed],
            // If all members move at once, the flag is the only way for them to meet again.
            Some(listed) => vec![stored, listed],
            None => vec![stored],
        }
    }

    pub fn meet(&self, node: NodeId, member: &Member) -> Arc<Peer> {
        let mut by_node = self.by_node.lock();
        let new = || Peer::new(self.local.clone(), &member.name, Some(node), Vec::new());
        let peer = by_node.entry(node).or_insert_with(new);
        peer.move_to(self.addresses(member));
        peer.clone()
    }

    pub fn set_members<'a>(&self, others: impl Iterator<Item = (&'a NodeId, &'a Member)>) {
        let members = others.map(|(node, member)| self.meet(*node, member));
        *self.members.lock() = members.collect();
        (self.by_node.lock()).retain(|_, peer| Arc::strong_count(peer) > 1);
    }

    /// The replies of the other members, by name. One that is known to be silent is not waited for.
    pub async fn ask_all(&self, rpc: &Rpc, limit: Duration) -> Vec<(String, Reply)> {
        let ask = |peer: Arc<Peer>| async move {
            Some((peer.name.clone(), peer.call(rpc, limit).await.ok()?))
        };
        let reachable = self.all().into_iter().filter(|peer| peer.is_reachable());
        let replies = join_all(reachable.map(ask)).await;
        replies.into_iter().flatten().collect()
    }
}
