//! A sliding window: a log of admissions, exact over every span of the window's length.

mod log;

use serde::{Deserialize, Serialize};

pub use self::log::Log;
use super::types::{ChargedSpan, Fit, HeldAmount, MAX_BOOKINGS, MAX_PARTS};
use crate::ledger::{Demand, Level, Spend, Time};
use crate::policy::MAX_COUNT;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sliding {
    pub log: Log,
    /// The sum of the log.
    pub total: u64,
    /// The start of the latest admission. Delayed ones keep their order.
    pub last_start: Time,
    /// Entries that have ended since the window was shortened, which undoing that would bring back.
    pub past: Vec<(Time, u64)>,
    /// When the longer window would have been done with all that it had counted.
    pub keep_past_until: Time,
}

impl Sliding {
    pub(super) fn fit(&self, amount: u64, allowance: u64, now: Time, from: Time) -> Fit {
        let booked = (self.log.len() as u64).saturating_sub(allowance);
        if self.last_start > now && booked >= MAX_BOOKINGS as u64 {
            return Fit::Full;
        }
        let excess = (self.total + amount).saturating_sub(allowance);
        Fit::At(from.max(self.last_start).max(self.log.end_of(excess)))
    }

    pub(super) fn level(&self, demand: &Demand, now: Time) -> Level {
        let (ended, next_end) = self.log.ended_by(now);
        let reset_at = demand.allowance.map(|_| next_end.unwrap_or(now));
        Level::new(demand.allowance, self.total - ended, reset_at)
    }

    pub(super) fn charge(&mut self, demand: &Demand, now: Time, start: Time) -> ChargedSpan {
        self.drop_ended(now);
        let end = start.plus(demand.rate().window_ms);
        if demand.amount > 0 {
            self.last_start = self.last_start.max(start);
            self.put(end, demand.amount);
        }
        ChargedSpan { start, end }
    }

    pub(super) fn count(&mut self, demand: &Demand, spend: Spend) {
        self.drop_ended(spend.at);
        self.put(spend.latest().plus(demand.rate().window_ms), spend.units);
    }

    fn drop_ended(&mut self, now: Time) {
        let keeps_past = now < self.keep_past_until;
        if !keeps_past {
            self.past = Vec::new();
        }
        while let Some(ended) = self.log.pop_ended(now) {
            self.total -= ended.1;
            if keeps_past && self.past.len() + self.log.len() < MAX_PARTS {
                self.past.push(ended);
            }
        }
    }

    fn put(&mut self, end: Time, amount: u64) {
        let amount = amount.min(MAX_COUNT - self.total);
        self.total += amount;
        self.log.put(end, amount, MAX_PARTS);
    }

    /// Puts `amount` in the place of what is held, and says how much it then counts for that.
    pub(super) fn correct(
        &mut self,
        demand: &Demand,
        now: Time,
        held: HeldAmount,
        amount: u64,
    ) -> u64 {
        let (format, window_ms) = (demand.rules.format, demand.rate().window_ms);
        let end = match format.follows_edits() {
            true => held.mark.start.plus(window_ms),
            false => held.mark.end,
        };
        let extra = amount.saturating_sub(held.amount);
        if end <= now {
            if extra > 0 && format.charges_all_work() {
                self.drop_ended(now);
                self.put(now.plus(window_ms), extra);
            }
            return held.amount + extra;
        }
        if extra > 0 {
            self.put(end, extra);
        } else {
            self.total -= self.log.take(end, held.amount - amount);
        }
        amount
    }

    /// Follows an edit of the window at `at`.
    pub(in crate::ledger) fn retime(&mut self, at: Time, before_ms: u64, after_ms: u64) {
        self.drop_ended(at);
        if after_ms < before_ms {
            self.keep_past_until = self.due();
        }
        for (_, amount) in self.past.iter_mut().rev() {
            *amount = (MAX_COUNT - self.total).min(*amount);
            self.total += *amount;
        }
        let all = self.past.drain(..).chain(self.log.iter());
        let moved = all.map(|(end, amount)| (end.plus(after_ms).minus(before_ms), amount));
        // A late report may have put an end before the last of those that were past.
        let mut log = Log::default();
        moved.for_each(|(end, amount)| log.put(end, amount, usize::MAX));
        self.log = log;
        self.drop_ended(at);
    }

    pub(super) fn shift_back(&mut self, ms: u64) {
        let moved = self.log.iter().map(|(end, amount)| (end.minus(ms), amount));
        self.log = Vec::from_iter(moved).into();
        let ends = self.past.iter_mut().map(|entry| &mut entry.0);
        for time in ends.chain([&mut self.last_start, &mut self.keep_past_until]) {
            *time = time.minus(ms);
        }
    }

    pub(super) fn due(&self) -> Time {
        self.log.last_end().max(self.keep_past_until)
    }

    pub(super) fn is_void(&self) -> bool {
        self.total == 0 && self.past.is_empty()
    }
}
