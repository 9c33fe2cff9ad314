//! The end of a reservation: a confirm, a release, or its expiry.
//!
//! A reservation ends once, with one exception. Work that was done must be charged, however late its
//! confirm, so an expired reservation still takes one for an hour.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::ledger::counter::{ChargedSpan, Counter, Ending, Fit, HeldAmount, Periods};
use crate::ledger::state::idempotency::IdempotencyRecord;
use crate::ledger::state::leap::{Kept, KeptId};
use crate::ledger::state::reservation::{Ended, Fate, Hold, LATE_MS};
use crate::ledger::{
    Account, Demand, Ledger, News, Outcome, Rejection, Reservation, ReservationId, Rules,
    Settlement, State, Time,
};
use crate::policy::{ACCOUNT_KEY, Kind};

/// How long an ending is remembered.
const ENDED_MS: u64 = 5 * 60_000;

impl Ledger {
    pub(super) fn settle(
        &mut self,
        id: ReservationId,
        settlement: &Settlement,
    ) -> Result<Outcome, Rejection> {
        let now = self.stamp.now;
        let mut open = self.open.get(&id).cloned();
        // Expiry goes in bounded steps, and may not have come to this one.
        if let Some(overdue) = open.take_if(|open| open.expires_at <= now) {
            self.expire(id, &overdue);
        }
        let ended = self.ended.get(&id).filter(|ended| now < ended.until);
        if matches!(settlement, Settlement::Confirm { .. }) {
            open = open.or_else(|| ended?.late.clone());
        }
        match (settlement, open, ended) {
            (Settlement::Confirm { units, result }, Some(open), _) => {
                let units = units.unwrap_or(open.units);
                let result = result.as_ref().filter(|_| !open.has_brief_key);
                if self.must_wait_to_end(id, &open, units)? {
                    return Ok(Outcome::Recalled);
                }
                self.take_key_again(id, &open);
                self.end(id, &open, (State::Confirmed, units, Ending::Used), false);
                self.edit_record(id, &open, |record| record.result = result.cloned());
                self.keep_settled(id, &open, State::Confirmed, result);
            }
            (&Settlement::Release { strike }, Some(open), _) => {
                if self.must_wait_to_end(id, &open, 0)? {
                    return Ok(Outcome::Recalled);
                }
                let failed_at = strike.then_some(now);
                let ending = Ending::Unused { failed_at };
                self.end(id, &open, (State::Released, 0, ending), false);
                self.keep_settled(id, &open, State::Released, None);
            }
            (&Settlement::Extend { ttl_ms }, Some(mut open), _) => {
                let expires_at = open.starts_at.max(now).plus(ttl_ms);
                self.edit_record(id, &open, |it| it.reservation = Some((id, expires_at)));
                let extended = Arc::make_mut(&mut open);
                (extended.holds).retain(|hold| !self.was_reset(hold, extended.serial));
                extended.expires_at = expires_at;
                self.open.insert(&id, open);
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

    /// Whether format 1's slices must come back before the reservation can end with `units`; it recalls those.
    /// Units beyond its estimate must fit a quota that refuses overage, or else the estimate is charged.
    fn must_wait_to_end(
        &mut self,
        id: ReservationId,
        open: &Reservation,
        units: u64,
    ) -> Result<bool, Rejection> {
        let (rules, account) = (self.rules().clone(), self.account_of(&open.keys).cloned());
        let demands = self.demands_of(&rules, account.as_deref(), open, units);
        let (charges_all, mut lent) = (rules.format.charges_all_work(), Vec::new());
        for (mut demand, hold) in demands {
            demand.amount = demand.amount.saturating_sub(hold.held.amount);
            let is_within_estimate = units <= open.units || !demand.counts_units();
            let must_fit = match &demand.limit.kind {
                _ if charges_all && is_within_estimate => false,
                Kind::Quota(quota) => !rules.format.records_overage(quota),
                Kind::Rate(_) => !self.takes_any_confirm(open),
                Kind::Concurrency | Kind::Lockout(_) | Kind::Size => false,
            };
            if demand.amount == 0 || !must_fit || demand.limit.shadow {
                continue;
            }
            let (counter, mark) = (self.counter(&demand), self.mark_of(&demand, hold, open));
            match Counter::fit_more(counter.as_deref(), &demand, self.stamp, mark) {
                Fit::At(at) if at == self.stamp.now => {}
                Fit::Lent => lent.push(demand),
                Fit::At(_) | Fit::Full => {
                    if charges_all {
                        self.charge_estimate(id, open.clone());
                    }
                    return Err(Rejection::DoesNotFit(demand.limit.name.clone()));
                }
            }
        }
        lent.iter().for_each(|demand| self.recall(demand));
        Ok(!lent.is_empty())
    }

    /// A confirm that does not fit has shown that the work was done, so its expiry is a confirm.
    fn charge_estimate(&mut self, id: ReservationId, mut open: Reservation) {
        open.confirm_on_expiry = true;
        match self.ended.get(&id).map(|ended| ended.state) {
            None => self.open.insert(&id, Arc::new(open)),
            Some(State::Expired) => {
                self.take_key_again(id, &open);
                self.end(id, &open, open.on_expiry(), true);
                self.keep_settled(id, &open, State::Confirmed, None);
            }
            Some(_) => {}
        }
    }

    pub(super) fn expire(&mut self, id: ReservationId, open: &Arc<Reservation>) {
        self.expired += u64::from(self.format().charges_all_work());
        // Undoing a leap that it was open at opens it again.
        for (leap, kept) in self.leaps.pending.iter().zip(&mut self.kept) {
            if open.starts_at < leap.to {
                kept.insert(&KeptId::Reservation(id), Kept::Expired(open.clone()));
            }
        }
        self.end(id, open, open.on_expiry(), true);
    }

    /// If the reservation `has_expired`, this keeps what a late confirm needs.
    fn end(&mut self, id: ReservationId, open: &Reservation, fate: Fate, has_expired: bool) {
        debug_assert!(
            self.ended.get(&id).is_none_or(|ended| ended.late.is_some()),
            "a reservation ends once, unless it expires first"
        );
        let (state, units, ending) = fate;
        let holds = self.settle_holds(open, units, ending);
        let takes_confirm = has_expired && self.takes_any_confirm(open);
        let is_long = takes_confirm && self.format().charges_all_work();
        let mut freed = None;
        self.edit_record(id, open, |record| {
            freed = (is_long && state == State::Expired).then(|| Box::new(record.clone()));
            record.state = state;
        });
        let late = || Reservation {
            holds,
            ..open.clone()
        };
        let keep_ms = if is_long { LATE_MS } else { ENDED_MS };
        let ended = Ended {
            state,
            units,
            // One millisecond more, so that the last instant of that time is inside it.
            until: self.stamp.now.plus(keep_ms + 1),
            late: takes_confirm.then(late).map(Arc::new),
            freed,
            tenant: open.tenant,
        };
        self.open.remove(&id);
        self.ended.insert(&id, ended);
    }

    /// Gives what the quotas and rates still count for the reservation.
    fn settle_holds(&mut self, open: &Reservation, units: u64, ending: Ending) -> Vec<Hold> {
        let (rules, account) = (self.rules().clone(), self.account_of(&open.keys).cloned());
        let (stamp, now, mut left) = (self.stamp, self.stamp.now, Vec::new());
        for (demand, hold) in self.demands_of(&rules, account.as_deref(), open, units) {
            let mark = self.mark_of(&demand, hold, open);
            let mut held = HeldAmount { mark, ..hold.held };
            let is_watched = ending == Ending::Used && demand.is_quota() && demand.is_watched();
            let before = is_watched.then(|| self.standing(&demand, now).level);
            self.charge_lost_shares(&demand, now);
            let new_lock = self.edit_for(&demand, |counter| {
                let was_locked_until = counter.locked_until().max(now);
                (held.amount, held.open) = (counter.settle(&demand, stamp, held, ending), false);
                Some(counter.locked_until()).filter(|until| *until > was_locked_until)
            });
            if demand.is_quota() || demand.is_rate() {
                left.push(Hold {
                    held,
                    ..hold.clone()
                });
            }
            if ending == Ending::Used && held.amount > hold.held.amount {
                self.note_owner(&demand, open.keys.get(ACCOUNT_KEY));
                self.recall_if_overdrawn(&demand);
            }
            if let Some(before) = before {
                self.watch_quota(&demand, before, self.standing(&demand, now).level, false);
            }
            if let Some(until) = new_lock.filter(|_| demand.is_watched()) {
                let allowance = demand.allowance.unwrap_or_default();
                self.raise(&demand, allowance, News::Locked { until });
            }
        }
        left
    }

    /// What work of `units` asks of each hold's counter, where its limit still exists.
    pub(super) fn demands_of<'a>(
        &self,
        rules: &'a Rules,
        account: Option<&'a Account>,
        open: &'a Reservation,
        units: u64,
    ) -> SmallVec<[(Demand<'a>, &'a Hold); 4]> {
        let holds = (open.holds.iter()).filter(|hold| !self.was_reset(hold, open.serial));
        let demands = holds.filter_map(|hold| {
            let (index, key) = (self.limit_of(hold.counter.table)?, hold.counter.key.clone());
            let mut demand = Demand::new(rules, index, key, account, hold.amount_for(units));
            demand.tenant = open.tenant;
            Some((demand, hold))
        });
        demands.collect()
    }

    /// Whether the hold's counter was reset after the reservation with this `serial` was made.
    pub(super) fn was_reset(&self, hold: &Hold, serial: u64) -> bool {
        let steady = self.stamp.now.minus(self.rules().undoable_ms);
        let reset = (self.resets.len() > 0).then(|| self.resets.get(&hold.counter));
        (reset.flatten()).is_some_and(|reset| serial < reset.serial && steady < reset.until)
    }

    /// Where a hold is counted. One of nothing keeps no period stored, so edits may have passed it by.
    fn mark_of(&self, demand: &Demand, hold: &Hold, open: &Reservation) -> ChargedSpan {
        if hold.held.amount > 0 || !demand.is_quota() || !self.format().follows_edits() {
            return hold.held.mark;
        }
        let at = open.starts_at.min(hold.held.mark.end.minus(1));
        self.period_at(demand, at.min(self.stamp.now))
    }

    pub(super) fn period_at(&self, demand: &Demand, at: Time) -> ChargedSpan {
        match self.counter(demand).as_deref() {
            Some(Counter::Quota(periods)) => periods.mark_at(demand, at),
            _ => Periods::default().mark_at(demand, at),
        }
    }

    /// Whether no rate may refuse its confirm, and its expiry does not rule one out.
    fn takes_any_confirm(&self, open: &Reservation) -> bool {
        let (format, limits) = (self.format(), &self.policy().limits);
        let held = (open.holds.iter()).filter_map(|it| self.limit_of(it.counter.table));
        let mut enforced = held.map(|index| &limits[index]).filter(|it| !it.shadow);
        format.charges_all_work()
            || enforced.any(|it| matches!(&it.kind, Kind::Quota(it) if format.records_overage(it)))
    }

    /// Changes the reservation's idempotency record, if it still has one.
    fn edit_record(
        &mut self,
        id: ReservationId,
        open: &Reservation,
        change: impl FnOnce(&mut IdempotencyRecord),
    ) {
        if let Some(key) = &open.idempotency_key {
            (self.idempotency).edit(key, |it| it.as_mut().filter(|it| it.is_for(id)).map(change));
        }
    }

    /// Gives an expired reservation its idempotency key back, unless a repeat has taken it.
    fn take_key_again(&mut self, id: ReservationId, open: &Reservation) {
        if let Some(key) = &open.idempotency_key
            && let Some(freed) = self.ended.get(&id).and_then(|ended| ended.freed.as_deref())
        {
            self.idempotency.insert_if_absent(key, freed);
        }
    }

    /// What a caller has said of a reservation stands, whatever becomes of a leap.
    fn keep_settled(
        &mut self,
        id: ReservationId,
        open: &Reservation,
        state: State,
        result: Option<&Arc<str>>,
    ) {
        for kept in &mut self.kept {
            kept.remove(&KeptId::Reservation(id));
            let Some(key) = open.idempotency_key else {
                continue;
            };
            kept.edit(&KeptId::Idempotency(key), |slot| {
                if let Some(Kept::Idempotency(record)) = slot
                    && record.is_for(id)
                {
                    (record.state, record.result) = (state, result.cloned());
                    slot.take_if(|_| state == State::Released);
                }
            });
        }
    }
}
