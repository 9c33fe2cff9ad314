//! What a node can ask of the ledger. These types are the log's format.
//!
//! Commands travel in a [`batch`], and each comes to an [`outcome`].

pub mod batch;
pub mod operating;
pub mod outcome;
pub mod report;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::operating::{Erase, MemberStep, Piece, PolicyEdit};
use self::report::{Report, Tally};
use crate::ledger::{
    Account, Amounts, Digest, GrantTerms, Incarnation, IssuedToken, Keys, PolicyText, Reference,
    ReservationId, Rules, Stated, Time, TokenHash, codec,
};
use crate::policy::Allowance;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Gives a cluster a policy, and a key to hash secrets with, each only if it has none.
    Seed {
        policy: PolicyText,
        salt: [u8; 32],
    },
    Decide(ResolvedRequest),
    Settle(ReservationId, Settlement),
    Tallies(Vec<Tally>),
    SetPolicy {
        text: PolicyText,
        force: bool,
    },
    SetAccount {
        id: Arc<str>,
        /// `None` deletes it.
        account: Option<Arc<Account>>,
        /// Makes the change depend on what is stored now.
        only_if: Option<Option<Arc<Account>>>,
    },
    Adjust {
        limit: String,
        keys: Keys,
        adjustment: Adjustment,
        idempotency: Option<Idempotency>,
        reference: Option<Arc<Reference>>,
    },
    Delivery(Delivery),
    Report(Arc<Report>),
    /// Stops waiting for a holder that the leader does not hear from.
    Revoke(Incarnation),
    Draft(Piece),
    Grant {
        limit: String,
        keys: Keys,
        terms: GrantTerms,
    },
    /// Ends a grant.
    Void(Arc<str>),
    SetOverride {
        limit: String,
        keys: Keys,
        /// `None` removes it.
        value: Option<Override>,
    },
    /// One of the changes above, with what the audit trail needs to know of it.
    By {
        /// The token's name.
        by: Arc<str>,
        edit: Option<Box<PolicyEdit>>,
        command: Box<Command>,
    },
    /// The ledger fills in when it was created.
    IssueToken(TokenHash, Box<IssuedToken>),
    RevokeToken {
        by: Arc<str>,
        name: Arc<str>,
    },
    SetBan {
        by: Arc<str>,
        keys: Keys,
        /// How many milliseconds it lasts, and its note. `None` lifts it.
        terms: Option<(Option<u64>, Option<Arc<str>>)>,
    },
    Erase(Erase),
    Members(MemberStep),
    /// As `SetPolicy`, with the text of a draft.
    SetDraft {
        draft: u64,
        force: bool,
    },
}

impl Command {
    /// It only makes the leader write an entry, which moves the ledger's time on.
    pub const NOTHING: Command = Command::Tallies(Vec::new());

    /// What it does, whoever asked.
    pub fn bare(&self) -> &Command {
        match self {
            Command::By { command, .. } => command,
            other => other,
        }
    }

    /// Roughly the bytes that this takes in the log.
    pub fn weight(&self) -> usize {
        let tallies = |tallies: &[Tally]| tallies.iter().map(Tally::weight).sum::<usize>();
        64 + match self {
            Command::Seed { policy: text, .. } | Command::SetPolicy { text, .. } => {
                text.as_str().len()
            }
            Command::Draft(piece) => piece.text.len(),
            Command::Decide(request) => {
                let parts = request.parts().map(|part| {
                    part.operation.len() + part.keys.size() + part.amounts.heap_bytes() as usize / 4
                });
                let reference = request
                    .reference
                    .as_ref()
                    .map_or(0, |it| it.request_id.len() + it.labels.size());
                parts.sum::<usize>() + reference + tallies(&request.tallies)
            }
            Command::Settle(_, Settlement::Confirm { result, .. }) => {
                result.as_deref().map_or(0, str::len)
            }
            Command::Settle(..)
            | Command::Delivery(_)
            | Command::Revoke(_)
            | Command::SetDraft { .. } => 0,
            Command::Tallies(list) => tallies(list),
            Command::Report(report) => report.weight(),
            Command::By { edit, command, .. } => codec::encode(edit).len() + command.weight(),
            Command::SetAccount { .. }
            | Command::Grant { .. }
            | Command::Void(_)
            | Command::IssueToken(..)
            | Command::RevokeToken { .. }
            | Command::SetBan { .. }
            | Command::Erase(_)
            | Command::Members(_) => codec::encode(self).len(),
            Command::Adjust { keys, .. } | Command::SetOverride { keys, .. } => keys.size(),
        }
    }
}

/// A check or a reserve, with the operation's defaults filled in.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ResolvedRequest {
    /// The policy that the route, the defaults and the keys were read against.
    pub policy_version: u64,
    /// The operation that a reservation or an idempotency key is for.
    pub first: ResolvedPart,
    pub reserve: Option<Reserve>,
    pub idempotency: Option<Idempotency>,
    /// A delay that the asking node's own limits have already set.
    pub min_delay_ms: u64,
    /// The node would have decided it alone with larger shares, and asks for slices.
    pub borrow: bool,
    /// In format 1, what the asking node has spent of these windows.
    pub tallies: Vec<Tally>,
    /// Nobody would wait out a delay, so a limit that would set one refuses.
    pub is_immediate: bool,
    /// Further operations that stand or fall with the first. They are never reserved.
    pub others: Vec<ResolvedPart>,
    /// It may be the charge, for work that is done, that [`ResolvedPart::is_probe`] announced.
    pub may_be_late: bool,
    /// It reports work that is done, which no limit refuses.
    pub record: Option<Recording>,
    /// For the journal, if it has a quota.
    pub reference: Option<Arc<Reference>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Recording {
    /// When the work was done, if not just now.
    pub at: Option<Time>,
}

/// One counter's own value.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Override {
    pub allowance: Allowance,
    /// May be [`Time::NEVER`].
    pub expires_at: Time,
}

impl ResolvedRequest {
    /// A part's number is its position here.
    pub fn parts(&self) -> impl Iterator<Item = &ResolvedPart> + Clone {
        std::iter::once(&self.first).chain(&self.others)
    }
}

/// One operation of a request.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ResolvedPart {
    pub operation: Arc<str>,
    pub keys: Keys,
    pub cost: u64,
    pub size: Option<u64>,
    /// It must fit, and is not charged.
    pub dry_run: bool,
    /// A dry run whose caller will charge afterwards, in a request that looks like any other. From
    /// then on, one that `may_be_late` is charged to these limits even if it is refused.
    pub is_probe: bool,
    /// Another reading of the same request as the part before. A counter that they share is charged
    /// the higher amount, once.
    pub is_reading: bool,
    /// With the defaults of those that its limits count.
    pub amounts: Amounts,
    /// By the position of the limit.
    pub stated: Box<[(usize, Stated)]>,
}

impl ResolvedPart {
    /// See [`Rules::asker`].
    pub fn asker(&self, rules: &Rules) -> Option<(&str, &str)> {
        let operation = rules.policy.operations.get(&self.operation)?;
        rules.asker(&self.keys, &operation.limits)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Reserve {
    pub id: ReservationId,
    pub ttl_ms: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Idempotency {
    /// Of the caller's key, and the key values that it is unique within.
    pub key: Digest,
    /// Of everything but the cost that a repeat must share with the first request.
    pub content: Digest,
    pub cost: u64,
    /// Two requests that both left the cost to the policy agree on it, even if the policy changed.
    pub is_cost_stated: bool,
    /// It covers only the retries of one call, so it lasts minutes and keeps no result.
    pub is_brief: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Settlement {
    Confirm {
        units: Option<u64>,
        /// JSON, kept for repeats of the request.
        result: Option<Arc<str>>,
        amounts: Amounts,
    },
    Release {
        strike: bool,
    },
    /// What is `None` or left out stays as it is.
    Extend {
        ttl_ms: Option<u64>,
        units: Option<u64>,
        amounts: Amounts,
    },
}

/// Where a reservation stands.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum State {
    Open,
    Confirmed,
    Released,
    Expired,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            State::Open => "open",
            State::Confirmed => "confirmed",
            State::Released => "released",
            State::Expired => "expired",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Adjustment {
    Refund {
        units: u64,
        at: Option<Time>,
    },
    TopUp {
        units: u64,
    },
    Reset,
    /// What was used elsewhere in the open period, in the place of what an earlier import said.
    Import {
        units: u64,
    },
}

/// What came of sending an event.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Delivery {
    Accepted(u64),
    Failed(Arc<str>),
    /// The receiver has said that it takes no more, so it is unreachable at once.
    Gone(Arc<str>),
}
