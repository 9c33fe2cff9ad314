//! Who this node is, and whom it works with.
//!
//! Raft knows a node by the random id of its data directory, so a node that lost its data can never
//! vote as its old self. Nor can an old copy of a directory: nodes remember how much of the log each
//! other has stored, and say so in every hello.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::consensus::Settings;
use crate::consensus::raft::Replica;
use crate::consensus::transport::message::{Cause, Hello, Objection};
use crate::consensus::transport::{Credentials, Local};
use crate::ledger::{Format, codec};
use crate::storage::{Cluster, Directory, Identity, Member, MemberState, NodeId, Store, on_disk};

/// Ends the process with a reason.
pub type Halt = Box<dyn Fn(String) + Send + Sync>;

pub struct Me {
    pub node: NodeId,
    pub name: String,
    pub settings: Settings,
    pub directory: Arc<Directory>,
    pub halt: Halt,
    /// Set only once it is on disk, like `state`.
    pub cluster: OnceLock<Cluster>,
    pub state: watch::Sender<MemberState>,
    /// It is new, and has found a cluster that formed without it.
    pub is_outside: AtomicBool,
    /// The last cluster that looked for another node of this name here, and whether it is serving.
    pub claimant: Mutex<Option<(u64, bool)>>,
    is_retired: AtomicBool,
    store: Store,
    replica: Arc<Replica>,
    /// The index of the entry that `members` came from.
    members_index: AtomicU64,
    members: Mutex<BTreeMap<NodeId, Member>>,
    /// How many committed entries each peer has said that it stores.
    kept_by_peers: Mutex<BTreeMap<NodeId, u64>>,
    stored: tokio::sync::Mutex<Identity>,
}

/// How to bring back a member whose directory is of no use.
pub fn replacement(name: &str) -> String {
    format!(
        "move the directory away, start the node on an empty one, and run `quorate member replace \
         {name}`"
    )
}

/// Why a node with this identity may not run, if it may not.
pub fn objection(directory: &Directory, identity: &Identity) -> Option<String> {
    let (path, name) = (directory.path().display(), &identity.name);
    match identity.state {
        MemberState::New | MemberState::Member => None,
        MemberState::WentBack => Some(format!(
            "the data directory {path} lacks log entries that this node had acknowledged: it is an \
             old copy, or its disk lost synced writes. Running on it could undo decided requests. \
             Put back the directory that the node last ran on, or {}",
            replacement(name)
        )),
        MemberState::Removed => Some(format!(
            "the data directory {path} belongs to {name}, which was removed from its cluster. To \
             bring the node back, start it on an empty directory with --join, or with --peers and \
             `quorate member add {name}`"
        )),
    }
}

impl Me {
    pub fn new(
        identity: Identity,
        settings: Settings,
        directory: Arc<Directory>,
        store: Store,
        replica: Arc<Replica>,
        halt: Halt,
    ) -> Me {
        Me {
            node: identity.node,
            name: identity.name.clone(),
            settings,
            directory,
            halt,
            cluster: (identity.cluster.clone()).map_or_else(OnceLock::new, OnceLock::from),
            state: watch::Sender::new(identity.state),
            is_outside: AtomicBool::new(false),
            store,
            replica,
            claimant: Mutex::default(),
            is_retired: AtomicBool::new(false),
            members_index: AtomicU64::new(0),
            members: Mutex::default(),
            kept_by_peers: Mutex::new(identity.kept_by_peers.clone()),
            stored: identity.into(),
        }
    }

    /// As this node's log has them, which may not be committed yet.
    pub fn members(&self) -> BTreeMap<NodeId, Member> {
        self.members.lock().clone()
    }

    pub fn members_index(&self) -> u64 {
        self.members_index.load(Ordering::Relaxed)
    }

    pub fn is_alone(&self) -> bool {
        self.members.lock().keys().eq([&self.node])
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::Relaxed)
    }

    pub fn set_members(&self, index: u64, members: BTreeMap<NodeId, Member>) {
        self.members_index.store(index, Ordering::Relaxed);
        (self.kept_by_peers.lock()).retain(|node, _| members.contains_key(node));
        *self.members.lock() = members;
    }

    pub fn name_of(&self, node: NodeId) -> Option<String> {
        if let Some(member) = self.members.lock().get(&node) {
            return Some(member.name.clone());
        }
        let mut founders = self.cluster.get()?.founders.iter();
        founders.find_map(|(name, id)| (*id == node).then(|| name.clone()))
    }

    pub fn unknown_member(&self, name: &str) -> Objection {
        let mut names: Vec<_> = self.members().into_values().map(|it| it.name).collect();
        names.sort();
        let names = names.join(", ");
        Cause::UnknownMember.because(format!("no member is named {name:?}; there are {names}"))
    }

    pub fn format(&self) -> Format {
        self.replica.format()
    }

    pub fn state(&self) -> MemberState {
        *self.state.borrow()
    }

    /// Says why the sender of `hello` could not follow this cluster's log.
    pub fn check_build(&self, hello: &Hello) -> Result<(), String> {
        let (active, newest) = (self.replica.format(), hello.newest_format);
        match newest < active {
            true => Err(format!(
                "it runs version {:?}, which knows format {newest}, and the cluster has moved to \
                 format {active}. Run version {} or later there",
                hello.version,
                env!("CARGO_PKG_VERSION"),
            )),
            false => Ok(()),
        }
    }

    /// Enters the cluster of a peer that counts this very node among its members.
    pub async fn learn(&self, hello: &Hello) {
        if let Some(cluster) = &hello.cluster
            && self.cluster.get().is_none()
            && (hello.recipient_node == Some(self.node)
                || cluster.founders.get(&self.name) == Some(&self.node))
        {
            self.enter(cluster.clone()).await;
        }
    }

    pub async fn enter(&self, cluster: Cluster) {
        let is_founder = cluster.founders.get(&self.name) == Some(&self.node);
        let enter = |identity: &mut Identity| {
            if identity.cluster.is_none() {
                identity.cluster = Some(cluster);
                identity.state = if is_founder {
                    MemberState::Member
                } else {
                    MemberState::New
                };
            }
        };
        self.change(enter).await;
    }

    pub async fn become_a(&self, state: MemberState) {
        // Neither a removal nor a loss is ever taken back.
        self.change(|identity| identity.state = identity.state.max(state))
            .await;
    }

    /// Stops a node whose log went back. Its state on disk keeps it from voting after a restart,
    /// when the peer that knew better may be gone.
    pub fn retire(self: &Arc<Self>) {
        if self.is_retired.swap(true, Ordering::Relaxed) {
            return;
        }
        self.replica.proofs.withhold();
        let me = self.clone();
        tokio::spawn(async move {
            me.become_a(MemberState::WentBack).await;
            let reason = objection(&me.directory, &*me.stored.lock().await);
            reason.into_iter().for_each(&me.halt);
        });
    }

    pub fn note_kept(&self, node: NodeId, entries: u64) {
        let mut all = self.kept_by_peers.lock();
        let kept = all.entry(node).or_default();
        *kept = entries.max(*kept);
    }

    /// For when a peer has gone, and might come back on another directory.
    pub async fn store_kept(&self) {
        self.change(|identity| identity.kept_by_peers = self.kept_by_peers.lock().clone())
            .await;
    }

    async fn change(&self, change: impl FnOnce(&mut Identity)) {
        let mut stored = self.stored.lock().await;
        let mut identity = stored.clone();
        change(&mut identity);
        let (directory, copy) = (self.directory.clone(), identity.clone());
        if identity == *stored || on_disk(move || directory.rewrite(&copy)).await.is_err() {
            return;
        }
        if let Some(cluster) = &identity.cluster
            && self.cluster.set(cluster.clone()).is_ok()
        {
            tracing::info!("{} is in cluster {:016x}", self.name, cluster.id);
        }
        self.state.send_replace(identity.state);
        *stored = identity;
    }
}

impl Local for Me {
    fn credentials(&self) -> &Credentials {
        &self.settings.credentials
    }

    fn hello(&self, recipient: &str, node: Option<NodeId>) -> Hello {
        let members = match self.members() {
            members if members.is_empty() => self.settings.founders(&self.name),
            members => members.into_values().map(|member| member.name).collect(),
        };
        let hold = (self.settings.hold_format).map(|it| (Hello::HOLD_FORMAT, codec::encode(&it)));
        let start = (Hello::INCARNATION, codec::encode(&self.replica.incarnation));
        let extensions = hold.into_iter().chain([start]);
        Hello {
            node: self.node,
            name: self.name.clone(),
            cluster: self.cluster.get().cloned(),
            is_new: self.state() == MemberState::New,
            has_proof: self.replica.proofs.now().is_some(),
            members,
            membership_index: self.replica.membership.lock().0,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            newest_format: Format::NEWEST,
            recipient: recipient.to_owned(),
            recipient_node: node,
            recipient_kept: (node.and_then(|node| self.kept_by_peers.lock().get(&node).copied()))
                .unwrap_or(0),
            extensions: extensions
                .map(|(name, it)| (name.to_owned(), it.into()))
                .collect(),
        }
    }

    fn admit(&self, hello: &Hello) -> Result<(), String> {
        let is_for_another = hello.recipient_node.is_some_and(|node| node != self.node);
        if is_for_another || !["", &self.name].contains(&&*hello.recipient) {
            return Err(format!("it is looking for another {:?}", hello.recipient));
        }
        let Some(ours) = self.cluster.get() else {
            return Err("this node is in no cluster yet".into());
        };
        match &hello.cluster {
            None => Err("its data directory is new".into()),
            Some(theirs) if theirs.id != ours.id => Err(format!(
                "it is in cluster {:016x}, and this node in {:016x}",
                theirs.id, ours.id
            )),
            Some(_) if self.is_retired() => Err("this node has lost entries".into()),
            Some(_) => self.check_build(hello),
        }
    }

    fn heed(self: Arc<Self>, hello: &Hello) {
        let Some(theirs) = &hello.cluster else {
            return;
        };
        let is_ours = self.cluster.get().is_some_and(|ours| ours.id == theirs.id);
        match hello.recipient_node {
            Some(node) if node == self.node && is_ours => {
                // A cluster of one needs nobody to lengthen its log, so the count alone could miss it.
                let has_missed_growth = self.is_alone()
                    && !hello.is_new
                    && hello.membership_index > self.members_index();
                if has_missed_growth || hello.recipient_kept > self.store.entries() {
                    self.retire();
                }
            }
            Some(node) if node != self.node && !is_ours && hello.recipient == self.name => {
                *self.claimant.lock() = Some((theirs.id, hello.has_proof));
            }
            _ => {}
        }
    }
}
