//! When a quota raises an event. A lockout raises its own as a reservation ends.
//!
//! A quota's events go by its confirmed units. Each is raised once, and again only after use has been
//! back under its line, whatever took it there: a new period, a refund, a top-up or a higher limit.

use crate::ledger::state::counters::Announced;
use crate::ledger::{
    Calendar, Demand, Event, Key, Keys, Ledger, Level, News, Refusal, Spending, Time,
};

/// In format 1, stands in for the period of a `forever` quota in its note of what was announced.
const FOREVER_MS: u64 = 30 * 24 * 3_600_000;

impl Ledger {
    pub(super) fn watch_refusal(&mut self, demands: &[Demand], refusal: Refusal) {
        let refuses = |it: &&Demand| (it.index, it.part) == (refusal.limit, refusal.part);
        for demand in demands.iter().filter(refuses) {
            if demand.is_quota() && demand.is_watched() {
                let level = self.standing(demand, self.stamp.now).level;
                self.watch_quota(demand, level, level, true);
            }
        }
    }

    /// Announces what is new in a quota's level, which was `before` until a charge or a refusal.
    pub(super) fn watch_quota(
        &mut self,
        demand: &Demand,
        before: Level,
        level: Level,
        has_refused: bool,
    ) {
        let stored = self.announced(demand.index, &demand.key);
        if !self.format().goes_by_confirmed() {
            // Each threshold is announced once a period, by confirmed and reserved units together.
            let is_exhausted =
                level.remaining == Some(0) || has_refused && demand.amount <= level.used;
            let none = Announced {
                until: level.reset_at.unwrap_or(self.stamp.now.plus(FOREVER_MS)),
                ..Announced::default()
            };
            return self.announce(demand, level, is_exhausted, stored, stored.unwrap_or(none));
        }
        let (before, level) = (before.confirmed(), level.confirmed());
        let Some(left) = level.remaining else {
            return;
        };
        // Costs above 1 may never use the last unit, so it is enough that no operation fits.
        let least = demand.limit.least_cost;
        let is_exhausted = left == 0 || has_refused && left < least.min(demand.amount);
        let step = match level.used.saturating_sub(before.used) {
            0 => least,
            charged => least.min(charged),
        };
        let (warn_at, last) = (&demand.quota().warn_at, stored.unwrap_or_default());
        let standing = warn_at.iter().rfind(|at| before.has_passed(**at));
        let announced = Announced {
            until: Time::NEVER,
            percent: last.percent.min(standing.copied().unwrap_or(0)),
            is_exhausted: last.is_exhausted && before.remaining < Some(step),
        };
        self.announce(demand, level, is_exhausted, stored, announced);
    }

    /// Raises the events that `level` calls for and `announced` lacks, and notes them in place of
    /// what is `stored`.
    fn announce(
        &mut self,
        demand: &Demand,
        level: Level,
        is_exhausted: bool,
        stored: Option<Announced>,
        mut announced: Announced,
    ) {
        let (quota, Some(allowance)) = (demand.quota(), level.allowance) else {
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
        if stored != Some(announced) && !(is_quiet && stored.is_none()) {
            self.tables.change(demand.index, |table| {
                table.announced.insert(&demand.key, announced)
            });
        }
    }

    pub(super) fn announced(&self, limit: usize, key: &Key) -> Option<Announced> {
        let announced = self.tables[limit].announced.get(key);
        announced.filter(|it| self.stamp.now < it.until).copied()
    }

    pub(super) fn raise(&mut self, demand: &Demand, allowance: u64, news: News) -> bool {
        self.outbox.raise(Event {
            at: self.stamp.now,
            limit: demand.limit.name.clone(),
            keys: Keys::of_counter(demand.limit, &demand.key),
            allowance,
            news,
        })
    }
}
