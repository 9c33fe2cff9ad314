//! When a quota or a lockout raises an event. Without `[notify]`, and in shadow, none does.
//!
//! A quota's events go by its confirmed units. Each is raised once, and again only after use has been
//! back under its line, whatever took it there: a new period, a refund, a top-up or a higher limit.

use serde::{Deserialize, Serialize};

use super::outbox::{Event, News, Spending};
use super::table::Record;
use super::{Calendar, Demand, Key, Keys, Ledger, Level, Time};
use crate::policy::Kind;

/// What has been announced of one counter.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Announced {
    /// [`Time::NEVER`] for as long as the counter lives. Format 1 has the period's end.
    pub until: Time,
    /// The highest `warn_at`.
    pub percent: u32,
    pub is_exhausted: bool,
}

impl Record for Announced {
    fn due(&self) -> Time {
        self.until
    }

    fn is_void(&self) -> bool {
        self.until == Time::NEVER && self.percent == 0 && !self.is_exhausted
    }
}

impl Ledger {
    pub(super) fn watches(&self, demand: &Demand) -> bool {
        self.policy().notify.is_some() && !demand.limit.shadow && !demand.dry_run
    }

    /// Announces what is new in a quota's level, which was `before` until a charge or a refusal.
    pub(super) fn watch_quota(
        &mut self,
        demand: &Demand,
        before: Level,
        level: Level,
        has_refused: bool,
    ) {
        if !self.format().goes_by_confirmed() {
            return self.watch_quota_v1(demand, level, has_refused);
        }
        let (before, level) = (before.confirmed(), level.confirmed());
        let (Kind::Quota(quota), Some(left)) = (&demand.limit.kind, level.remaining) else {
            return;
        };
        // Costs above 1 may never use the last unit, so it is enough that no operation fits.
        let least = demand.limit.least_cost;
        let is_exhausted = left == 0 || has_refused && left < least.min(demand.amount);
        let step = match level.used.saturating_sub(before.used) {
            0 => least,
            charged => least.min(charged),
        };
        let stored = self
            .announced(demand.index, &demand.key)
            .unwrap_or_default();
        let standing = quota.warn_at.iter().rfind(|at| before.has_passed(**at));
        let announced = Announced {
            until: Time::NEVER,
            percent: stored.percent.min(standing.copied().unwrap_or(0)),
            is_exhausted: stored.is_exhausted && before.remaining < Some(step),
        };
        self.announce_quota(demand, level, is_exhausted, announced);
    }

    /// Raises the events that `level` calls for and `announced` lacks, and keeps a note of them.
    pub(super) fn announce_quota(
        &mut self,
        demand: &Demand,
        level: Level,
        is_exhausted: bool,
        mut announced: Announced,
    ) {
        let (Kind::Quota(quota), Some(allowance)) = (&demand.limit.kind, level.allowance) else {
            return;
        };
        let is_exhausted = is_exhausted && level.used > 0;
        let passed = quota.warn_at.iter().filter(|at| level.has_passed(**at));
        let is_quiet = !is_exhausted && passed.clone().next().is_none();
        let spending = || Spending {
            used: level.used,
            reset_at: level.reset_at.map(|at| {
                let zone = Calendar::new(&demand.rules.zones, quota, demand.account).zone;
                (at, zone.to_offset(at.timestamp()).seconds())
            }),
        };
        // What a full outbox drops is raised again by a later request.
        for &percent in passed {
            if percent > announced.percent
                && self.raise(demand, allowance, News::Warning(percent, spending()))
            {
                announced.percent = percent;
            }
        }
        if is_exhausted && !announced.is_exhausted {
            announced.is_exhausted = self.raise(demand, allowance, News::Exhausted(spending()));
        }
        let stored = self.announced(demand.index, &demand.key);
        if stored != Some(announced) && !(is_quiet && stored.is_none()) {
            (self.books).change(demand.index, |book| {
                book.announced.insert(&demand.key, announced)
            });
        }
    }

    pub(super) fn announced(&self, limit: usize, key: &Key) -> Option<Announced> {
        let announced = self.books.all()[limit].announced.get(key);
        announced.filter(|it| self.stamp.now < it.until).copied()
    }

    pub(super) fn announce_lock(&mut self, demand: &Demand, until: Time) {
        let allowance = demand.allowance.unwrap_or_default();
        self.raise(demand, allowance, News::Locked { until });
    }

    fn raise(&mut self, demand: &Demand, allowance: u64, news: News) -> bool {
        let names = demand.limit.per.iter().map(String::as_str);
        self.outbox.raise(Event {
            at: self.stamp.now,
            limit: demand.limit.name.clone(),
            keys: Keys::new(names.zip(demand.key.parts()), Vec::new()),
            allowance,
            news,
        })
    }
}
