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
use openraft::{EntryPayload, LogId, Membership, StoredMembership};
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

pub type Entry = EntryOf<Types>;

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

/// A log id: who wrote an entry, and where. Ordered as Raft orders logs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub term: u64,
    pub leader: NodeId,
    pub index: u64,
}

impl Position {
    /// The index that follows `last`, in a log that may be empty.
    pub fn index_after(last: Option<Position>) -> u64 {
        last.map_or(0, |last| last.index + 1)
    }
}

impl From<LogIdOf<Types>> for Position {
    fn from(id: LogIdOf<Types>) -> Position {
        Position {
            term: id.leader_id.term,
            leader: id.leader_id.node_id,
            index: id.index,
        }
    }
}

impl From<Position> for LogIdOf<Types> {
    fn from(position: Position) -> Self {
        let (term, node_id) = (position.term, position.leader);
        LogId::new(LeaderId { term, node_id }, position.index)
    }
}

/// A vote. A node's ballot only ever rises in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ballot {
    pub term: u64,
    pub node: NodeId,
    /// Whether `node` is known to have won.
    pub elected: bool,
}

impl From<VoteOf<Types>> for Ballot {
    fn from(vote: VoteOf<Types>) -> Ballot {
        Ballot {
            term: vote.leader_id.term,
            node: vote.leader_id.node_id,
            elected: vote.committed,
        }
    }
}

impl From<Ballot> for VoteOf<Types> {
    fn from(ballot: Ballot) -> Self {
        let (term, node_id) = (ballot.term, ballot.node);
        Self {
            leader_id: LeaderId { term, node_id },
            committed: ballot.elected,
        }
    }
}

/// A membership: one set of voters, or two during a change, and every member.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "(Vec<BTreeSet<NodeId>>, BTreeMap<NodeId, Member>)")]
pub struct Roster {
    voters: Vec<BTreeSet<NodeId>>,
    members: BTreeMap<NodeId, Member>,
}

impl TryFrom<(Vec<BTreeSet<NodeId>>, BTreeMap<NodeId, Member>)> for Roster {
    type Error = NodeNotFound<NodeId>;

    fn try_from(
        (voters, members): (Vec<BTreeSet<NodeId>>, BTreeMap<NodeId, Member>),
    ) -> Result<Roster, Self::Error> {
        Membership::new(voters, members).map(|valid| Roster::from(&valid))
    }
}

impl Roster {
    pub fn of_one(node: NodeId, member: Member) -> Roster {
        Roster {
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

impl From<&Membership<NodeId, Member>> for Roster {
    fn from(membership: &Membership<NodeId, Member>) -> Roster {
        let members = membership.nodes().map(|(id, it)| (*id, it.clone()));
        Roster {
            voters: membership.get_joint_config().clone(),
            members: members.collect(),
        }
    }
}

impl From<Roster> for Membership<NodeId, Member> {
    fn from(roster: Roster) -> Self {
        Membership::new(roster.voters, roster.members).expect("a roster is made from a membership")
    }
}

/// A log entry.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub position: Position,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Blank,
    Batch(EncodedBatch),
    Roster(Roster),
}

impl Record {
    /// That of its batch, if this build knows it.
    pub fn format(&self) -> Option<Format> {
        match &self.content {
            Content::Batch(batch) => Format::of(&batch.0).ok(),
            Content::Blank | Content::Roster(_) => None,
        }
    }

    /// Roughly the bytes that the record takes, encoded or in memory.
    pub fn weight(&self) -> usize {
        let content = match &self.content {
            Content::Batch(batch) => batch.0.len(),
            Content::Blank | Content::Roster(_) => 0,
        };
        size_of::<Record>() + content
    }
}

impl From<Entry> for Record {
    fn from(entry: Entry) -> Record {
        Record {
            position: entry.log_id.into(),
            content: match entry.payload {
                EntryPayload::Blank => Content::Blank,
                EntryPayload::Normal(batch) => Content::Batch(batch),
                EntryPayload::Membership(membership) => Content::Roster((&membership).into()),
            },
        }
    }
}

impl From<Record> for Entry {
    fn from(record: Record) -> Entry {
        Entry {
            log_id: record.position.into(),
            payload: match record.content {
                Content::Blank => EntryPayload::Blank,
                Content::Batch(batch) => EntryPayload::Normal(batch),
                Content::Roster(roster) => EntryPayload::Membership(roster.into()),
            },
        }
    }
}

/// How much of the log a ledger stands for, and the membership at that point.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub last: Option<Position>,
    pub roster_at: Option<Position>,
    pub roster: Roster,
}

impl Summary {
    pub fn index(&self) -> u64 {
        self.last.map_or(0, |last| last.index)
    }
}

impl From<Summary> for SnapshotMetaOf<Types> {
    fn from(summary: Summary) -> Self {
        let roster_at = summary.roster_at.map(Into::into);
        Self {
            last_log_id: summary.last.map(Into::into),
            last_membership: StoredMembership::new(roster_at, summary.roster.into()),
        }
    }
}
