//! Reservations: units, slots and strikes that are held until the caller says how the work ended.
//!
//! A reservation ends once. The one exception is a quota that records overage, which must hear of
//! all work that was done: it takes a confirm that comes after the expiry.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::counter::{Counter, Ending, Fit, Stake};
use super::table::Record;
use super::{
    Claim, CounterId, Digest, Keys, Ledger, Outcome, Rejection, Settled, Settlement, Time,
};
use crate::policy::{Kind, Policy};

/// How long an ending is remembered.
const ENDED_MS: u64 = 5 * 60_000;

/// Drawn by the node that asks: a time, then random bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReservationId(pub u64, pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum State {
    Open,
    Confirmed,
    Released,
    Expired,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            State::Open => "open",
            State::Confirmed => "confirmed",
            State::Released => "released",
            State::Expired => "expired",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reservation {
    pub operation: Arc<str>,
    pub keys: Keys,
    pub units: u64,
    /// After any delay.
    pub starts_at: Time,
    pub expires_at: Time,
    pub(super) confirm_on_expiry: bool,
    pub(super) memo: Option<Digest>,
    pub(super) holds: Vec<Hold>,
}

impl Reservation {
    pub fn as_settled(&self) -> Settled {
        Settled {
            state: State::Open,
            units: self.units,
            expires_at: Some(self.expires_at),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Hold {
    pub counter: CounterId,
    pub stake: Stake,
    pub counts_units: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Ended {
    state: State,
    units: u64,
    until: Time,
    /// What a late confirm would correct, if one is still taken.
    late: Option<Arc<Reservation>>,
}

impl Record for Arc<Reservation> {
    fn due(&self) -> Time {
        self.expires_at
    }
}

impl Record for Ended {
    fn due(&self) -> Time {
        self.until
    }
}

impl Ledger {
    pub fn open_reservation(&self, id: ReservationId) -> Option<&Arc<Reservation>> {
        self.open.get(&id)
    }

    pub fn reservation(&self, id: ReservationId) -> Result<Settled, Rejection> {
        if let Some(open) = self.open.get(&id) {
            return Ok(open.as_settled());
        }
        let ended = self.ended.get(&id).ok_or(Rejection::UnknownReservation)?;
        Ok(Settled {
            state: ended.state,
            units: ended.units,
            expires_at: None,
        })
    }

    pub(super) fn settle(
        &mut self,
        id: ReservationId,
        settlement: &Settlement,
    ) -> Result<Outcome, Rejection> {
        let now = self.stamp.now;
        // Expiry goes in bounded steps, and may not have come to this one.
        if let Some(overdue) = self
            .open
            .get(&id)
            .filter(|open| open.expires_at <= now)
            .cloned()
        {
            self.expire(id, &overdue);
        }
        let ended = self.ended.get(&id).filter(|ended| now < ended.until);
        let open = self.open.get(&id).cloned();
        match (settlement, open, ended) {
            (Settlement::Confirm { units, result }, Some(held), _) => {
                return self.confirm(id, &held, *units, result.as_ref());
            }
            (
                Settlement::Confirm { units, result },
                _,
                Some(Ended {
                    late: Some(held), ..
                }),
            ) => {
                return self.confirm(id, &held.clone(), *units, result.as_ref());
            }
            (&Settlement::Release { strike }, Some(held), _) => {
                let failed_at = strike.then_some(now);
                self.end(id, &held, State::Released, 0, Ending::Unused { failed_at });
            }
            (&Settlement::Extend { ttl_ms }, Some(held), _) => {
                let expires_at = held.starts_at.max(now).plus(ttl_ms);
                self.edit_memo(id, &held, |memo| memo.reservation = Some((id, expires_at)));
                self.open.insert(
                    &id,
                    Arc::new(Reservation {
                        expires_at,
                        ..(*held).clone()
                    }),
                );
            }
            (Settlement::Confirm { units, .. }, _, Some(ended))
                if ended.state == State::Confirmed
                    && units.is_none_or(|units| units == ended.units) => {}
            (Settlement::Release { .. }, _, Some(ended)) if ended.state == State::Released => {}
            (_, _, Some(ended)) => return Err(Rejection::Ended(ended.state)),
            (_, None, None) => return Err(Rejection::UnknownReservation),
        }
        self.reservation(id).map(Outcome::Settled)
    }

    /// Ends a reservation as used. Units beyond those held must fit, unless overage is recorded.
    fn confirm(
        &mut self,
        id: ReservationId,
        held: &Reservation,
        units: Option<u64>,
        result: Option<&Arc<str>>,
    ) -> Result<Outcome, Rejection> {
        let units = units.unwrap_or(held.units);
        let (policy, now) = (self.policy.clone(), self.stamp.now);
        let account = self.account_of(&held.keys).cloned();
        let records_overage = self.records_overage(&policy, held);
        let mut lent = Vec::new();
        for (index, hold) in self.live_holds(held) {
            let extra = hold.amount_for(units).saturating_sub(hold.stake.amount);
            let claim = Claim::new(
                &policy,
                index,
                hold.counter.key.clone(),
                account.as_deref(),
                extra,
            );
            let must_fit = match &claim.limit.kind {
                Kind::Quota(quota) => !quota.record_overage,
                Kind::Rate(_) => !records_overage,
                _ => false,
            };
            if extra == 0 || !must_fit || claim.limit.shadow {
                continue;
            }
            match Counter::fit_more(self.counter(&claim), &claim, self.stamp, hold.stake.mark) {
                Fit::At(at) if at == now => {}
                Fit::Lent => lent.push(claim),
                Fit::At(_) | Fit::Full => {
                    return Err(Rejection::DoesNotFit(claim.limit.name.clone()));
                }
            }
        }
        if !lent.is_empty() {
            lent.iter().for_each(|claim| self.recall(claim));
            return Ok(Outcome::Recalled);
        }
        self.end(id, held, State::Confirmed, units, Ending::Used);
        self.edit_memo(id, held, |memo| memo.result = result.cloned());
        self.reservation(id).map(Outcome::Settled)
    }

    pub(super) fn expire(&mut self, id: ReservationId, held: &Reservation) {
        let (state, units, ending) = match held.confirm_on_expiry {
            true => (State::Confirmed, held.units, Ending::Used),
            false => (
                State::Expired,
                0,
                Ending::Unused {
                    failed_at: Some(held.expires_at),
                },
            ),
        };
        self.end(id, held, state, units, ending);
        let policy = self.policy.clone();
        if !self.records_overage(&policy, held) {
            return;
        }
        let holds = self.live_holds(held).filter_map(|(index, hold)| {
            let amount = match policy.limits[index].kind {
                Kind::Quota(_) if state == State::Expired => 0,
                Kind::Quota(_) | Kind::Rate(_) => hold.stake.amount,
                _ => return None,
            };
            Some(Hold {
                stake: Stake {
                    amount,
                    open: false,
                    ..hold.stake
                },
                ..hold.clone()
            })
        });
        let late = Arc::new(Reservation {
            holds: holds.collect(),
            ..held.clone()
        });
        self.ended.edit(&id, |ended| {
            ended.as_mut().map(|ended| ended.late = Some(late))
        });
    }

    fn end(
        &mut self,
        id: ReservationId,
        held: &Reservation,
        state: State,
        units: u64,
        ending: Ending,
    ) {
        let (policy, now) = (self.policy.clone(), self.stamp.now);
        let account = self.account_of(&held.keys).cloned();
        for hold in &held.holds {
            let Some(index) = self.books.position(hold.counter.book) else {
                continue;
            };
            let key = &hold.counter.key;
            let claim = Claim::new(
                &policy,
                index,
                key.clone(),
                account.as_deref(),
                hold.amount_for(units),
            );
            let new_lock = self.books.edit(index, key, |slot| {
                let before = Counter::locked_until(slot.as_ref());
                Counter::settle(slot, &claim, now, hold.stake, ending);
                Some(Counter::locked_until(slot.as_ref())).filter(|until| *until > before.max(now))
            });
            if !self.watches(&claim) {
                continue;
            }
            if let Some(until) = new_lock {
                self.announce_lock(&claim, until);
            } else if ending == Ending::Used {
                self.watch_quota(&claim, self.standing(&claim, now).level, false);
            }
        }
        self.edit_memo(id, held, |memo| memo.state = state);
        self.open.remove(&id);
        // One millisecond more, so that the last instant of the five minutes is inside them.
        let until = now.plus(ENDED_MS + 1);
        self.ended.insert(
            &id,
            Ended {
                state,
                units,
                until,
                late: None,
            },
        );
    }

    /// Parts all reservations from a counter that is being cleared, so that their confirms cannot
    /// give back what others are charged after it. It reads every reservation.
    pub(super) fn drop_holds(&mut self, counter: &CounterId) {
        let without = |held: &Reservation| {
            held.holds
                .iter()
                .any(|hold| hold.counter == *counter)
                .then(|| {
                    let mut held = held.clone();
                    held.holds.retain(|hold| hold.counter != *counter);
                    Arc::new(held)
                })
        };
        let open = self.open.view().iter();
        let open: Vec<_> = open
            .filter_map(|(id, held)| Some((*id, without(held)?)))
            .collect();
        let ended = self.ended.view().iter().filter_map(|(id, ended)| {
            let late = Some(without(ended.late.as_ref()?)?);
            Some((*id, Ended { late, ..*ended }))
        });
        let ended: Vec<_> = ended.collect();
        self.open.extend(open);
        self.ended.extend(ended);
    }

    /// The holds whose limits still exist, each with its limit's position.
    fn live_holds<'a>(&'a self, held: &'a Reservation) -> impl Iterator<Item = (usize, &'a Hold)> {
        let holds = held.holds.iter();
        holds.filter_map(|hold| Some((self.books.position(hold.counter.book)?, hold)))
    }

    fn records_overage(&self, policy: &Policy, held: &Reservation) -> bool {
        self.live_holds(held).any(|(index, _)| {
            let limit = &policy.limits[index];
            !limit.shadow && matches!(&limit.kind, Kind::Quota(quota) if quota.record_overage)
        })
    }
}

impl Hold {
    fn amount_for(&self, units: u64) -> u64 {
        if self.counts_units { units } else { 1 }
    }
}
