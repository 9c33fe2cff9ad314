//! When a quota or a lockout raises an event. Without `[notify]`, and in shadow, none does.

use serde::{Deserialize, Serialize};

use super::outbox::{Event, News, Spending};
use super::table::Record;
use super::{Calendar, Claim, Key, Keys, Ledger, Level, Time};
use crate::policy::Kind;

/// Stands in for the period of a `forever` quota, so that its record does not outlive its counter
/// for good.
const FOREVER_MS: u64 = 30 * 24 * 3_600_000;

/// What has been announced of one counter's open period.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Announced {
    until: Time,
    /// The highest `warn_at`.
    percent: u32,
    is_exhausted: bool,
}

impl Record for Announced {
    fn due(&self) -> Time {
        self.until
    }
}

impl Ledger {
    pub(super) fn watches(&self, claim: &Claim) -> bool {
        self.policy.notify.is_some() && !claim.limit.shadow && !claim.dry_run
    }

    /// Announces what is new in a quota's level, after a charge or a refusal by it.
    pub(super) fn watch_quota(&mut self, claim: &Claim, level: Level, has_refused: bool) {
        let (Kind::Quota(quota), Some(allowance)) = (&claim.limit.kind, level.allowance) else {
            return;
        };
        // Costs above 1 may never use the last unit. But a cost beyond all that was used says
        // nothing about the quota.
        let is_exhausted = level.used >= allowance || has_refused && claim.amount <= level.used;
        let passed = quota.warn_at.iter().filter(|at| level.has_passed(**at));
        if level.used == 0 || !is_exhausted && passed.clone().next().is_none() {
            return;
        }

        let (before, now) = (self.announced(claim.index, &claim.key), self.stamp.now);
        let mut announced = before.unwrap_or(Announced {
            until: level.reset_at.unwrap_or(now.plus(FOREVER_MS)),
            ..Announced::default()
        });
        let spending = || Spending {
            used: level.used,
            reset_at: level.reset_at.map(|at| {
                let zone = Calendar::new(quota, claim.account).zone;
                (at, zone.to_offset(at.timestamp()).seconds())
            }),
        };
        // What a full outbox drops is raised again by a later request.
        for &percent in passed {
            if percent > announced.percent
                && self.raise(claim, allowance, News::Warning(percent, spending()))
            {
                announced.percent = percent;
            }
        }
        if is_exhausted && !announced.is_exhausted {
            announced.is_exhausted = self.raise(claim, allowance, News::Exhausted(spending()));
        }
        if before != Some(announced) {
            (self.books).change_announced(claim.index, |all| all.insert(&claim.key, announced));
        }
    }

    fn announced(&self, limit: usize, key: &Key) -> Option<Announced> {
        let announced = self.books.all()[limit].announced.get(key);
        announced.filter(|it| self.stamp.now < it.until).copied()
    }

    /// A period that runs on is still the same period.
    pub(super) fn prolong_announced(&mut self, limit: usize, key: &Key, until: Time) {
        if let Some(announced) = self.announced(limit, key) {
            let announced = Announced { until, ..announced };
            (self.books).change_announced(limit, |all| all.insert(key, announced));
        }
    }

    pub(super) fn announce_lock(&mut self, claim: &Claim, until: Time) {
        let allowance = claim.allowance.unwrap_or_default();
        self.raise(claim, allowance, News::Locked { until });
    }

    fn raise(&mut self, claim: &Claim, allowance: u64, news: News) -> bool {
        let names = claim.limit.per.iter().map(String::as_str);
        self.outbox.raise(Event {
            at: self.stamp.now,
            limit: claim.limit.name.clone(),
            keys: Keys::new(names.zip(claim.key.parts()), Vec::new()),
            allowance,
            news,
        })
    }
}
