//! Those of format 1's rules that are more than a branch.

use std::mem;
use std::sync::Arc;

use crate::ledger::counter::Counter;
use crate::ledger::watch::Announced;
use crate::ledger::{Calendar, Demand, Key, Ledger, Level, Time};
use crate::policy::{ACCOUNT_KEY, Kind, Limit, Period};

/// Stands in for the period of a `forever` quota in its note of what was announced.
const FOREVER_MS: u64 = 30 * 24 * 3_600_000;

/// Whether counters of the same kind and keys outlive a change of their limit.
pub fn keeps_counts(before: &Limit, after: &Limit) -> bool {
    let is_forever =
        |it: &Limit| matches!(&it.kind, Kind::Quota(it) if it.period == Period::Forever);
    !is_forever(before) || is_forever(after)
}

impl Ledger {
    /// Announces each threshold once a period, by confirmed and reserved units together.
    pub(in crate::ledger) fn watch_quota_v1(
        &mut self,
        demand: &Demand,
        level: Level,
        has_refused: bool,
    ) {
        let is_exhausted = level.remaining == Some(0) || has_refused && demand.amount <= level.used;
        let until = level.reset_at.unwrap_or(self.stamp.now.plus(FOREVER_MS));
        let announced = self
            .announced(demand.index, &demand.key)
            .unwrap_or(Announced {
                until,
                ..Announced::default()
            });
        self.announce_quota(demand, level, is_exhausted, announced);
    }

    /// Runs the open periods of accounts with a new zone or billing day on to the first new boundary
    /// at or past their ends, once a batch.
    pub(in crate::ledger) fn follow_new_calendars_v1(&mut self) {
        if self.new_calendars.is_empty() {
            return;
        }
        let ids = mem::take(&mut self.new_calendars);
        let (rules, now) = (self.rules.clone(), self.stamp.now);
        for (index, limit) in rules.policy.limits.iter().enumerate() {
            let position = limit.per.iter().position(|name| name == ACCOUNT_KEY);
            let (Kind::Quota(quota), Some(position)) = (&limit.kind, position) else {
                continue;
            };
            let owner = |key: &Key| ids.get(key.parts().nth(position)?);
            let keys: Vec<Key> = if limit.per.len() == 1 {
                ids.iter().map(|id| Key::from_iter([id])).collect()
            } else {
                let keys = self.books.all()[index]
                    .counters
                    .view()
                    .iter()
                    .map(|(key, _)| key);
                keys.filter(|key| owner(key).is_some()).cloned().collect()
            };
            for key in keys {
                let account = owner(&key).and_then(|id| self.account(id));
                let calendar = Calendar::new(&rules.zones, quota, account.map(Arc::as_ref));
                let end = self.edit_counter(index, &key, |counter| run_on(counter, &calendar, now));
                if let Some((until, announced)) = end.zip(self.announced(index, &key)) {
                    let announced = Announced { until, ..announced };
                    (self.books).change(index, |book| book.announced.insert(&key, announced));
                }
            }
        }
    }
}

fn run_on(counter: &mut Option<Counter>, calendar: &Calendar, now: Time) -> Option<Time> {
    let Some(Counter::Quota(periods)) = counter else {
        return None;
    };
    periods.0.change(|tabs| {
        let tab = tabs.list.last_mut();
        let tab = tab.filter(|tab| now < tab.end && tab.end != Time::NEVER)?;
        let end = match calendar.bounds(tab.end) {
            (start, _) if start == tab.end => start,
            (_, Time::NEVER) => return None,
            (_, end) => end,
        };
        tab.end = end;
        let until = end.plus(13 * Calendar::longest_ms(calendar.period));
        tabs.keep_until = tabs.keep_until.max(until);
        Some(end)
    })
}
