//! Reservations: units, slots and strikes that are held until the caller says how the work ended.
//!
//! A reservation ends once, with one exception. Work that was done must be charged, however late its
//! confirm, so an expired reservation still takes one for an hour.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::counter::{Counter, Ending, Fit, HeldAmount, Mark, Periods};
use super::demand::Demands;
use super::idempotency::Memo;
use super::table::Record;
use super::{
    Account, CounterId, Demand, Digest, Keys, Ledger, Outcome, Rejection, Rules, Settled,
    Settlement, Time,
};
use crate::policy::Kind;

/// How long an ending is remembered.
const ENDED_MS: u64 = 5 * 60_000;
/// How long an expired reservation takes a confirm.
pub(super) const LATE_MS: u64 = 60 * 60_000;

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

    /// How it ends if nobody settles it, and with how many units.
    pub(super) fn on_expiry(&self) -> (State, u64, Ending) {
        let failed_at = Some(self.expires_at);
        match self.confirm_on_expiry {
            true => (State::Confirmed, self.units, Ending::Used),
            false => (State::Expired, 0, Ending::Unused { failed_at }),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Hold {
    pub counter: CounterId,
    pub stake: HeldAmount,
    pub counts_units: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Ended {
    pub state: State,
    pub units: u64,
    pub until: Time,
    /// What a late confirm would correct, if one is still taken.
    pub late: Option<Arc<Reservation>>,
    /// The idempotency key that the expiry freed, for a late confirm to take again.
    pub memo: Option<Box<Memo>>,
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
                let (rules, account) = (self.rules.clone(), self.account_of(&held.keys).cloned());
                let (demands, _) = self.claims_of(&rules, account.as_deref(), &held, 0);
                if self.recall_held_over(&demands) {
                    return Ok(Outcome::Recalled);
                }
                let failed_at = strike.then_some(now);
                self.end(id, &held, State::Released, 0, Ending::Unused { failed_at });
                self.keep_settled(id, &held, State::Released, None);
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

    /// Ends a reservation as used. Units beyond its estimate must fit a quota that refuses overage.
    fn confirm(
        &mut self,
        id: ReservationId,
        held: &Reservation,
        units: Option<u64>,
        result: Option<&Arc<str>>,
    ) -> Result<Outcome, Rejection> {
        let units = units.unwrap_or(held.units);
        let (rules, account) = (self.rules.clone(), self.account_of(&held.keys).cloned());
        let (demands, stakes) = self.claims_of(&rules, account.as_deref(), held, units);
        if self.recall_held_over(&demands) {
            return Ok(Outcome::Recalled);
        }
        let charges_all = rules.format.charges_all_work();
        let mut lent = Vec::new();
        for (mut demand, stake) in demands.into_iter().zip(stakes) {
            demand.amount = demand.amount.saturating_sub(stake.amount);
            let is_within_estimate = units <= held.units || !demand.counts_units();
            let must_fit = match &demand.limit.kind {
                _ if charges_all && is_within_estimate => false,
                Kind::Quota(quota) => !rules.format.records_overage(quota),
                Kind::Rate(_) => !self.takes_any_confirm(held),
                _ => false,
            };
            if demand.amount == 0 || !must_fit || demand.limit.shadow {
                continue;
            }
            let counter = self.counter(&demand);
            match Counter::fit_more(counter.as_deref(), &demand, self.stamp, stake.mark) {
                Fit::At(at) if at == self.stamp.now => {}
                Fit::Lent => lent.push(demand),
                Fit::At(_) | Fit::Full => {
                    if charges_all {
                        self.charge_estimate(id, held);
                    }
                    return Err(Rejection::DoesNotFit(demand.limit.name.clone()));
                }
            }
        }
        if !lent.is_empty() {
            lent.iter().for_each(|demand| self.recall(demand));
            return Ok(Outcome::Recalled);
        }
        self.take_key_again(id, held);
        self.end(id, held, State::Confirmed, units, Ending::Used);
        self.edit_memo(id, held, |memo| memo.result = result.cloned());
        self.keep_settled(id, held, State::Confirmed, result);
        self.reservation(id).map(Outcome::Settled)
    }

    /// A confirm that does not fit has shown that the work was done, so its expiry is a confirm.
    fn charge_estimate(&mut self, id: ReservationId, held: &Reservation) {
        let held = Reservation {
            confirm_on_expiry: true,
            ..held.clone()
        };
        match self.ended.get(&id).map(|ended| ended.state) {
            None => self.open.insert(&id, Arc::new(held)),
            Some(State::Expired) => {
                self.take_key_again(id, &held);
                self.lapse(id, &held);
                self.keep_settled(id, &held, State::Confirmed, None);
            }
            Some(_) => {}
        }
    }

    /// Gives an expired reservation its idempotency key back, unless a repeat has taken it.
    fn take_key_again(&mut self, id: ReservationId, held: &Reservation) {
        let freed = self.ended.get(&id).and_then(|ended| ended.memo.clone());
        if let Some((key, memo)) = held.memo.zip(freed) {
            self.memos.edit(&key, |slot| {
                slot.get_or_insert(*memo);
            });
        }
    }

    pub(super) fn expire(&mut self, id: ReservationId, held: &Arc<Reservation>) {
        self.expired += u64::from(self.format().charges_all_work());
        self.keep_expired(id, held);
        self.lapse(id, held);
    }

    /// Ends a reservation that nobody has settled, and keeps what a late confirm needs.
    fn lapse(&mut self, id: ReservationId, held: &Reservation) {
        let (state, units, ending) = held.on_expiry();
        let memo = self.memo_of(id, held).filter(|_| state == State::Expired);
        let memo = memo.cloned().map(Box::new);
        let holds = self.end(id, held, state, units, ending);
        if !self.takes_any_confirm(held) {
            return;
        }
        let late = Arc::new(Reservation {
            holds,
            ..held.clone()
        });
        let is_long = self.format().charges_all_work();
        self.ended.edit(&id, |ended| {
            let Some(ended) = ended else { return };
            ended.late = Some(late);
            if is_long {
                (ended.until, ended.memo) = (ended.until.plus(LATE_MS - ENDED_MS), memo);
            }
        });
    }

    /// Gives what the quotas and rates still hold of it.
    fn end(
        &mut self,
        id: ReservationId,
        held: &Reservation,
        state: State,
        units: u64,
        ending: Ending,
    ) -> Vec<Hold> {
        let (rules, stamp, now) = (self.rules.clone(), self.stamp, self.stamp.now);
        let account = self.account_of(&held.keys).cloned();
        let mut left = Vec::new();
        for hold in &held.holds {
            let Some(demand) = self.claim_of(&rules, account.as_deref(), hold, units) else {
                continue;
            };
            let stake = self.stake_of(&demand, hold, held);
            let before = self
                .watches(&demand)
                .then(|| self.standing(&demand, now).level);
            let (amount, new_lock) = self.edit_counter(demand.index, &demand.key, |slot| {
                let was_locked_until = Counter::locked_until(slot.as_ref()).max(now);
                let amount = Counter::settle(slot, &demand, stamp, stake, ending);
                let until = Counter::locked_until(slot.as_ref());
                (amount, (until > was_locked_until).then_some(until))
            });
            if matches!(demand.limit.kind, Kind::Quota(_) | Kind::Rate(_)) {
                let stake = HeldAmount {
                    amount,
                    open: false,
                    ..stake
                };
                left.push(Hold {
                    stake,
                    ..hold.clone()
                });
            }
            if ending == Ending::Used && amount > hold.stake.amount {
                self.note_owner(&demand, &held.keys);
            }
            match (before, new_lock) {
                (Some(_), Some(until)) => self.announce_lock(&demand, until),
                (Some(before), None) if ending == Ending::Used => {
                    self.watch_quota(&demand, before, self.standing(&demand, now).level, false);
                }
                _ => {}
            }
        }
        self.edit_memo(id, held, |memo| memo.state = state);
        self.open.remove(&id);
        let ended = Ended {
            state,
            units,
            // One millisecond more, so that the last instant of the five minutes is inside them.
            until: now.plus(ENDED_MS + 1),
            late: None,
            memo: None,
        };
        self.ended.insert(&id, ended);
        left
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
            Some((
                *id,
                Ended {
                    late,
                    ..ended.clone()
                },
            ))
        });
        let ended: Vec<_> = ended.collect();
        self.open.extend(open);
        self.ended.extend(ended);
    }

    /// What work of `units` asks of a hold's counter, if its limit still exists.
    pub(super) fn claim_of<'a>(
        &self,
        rules: &'a Rules,
        account: Option<&'a Account>,
        hold: &Hold,
        units: u64,
    ) -> Option<Demand<'a>> {
        let index = self.books.position(hold.counter.book)?;
        let key = hold.counter.key.clone();
        Some(Demand::new(
            rules,
            index,
            key,
            account,
            hold.amount_for(units),
        ))
    }

    fn claims_of<'a>(
        &self,
        rules: &'a Rules,
        account: Option<&'a Account>,
        held: &Reservation,
        units: u64,
    ) -> (Demands<'a>, SmallVec<[HeldAmount; 4]>) {
        let both = |hold: &Hold| {
            let demand = self.claim_of(rules, account, hold, units)?;
            let stake = self.stake_of(&demand, hold, held);
            Some((demand, stake))
        };
        held.holds.iter().filter_map(both).unzip()
    }

    /// A stake of nothing keeps no period stored, so edits may have passed its mark by.
    fn stake_of(&self, demand: &Demand, hold: &Hold, held: &Reservation) -> HeldAmount {
        let is_quota = matches!(demand.limit.kind, Kind::Quota(_));
        if hold.stake.amount > 0 || !is_quota || !self.format().follows_edits() {
            return hold.stake;
        }
        let at = held.starts_at.min(hold.stake.mark.end.minus(1));
        HeldAmount {
            mark: self.period_at(demand, at.min(self.stamp.now)),
            ..hold.stake
        }
    }

    pub(super) fn period_at(&self, demand: &Demand, at: Time) -> Mark {
        match self.counter(demand).as_deref() {
            Some(Counter::Quota(periods)) => periods.mark_at(demand, at),
            _ => Periods::default().mark_at(demand, at),
        }
    }

    /// Whether no rate may refuse its confirm, and its expiry does not rule one out.
    fn takes_any_confirm(&self, held: &Reservation) -> bool {
        let format = self.format();
        let records_overage = |hold: &Hold| {
            let limit = self
                .books
                .position(hold.counter.book)
                .map(|it| &self.policy().limits[it]);
            limit.is_some_and(|limit| {
                !limit.shadow
                    && matches!(&limit.kind, Kind::Quota(it) if format.records_overage(it))
            })
        };
        format.charges_all_work() || held.holds.iter().any(records_overage)
    }
}

impl Hold {
    pub fn amount_for(&self, units: u64) -> u64 {
        if self.counts_units { units } else { 1 }
    }
}
