//! The parts of the commands by which a cluster is run: a policy's edit, an erasure, a change of members.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ledger::{CounterId, Digest, Key, ReservationId};

/// Values as a policy would spell them, by table and field.
pub type PolicySettings = BTreeMap<String, BTreeMap<String, String>>;

/// What a new policy changes. Its proposer works that out, since apply never reads a policy's meaning.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PolicyEdit {
    /// The policy is set only if this is still the version.
    pub replaces: u64,
    /// What differs, before and after, unless that is too much.
    pub settings: Option<[PolicySettings; 2]>,
}

/// Of a long policy. See `state/drafts.rs`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    /// Drawn at random.
    pub draft: u64,
    pub index: usize,
    /// Only the last has it. Nodes begin to compile so many milliseconds apart, so that a majority is
    /// never at it together.
    pub turn_ms: Option<u64>,
    pub text: Arc<str>,
}

/// The steps of an erasure. See `apply/erase.rs`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Erase {
    Begin {
        by: Arc<str>,
        id: Arc<str>,
    },
    /// With the erasure's serial.
    Remove(u64, Vec<Trace>),
    Finish(u64),
}

/// A record of an account that is being erased.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Trace {
    Reservation(ReservationId),
    Idempotency(Digest),
    /// With all that is kept under its key.
    Counter(CounterId),
    /// The note that a counter, which is not the account's own, last went by its plan.
    Owner(CounterId),
    Grant(Arc<str>),
    Event(u64),
    Ban(Key),
}

/// Raft changes the members by entries of its own. So the ledger is told before and after, and what
/// is never concluded by the node that asked is concluded by the leader.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum MemberStep {
    Intend(Box<MemberChange>),
    /// With the members afterwards, or `None` if nothing has changed.
    Conclude(u64, Option<Members>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MemberChange {
    /// Drawn at random.
    pub id: u64,
    pub by: Arc<str>,
    pub action: Action,
    /// Empty if the lead is to pass to any voter.
    pub name: Arc<str>,
    pub before: Members,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Members {
    pub leader: Option<String>,
    /// By name: the id of its directory, and its address.
    pub nodes: BTreeMap<String, (u64, String)>,
}

/// What a change in the audit trail did.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Action {
    SetPolicy,
    SetAccount,
    DeleteAccount,
    EraseAccount,
    Import,
    SetOverride,
    DeleteOverride,
    Grant,
    Void,
    Refund,
    TopUp,
    Reset,
    IssueToken,
    RevokeToken,
    Ban,
    LiftBan,
    AddMember,
    ReplaceMember,
    RemoveMember,
    PassLead,
}

impl Action {
    pub const NAMES: [&str; 20] = [
        "policy.set",
        "account.set",
        "account.delete",
        "account.erase",
        "usage.import",
        "override.set",
        "override.delete",
        "grant.create",
        "grant.void",
        "counter.refund",
        "counter.top_up",
        "counter.reset",
        "token.create",
        "token.revoke",
        "ban.create",
        "ban.delete",
        "member.add",
        "member.replace",
        "member.remove",
        "leader.transfer",
    ];

    pub fn name(self) -> &'static str {
        Action::NAMES[self as usize]
    }
}
