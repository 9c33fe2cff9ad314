//! A limit: what it counts, by which keys, and how much of it is allowed.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::allowance::LimitValue;
use super::words::{Choices, DAY_MS};

/// The one placeholder of a scope.
pub const ACCOUNT_TYPE: &str = "{account_type}";

pub const ALGORITHMS: &Choices<Algorithm> = &[
    ("fixed", Algorithm::Fixed { align: false }),
    ("sliding", Algorithm::Sliding),
    ("token_bucket", Algorithm::TokenBucket { burst: None }),
];
pub const COUNTS: &Choices<Counts> = &[("requests", Counts::Requests), ("units", Counts::Units)];
pub const PERIODS: &Choices<Period> = &[
    ("day", Period::Day),
    ("week", Period::Week),
    ("month", Period::Month),
    ("year", Period::Year),
    ("forever", Period::Forever),
];
pub const DELAYS: &Choices<bool> = &[("refuse", false), ("delay", true)];
pub const OVERAGES: &Choices<Overage> = &[
    ("refuse", Overage::Refuse),
    ("record", Overage::Record),
    ("cap", Overage::Cap),
];
/// Ten years, with the most leap days that they can hold.
pub const MAX_WINDOW_MS: u64 = 3653 * DAY_MS;

#[derive(Debug, Clone, PartialEq)]
pub struct Limit {
    pub name: Arc<str>,
    pub kind: Kind,
    pub allowance: LimitValue,
    /// The amount that it counts as its units, in the place of a request's cost.
    pub amount: Option<Arc<str>>,
    /// A request may state its value, and a rate's window.
    pub from_request: bool,
    /// The keys whose values pick a counter. With none, there is one counter.
    pub per: Vec<String>,
    pub optional: bool,
    pub shadow: bool,
    pub advertise: bool,
    /// A label for callers, which may hold `{account_type}`.
    pub scope: String,
    /// The HTTP status of a refusal, with the kind's default filled in.
    pub status: u16,
    pub max_keys: u64,
    /// The least that any operation asks of it by default, and at least 1.
    pub least_cost: u64,
    /// Of a shared rate that some operation has beside nothing that only the ledger decides: the least
    /// and the largest number, other than 0, that the limit or a plan gives one seat.
    pub local_allowances: Option<(u64, u64)>,
    /// The `[errors]` table that it names.
    pub(in crate::policy) error: Option<String>,
}

impl Limit {
    pub fn counts(&self) -> Counts {
        match &self.kind {
            Kind::Rate(Rate { counts, .. }) | Kind::Quota(Quota { counts, .. }) => *counts,
            Kind::Concurrency | Kind::Lockout(_) | Kind::Size => Counts::Requests,
        }
    }

    pub fn quota(&self) -> Option<&Quota> {
        match &self.kind {
            Kind::Quota(quota) => Some(quota),
            _ => None,
        }
    }

    /// The size of its token bucket, if that is not the allowance.
    pub fn burst(&self) -> Option<u64> {
        match self.kind {
            Kind::Rate(Rate {
                algorithm: Algorithm::TokenBucket { burst },
                ..
            }) => burst,
            _ => None,
        }
    }

    pub fn scope_for(&self, account_type: &str) -> Cow<'_, str> {
        if self.scope.contains(ACCOUNT_TYPE) {
            Cow::Owned(self.scope.replace(ACCOUNT_TYPE, account_type))
        } else {
            Cow::Borrowed(&self.scope)
        }
    }

    /// The template that this limit's refusals use, if the policy has it.
    pub(in crate::policy) fn error_name(&self) -> &str {
        self.error.as_deref().unwrap_or(self.kind.name())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    Size,
    Lockout(Lockout),
    Rate(Rate),
    Concurrency,
    Quota(Quota),
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Kind::Size => "size",
            Kind::Lockout(_) => "lockout",
            Kind::Rate(_) => "rate",
            Kind::Concurrency => "concurrency",
            Kind::Quota(_) => "quota",
        }
    }

    /// Its place in the order in which an operation's limits are decided.
    pub(in crate::policy) fn rank(&self) -> u8 {
        match self {
            Kind::Size => 0,
            Kind::Lockout(_) => 1,
            Kind::Rate(_) => 2,
            Kind::Concurrency => 3,
            Kind::Quota(_) => 4,
        }
    }

    pub(in crate::policy) fn default_status(&self) -> u16 {
        match self {
            Kind::Size => 413,
            Kind::Quota(quota) if quota.period == Period::Forever => 403,
            Kind::Rate(_) | Kind::Quota(_) | Kind::Concurrency | Kind::Lockout(_) => 429,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rate {
    pub window_ms: u64,
    pub algorithm: Algorithm,
    pub counts: Counts,
    pub shared: bool,
    /// How long an admission may be put off: 0 for `on_exceed = "refuse"`, `u64::MAX` for `forever`.
    pub max_delay_ms: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Algorithm {
    Fixed {
        align: bool,
    },
    Sliding,
    /// With no `burst`, the bucket holds the allowance.
    TokenBucket {
        burst: Option<u64>,
    },
}

impl Algorithm {
    pub(in crate::policy) fn name(self) -> &'static str {
        match self {
            Algorithm::Fixed { .. } => "fixed",
            Algorithm::Sliding => "sliding",
            Algorithm::TokenBucket { .. } => "token_bucket",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Counts {
    Requests,
    Units,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Quota {
    pub period: Period,
    /// An IANA name, or `None` for UTC.
    pub time_zone: Option<Arc<str>>,
    pub counts: Counts,
    /// `None` if the text leaves it to the default, which differs between formats.
    pub overage: Option<Overage>,
    pub rollover: Option<Rollover>,
    /// How many closed periods are kept, if the text says.
    pub history: Option<u32>,
    /// Percentages, ascending.
    pub warn_at: Vec<u32>,
}

/// What becomes of the units of a confirm that do not fit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Overage {
    Record,
    Refuse,
    /// They are not charged.
    Cap,
}

/// What is left of a period's allowance becomes a grant.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rollover {
    pub max: u64,
    /// How many more it lasts.
    pub periods: u32,
}

/// The ledger stores it, so the order is part of the format.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Period {
    Day,
    Week,
    Month,
    Year,
    Forever,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Lockout {
    pub lock_ms: u64,
    pub window_ms: u64,
    /// `None` if the text leaves it to the default, which depends on the keys.
    pub clear_on_confirm: Option<bool>,
}
