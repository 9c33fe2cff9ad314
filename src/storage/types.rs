//! Raft's types as they are stored and sent.
//!
//! openraft's own layouts may change with any release, so each has a plain twin here. The order of
//! fields and variants is the format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bytes::Bytes;
use openraft::errors::NodeNotFound;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, VoteOf};
use openraft::{EntryPayload, StoredMembership};
use serde::{Deserialize, Serialize};

use crate::ledger::Format;

openraft::declare_raft_types!(
    pub Types: D = EncodedBatch, R = (), Node = Member
);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub address: String,
    /// The address came from `--peers`, so a node that has the name in its own goes by that.
    pub is_listed: bool,
    /// Its removal has begun, and any leader finishes it.
    pub is_leaving: bool,
}

/// Drawn at random when a data directory is created.
pub type NodeId = u64;

pub type RaftEntry = EntryOf<Types>;

/// A [`crate::ledger::Batch`], encoded once by the leader.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct EncodedBatch(pub Bytes);

// A batch holds callers' keys, which stay out of the log output.
impl fmt::Display for EncodedBatch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a batch of {} bytes", self.0.len())
    }
}

impl fmt::Debug for EncodedBatch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Who wrote an entry, and where. Ordered as Raft orders logs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogId {
    pub term: u64,
    pub leader: NodeId,
    pub index: u64,
}

impl LogId {
    /// The index that follows `last`, in a log that may be empty.
    pub fn index_after(last: Option<LogId>) -> u64 {
        last.map_or(0, |last| last.index + 1)
    }
}

impl From<LogIdOf<Types>> for LogId {
    fn from(id: LogIdOf<Types>) -> LogId {
        LogId {
            term: id.leader_id.term,
            leader: id.leader_id.node_id,
            index: id.index,
        }
    }
}

impl From<LogId> for LogIdOf<Types> {
    fn from(id: LogId) -> Self {
        let (term, node_id) = (id.term, id.leader);
        openraft::LogId::new(LeaderId { term, node_id }, id.index)
    }
}

/// A node's vote only ever rises in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Vote {
    pub term: u64,
    pub node: NodeId,
    /// Whether `node` is known to have won.
    pub elected: bool,
}

impl From<VoteOf<Types>> for Vote {
    fn from(vote: VoteOf<Types>) -> Vote {
        Vote {
            term: vote.leader_id.term,
            node: vote.leader_id.node_id,
            elected: vote.committed,
        }
    }
}

impl From<Vote> for VoteOf<Types> {
    fn from(vote: Vote) -> Self {
        let (term, node_id) = (vote.term, vote.node);
        Self {
            leader_id: LeaderId { term, node_id },
            committed: vote.elected,
        }
    }
}

/// One set of voters, or two during a change, and every member.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "(Vec<BTreeSet<NodeId>>, BTreeMap<NodeId, Member>)")]
pub struct Membership {
    voters: Vec<BTreeSet<NodeId>>,
    members: BTreeMap<NodeId, Member>,
}

impl TryFrom<(Vec<BTreeSet<NodeId>>, BTreeMap<NodeId, Member>)> for Membership {
    type Error = NodeNotFound<NodeId>;

    fn try_from(
        (voters, members): (Vec<BTreeSet<NodeId>>, BTreeMap<NodeId, Member>),
    ) -> Result<Membership, Self::Error> {
        openraft::Membership::new(voters, members).map(|valid| Membership::from(&valid))
    }
}

impl Membership {
    pub fn of_one(node: NodeId, member: Member) -> Membership {
        Membership {
            voters: vec![[node].into()],
            members: [(node, member)].into(),
        }
    }

    pub fn has(&self, node: NodeId) -> bool {
        self.members.contains_key(&node)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }
}

impl From<&openraft::Membership<NodeId, Member>> for Membership {
    fn from(membership: &openraft::Membership<NodeId, Member>) -> Membership {
        let members = membership.nodes().map(|(id, it)| (*id, it.clone()));
        Membership {
            voters: membership.get_joint_config().clone(),
            members: members.collect(),
        }
    }
}

impl From<Membership> for openraft::Membership<NodeId, Member> {
    fn from(membership: Membership) -> Self {
        Self::new(membership.voters, membership.members).expect("it was checked when it was made")
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub log_id: LogId,
    pub payload: Payload,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Payload {
    Blank,
    Batch(EncodedBatch),
    Membership(Membership),
}

impl Entry {
    /// That of its batch, if this build knows it.
    pub fn format(&self) -> Option<Format> {
        match &self.payload {
            Payload::Batch(batch) => Format::of(&batch.0).ok(),
            Payload::Blank | Payload::Membership(_) => None,
        }
    }

    /// Roughly the bytes that the entry takes, encoded or in memory.
    pub fn weight(&self) -> usize {
        let payload = match &self.payload {
            Payload::Batch(batch) => batch.0.len(),
            Payload::Blank | Payload::Membership(_) => 0,
        };
        size_of::<Entry>() + payload
    }
}

impl From<RaftEntry> for Entry {
    fn from(entry: RaftEntry) -> Entry {
        Entry {
            log_id: entry.log_id.into(),
            payload: match entry.payload {
                EntryPayload::Blank => Payload::Blank,
                EntryPayload::Normal(batch) => Payload::Batch(batch),
                EntryPayload::Membership(membership) => Payload::Membership((&membership).into()),
            },
        }
    }
}

impl From<Entry> for RaftEntry {
    fn from(entry: Entry) -> RaftEntry {
        RaftEntry {
            log_id: entry.log_id.into(),
            payload: match entry.payload {
                Payload::Blank => EntryPayload::Blank,
                Payload::Batch(batch) => EntryPayload::Normal(batch),
                Payload::Membership(membership) => EntryPayload::Membership(membership.into()),
            },
        }
    }
}

/// How much of the log a ledger stands for, and the membership at that point.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SnapshotMeta {
    pub last: Option<LogId>,
    pub membership_at: Option<LogId>,
    pub membership: Membership,
}

impl SnapshotMeta {
    pub fn index(&self) -> u64 {
        self.last.map_or(0, |last| last.index)
    }
}

impl From<SnapshotMeta> for SnapshotMetaOf<Types> {
    fn from(meta: SnapshotMeta) -> Self {
        let membership_at = meta.membership_at.map(Into::into);
        Self {
            last_log_id: meta.last.map(Into::into),
            last_membership: StoredMembership::new(membership_at, meta.membership.into()),
        }
    }
}
