//! Edits of windows and calendars, and how they reach the counters.
//!
//! An edit may concern millions of counters, so it is only written down, with its time and the
//! setting that it replaced. A counter follows the edits that it has missed whenever it is read,
//! which gives what following each at its time would have, and keeps the result when it is written.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::books::Owner;
use super::counter::{Counter, NewCalendar, Span, Stored};
use super::table::{Record, View};
use super::{Account, Calendar, Demand, Key, Ledger, Rules, Time};
use crate::policy::{ACCOUNT_KEY, Kind, Limit, Period};

/// A counter that misses more edits than this follows only the latest.
const MAX_EDITS: usize = 64;

/// By then every period that was open at an account's edit has ended, however it was stretched.
const KEEP_BILLING_MS: u64 = 800 * 24 * 3_600_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Edit<T> {
    /// Orders it among all edits of limits and accounts.
    revision: u64,
    at: Time,
    before: T,
}

/// Oldest first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Edits<T>(Vec<Edit<T>>);

impl<T> Default for Edits<T> {
    fn default() -> Self {
        Edits(Vec::new())
    }
}

impl<T> Edits<T> {
    pub fn push(&mut self, revision: u64, at: Time, before: T) {
        self.0.drain(..self.0.len().saturating_sub(MAX_EDITS - 1));
        self.0.push(Edit {
            revision,
            at,
            before,
        });
    }

    pub fn change_times(&mut self, change: impl Fn(Time) -> Time) {
        self.0.iter_mut().for_each(|edit| edit.at = change(edit.at));
    }

    fn last_revision(&self) -> u64 {
        self.0.last().map_or(0, |edit| edit.revision)
    }

    /// The setting that was in force just before `revision`, if it has been edited since.
    fn before(&self, revision: u64) -> Option<&T> {
        let first = self.0.iter().find(|edit| edit.revision >= revision);
        first.map(|edit| &edit.before)
    }
}

/// What a limit says about when its counts end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Timing {
    Rate(Span),
    Quota(Period, Option<Arc<str>>),
    Lockout { window_ms: u64, lock_ms: u64 },
    None,
}

impl Timing {
    pub fn of(limit: &Limit) -> Timing {
        match &limit.kind {
            Kind::Rate(rate) => Timing::Rate(Span::of(rate)),
            Kind::Quota(quota) => Timing::Quota(quota.period, quota.time_zone.clone()),
            Kind::Lockout(lockout) => Timing::Lockout {
                window_ms: lockout.window_ms,
                lock_ms: lockout.lock_ms,
            },
            Kind::Concurrency | Kind::Size => Timing::None,
        }
    }
}

/// What an account says about that.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Billing {
    time_zone: Option<String>,
    day: Option<i8>,
}

impl Billing {
    pub fn of(account: Option<&Account>) -> Billing {
        account.map_or_else(Billing::default, |account| Billing {
            time_zone: account.time_zone.clone(),
            day: account.billing_day,
        })
    }
}

impl Record for Edits<Billing> {
    fn due(&self) -> Time {
        self.0
            .last()
            .map_or(Time(0), |edit| edit.at.plus(KEEP_BILLING_MS))
    }
}

/// What it takes to read one limit's counters, borrowed from the ledger or from a frozen view of it.
pub(super) struct Reader<'a> {
    pub rules: &'a Rules,
    pub index: usize,
    pub edits: &'a Edits<Timing>,
    pub owners: &'a View<Key, Owner>,
    pub accounts: &'a View<Arc<str>, Arc<Account>>,
    /// `None` while it is empty.
    pub billing: Option<&'a View<Arc<str>, Edits<Billing>>>,
}

impl<'a> Reader<'a> {
    fn limit(&self) -> &'a Limit {
        &self.rules.policy.limits[self.index]
    }

    fn account_id<'k>(&self, key: &'k Key) -> Option<&'k str>
    where
        'a: 'k,
    {
        match self.limit().per.iter().position(|name| name == ACCOUNT_KEY) {
            Some(position) => key.parts().nth(position),
            None => self.owners.get(key).map(|owner| &*owner.0),
        }
    }

    /// The account whose plan and calendar a counter goes by.
    pub fn account(&self, key: &Key) -> Option<&'a Arc<Account>> {
        self.accounts.get(self.account_id(key)?)
    }

    /// The counter as it is after the edits that it has missed, if there are any.
    fn revised(&self, key: &Key, stored: &Stored) -> Option<Counter> {
        let billing = self
            .billing
            .filter(|_| matches!(stored.counter, Counter::Quota(_)));
        let billing = billing.and_then(|all| all.get(self.account_id(key)?));
        let last = self
            .edits
            .last_revision()
            .max(billing.map_or(0, Edits::last_revision));
        if last <= stored.revision {
            return None;
        }
        let mut counter = stored.counter.clone();
        if let Counter::Quota(periods) = &mut counter {
            let edits = self.new_calendars(key, billing);
            let missed = edits.partition_point(|edit| edit.revision <= stored.revision);
            (missed..edits.len()).for_each(|next| periods.follow(&edits[next], &edits[..next]));
        } else {
            self.retime(&mut counter, stored.revision);
        }
        Some(counter)
    }

    pub fn read<'c>(&self, key: &Key, stored: &'c Stored) -> Cow<'c, Counter> {
        (self.revised(key, stored)).map_or(Cow::Borrowed(&stored.counter), Cow::Owned)
    }

    /// Lets `change` at a counter that has followed every edit up to `revision`, the latest.
    pub fn edit<R>(
        &self,
        key: &Key,
        slot: &mut Option<Stored>,
        revision: u64,
        change: impl FnOnce(&mut Option<Counter>) -> R,
    ) -> R {
        let current = |stored: Stored| self.revised(key, &stored).unwrap_or(stored.counter);
        let mut counter = slot.take().map(current);
        let result = change(&mut counter);
        *slot = counter.map(|counter| Stored { counter, revision });
        result
    }

    fn retime(&self, counter: &mut Counter, revision: u64) {
        let (edits, present) = (&self.edits.0, Timing::of(self.limit()));
        let after = |index: usize| edits.get(index + 1).map_or(&present, |next| &next.before);
        let mut next = edits.partition_point(|edit| edit.revision <= revision);
        while let Some(Edit { at, before, .. }) = edits.get(next) {
            // Edits that were undone before the counter saw them leave no trace in it.
            if let Some(undoing) = (next..edits.len()).rfind(|index| after(*index) == before) {
                next = undoing + 1;
                continue;
            }
            match (&mut *counter, before, after(next)) {
                (Counter::Window(it), Timing::Rate(old), Timing::Rate(new)) => {
                    it.retime(*at, *old, *new);
                }
                (Counter::Sliding(it), Timing::Rate(old), Timing::Rate(new)) => {
                    it.retime(*at, old.window_ms, new.window_ms);
                }
                (Counter::Bucket(it), Timing::Rate(old), Timing::Rate(new)) => {
                    it.retime(*at, old.window_ms, new.window_ms);
                }
                (
                    Counter::Lockout(it),
                    &Timing::Lockout { window_ms, lock_ms },
                    &Timing::Lockout {
                        window_ms: new_window_ms,
                        lock_ms: new_lock_ms,
                    },
                ) => it.retime(*at, (window_ms, lock_ms), (new_window_ms, new_lock_ms)),
                _ => unreachable!("a limit's counters are dropped when its kind changes"),
            }
            next += 1;
        }
    }

    /// The edits of a quota and of a counter's account that changed its calendar, in order.
    fn new_calendars(&self, key: &Key, billing: Option<&Edits<Billing>>) -> Vec<NewCalendar> {
        let timing = Timing::of(self.limit());
        let own = Billing::of(self.account(key).map(Arc::as_ref));
        let calendar_before = |revision| {
            let Timing::Quota(period, zone) = self.edits.before(revision).unwrap_or(&timing) else {
                unreachable!("a limit's counters are dropped when its kind changes");
            };
            let own = billing.and_then(|it| it.before(revision)).unwrap_or(&own);
            let own = (own.time_zone.as_deref(), own.day);
            Calendar::of(&self.rules.zones, (*period, zone.as_deref()), own)
        };
        let of_account = billing
            .iter()
            .flat_map(|it| &it.0)
            .map(|it| (it.revision, it.at));
        let of_limit = self.edits.0.iter().map(|it| (it.revision, it.at));
        let edits = of_limit
            .chain(of_account)
            .map(|(revision, at)| NewCalendar {
                revision,
                at,
                before: calendar_before(revision),
                after: calendar_before(revision + 1),
            });
        let mut edits: Vec<_> = edits.filter(|edit| edit.before != edit.after).collect();
        edits.sort_by_key(|edit| edit.revision);
        edits
    }
}

impl Ledger {
    pub(super) fn reader(&self, index: usize) -> Reader<'_> {
        let book = &self.books.all()[index];
        Reader {
            rules: &self.rules,
            index,
            edits: &book.cover.edits,
            owners: book.owners.view(),
            accounts: self.accounts.view(),
            billing: (self.billing.len() > 0).then(|| self.billing.view()),
        }
    }

    pub fn counter(&self, demand: &Demand) -> Option<Cow<'_, Counter>> {
        let stored = self.books.all()[demand.index].counters.get(&demand.key)?;
        Some(self.read_counter(demand, stored))
    }

    /// For a counter that is kept outside the ledger.
    pub fn read_counter<'c>(&self, demand: &Demand, stored: &'c Stored) -> Cow<'c, Counter> {
        self.reader(demand.index).read(&demand.key, stored)
    }

    /// The same, to change it.
    pub fn edit_private<R>(
        &self,
        index: usize,
        key: &Key,
        slot: &mut Option<Stored>,
        change: impl FnOnce(&mut Option<Counter>) -> R,
    ) -> R {
        self.reader(index).edit(key, slot, self.revision, change)
    }

    pub(super) fn edit_counter<R>(
        &mut self,
        index: usize,
        key: &Key,
        change: impl FnOnce(&mut Option<Counter>) -> R,
    ) -> R {
        self.books.change(index, |book| {
            let reader = Reader {
                rules: &self.rules,
                index,
                edits: &book.cover.edits,
                owners: book.owners.view(),
                accounts: self.accounts.view(),
                billing: (self.billing.len() > 0).then(|| self.billing.view()),
            };
            let before = book.counters.len();
            let result =
                (book.counters).edit(key, |slot| reader.edit(key, slot, self.revision, change));
            if book.counters.len() < before {
                book.forget(key);
            }
            result
        })
    }

    /// Frees the counters that were due by `now`, as far as `budget` goes. One that an edit has
    /// given more time stays.
    pub(super) fn sweep_counters(&mut self, now: Time, budget: &mut usize) {
        let rules = self.rules.clone();
        for (index, limit) in rules.policy.limits.iter().enumerate() {
            let is_quota =
                matches!(limit.kind, Kind::Quota(_)) && rules.format.keeps_whole_history();
            let may_stay = is_quota || self.books.all()[index].cover.edits.last_revision() > 0;
            while *budget > 0
                && let Some(key) = self.books.all()[index].counters.first_due(now).cloned()
            {
                *budget -= 1;
                if may_stay {
                    let demand = Demand::new(&rules, index, key.clone(), None, 0);
                    self.edit_counter(index, &key, |slot| {
                        if let Some(Counter::Quota(periods)) = slot {
                            periods.renew(&demand, now);
                        }
                    });
                }
                self.books.change(index, |book| {
                    if book
                        .counters
                        .edit(&key, |slot| slot.take_if(|it| it.due() <= now))
                        .is_some()
                    {
                        book.forget(&key);
                    }
                });
            }
        }
        for index in 0..rules.policy.limits.len() {
            self.books
                .change(index, |book| book.announced.sweep(now, budget));
        }
    }
}
