//! A token bucket, kept as the debt that refill has yet to pay off.
//!
//! A token is `window_ms` parts of debt, and each millisecond pays off as many parts as the
//! allowance. So the sums are whole numbers, and no fraction of a token is ever lost.

use serde::{Deserialize, Serialize};

use super::types::{ChargedSpan, Fit, HeldAmount, MAX_BOOKINGS};
use crate::ledger::{Demand, Level, ReservationId, Time};
use crate::policy::{Algorithm, MAX_COUNT};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Bucket {
    pub at: Time,
    pub debt: u128,
    /// The parts to a token when `debt` was written.
    pub window_ms: u64,
    pub full_at: Time,
    /// Open reservations that count units, oldest first, each with the lowest debt since it was
    /// made. One can give back no more than that: refill has already made up for the rest.
    pub holds: Vec<(ReservationId, u128)>,
}

/// A bucket's figures for one demand, in parts.
struct Terms {
    token: u128,
    refill_per_ms: u128,
    capacity: u128,
}

impl Terms {
    fn of(demand: &Demand) -> Terms {
        let rate = demand.rate();
        let allowance = demand.allowance.unwrap_or(MAX_COUNT);
        let burst = match rate.algorithm {
            Algorithm::TokenBucket { burst: Some(burst) } if allowance > 0 => burst,
            _ => allowance,
        };
        let token = u128::from(rate.window_ms);
        Terms {
            token,
            refill_per_ms: allowance.into(),
            capacity: token * u128::from(burst),
        }
    }

    fn paid_off(&self, debt: u128, now: Time) -> Time {
        let wait_ms = debt.div_ceil(self.refill_per_ms.max(1));
        now.plus(u64::try_from(wait_ms).unwrap_or(u64::MAX))
    }
}

impl Bucket {
    fn debt_at(&self, terms: &Terms, now: Time) -> u128 {
        if now >= self.full_at {
            return 0;
        }
        let token = u128::from(self.window_ms);
        let debt = (self.debt / token).saturating_mul(terms.token)
            + (self.debt % token * terms.token).div_ceil(token);
        debt.saturating_sub(u128::from(now.since(self.at)) * terms.refill_per_ms)
    }

    fn refill(&mut self, terms: &Terms, now: Time) {
        self.debt = self.debt_at(terms, now);
        if u128::from(self.window_ms) != terms.token {
            self.holds.clear();
        }
        (self.at, self.window_ms) = (now, terms.token as u64);
        for (_, lowest) in &mut self.holds {
            *lowest = self.debt.min(*lowest);
        }
    }

    fn set_debt(&mut self, demand: &Demand, terms: &Terms, debt: u128) {
        // In shadow nothing is refused, and a debt past the capacity would never be worked off.
        self.debt = match demand.limit.shadow {
            true => debt.min(terms.capacity),
            false => debt,
        };
        self.full_at = terms.paid_off(self.debt, self.at);
    }

    pub(super) fn fit(&self, demand: &Demand, now: Time, from: Time) -> Fit {
        let terms = Terms::of(demand);
        let cost = u128::from(demand.amount) * terms.token;
        let Some(bearable) = terms.capacity.checked_sub(cost) else {
            return Fit::At(Time::NEVER);
        };
        let excess = self.debt_at(&terms, now).saturating_sub(bearable);
        Fit::At(terms.paid_off(excess, now).min(self.full_at).max(from))
    }

    pub(super) fn level(&self, demand: &Demand, now: Time) -> Level {
        let terms = Terms::of(demand);
        let debt = self.debt_at(&terms, now);
        let count = |tokens: u128| tokens.min(MAX_COUNT.into()) as u64;
        let full_at = terms.paid_off(debt, now).min(self.full_at).max(now);
        let left = count(terms.capacity.saturating_sub(debt) / terms.token);
        Level {
            allowance: demand.allowance,
            remaining: demand.allowance.map(|_| left),
            used: count(debt.div_ceil(terms.token)),
            reserved: 0,
            past: 0,
            reset_at: demand.allowance.map(|_| full_at),
        }
    }

    pub(super) fn charge(
        &mut self,
        demand: &Demand,
        now: Time,
        start: Time,
        id: Option<ReservationId>,
    ) -> ChargedSpan {
        let terms = Terms::of(demand);
        self.refill(&terms, now);
        // Refill that would overflow the bucket before a delayed start cannot pay for it.
        let until_start = u128::from(start.since(now)) * terms.refill_per_ms;
        let debt = self.debt.max(until_start) + u128::from(demand.amount) * terms.token;
        self.set_debt(demand, &terms, debt);
        if let Some(id) = id.filter(|_| self.holds.len() < MAX_BOOKINGS) {
            self.holds.push((id, self.debt));
        }
        ChargedSpan {
            start,
            end: Time::NEVER,
        }
    }

    /// Takes units that were admitted at `at`. The bucket does not know its past, so that is no
    /// earlier than its last charge.
    pub(super) fn count(&mut self, demand: &Demand, at: Time, units: u64) {
        let terms = Terms::of(demand);
        self.refill(&terms, at.max(self.at));
        self.set_debt(demand, &terms, self.debt + u128::from(units) * terms.token);
    }

    pub(super) fn without_holds(&self) -> Bucket {
        let holds = Vec::new();
        Bucket { holds, ..*self }
    }

    pub(super) fn correct(
        &mut self,
        demand: &Demand,
        now: Time,
        held: HeldAmount,
        amount: u64,
    ) -> u64 {
        let terms = Terms::of(demand);
        self.refill(&terms, now);
        let mut debt = self.debt + u128::from(amount.saturating_sub(held.amount)) * terms.token;
        let mut returned = 0;
        if let Some(index) = self.holds.iter().position(|open| open.0 == held.id) {
            let (_, lowest) = self.holds.remove(index);
            if self.holds.capacity() > 3 * self.holds.len() + 4 {
                self.holds.shrink_to_fit();
            }
            returned = lowest.min(u128::from(held.amount.saturating_sub(amount)) * terms.token);
            debt -= returned;
            for (position, (_, other)) in self.holds.iter_mut().enumerate() {
                *other = match position < index {
                    true => (*other).min(lowest - returned),
                    false => other.saturating_sub(returned),
                };
            }
        }
        self.set_debt(demand, &terms, debt);
        amount.max(held.amount - (returned / terms.token) as u64)
    }

    /// Follows an edit of the window at `at`: what is owed then takes as much longer to refill.
    pub(in crate::ledger) fn retime(&mut self, at: Time, before_ms: u64, after_ms: u64) {
        if at < self.full_at && before_ms < after_ms {
            let left_ms =
                u128::from(self.full_at.since(at)) * u128::from(after_ms) / u128::from(before_ms);
            self.full_at = at.plus(u64::try_from(left_ms).unwrap_or(u64::MAX));
        }
    }

    pub(super) fn shift_back(&mut self, ms: u64) {
        (self.at, self.full_at) = (self.at.minus(ms), self.full_at.minus(ms));
    }

    pub(super) fn due(&self) -> Time {
        self.full_at
    }

    pub(super) fn is_void(&self) -> bool {
        self.debt == 0
    }
}
