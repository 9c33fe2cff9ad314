//! What a command came to. Outcomes are neither stored nor sent, so they are free to change.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Override, ResolvedRequest, State};
use crate::ledger::{
    Account, Amounts, Ban, Grant, IssuedToken, Key, Keys, Named, PeriodUsage, ReservationId,
    Standing, Time, Wallet,
};
use crate::policy::{Limit, MAX_COUNT, Policy};

/// The account of each part of a request.
pub type Accounts = SmallVec<[Option<Arc<Account>>; 1]>;

#[derive(Debug)]
pub enum Outcome {
    /// There is nothing to tell, or nobody at this replica to tell it to.
    Done,
    Decision(Decision),
    Settled(Settled),
    Adjusted(Adjusted),
    /// Holds the policy that was replaced, and the new version.
    PolicySet(Arc<Policy>, u64),
    /// Holds the account that was replaced.
    AccountSet(Option<Arc<Account>>),
    Granted(Granted),
    /// Holds the counter's keys, and the override that was replaced.
    OverrideSet(Keys, Option<Override>),
    /// Holds the token that was issued or revoked.
    Token(Arc<IssuedToken>),
    /// Holds the ban that was made or lifted.
    Ban(Ban),
    /// Holds the serial of the erasure that is under way.
    Erasing(u64),
    /// The answer depends on what other nodes hold. Their shares are recalled, nothing else has
    /// changed, and the command is to be sent again shortly.
    Recalled,
    Rejected(Rejection),
}

/// The answer to a request, whether a node gave it alone or the ledger did. Every front end takes
/// its status, headers and body from this.
#[derive(Debug, Clone)]
pub struct Decision {
    /// The policy that the standings and the verdict refer to.
    pub policy: Arc<Policy>,
    /// The operation and the cost of each of the request's parts.
    pub parts: SmallVec<[(Arc<str>, u64); 1]>,
    pub accounts: Accounts,
    pub standings: Vec<Standing>,
    pub verdict: Verdict,
    /// The time that waits are counted from.
    pub now: Time,
    /// `None` if a node decided alone.
    pub place: Option<Place>,
}

impl Decision {
    pub fn new(
        policy: &Arc<Policy>,
        request: &ResolvedRequest,
        accounts: Accounts,
        standings: Vec<Standing>,
        verdict: Verdict,
        now: Time,
    ) -> Decision {
        let parts = request.parts().map(|it| (it.operation.clone(), it.cost));
        let mut decision = Decision {
            policy: policy.clone(),
            parts: parts.collect(),
            accounts,
            standings,
            verdict,
            now,
            place: None,
        };
        if let Some(first) = decision.replay() {
            decision.parts[0].1 = first.cost;
        }
        decision
    }

    pub fn account(&self, part: usize) -> Option<&Account> {
        self.accounts[part].as_deref()
    }

    pub fn refusal(&self) -> Option<Refusal> {
        match self.verdict {
            Verdict::Admitted(_) => None,
            Verdict::Refused(refusal) => Some(refusal),
        }
    }

    /// `None` unless the request was refused and waiting can help.
    pub fn retry_after_ms(&self) -> Option<u64> {
        let retry_at = self.refusal()?.retry_at?;
        Some(retry_at.since(self.now).clamp(1, MAX_COUNT))
    }

    /// The limit that a caller is told about, of those that `is_eligible`: the one that refused,
    /// else the advertised one with least left.
    pub fn shown(
        &self,
        is_eligible: impl Fn(&Limit, &Standing) -> bool,
    ) -> Option<(&Limit, &Standing)> {
        let refuses = |standing| self.refusal().is_some_and(|it| it.is_by(standing));
        let all = (self.standings.iter()).map(|it| (&self.policy.limits[it.limit], it));
        let eligible = all.filter(|(limit, standing)| {
            is_eligible(limit, standing) && (refuses(standing) || limit.advertise)
        });
        eligible.min_by_key(|(_, it)| (!refuses(it), it.level.remaining.unwrap_or(u64::MAX)))
    }

    pub fn replay(&self) -> Option<&Replay> {
        match &self.verdict {
            Verdict::Admitted(admission) => admission.replay.as_ref(),
            Verdict::Refused(_) => None,
        }
    }
}

/// Where and when in the log a command was decided.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Place {
    pub index: u64,
    pub offset: u32,
    pub at: Time,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    Admitted(Admission),
    Refused(Refusal),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Admission {
    pub delay_ms: u64,
    /// The reservation, and when it expires.
    pub reservation: Option<(ReservationId, Time)>,
    pub replay: Option<Replay>,
    /// Of a record, by quota.
    pub uncharged: Amounts,
}

impl Admission {
    pub fn after(delay_ms: u64) -> Admission {
        Admission {
            delay_ms,
            ..Admission::default()
        }
    }
}

/// What has become of the request that this one repeats.
#[derive(Debug, Clone, PartialEq)]
pub struct Replay {
    pub cost: u64,
    pub state: State,
    pub result: Option<Arc<str>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Refusal {
    /// A position in the policy's limits.
    pub limit: usize,
    /// The number of the request's part that it refused.
    pub part: usize,
    /// `None` when waiting cannot help.
    pub retry_at: Option<Time>,
}

impl Refusal {
    pub fn is_by(self, standing: &Standing) -> bool {
        (self.limit, self.part) == (standing.limit, standing.part)
    }
}

/// A reservation as a caller sees it.
#[derive(Debug, Clone, PartialEq)]
pub struct Settled {
    pub state: State,
    /// Held while it is open, and charged once it has ended.
    pub units: u64,
    pub expires_at: Option<Time>,
    pub amounts: Amounts,
    /// By quota.
    pub uncharged: Amounts,
}

/// A grant as a caller sees it.
#[derive(Debug, Clone)]
pub struct Granted {
    pub limit: Arc<str>,
    /// Those that the limit counts by.
    pub keys: Keys,
    pub grant: Grant,
    pub now: Time,
    /// The command had been carried out before.
    pub replayed: bool,
}

impl Granted {
    pub fn new(limit: &Limit, key: &Key, grant: &Grant, now: Time) -> Granted {
        Granted {
            limit: limit.name.clone(),
            keys: Keys::of_counter(limit, key),
            grant: grant.clone(),
            now,
            replayed: false,
        }
    }
}

/// One counter as a caller sees it.
#[derive(Debug, Clone)]
pub struct Usage {
    pub policy: Arc<Policy>,
    pub account: Option<Arc<Account>>,
    pub standing: Standing,
    /// A quota's open period.
    pub period: Option<PeriodUsage>,
    /// A quota's closed periods, newest first.
    pub history: Vec<PeriodUsage>,
    /// From when no period is missing there.
    pub history_from: Option<Time>,
    pub wallet: Option<Box<Wallet>>,
    pub now: Time,
}

#[derive(Debug)]
pub struct Adjusted {
    /// The units that were given back or added.
    pub units: u64,
    pub replayed: bool,
    pub usage: Usage,
}

/// Why a command could not be carried out. It has changed nothing, except that the estimate of
/// a reservation whose confirm does not fit will be charged when it expires.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Rejection {
    #[error("the policy has no operation {name:?}{}", hint(.closest))]
    UnknownOperation {
        name: String,
        closest: Option<String>,
    },
    #[error("the policy has no limit {name:?}{}", hint(.closest))]
    UnknownLimit {
        name: String,
        closest: Option<String>,
    },
    #[error("amounts: the policy has no amount {name:?}{}", hint(.closest))]
    UnknownAmount {
        name: String,
        closest: Option<String>,
    },
    #[error("plan: the policy has no plan {name:?}{}", hint(.closest))]
    UnknownPlan {
        name: String,
        closest: Option<String>,
    },
    #[error("the key {key:?} is missing, and the limit {limit:?} counts by it")]
    MissingKey { key: String, limit: Arc<str> },
    #[error("amounts.{amount}: missing, and the limit {limit:?} counts it")]
    MissingAmount { amount: Arc<str>, limit: Arc<str> },
    #[error("size is missing, and the limit {0:?} caps it")]
    MissingSize(Arc<str>),
    #[error(
        "the lockout {0:?} must learn how the attempt ended: use /v1/reserve (or --reserve), then confirm or release"
    )]
    ReservationRequired(Arc<str>),
    #[error(
        "idempotency_key: the operation has the lockout {0:?}, under which no attempt may be replayed"
    )]
    IdempotencyUnsupported(Arc<str>),
    #[error(
        "idempotency_key: already used for a request with another operation, cost or fingerprint, or with other amounts, or for another record"
    )]
    IdempotencyConflict,
    #[error("the limit {limit:?} {why}")]
    Unsuitable { limit: Arc<str>, why: &'static str },
    #[error("at: the time is in the future")]
    FutureTime,
    #[error("{field}: the limit {limit:?} keeps its periods only from {} on; see its `history`", .from.timestamp())]
    BehindHistory {
        field: &'static str,
        limit: Arc<str>,
        from: Time,
    },
    #[error(
        "the count of the limit {0:?} would pass {MAX_COUNT} (2^53 - 1); count in larger units"
    )]
    TooLarge(Arc<str>),
    #[error("expires_at: the time has passed")]
    AlreadyExpired,
    #[error("id: already used for a grant of other units, or to another counter")]
    GrantConflict,
    #[error("no such grant: it was never made, or it ended more than 400 days ago")]
    UnknownGrant,
    #[error("this counter of the limit {0:?} has as many grants as it may")]
    TooManyGrants(Arc<str>),
    #[error(
        "no such reservation: it was never made, or it ended more than 5 minutes ago, or expired more than an hour ago"
    )]
    UnknownReservation,
    #[error("the reservation has ended: it is {}", .0.name())]
    Ended(State),
    #[error(
        "units: the extra units do not fit the limit {0:?}; confirm fewer, such as the units reserved"
    )]
    DoesNotFit(Arc<str>),
    #[error("the limit {0:?} holds as many counters or bookings as it may; see max_keys")]
    LimitFull(Arc<str>),
    #[error("the cluster holds as much as it may; see max_records and max_bytes under [state]")]
    StateFull,
    #[error("this account holds its share of the counters of the limit {0:?}; see max_keys")]
    LimitShareUsed(Arc<str>),
    #[error(
        "this account holds its share of the cluster's state; see max_records and max_bytes under [state]"
    )]
    ShareUsed,

    #[error("the policy would drop the live counters of {}; apply it with force to accept that", list(.0))]
    WouldDrop(Vec<(Arc<str>, usize)>),
    #[error("the policy lacks {}; move those accounts first, or apply it with force", orphans(.0))]
    WouldOrphan(Vec<(Named, usize)>),
    #[error(
        "the policy changes how the key {0:?} is stored or shown, and bans go by it; lift those first, and make them again afterwards"
    )]
    WouldBreakBans(String),
    #[error("name: an issued token has this name; revoke it first, or pick another")]
    TokenExists,
    #[error("the cluster has as many issued tokens as it may; delete those that have expired")]
    TooManyTokens,
    #[error("no issued token has this name")]
    UnknownToken,
    #[error("no ban has just these keys")]
    UnknownBan,
    #[error("keys: bans already go by as many different sets of key names as they may")]
    TooManyBanShapes,
    #[error("the request has keys that are banned")]
    Banned,
    #[error("the account is being erased; try again in a moment")]
    Erasing,
    #[error("too many such changes are under way; try again in a moment")]
    Busy,
    /// The command was made from a policy or account that has changed since: make it again.
    #[error("the policy or account kept changing under this request")]
    Outdated,
}

fn hint(closest: &Option<String>) -> String {
    closest
        .as_ref()
        .map_or_else(String::new, |name| format!("; did you mean {name:?}?"))
}

fn list(limits: &[(Arc<str>, usize)]) -> String {
    let each = limits
        .iter()
        .map(|(name, count)| format!("{name} ({count})"));
    each.collect::<Vec<_>>().join(", ")
}

fn orphans(orphans: &[(Named, usize)]) -> String {
    let each = orphans.iter().map(|(named, count)| {
        let accounts = if *count == 1 { "account" } else { "accounts" };
        match named {
            Named::Plan(name) => format!("the plan {name:?} of {count} {accounts}"),
            Named::Limit(name) => format!("the limit {name:?}, overridden by {count} {accounts}"),
        }
    });
    each.collect::<Vec<_>>().join(", and ")
}
