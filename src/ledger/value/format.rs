//! The formats, and the rules that differ between them. `ledger/format/` has their bytes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::policy::{Limit, Overage, Policy, Quota};

/// A version of what is stored and sent, and of what applying it computes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Format(pub u32);

impl Format {
    pub const ONE: Format = Format(1);
    pub const TWO: Format = Format(2);
    pub const NEWEST: Format = Format::TWO;

    pub fn is_known(self) -> bool {
        (Format::ONE..=Format::NEWEST).contains(&self)
    }

    /// The oldest format whose builds all read this policy.
    pub fn needed_by(policy: &Policy) -> Format {
        let is_new_quota = |it: &Quota| {
            it.history.is_some() || it.rollover.is_some() || it.overage == Some(Overage::Cap)
        };
        let is_new = |it: &Limit| it.quota().is_some_and(is_new_quota);
        let planned = policy.plans.values().flat_map(|plan| plan.values());
        let mut values = policy.limits.iter().map(|it| &it.allowance).chain(planned);
        match policy.limits.iter().any(is_new)
            || values.any(|it| it.by_key().is_some())
            || policy.names_metering
            || policy.stated_journal.is_some()
            || policy.stated_max_bytes.is_some()
        {
            true => Format::TWO,
            false => Format::ONE,
        }
    }
}

/// The rules that have changed, each with what held before.
impl Format {
    /// Before: only if the policy said so.
    pub fn records_overage(self, quota: &Quota) -> bool {
        (quota.overage).map_or(self.records_overage_by_default(), |it| {
            it != Overage::Refuse
        })
    }

    pub fn records_overage_by_default(self) -> bool {
        self >= Format::TWO
    }

    /// No rate refuses a confirm, any expired reservation takes one for an hour, a refused one still
    /// costs its estimate, and an estimate of 0 needs room. Before, such work went uncharged.
    pub fn charges_all_work(self) -> bool {
        self >= Format::TWO
    }

    /// Before: a rate of units kept what was released or expired, and counted a repeat again. The
    /// key of a top-up or a refund lasted a day.
    pub fn charges_only_work(self) -> bool {
        self >= Format::TWO
    }

    /// Nodes have standing shares of every rate. Before, they borrowed parts of short fixed windows.
    pub fn lends_shares(self) -> bool {
        self >= Format::TWO
    }

    /// Before: any success cleared the strikes, also those against an address.
    pub fn keeps_strangers_strikes(self) -> bool {
        self >= Format::TWO
    }

    /// Events, and the wait for a quota, go by confirmed units. Before, reserved ones counted alike.
    pub fn goes_by_confirmed(self) -> bool {
        self >= Format::TWO
    }

    /// History reaches back by time, and a counter knows its account. Before, it had 13 periods.
    pub fn keeps_whole_history(self) -> bool {
        self >= Format::TWO
    }

    /// Open windows and periods follow an edit, and one that would harm accounts or counts is
    /// refused. Before, they kept their ends, which only an account's calendar moved, and only on.
    pub fn follows_edits(self) -> bool {
        self >= Format::TWO
    }

    /// The state is capped in bytes too, an account has a share of each cap, and an admin has room.
    /// Before, records went to whoever came first.
    pub fn shares_room(self) -> bool {
        self >= Format::TWO
    }

    /// Before: a reset read every reservation, and a policy of any length was one entry.
    pub fn bounds_work(self) -> bool {
        self >= Format::TWO
    }

    /// Before: the key of a client's own retries was like any other.
    pub fn knows_retry_keys(self) -> bool {
        self >= Format::TWO
    }

    /// Before: no member could be asked what it had refused.
    pub fn lists_refusals(self) -> bool {
        self >= Format::TWO
    }

    /// Amounts, records, growing holds, grants, overrides, scheduled changes and the journal. Before,
    /// there were none, and a quota's count stopped at the largest where it is now refused.
    pub fn meters(self) -> bool {
        self >= Format::TWO
    }

    /// Issued tokens, bans, erasure, the audit trail and the policy's versions. Before, there were none.
    pub fn audits(self) -> bool {
        self >= Format::TWO
    }

    /// Before: cluster time never went back.
    pub fn undoes_leaps(self) -> bool {
        self >= Format::TWO
    }
}

/// An empty log is of format 1, since a build that knows no other may have begun it.
impl Default for Format {
    fn default() -> Format {
        Format::ONE
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
