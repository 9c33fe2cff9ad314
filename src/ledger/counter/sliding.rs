//! A sliding window: a log of admissions, exact over every span of the window's length.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::types::{ChargedSpan, Fit, HeldAmount, MAX_BOOKINGS, MAX_PARTS};
use crate::ledger::{Demand, Level, Spend, Time};
use crate::policy::MAX_COUNT;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sliding {
    /// When each amount stops counting, in ascending order.
    pub log: VecDeque<(Time, u64)>,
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
        let (mut at, mut total) = (from.max(self.last_start), self.total);
        for &(end, counted) in &self.log {
            if total + amount <= allowance {
                break;
            }
            (at, total) = (at.max(end), total - counted);
        }
        Fit::At(at)
    }

    pub(super) fn level(&self, demand: &Demand, now: Time) -> Level {
        let first_live = self.log.partition_point(|entry| entry.0 <= now);
        let ended: u64 = self.log.range(..first_live).map(|entry| entry.1).sum();
        let next_end = self.log.get(first_live).map_or(now, |entry| entry.0);
        let reset_at = demand.allowance.map(|_| next_end);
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
        while let Some(ended) = self.log.pop_front_if(|entry| entry.0 <= now) {
            self.total -= ended.1;
            if keeps_past && self.past.len() + self.log.len() < MAX_PARTS {
                self.past.push(ended);
            }
        }
    }

    fn put(&mut self, end: Time, amount: u64) {
        let amount = amount.min(MAX_COUNT - self.total);
        self.total += amount;
        match self.log.binary_search_by_key(&end, |entry| entry.0) {
            Ok(index) => self.log[index].1 += amount,
            Err(index) if self.log.len() < MAX_PARTS => self.log.insert(index, (end, amount)),
            // A full log counts neighbours together, for as long as the later one: never over.
            Err(index) => {
                let last = self.log.len() - 1;
                let entry = &mut self.log[index.min(last)];
                *entry = (entry.0.max(end), entry.1 + amount);
            }
        }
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
        } else if let Ok(index) = self.log.binary_search_by_key(&end, |entry| entry.0) {
            let returned = self.log[index].1.min(held.amount - amount);
            self.total -= returned;
            self.log[index].1 -= returned;
            if self.log[index].1 == 0 {
                self.log.remove(index);
            }
        }
        amount
    }

    /// Follows an edit of the window at `at`.
    pub(in crate::ledger) fn retime(&mut self, at: Time, before_ms: u64, after_ms: u64) {
        self.drop_ended(at);
        if after_ms < before_ms {
            self.keep_past_until = self.due();
        }
        for (end, amount) in self.past.drain(..).rev() {
            let amount = amount.min(MAX_COUNT - self.total);
            self.total += amount;
            self.log.push_front((end, amount));
        }
        for (end, _) in &mut self.log {
            *end = end.plus(after_ms).minus(before_ms);
        }
        self.drop_ended(at);
    }

    pub(super) fn shift_back(&mut self, ms: u64) {
        let ends = (self.log.iter_mut().chain(&mut self.past)).map(|entry| &mut entry.0);
        for time in ends.chain([&mut self.last_start, &mut self.keep_past_until]) {
            *time = time.minus(ms);
        }
    }

    pub(super) fn due(&self) -> Time {
        let last_end = self.log.back().map_or(Time(0), |entry| entry.0);
        last_end.max(self.keep_past_until)
    }

    pub(super) fn is_void(&self) -> bool {
        self.total == 0 && self.past.is_empty()
    }
}
