//! When a quota or a lockout raises an event. Without `[notify]`, and in shadow, none does.

use serde::{Deserialize, Serialize};

use super::outbox::{Event, News, Spending};
use super::table::Record;
use super::{Calendar, Claim, CounterId, Keys, Ledger, Level, Time};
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
        // Costs above 1 may never use the last unit. But a cost that is out of all proportion says
        // nothing about the quota.
        let is_exhausted = level.used >= allowance || has_refused && level.used > allowance / 2;
        let passed = quota.warn_at.iter().filter(|at| level.has_passed(**at));
        if level.used == 0 || !is_exhausted && passed.clone().next().is_none() {
            return;
        }

        let (id, now) = (self.counter_id(claim), self.stamp.now);
        let before = self.announced.get(&id).filter(|it| now < it.until).copied();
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
        for &percent in passed {
            if percent > announced.percent {
                announced.percent = percent;
                self.raise(claim, allowance, News::Warning(percent, spending()));
            }
        }
        if is_exhausted && !announced.is_exhausted {
            announced.is_exhausted = true;
            self.raise(claim, allowance, News::Exhausted(spending()));
        }
        if before != Some(announced) {
            self.announced.insert(&id, announced);
        }
    }

    /// A period that runs on is still the same period.
    pub(super) fn prolong_announced(&mut self, id: &CounterId, until: Time) {
        let now = self.stamp.now;
        if let Some(announced) = self.announced.get(id).filter(|it| now < it.until) {
            let announced = Announced {
                until,
                ..*announced
            };
            self.announced.insert(id, announced);
        }
    }

    pub(super) fn announce_lock(&mut self, claim: &Claim, until: Time) {
        let allowance = claim.allowance.unwrap_or_default();
        self.raise(claim, allowance, News::Locked { until });
    }

    fn raise(&mut self, claim: &Claim, allowance: u64, news: News) {
        let names = claim.limit.per.iter().map(String::as_str);
        self.outbox.raise(Event {
            at: self.stamp.now,
            limit: claim.limit.name.clone(),
            keys: Keys::new(names.zip(claim.key.parts()), Vec::new()),
            allowance,
            news,
        });
    }
}
