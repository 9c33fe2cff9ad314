//! What nodes say to each other. The order of fields and variants is the format.
//!
//! Each side of a connection opens with a [`Challenge`] and a [`Greeting`]. Then the caller sends one
//! [`Rpc`] at a time, and gets one [`Reply`]. Every message may be lost, late or repeated.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::ledger::{Append, Format, Proposal, ProposalV1, Time, codec};
use crate::storage::{Cluster, Entry, LogId, NodeId, SnapshotMeta, Vote};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Challenge(pub [u8; 32]);

#[derive(Serialize, Deserialize)]
pub struct Greeting {
    /// An encoded [`Hello`].
    pub hello: Bytes,
    /// One for each secret that the sender has.
    pub proofs: Vec<[u8; 32]>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hello {
    pub node: NodeId,
    pub name: String,
    pub cluster: Option<Cluster>,
    /// The sender does not know that it has ever been a member.
    pub is_new: bool,
    /// The sender's cluster is serving.
    pub has_proof: bool,
    /// The names of the members or, before there are any, those in `--peers` in order.
    pub members: Vec<String>,
    /// The index of the last membership that the sender knows to be committed.
    pub membership_index: u64,
    pub version: String,
    /// A cluster moves to a format only once every member has said that it knows it.
    pub newest_format: Format,
    /// Whom the sender means to speak to; empty for anyone.
    pub recipient: String,
    /// Set if the sender has the recipient as a member.
    pub recipient_node: Option<NodeId>,
    /// How many committed entries the recipient has said that it stores.
    pub recipient_kept: u64,
    /// Room for later builds. A name that the reader does not know is skipped.
    pub extensions: BTreeMap<String, Bytes>,
}

impl Hello {
    /// The extension that has the sender's `--hold-format`.
    pub const HOLD_FORMAT: &str = "hold_format";
    /// The extension that tells one start of the sender from the next.
    pub const INCARNATION: &str = "incarnation";

    pub fn hold_format(&self) -> Option<Format> {
        codec::decode(self.extensions.get(Hello::HOLD_FORMAT)?).ok()
    }

    /// Whether the sender is in no cluster, and calls whoever will let it into one.
    pub fn is_application(&self) -> bool {
        self.cluster.is_none() && self.recipient.is_empty()
    }
}

/// What a node runs.
#[derive(Debug, Clone)]
pub struct Build {
    pub version: String,
    pub newest_format: Format,
    /// Its `--hold-format`.
    pub hold_format: Option<Format>,
}

impl Build {
    pub fn own(hold_format: Option<Format>) -> Build {
        Build {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            newest_format: Format::NEWEST,
            hold_format,
        }
    }

    pub fn of(hello: &Hello) -> Build {
        Build {
            version: hello.version.clone(),
            newest_format: hello.newest_format,
            hold_format: hello.hold_format(),
        }
    }

    /// The newest format that it lets the cluster move to.
    pub fn allows(&self) -> Format {
        self.newest_format
            .min(self.hold_format.unwrap_or(self.newest_format))
    }
}

/// A node of an older build hangs up on a variant that it lacks, so a new one may be sent only once
/// the cluster is at a format that has it.
#[derive(Serialize, Deserialize)]
pub enum Rpc {
    /// `Done`, `Conflict` or `Outvoted`.
    Append(AppendEntries),
    PreVote(RequestVote),
    Vote(RequestVote),
    /// Tells every voter that the leader steps aside for `heir`.
    Transfer {
        from: Vote,
        heir: NodeId,
        last: Option<LogId>,
    },
    /// `Propose`, while the cluster is at format 1.
    ProposeV1(ProposalV1),
    Prove,
    Probe,
    Snapshot {
        /// Drawn at random for each attempt.
        transfer: u64,
        step: SnapshotStep,
    },
    /// For the leader, to whom any other node passes it on once.
    Change {
        change: ResolvedChange,
        is_passed_on: bool,
    },
    /// The leader has taken away the recipient's vote, and is about to remove it.
    Leave(Vote),
    /// For an operator's eyes. Nothing is decided by the answer.
    Status,
    /// `Done` means only that the leader has queued it.
    Propose(Arc<Proposal>),
    /// For an operator's eyes too. Sent only past format 1.
    Refusals,
    /// For a stretch of a segment that the sender lacks. Format 1 has no journal.
    Journal {
        segment: u64,
        range: Range<u64>,
    },
    /// How many bytes of the journal the recipient lacks.
    Lack,
}

/// Log entries, or with none a heartbeat.
#[derive(Serialize, Deserialize)]
pub struct AppendEntries {
    pub vote: Vote,
    pub previous: Option<LogId>,
    pub entries: Vec<Entry>,
    pub committed: Option<LogId>,
    /// The recipient has told this same leader that it stores `previous`.
    pub is_acknowledged: bool,
}

#[derive(Serialize, Deserialize)]
pub struct RequestVote {
    pub vote: Vote,
    pub last: Option<LogId>,
    /// The last leader asked for this election, so its lease does not count.
    pub is_transfer: bool,
}

#[derive(Serialize, Deserialize)]
pub enum SnapshotStep {
    Begin { vote: Vote, meta: SnapshotMeta },
    Chunk { number: u64, bytes: Bytes },
    Install { vote: Vote, chunks: u64 },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// Not now, or not here.
    Declined,
    /// The log does not hold `previous`.
    Conflict,
    Outvoted(Vote),
    Vote {
        is_granted: bool,
        vote: Vote,
        last: Option<LogId>,
    },
    Proof {
        index: u64,
        time: Time,
    },
    Probe(Health),
    Changed(ChangeResult),
    Status(NodeStatus),
    Refusals(Vec<Refused>),
    /// The first blocks that it has of the stretch, if any.
    Journal(Option<Append>),
    Lack(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Health {
    pub wall: Time,
    pub wants_lead: bool,
    pub has_proof: bool,
    /// How many committed entries are on its disk.
    pub kept: u64,
}

/// What a node alone knows of itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NodeStatus {
    pub role: String,
    pub has_proof: bool,
    pub term: u64,
    pub applied_index: u64,
    /// By member. Empty except at a leader.
    pub lags: BTreeMap<String, u64>,
    pub traffic: Traffic,
}

/// Admissions and refusals by the second of cluster time. A quiet second is left out.
pub type Traffic = BTreeMap<u64, [u32; 2]>;

/// A counter as it stood when it last refused a request at a node.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refused {
    pub limit: Arc<str>,
    pub keys: Vec<(String, String)>,
    /// How long ago that was.
    pub age_ms: u64,
    pub allowance: Option<u64>,
    pub remaining: Option<u64>,
    pub used: u64,
    pub reserved: u64,
    pub reset_at: Option<Time>,
}

/// A change of the membership or the lead, with ids for names.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ResolvedChange {
    Add {
        name: String,
        address: Option<String>,
        may_replace: bool,
    },
    Remove(NodeId),
    Move(NodeId, String),
    LeadTo(NodeId),
    LeadAwayFrom(NodeId),
    /// Changes nothing, and fails if the node has been removed since the membership at this index.
    Find(NodeId, u64),
}

/// Whether anything had to be changed.
pub type ChangeResult = Result<bool, Objection>;

#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Objection {
    pub cause: Cause,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    UnknownMember,
    NameTaken,
    NodeUnreachable,
    /// The node, or the cluster, is not in a state for this.
    Unsuitable,
    WouldLoseQuorum,
}

impl Cause {
    pub fn because(self, message: String) -> Objection {
        Objection {
            cause: self,
            message,
        }
    }
}
