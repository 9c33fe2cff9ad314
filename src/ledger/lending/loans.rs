//! Closing a counter for a request that needs what is out, lending slices, and ending both.

use crate::ledger::state::holders::RECALL_WAIT_MS;
use crate::ledger::state::loans::{Lending, Loan, Slice};
use crate::ledger::value::usage::add;
use crate::ledger::{CounterId, Demand, Incarnation, Ledger, Time};

/// How long a counter stays closed, or keeps its slices, after the ledger last decided on it.
const LOAN_MS: u64 = 10_000;

/// How soon a loan that waits for its slices is looked at again.
const REVIEW_MS: u64 = 1000;

impl Loan {
    fn awaited_at(&self, now: Time) -> u64 {
        let (units, at) = self.awaited;
        units * u64::from(now.since(at) < RECALL_WAIT_MS)
    }
}

impl Ledger {
    /// A window's next begins with standing shares again.
    fn closed_until(&self, demand: &Demand) -> Time {
        let (found, now) = (self.find(demand), self.stamp.now);
        let end = found.window().map(|window| window.end);
        end.filter(|end| now < *end).unwrap_or(now.plus(LOAN_MS))
    }

    /// Asks for all that is out of a counter, which the demand needs.
    pub(in crate::ledger) fn recall(&mut self, demand: &Demand) {
        self.recall_v1(demand);
        if self.lending.holders.is_empty() {
            return;
        }
        let (id, now) = (self.counter_id(demand), self.stamp.now);
        let until = self.closed_until(demand);
        let Lending { holders, loans, .. } = &mut self.lending;
        holders.revoke_overdue(now);
        loans.edit(&id, |slot| {
            let loan = slot.get_or_insert_with(|| Loan::new(demand.tenant));
            loan.settle(holders);
            loan.closed.get_or_insert_with(|| holders.recall(now));
            loan.recall_slices(holders, now);
            loan.awaited = (add(loan.awaited_at(now), demand.amount), now);
            loan.until = until;
        });
    }

    /// Follows a charge for work that was done, which is made whether it fits or not.
    pub(in crate::ledger) fn recall_if_overdrawn(&mut self, demand: &Demand) {
        let found = self.find_with_shares(demand);
        let is_short = || found.standing(self.stamp.now).level.remaining < Some(found.lent.units);
        if found.lent.units > found.lent.lost && is_short() {
            let mut demand = demand.clone();
            demand.amount = 0;
            self.recall(&demand);
        }
    }

    /// Gives the holders their standing shares of a counter again.
    pub(in crate::ledger) fn reopen_shares(&mut self, demand: &Demand) {
        let id = self.counter_id(demand);
        (self.lending.loans).edit(&id, |slot| {
            slot.iter_mut()
                .for_each(|it| (it.closed, it.awaited.0) = (None, 0));
        });
    }

    /// Follows the admission of a demand that `asker` could not decide alone: opens the counter if
    /// there is room again, and lends a quarter of what is free. What requests wait for is not free.
    pub(in crate::ledger) fn lend(&mut self, demand: &Demand, asker: Incarnation) {
        if !self.format().lends_shares() {
            return self.lend_v1(demand, asker);
        }
        let (found, now, amount) = (self.find(demand), self.stamp.now, demand.amount.max(1));
        let Some(shares) = self.shares(&found, self.stamp.known) else {
            return;
        };
        let level = found.standing(now).level;
        // Most keys never come back.
        let is_unwanted =
            || level.used <= demand.amount || self.check_room_for_loan(demand).is_err();
        if shares.loan.is_none() && is_unwanted() {
            return;
        }
        let mut loan = shares.loan.cloned().unwrap_or(Loan::new(demand.tenant));
        loan.settle(&self.lending.holders);
        loan.awaited.0 = loan.awaited_at(now).saturating_sub(demand.amount);
        let spare = level.remaining.unwrap_or(0).saturating_sub(loan.awaited.0);
        let mut free = spare.saturating_sub(shares.out_to_others(asker));
        if loan.closed.is_some() && free >= add(shares.standing_in_all(), amount) {
            loan.closed = None;
            free -= shares.standing_in_all();
        }

        let units = (free / 4).max(amount.min(free)).min(shares.terms.most);
        let has = match loan.slice_of(asker) {
            Some(slice) if slice.recalled.is_some() => u64::MAX,
            Some(slice) => slice.units,
            None => shares.terms.share * u64::from(loan.closed.is_none()),
        };
        let is_holder = (self.lending.holders.active()).any(|it| it.incarnation == asker);
        if is_holder && units >= amount && units > has {
            loan.slices.retain(|slice| slice.holder != asker);
            loan.slices.push(Slice {
                holder: asker,
                units,
                recalled: None,
            });
        }
        loan.until = match loan.closed {
            Some(_) => self.closed_until(demand),
            None => now.plus(LOAN_MS),
        };
        self.lending.loans.insert(&self.counter_id(demand), loan);
    }

    /// Takes the counters whose loans are due back to standing shares, as far as `budget` goes.
    pub(in crate::ledger) fn end_loans(&mut self, budget: &mut usize) {
        while *budget > 0
            && let Some((id, loan)) = self.lending.loans.pop_due(self.stamp.now)
        {
            *budget -= 1;
            if let Some(index) = self.limit_of(id.table) {
                self.end_loan(index, &id, loan);
            }
        }
    }

    fn end_loan(&mut self, index: usize, id: &CounterId, mut loan: Loan) {
        let (stamp, demand) = (self.stamp, self.access(index).demand(&id.key));
        let terms = demand.terms();
        // What a lost holder may have spent would count again if a leap were undone.
        let lasts_ms = terms.lasts_ms.saturating_add(self.rules().undoable_ms);
        let holders = &mut self.lending.holders;
        let counts_until = |slice: &Slice| match holders.get(slice.holder) {
            Some(holder) => holder.stopped_by().plus(lasts_ms),
            None => Time(0),
        };
        loan.closed = None;
        loan.settle(holders);
        (loan.slices).retain(|slice| stamp.known < counts_until(slice));
        let last = loan.slices.iter().map(counts_until).max();
        loan.until = (last.filter(|at| *at != Time::NEVER).unwrap_or_default())
            .max(stamp.now.plus(REVIEW_MS));
        loan.recall_slices(holders, stamp.now);
        self.lending.loans.insert(id, loan);
    }
}
