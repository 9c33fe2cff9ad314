//! A lockout: strikes against a key, and the lock that enough failures set.
//!
//! An attempt is a strike from the moment it is admitted, so parallel guesses cannot outrun it.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Ending, Fit, MAX_PARTS, UNCERTAIN_WAIT_MS};
use crate::ledger::{Claim, Level, ReservationId, Time};
use crate::policy::Kind;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Strikes {
    /// Attempts that have not ended.
    open: BTreeSet<ReservationId>,
    /// When each failure is forgotten, in ascending order.
    failures: VecDeque<Time>,
    /// Setting the lock clears the strikes, so its end finds none.
    pub(super) locked_until: Time,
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

    pub(super) fn level(&self, claim: &Claim, now: Time) -> Level {
        if now < self.locked_until {
            return Level::new(
                claim.allowance,
                claim.allowance.unwrap_or(0),
                Some(self.locked_until),
            );
        }
        let last_forgotten = self.failures.back().copied().filter(|until| now < *until);
        Level {
            reserved: self.open.len() as u64,
            ..Level::new(claim.allowance, self.standing(now) as u64, last_forgotten)
        }
    }

    pub(super) fn charge(&mut self, now: Time, id: Option<ReservationId>) {
        self.failures.drain(..self.forgotten(now));
        if self.standing(now) < MAX_PARTS {
            self.open.extend(id);
        }
    }

    pub(super) fn settle(&mut self, claim: &Claim, now: Time, id: ReservationId, ending: Ending) {
        let Kind::Lockout(lockout) = &claim.limit.kind else {
            unreachable!("a limit's counters are dropped when its kind changes");
        };
        let was_standing = self.open.remove(&id);
        match ending {
            Ending::Used if lockout.clear_on_confirm => self.clear(self.locked_until),
            Ending::Unused {
                failed_at: Some(at),
            } if was_standing => {
                self.failures.drain(..self.forgotten(at));
                let until = at.plus(lockout.window_ms);
                let index = self.failures.partition_point(|other| *other <= until);
                self.failures.insert(index, until);
                if claim
                    .allowance
                    .is_some_and(|allowance| self.failures.len() as u64 >= allowance)
                {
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

    pub(super) fn due(&self) -> Time {
        match self.open.is_empty() {
            true => self
                .locked_until
                .max(self.failures.back().copied().unwrap_or_default()),
            false => Time::NEVER,
        }
    }

    pub(super) fn is_void(&self) -> bool {
        self.due() == Time(0)
    }
}
