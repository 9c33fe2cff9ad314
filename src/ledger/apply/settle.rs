//! The end of a reservation: a confirm, a release, or its expiry.
//!
//! A reservation ends once, with one exception. Work that was done must be charged, however late its
//! confirm, so an expired reservation still takes one for an hour.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::ledger::counter::{ChargedSpan, Counter, Ending, Fit, HeldAmount};
use crate::ledger::state::idempotency::IdempotencyRecord;
use crate::ledger::state::leap::{Kept, KeptId};
use crate::ledger::state::reservation::{Ended, Fate, Hold, LATE_MS};
use crate::ledger::value::wallet::Draws;
use crate::ledger::{
    Account, Charge, ChargeKind, Demand, Ledger, News, Outcome, Rejection, Reservation,
    ReservationId, Rules, Settlement, State, Time, Wallet, Work,
};
use crate::policy::{ACCOUNT_KEY, Kind, MAX_COUNT};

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
            (
                Settlement::Confirm {
                    units,
                    amounts,
                    result,
                },
                Some(open),
                _,
            ) => {
                let work = open.work().revised(*units, amounts);
                let result = result.as_ref().filter(|_| !open.has_brief_key);
                if self.must_wait_to_end(id, &open, &work)? {
                    return Ok(Outcome::Recalled);
                }
                self.take_key_again(id, &open);
                self.end(id, &open, (State::Confirmed, work, Ending::Used), false);
                self.edit_record(id, &open, |record| record.result = result.cloned());
                self.keep_settled(id, &open, State::Confirmed, result);
            }
            (&Settlement::Release { strike }, Some(open), _) => {
                if self.must_wait_to_end(id, &open, &Work::default())? {
                    return Ok(Outcome::Recalled);
                }
                let failed_at = strike.then_some(now);
                let ending = Ending::Unused { failed_at };
                self.end(id, &open, (State::Released, Work::default(), ending), false);
                self.keep_settled(id, &open, State::Released, None);
            }
            (
                Settlement::Extend {
                    ttl_ms,
                    units,
                    amounts,
                },
                Some(open),
                _,
            ) => {
                let is_resized = units.is_some() || !amounts.is_empty();
                let work = is_resized.then(|| open.work().revised(*units, amounts));
                if let Some(outcome) = self.extend(id, Reservation::clone(&open), *ttl_ms, work)? {
                    return Ok(outcome);
                }
            }
            (Settlement::Confirm { units, amounts, .. }, _, Some(ended))
                if ended.state == State::Confirmed
                    && units.is_none_or(|units| units == ended.units)
                    && ended.amounts.with(amounts) == ended.amounts => {}
            (Settlement::Release { .. }, _, Some(ended)) if ended.state == State::Released => {}
            (_, _, Some(ended)) => return Err(Rejection::Ended(ended.state)),
            (_, None, None) => return Err(Rejection::UnknownReservation),
        }
        self.reservation(id).map(Outcome::Settled)
    }

    /// Whether format 1's slices must come back before the reservation can end with this `work`; it recalls those.
    /// Units beyond its estimate must fit a quota that refuses overage, or else the estimate is charged.
    fn must_wait_to_end(
        &mut self,
        id: ReservationId,
        open: &Reservation,
        work: &Work,
    ) -> Result<bool, Rejection> {
        let (rules, account) = (self.rules().clone(), self.account_of(&open.keys).cloned());
        let demands = self.demands_of(&rules, account.as_deref(), open, work);
        let (charges_all, mut lent) = (rules.format.charges_all_work(), Vec::new());
        for (mut demand, hold) in demands {
            demand.amount = demand.amount.saturating_sub(hold.held.amount);
            if demand.is_quota() && demand.amount > 0 && !demand.is_capped() && !demand.limit.shadow
            {
                self.check_sum(
                    &demand,
                    Some(self.mark_of(&demand, hold, open)),
                    demand.amount,
                )?;
            }
            let count = |work: &Work| work.count_for(demand.limit);
            let is_within_estimate = !demand.counts_units() || count(work) <= count(&open.work());
            let must_fit = match &demand.limit.kind {
                _ if charges_all && is_within_estimate => false,
                Kind::Quota(quota) => !rules.format.records_overage(quota),
                Kind::Rate(_) => !self.takes_any_confirm(open),
                Kind::Concurrency | Kind::Lockout(_) | Kind::Size => false,
            };
            if demand.amount == 0 || !must_fit || demand.limit.shadow {
                continue;
            }
            let (mark, now) = (self.mark_of(&demand, hold, open), self.stamp.now);
            let fit = match demand.is_quota() {
                true if demand.amount <= self.room(&demand, mark, now) => Fit::At(now),
                true => Fit::At(Time::NEVER),
                false => {
                    Counter::fit_more(self.counter(&demand).as_deref(), &demand, self.stamp, mark)
                }
            };
            match fit {
                Fit::At(at) if at == now => {}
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
        let (state, work, ending) = fate;
        let kind = if has_expired {
            ChargeKind::Expiry
        } else {
            ChargeKind::Confirm
        };
        let mut charge = open.charge(kind, id, &work, self.stamp.now);
        let holds = self.settle_holds(open, &work, ending, &mut charge);
        let uncharged = charge.uncharged.clone();
        self.note_charge(charge);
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
            units: work.units,
            amounts: work.amounts,
            uncharged,
            // One millisecond more, so that the last instant of that time is inside it.
            until: self.stamp.now.plus(keep_ms + 1),
            late: takes_confirm.then(late).map(Arc::new),
            freed,
            tenant: open.tenant,
        };
        self.open.remove(&id);
        self.ended.insert(&id, ended);
    }

    /// Gives what the quotas and rates still count for the reservation, and adds to its `charge`.
    fn settle_holds(
        &mut self,
        open: &Reservation,
        work: &Work,
        ending: Ending,
        charge: &mut Charge,
    ) -> Vec<Hold> {
        let (rules, account) = (self.rules().clone(), self.account_of(&open.keys).cloned());
        let (stamp, now, mut left) = (self.stamp, self.stamp.now, Vec::new());
        for (mut demand, hold) in self.demands_of(&rules, account.as_deref(), open, work) {
            let mark = self.mark_of(&demand, hold, open);
            let mut held = HeldAmount { mark, ..hold.held };
            let is_watched = ending == Ending::Used && demand.is_quota() && demand.is_watched();
            let before = is_watched.then(|| self.standing(&demand, now).level);
            self.charge_lost_shares(&demand, now);
            let mut draws = Draws::new();
            if demand.is_quota() {
                demand.amount *= u64::from(ending == Ending::Used);
                draws = self.settle_quota(&mut demand, open, held, &hold.draws, charge);
            }
            let new_lock = self.edit_for(&demand, |counter| {
                let was_locked_until = counter.locked_until().max(now);
                (held.amount, held.open) = (counter.settle(&demand, stamp, held, ending), false);
                Some(counter.locked_until()).filter(|until| *until > was_locked_until)
            });
            if demand.is_quota() || demand.is_rate() {
                left.push(Hold {
                    held,
                    draws,
                    ..hold.clone()
                });
            }
            if ending == Ending::Used && held.amount > hold.held.amount {
                self.note_owner(&demand, open.keys.get(ACCOUNT_KEY));
                self.recall_if_overdrawn(&demand);
            }
            if let Some(before) = before {
                self.refine(&mut demand, now);
                self.watch_quota(&demand, before, self.standing(&demand, now).level, false);
            }
            if let Some(until) = new_lock.filter(|_| demand.is_watched()) {
                let allowance = demand.allowance.unwrap_or_default();
                self.raise(&demand, allowance, News::Locked { until });
            }
        }
        left
    }

    /// Does all of a quota's settling but what its counter does. It cuts a capped demand to what fits.
    fn settle_quota(
        &mut self,
        demand: &mut Demand,
        open: &Reservation,
        held: HeldAmount,
        draws: &Draws,
        charge: &mut Charge,
    ) -> Draws {
        let (name, now) = (demand.limit.name.clone(), self.stamp.now);
        let period = self.period(demand, Some(held.mark));
        // A late confirm takes the place of what the expiry confirmed, as far as no refund has taken that.
        let earlier = held.amount.min(period.confirmed) * u64::from(!held.open);
        let had = if held.open { held.amount } else { earlier };
        self.cut_shadow(demand, Some(held.mark), had);
        if demand.is_capped() && demand.amount > had {
            let room = (self.room(demand, held.mark, now)).min(MAX_COUNT - period.used());
            let fitting = demand.amount.min(had + room);
            let rest = (fitting < demand.amount).then(|| (name.clone(), demand.amount - fitting));
            charge.uncharged = charge.uncharged.with(&rest.into_iter().collect());
            demand.amount = fitting;
        }
        let amount = demand.amount;
        charge.quotas.push((name, amount as i64 - earlier as i64));
        // An edit may have ended the period before its mark.
        if period.end <= now {
            let reserved_at = open.reserved_at.unwrap_or(open.starts_at);
            charge.at = charge.at.min(reserved_at).min(period.end.minus(1));
        }
        let settle = |wallet: &mut Wallet, basis: &mut _| {
            wallet.settle(basis, draws, had, held.open, amount)
        };
        self.edit_wallet(demand, Some(held.mark), settle)
            .unwrap_or_default()
    }

    /// What some work asks of each hold's counter, where its limit still exists.
    pub(super) fn demands_of<'a, 'o>(
        &self,
        rules: &'a Rules,
        account: Option<&'a Account>,
        open: &'o Reservation,
        work: &Work,
    ) -> SmallVec<[(Demand<'a>, &'o Hold); 4]> {
        let holds = (open.holds.iter()).filter(|hold| !self.was_reset(hold, open.serial));
        let demands = holds.filter_map(|hold| {
            let (index, key) = (self.limit_of(hold.counter.table)?, hold.counter.key.clone());
            let amount = hold.amount_for(&rules.policy.limits[index], work);
            let mut demand = Demand::new(rules, index, key, account, amount).stating(hold.stated);
            demand.tenant = open.tenant;
            self.refine(&mut demand, self.stamp.now);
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
    pub(super) fn mark_of(&self, demand: &Demand, hold: &Hold, open: &Reservation) -> ChargedSpan {
        if hold.held.amount > 0 || !demand.is_quota() || !self.format().follows_edits() {
            return hold.held.mark;
        }
        let at = open.starts_at.min(hold.held.mark.end.minus(1));
        self.period_at(demand, at.min(self.stamp.now))
    }

    pub(super) fn period_at(&self, demand: &Demand, at: Time) -> ChargedSpan {
        Counter::periods_of(self.counter(demand).as_deref()).mark_at(demand, at)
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
    pub(super) fn edit_record(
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
                    slot.take_if(|_| state == State::Released && !open.has_brief_key);
                }
            });
        }
    }
}
