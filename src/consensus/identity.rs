//! Who this node is, whom it works with, and how a cluster forms.
//!
//! Raft knows a node by the random id of its data directory, so a node that lost its data can never
//! vote as its old self. A cluster forms once: the member whose name sorts first waits until every
//! member says that it has none, then stores a random cluster id with all their node ids. The others
//! take that record from any peer that names them in it, so a crash at any step loses nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Mutex;

use super::Core;
use super::link::{Peer, mismatch};
use super::machine::on_disk;
use super::message::Hello;
use crate::storage::{self, Cluster, Directory, Identity, NodeId};

const FORMING_POLL: Duration = Duration::from_millis(50);
const FORMED_POLL: Duration = Duration::from_millis(500);

/// Ends the process with a reason.
pub type Halt = Box<dyn Fn(String) + Send + Sync>;

pub struct Me {
    pub node: NodeId,
    pub name: String,
    pub address: String,
    /// The names in `--peers`, this node's too, in order.
    pub members: Vec<String>,
    pub directory: Arc<Directory>,
    pub halt: Halt,
    /// Set only once it is on disk.
    pub cluster: OnceLock<Cluster>,
    /// Held while the identity is rewritten.
    pub writing: Mutex<()>,
}

pub fn went_back(directory: &Directory) -> String {
    format!(
        "the data directory {} lacks log entries that this node had acknowledged: it is an old \
         copy, or its disk lost synced writes. Running on it could undo decided requests. Put back \
         the directory that the node last ran on, or leave the node stopped: a majority of the \
         others serves without it",
        directory.path().display()
    )
}

impl Me {
    pub fn name_of(&self, node: NodeId) -> Option<&str> {
        let mut founders = self.cluster.get()?.founders.iter();
        founders
            .find(|(_, id)| **id == node)
            .map(|(name, _)| name.as_str())
    }

    pub fn hello(&self, recipient: &str) -> Hello {
        Hello {
            node: self.node,
            name: self.name.clone(),
            cluster: self.cluster.get().cloned(),
            members: self.members.clone(),
            recipient: recipient.to_owned(),
            extensions: BTreeMap::new(),
        }
    }

    /// Says why the sender of `hello` is not a member that means to speak to this node.
    pub fn admit(&self, hello: &Hello) -> Result<(), String> {
        if hello.recipient != self.name {
            return Err(format!("it is looking for {:?}", hello.recipient));
        }
        let Some(ours) = self.cluster.get() else {
            return Err("this node is in no cluster yet".into());
        };
        match &hello.cluster {
            None => Err("its data directory is new, and not the one that joined".into()),
            Some(theirs) if theirs.id != ours.id => Err(format!(
                "it is in cluster {:016x}, and this node in {:016x}",
                theirs.id, ours.id
            )),
            Some(_) if ours.founders.get(&hello.name) != Some(&hello.node) => {
                Err("its data directory is not that of a member".into())
            }
            Some(_) => Ok(()),
        }
    }

    /// Joins the cluster of a peer that counts this very node among its founders.
    pub async fn learn(self: &Arc<Self>, hello: &Hello) {
        if let Some(cluster) = &hello.cluster
            && self.cluster.get().is_none()
            && cluster.founders.get(&self.name) == Some(&self.node)
            && cluster.founders.keys().eq(&self.members)
        {
            self.join(cluster.clone()).await;
        }
    }

    async fn join(self: &Arc<Self>, cluster: Cluster) {
        let _writing = self.writing.lock().await;
        if self.cluster.get().is_none() && self.store(Some(cluster.clone()), false).await {
            tracing::info!(
                "formed cluster {:016x} of {}",
                cluster.id,
                self.members.join(", ")
            );
            self.cluster.get_or_init(|| cluster);
        }
    }

    /// Stops a node whose log went back. The mark on disk keeps it from voting after a restart,
    /// when the leader that knew better may be gone.
    pub fn retire(self: &Arc<Self>) {
        let me = self.clone();
        tokio::spawn(async move {
            let _writing = me.writing.lock().await;
            me.store(me.cluster.get().cloned(), true).await;
            (me.halt)(went_back(&me.directory));
        });
    }

    async fn store(&self, cluster: Option<Cluster>, went_back: bool) -> bool {
        let identity = Identity {
            node: self.node,
            name: self.name.clone(),
            cluster,
            went_back,
        };
        let directory = self.directory.clone();
        let rewrite = move || -> Result<(), storage::Error> { directory.rewrite(&identity) };
        on_disk(rewrite).await.is_ok()
    }

    fn is_founder_in_chief(&self) -> bool {
        self.members.first() == Some(&self.name)
    }
}

/// Forms the cluster if need be. Returns only with the reason why this node does not belong in it.
pub async fn belong(core: &Core) -> String {
    let me = &core.me;
    while me.cluster.get().is_none() {
        if let Err(reason) = try_to_form(core).await {
            return reason;
        }
        if me.cluster.get().is_none() {
            tokio::time::sleep(FORMING_POLL).await;
        }
    }
    if let Some(cluster) = me.cluster.get().filter(|_| me.is_founder_in_chief()) {
        let voters = cluster
            .founders
            .iter()
            .map(|(name, node)| (*node, name.clone()));
        // Refused on every start but the first, when the log is not empty.
        core.raft
            .initialize(voters.collect::<BTreeMap<_, _>>())
            .await
            .ok();
    }
    loop {
        if core.replica.proofs.now().is_none()
            && let Err(reason) = check_surroundings(core).await
        {
            return reason;
        }
        tokio::time::sleep(FORMED_POLL).await;
    }
}

async fn try_to_form(core: &Core) -> Result<(), String> {
    let me = &core.me;
    let mut founders = BTreeMap::from([(me.name.clone(), me.node)]);
    let mut hellos: FuturesUnordered<_> = core.peers.iter().map(|peer| greet(me, peer)).collect();
    while let Some(hello) = hellos.next().await {
        let Some(hello) = hello else { continue };
        me.learn(&hello).await;
        match hello.cluster {
            _ if me.cluster.get().is_some() => return Ok(()),
            None if hello.members == me.members => drop(founders.insert(hello.name, hello.node)),
            Some(cluster) if cluster.founders.get(&me.name) != Some(&me.node) => {
                return Err(format!(
                    "the data directory {} is new, but {} is already in cluster {:016x}, which it \
                     is no part of. If {} was a member, its data was lost, and it cannot vote \
                     again under that name without it. Put back its directory, or leave it \
                     stopped: a majority of the others serves without it. To start a new cluster, \
                     empty the data directories of all its nodes",
                    me.directory.path().display(),
                    hello.name,
                    cluster.id,
                    me.name,
                ));
            }
            _ => {}
        }
    }
    if me.is_founder_in_chief() && founders.len() == me.members.len() {
        let id = rand::random();
        me.join(Cluster { id, founders }).await;
    }
    Ok(())
}

/// Greets a peer while forming, and tells the operator what holds the cluster up.
async fn greet(me: &Me, peer: &Peer) -> Option<Hello> {
    let greeted = peer.greet().await;
    match &greeted {
        Ok((_, hello)) if hello.members != me.members => {
            let cause = format!(
                "its --peers names {:?}, and ours {:?}",
                hello.members, me.members
            );
            peer.note(Some(&mismatch(cause)));
        }
        other => peer.note(other.as_ref().err()),
    }
    greeted.ok().map(|(_, hello)| hello)
}

/// One stranger among the peers is that node's mistake. A majority of them is this node's.
async fn check_surroundings(core: &Core) -> Result<(), String> {
    let me = &core.me;
    let ours = me.cluster.get().map_or(0, |cluster| cluster.id);
    let mut strangers = BTreeMap::<u64, usize>::new();
    let mut hellos: FuturesUnordered<_> = core.peers.iter().map(|peer| peer.greet()).collect();
    while let Some(greeted) = hellos.next().await {
        let theirs = greeted.ok().and_then(|(_, hello)| Some(hello.cluster?.id));
        let Some(theirs) = theirs.filter(|theirs| *theirs != ours) else {
            continue;
        };
        let count = strangers.entry(theirs).or_default();
        *count += 1;
        if *count > me.members.len() / 2 {
            return Err(format!(
                "the data directory {} belongs to cluster {ours:016x}, but most of --peers are in \
                 another cluster, {theirs:016x}. Check --data-dir and --peers",
                me.directory.path().display()
            ));
        }
    }
    Ok(())
}
