//! Edits of windows and calendars, and how they reach the counters.
//!
//! An edit may concern millions of counters, so it is only written down, with its time and the
//! setting that it replaced. A counter follows the edits that it has missed whenever it is read,
//! which gives what following each at its time would have, and keeps the result when it is written.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ledger::counter::{Counter, NewCalendar, Span};
use crate::ledger::demand::SAME_KIND;
use crate::ledger::table::Record;
use crate::ledger::{Account, Calendar, Size, Time, Zones};
use crate::policy::{Kind, Limit, Period};

/// A counter that misses more edits than this follows only the latest.
const MAX_EDITS: usize = 64;

/// By then every period that was open at an account's edit has ended, however it was stretched.
const KEEP_BILLING_MS: u64 = 800 * 24 * 3_600_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Edit<T> {
    /// Orders it among all edits of limits and accounts.
    revision: u32,
    at: Time,
    before: T,
}

/// Oldest first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Edits<T>(Vec<Edit<T>>);

impl<T> Default for Edits<T> {
    fn default() -> Self {
        Edits(Vec::new())
    }
}

impl<T> Edits<T> {
    pub fn push(&mut self, revision: u32, at: Time, before: T) {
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

    pub fn last_revision(&self) -> u32 {
        self.0.last().map_or(0, |edit| edit.revision)
    }

    fn times(&self) -> impl Iterator<Item = (u32, Time)> {
        self.0.iter().map(|edit| (edit.revision, edit.at))
    }

    /// The setting that was in force just before `revision`, if it has been edited since.
    fn before(&self, revision: u32) -> Option<&T> {
        let first = self.0.iter().find(|edit| edit.revision >= revision);
        first.map(|edit| &edit.before)
    }
}

/// What a limit says about when its counts end. It is stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Timing {
    Rate(Span),
    Quota(Period, Option<Arc<str>>),
    /// Its `window` and its `lock`, in milliseconds.
    Lockout((u64, u64)),
    None,
}

impl Timing {
    pub fn of(limit: &Limit) -> Timing {
        match &limit.kind {
            Kind::Rate(rate) => Timing::Rate(Span::of(rate)),
            Kind::Quota(quota) => Timing::Quota(quota.period, quota.time_zone.clone()),
            Kind::Lockout(lockout) => Timing::Lockout((lockout.window_ms, lockout.lock_ms)),
            Kind::Concurrency | Kind::Size => Timing::None,
        }
    }
}

/// What an account says about that.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Billing {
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
    fn size(&self, key_bytes: u64) -> Size {
        Size::part(256 + key_bytes + 128 * self.0.len() as u64)
    }

    fn due(&self) -> Time {
        (self.0.last()).map_or(Time(0), |edit| edit.at.plus(KEEP_BILLING_MS))
    }
}

impl Edits<Timing> {
    /// Takes a rate's or a lockout's counter through the edits of `limit` after `revision`.
    pub fn retime(&self, counter: &mut Counter, limit: &Limit, revision: u32) {
        let (edits, present) = (&self.0, Timing::of(limit));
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
                (Counter::Lockout(it), Timing::Lockout(old), Timing::Lockout(new)) => {
                    it.retime(*at, *old, *new);
                }
                _ => unreachable!("{SAME_KIND}"),
            }
            next += 1;
        }
    }

    /// The edits of a quota and of a counter's account that changed its calendar, in order.
    pub fn new_calendars(
        &self,
        zones: &Zones,
        limit: &Limit,
        account: Option<&Account>,
        billing: Option<&Edits<Billing>>,
    ) -> Vec<NewCalendar> {
        let (timing, own) = (Timing::of(limit), Billing::of(account));
        let calendar_before = |revision| {
            let Timing::Quota(period, zone) = self.before(revision).unwrap_or(&timing) else {
                unreachable!("{SAME_KIND}");
            };
            let own = billing.and_then(|it| it.before(revision)).unwrap_or(&own);
            let own = (own.time_zone.as_deref(), own.day);
            Calendar::of(zones, (*period, zone.as_deref()), own)
        };
        let all = self
            .times()
            .chain(billing.into_iter().flat_map(Edits::times));
        let edits = all.map(|(revision, at)| NewCalendar {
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
