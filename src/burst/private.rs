//! Rate limits with `shared = false`: the ledger's own counters, kept in this node's memory alone.
//!
//! A request that the ledger must also rule on is charged here first and taken back if it is
//! refused there, so that it is all or nothing across both.

use std::collections::HashMap;

use crate::ledger::{
    Account, BookId, Claim, Counter, CounterId, Ending, Key, Ledger, Rejection, ReservationId,
    Stake, Stamp, Standing, Table, Time, new_counters,
};

const SWEEP_STEP: usize = 8192;

#[derive(Default)]
pub struct Private {
    books: HashMap<BookId, Table<Key, Counter>>,
    charges: u64,
}

/// Charges that may yet be taken back.
#[derive(Debug, Default)]
pub struct Tentative {
    charges: Vec<Charge>,
}

#[derive(Debug)]
struct Charge {
    counter: CounterId,
    account: Option<Account>,
    stake: Option<Stake>,
    standing: Standing,
}

impl Tentative {
    pub fn is_empty(&self) -> bool {
        self.charges.is_empty()
    }
}

impl Private {
    pub fn counter(&self, ledger: &Ledger, claim: &Claim) -> Option<&Counter> {
        self.books
            .get(&ledger.book_id(claim.index))?
            .get(&claim.key)
    }

    fn needs_counter(&self, ledger: &Ledger, claim: &Claim) -> bool {
        claim.is_counted() && self.counter(ledger, claim).is_none()
    }

    fn has_room(&self, ledger: &Ledger, claim: &Claim, more: usize) -> bool {
        let counters = self
            .books
            .get(&ledger.book_id(claim.index))
            .map_or(0, Table::len);
        (counters + more) as u64 <= claim.limit.max_keys
    }

    pub fn charge(
        &mut self,
        ledger: &Ledger,
        claims: &[Claim],
        stamp: Stamp,
        start: Time,
    ) -> Result<Tentative, Rejection> {
        let claims = claims.iter().filter(|claim| claim.is_private());
        let new = new_counters(
            claims
                .clone()
                .filter(|claim| self.needs_counter(ledger, claim)),
        );
        if let Some((full, _)) = new
            .iter()
            .find(|(claim, more)| !self.has_room(ledger, claim, *more))
        {
            return Err(Rejection::LimitFull(full.limit.name.clone()));
        }
        let mut tentative = Tentative::default();
        for claim in claims {
            self.charges += 1;
            let id = ReservationId(0, self.charges);
            let counter = ledger.counter_id(claim);
            let charge =
                |slot: &mut Option<Counter>| Counter::charge(slot, claim, stamp, start, Some(id));
            let is_crowded_out =
                self.needs_counter(ledger, claim) && !self.has_room(ledger, claim, 1);
            let is_written = !claim.dry_run && claim.is_counted() && !is_crowded_out;
            let (standing, mark) = match is_written {
                true => self
                    .books
                    .entry(counter.book)
                    .or_default()
                    .edit(&claim.key, charge),
                false => charge(&mut self.counter(ledger, claim).cloned()),
            };
            let stake = is_written.then_some(Stake {
                id,
                mark,
                amount: claim.amount,
                open: true,
            });
            tentative.charges.push(Charge {
                counter,
                account: claim.account.cloned(),
                stake,
                standing,
            });
        }
        Ok(tentative)
    }

    pub fn keep(&mut self, ledger: &Ledger, tentative: Tentative, now: Time) -> Vec<Standing> {
        self.settle(ledger, tentative, now, true)
    }

    pub fn undo(&mut self, ledger: &Ledger, tentative: Tentative, now: Time) -> Vec<Standing> {
        self.settle(ledger, tentative, now, false)
    }

    fn settle(
        &mut self,
        ledger: &Ledger,
        tentative: Tentative,
        now: Time,
        is_kept: bool,
    ) -> Vec<Standing> {
        let settled = tentative.charges.into_iter().filter_map(|charge| {
            let Charge {
                counter,
                account,
                stake,
                standing,
            } = charge;
            let index = ledger.limit_of(counter.book)?;
            let amount = stake.filter(|_| is_kept).map_or(0, |stake| stake.amount);
            let mut claim = Claim::new(
                ledger.policy(),
                index,
                counter.key,
                account.as_ref(),
                amount,
            );
            claim.part = standing.part;
            if let (Some(stake), Some(book)) = (stake, self.books.get_mut(&counter.book)) {
                book.edit(&claim.key, |slot| {
                    Counter::settle(slot, &claim, now, stake, Ending::Used)
                });
            }
            Some(if is_kept {
                standing
            } else {
                claim.standing(self.counter(ledger, &claim), now)
            })
        });
        settled.collect()
    }

    pub fn sweep(&mut self, ledger: &Ledger, now: Time) {
        self.books
            .retain(|book, _| ledger.limit_of(*book).is_some());
        let mut budget = SWEEP_STEP;
        self.books
            .values_mut()
            .for_each(|book| book.sweep(now, &mut budget));
    }
}
