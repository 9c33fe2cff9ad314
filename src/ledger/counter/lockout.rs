//! A lockout: strikes against a key, and the lock that enough failures set.
//!
//! An attempt is a strike from the moment it is admitted, so parallel guesses cannot outrun it.

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::types::{Ending, Fit, MAX_PARTS, UNCERTAIN_WAIT_MS};
use crate::ledger::demand::SAME_KIND;
use crate::ledger::{Demand, Level, ReservationId, Time};
use crate::policy::Kind;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Strikes {
    /// Attempts that have not ended.
    pub open: BTreeSet<ReservationId>,
    /// When each failure is forgotten, in ascending order.
    pub failures: VecDeque<Time>,
    /// Setting the lock clears the strikes, so its end finds none.
    pub locked_until: Time,
}

impl Strikes {
    fn forgotten(&self, now: Time) -> usize {
        self.failures.partition_point(|until| *until <= now)
    }

    fn standing(&self, now: Time) -> usize {
        self.open.len() + self.failures.len() - self.forgotten(now)
    }

    pub(super) fn fit(&self, allowance: u64, now: Time) -> Fit {
        match self.standing(now) {
            _ if now < self.locked_until => Fit::At(self.locked_until),
            MAX_PARTS.. => Fit::Full,
            strikes if (strikes as u64) < allowance => Fit::At(now),
            // The allowance was lowered under failures that had set no lock.
            _ if self.open.is_empty() => {
                Fit::At(self.failures[self.failures.len() - allowance as usize])
            }
            _ => Fit::At(now.plus(UNCERTAIN_WAIT_MS)),
        }
    }

    pub(super) fn level(&self, demand: &Demand, now: Time) -> Level {
        if now < self.locked_until {
            let all = demand.allowance.unwrap_or(0);
            return Level::new(demand.allowance, all, Some(self.locked_until));
        }
        let last_forgotten = self.failures.back().copied().filter(|until| now < *until);
        Level {
            reserved: self.open.len() as u64,
            ..Level::new(demand.allowance, self.standing(now) as u64, last_forgotten)
        }
    }

    pub(super) fn charge(&mut self, now: Time, id: Option<ReservationId>) {
        self.failures.drain(..self.forgotten(now));
        if self.standing(now) < MAX_PARTS {
            self.open.extend(id);
        }
    }

    pub(super) fn settle(&mut self, demand: &Demand, now: Time, id: ReservationId, ending: Ending) {
        let Kind::Lockout(lockout) = &demand.limit.kind else {
            unreachable!("{SAME_KIND}");
        };
        let was_standing = self.open.remove(&id);
        let clears = || (lockout.clear_on_confirm).unwrap_or_else(|| clears_by_default(demand));
        match ending {
            Ending::Used if clears() => self.clear(self.locked_until),
            Ending::Unused {
                failed_at: Some(at),
            } if was_standing => {
                self.failures.drain(..self.forgotten(at));
                let until = at.plus(lockout.window_ms);
                let index = self.failures.partition_point(|other| *other <= until);
                self.failures.insert(index, until);
                let failures = self.failures.len() as u64;
                if demand.allowance.is_some_and(|most| failures >= most) {
                    self.clear(at.plus(lockout.lock_ms));
                }
            }
            _ => {}
        }
        if self.locked_until <= now {
            self.locked_until = Time(0);
        }
    }

    fn clear(&mut self, locked_until: Time) {
        *self = Strikes {
            locked_until,
            ..Strikes::default()
        };
    }

    /// Follows an edit at `at`, from one `window` and `lock` to another, both in milliseconds.
    pub(in crate::ledger) fn retime(&mut self, at: Time, before: (u64, u64), after: (u64, u64)) {
        self.failures.drain(..self.forgotten(at));
        for until in &mut self.failures {
            *until = until.plus(after.0).minus(before.0);
        }
        if at < self.locked_until {
            self.locked_until = self.locked_until.plus(after.1).minus(before.1);
        }
    }

    pub(super) fn shift_back(&mut self, ms: u64) {
        for time in self.failures.iter_mut().chain([&mut self.locked_until]) {
            *time = time.minus(ms);
        }
    }

    /// Takes in what `later`, a version of these strikes after a leap to `leapt_to`, has gained over
    /// `lapsed`, the version that the leap alone would have made.
    pub(in crate::ledger) fn absorb(
        &mut self,
        lapsed: &Strikes,
        later: &Strikes,
        leapt_to: Time,
        back_ms: u64,
    ) {
        let is_new =
            |until: &&Time| **until > leapt_to && lapsed.failures.binary_search(until).is_err();
        let new = later.failures.iter().filter(is_new);
        self.failures.extend(new.map(|until| until.minus(back_ms)));
        self.failures.make_contiguous().sort_unstable();
        if later.locked_until > leapt_to.max(lapsed.locked_until) {
            self.locked_until = self.locked_until.max(later.locked_until.minus(back_ms));
        }
        self.open.extend(&later.open);
    }

    pub(super) fn due(&self) -> Time {
        let last_forgotten = self.failures.back().copied().unwrap_or_default();
        match self.open.is_empty() {
            true => self.locked_until.max(last_forgotten),
            false => Time::NEVER,
        }
    }

    pub(super) fn is_void(&self) -> bool {
        self.due() == Time(0)
    }
}

/// A success proves who logged in. It says nothing for the others behind an address, or for everyone:
/// there an attacker could clear his guesses by logging in to an account of his own.
fn clears_by_default(demand: &Demand) -> bool {
    let mut keys = demand.limit.per.iter().zip(demand.key.parts());
    let names_someone = |(name, value): (&String, &str)| {
        !demand.rules.policy.key(name).is_address() && value.parse::<IpAddr>().is_err()
    };
    !demand.rules.format.keeps_strangers_strikes() || keys.any(names_someone)
}
