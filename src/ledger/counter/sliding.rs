//! A sliding window: a log of admissions, exact over every span of the window's length.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Fit, MAX_BOOKINGS, MAX_PARTS, Mark, Stake, rate_of};
use crate::ledger::{Claim, Level, Time};
use crate::policy::MAX_COUNT;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sliding {
    /// When each amount stops counting, in ascending order.
    log: VecDeque<(Time, u64)>,
    /// The sum of the log.
    total: u64,
    /// The start of the latest admission. Delayed ones keep their order.
    last_start: Time,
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

    pub(super) fn level(&self, claim: &Claim, now: Time) -> Level {
        let first_live = self.log.partition_point(|entry| entry.0 <= now);
        let ended: u64 = self.log.range(..first_live).map(|entry| entry.1).sum();
        let next_end = self.log.get(first_live).map_or(now, |entry| entry.0);
        Level::new(
            claim.allowance,
            self.total - ended,
            claim.allowance.map(|_| next_end),
        )
    }

    pub(super) fn charge(&mut self, claim: &Claim, now: Time, start: Time) -> Mark {
        while let Some((_, ended)) = self.log.pop_front_if(|entry| entry.0 <= now) {
            self.total -= ended;
        }
        let end = start.plus(rate_of(claim).window_ms);
        if claim.amount > 0 {
            self.last_start = self.last_start.max(start);
            self.put(end, claim.amount);
        }
        Mark { start, end }
    }

    fn put(&mut self, end: Time, amount: u64) {
        let amount = amount.min(MAX_COUNT - self.total);
        self.total += amount;
        match self.log.binary_search_by_key(&end, |entry| entry.0) {
            Ok(index) => self.log[index].1 += amount,
            Err(index) if self.log.len() < MAX_PARTS => self.log.insert(index, (end, amount)),
            // A full log counts neighbours together, for as long as the later one: never over.
            Err(index) => {
                let entry = &mut self.log[index.min(MAX_PARTS - 1)];
                *entry = (entry.0.max(end), entry.1 + amount);
            }
        }
    }

    pub(super) fn correct(&mut self, now: Time, stake: Stake, amount: u64) {
        let end = stake.mark.end;
        if end <= now {
            return;
        }
        if amount > stake.amount {
            self.put(end, amount - stake.amount);
        } else if let Ok(index) = self.log.binary_search_by_key(&end, |entry| entry.0) {
            let returned = self.log[index].1.min(stake.amount - amount);
            self.total -= returned;
            self.log[index].1 -= returned;
            if self.log[index].1 == 0 {
                self.log.remove(index);
            }
        }
    }

    pub(super) fn due(&self) -> Time {
        self.log.back().map_or(Time(0), |entry| entry.0)
    }

    pub(super) fn is_void(&self) -> bool {
        self.total == 0
    }
}
