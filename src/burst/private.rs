//! Rate limits with `shared = false`: the ledger's own counters, kept in this node's memory alone.
//!
//! A request that the ledger must also rule on is charged here first and taken back if it is
//! refused there, so that it is all or nothing across both.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::ledger::{
    Account, Counter, CounterId, Demand, Ending, HeldAmount, Key, Ledger, Record, Refusal,
    Rejection, ReservationId, Stamp, Standing, Stored, Table, TableId, Time, new_counters,
};

const SWEEP_STEP: usize = 8192;

#[derive(Default)]
pub struct Private {
    books: HashMap<TableId, Table<Key, Stored>>,
    charges: u64,
}

/// Charges that may yet be taken back.
#[derive(Debug, Default)]
pub struct Tentative {
    charges: Vec<Charge>,
    /// They are for work that is done, and stay whatever the verdict.
    pub is_late: bool,
    /// The verdict, if they were made although they did not fit.
    pub refusal: Option<Refusal>,
}

/// What came of the request that made tentative charges.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Spent {
    /// It was admitted, or may have been.
    All,
    /// It was a repeat, whose units the first request paid for.
    Requests,
    Nothing,
}

#[derive(Debug)]
struct Charge {
    counter: CounterId,
    account: Option<Account>,
    stake: Option<HeldAmount>,
    standing: Standing,
}

impl Tentative {
    pub fn is_empty(&self) -> bool {
        self.charges.is_empty() && self.refusal.is_none()
    }
}

impl Private {
    pub fn counter(&self, ledger: &Ledger, demand: &Demand) -> Option<Cow<'_, Counter>> {
        let stored = self
            .books
            .get(&ledger.book_id(demand.index))?
            .get(&demand.key)?;
        Some(ledger.read_counter(demand, stored))
    }

    fn needs_counter(&self, ledger: &Ledger, demand: &Demand) -> bool {
        demand.is_counted() && self.counter(ledger, demand).is_none()
    }

    fn has_room(&self, ledger: &Ledger, demand: &Demand, more: usize) -> bool {
        let counters = self
            .books
            .get(&ledger.book_id(demand.index))
            .map_or(0, Table::len);
        (counters + more) as u64 <= demand.limit.max_keys
    }

    pub fn charge(
        &mut self,
        ledger: &Ledger,
        demands: &[Demand],
        stamp: Stamp,
        start: Time,
    ) -> Result<Tentative, Rejection> {
        let demands = demands.iter().filter(|demand| demand.is_private());
        let new = new_counters(
            demands
                .clone()
                .filter(|demand| self.needs_counter(ledger, demand)),
        );
        if let Some((full, _)) = new
            .iter()
            .find(|(demand, more)| !self.has_room(ledger, demand, *more))
        {
            return Err(Rejection::LimitFull(full.limit.name.clone()));
        }
        let mut tentative = Tentative::default();
        for demand in demands {
            self.charges += 1;
            let id = ReservationId(0, self.charges);
            let counter = ledger.counter_id(demand);
            let charge =
                |slot: &mut Option<Counter>| Counter::charge(slot, demand, stamp, start, Some(id));
            let is_crowded_out =
                self.needs_counter(ledger, demand) && !self.has_room(ledger, demand, 1);
            let is_written = !demand.dry_run && demand.is_counted() && !is_crowded_out;
            let (standing, mark) = match is_written {
                true => self
                    .books
                    .entry(counter.book)
                    .or_default()
                    .edit(&demand.key, |slot| {
                        ledger.edit_private(demand.index, &demand.key, slot, charge)
                    }),
                false => charge(&mut self.counter(ledger, demand).map(Cow::into_owned)),
            };
            let stake = is_written.then_some(HeldAmount {
                id,
                mark,
                amount: demand.amount,
                open: true,
            });
            tentative.charges.push(Charge {
                counter,
                account: demand.account.cloned(),
                stake,
                standing,
            });
        }
        Ok(tentative)
    }

    pub fn settle(
        &mut self,
        ledger: &Ledger,
        tentative: Tentative,
        now: Time,
        spent: Spent,
    ) -> Vec<Standing> {
        let settled = tentative.charges.into_iter().filter_map(|charge| {
            let Charge {
                counter,
                account,
                stake,
                standing,
            } = charge;
            let index = ledger.limit_of(counter.book)?;
            let mut demand = Demand::new(ledger.rules(), index, counter.key, account.as_ref(), 0);
            let is_kept = spent == Spent::All || spent == Spent::Requests && demand.binds_repeats();
            demand.amount = stake.filter(|_| is_kept).map_or(0, |stake| stake.amount);
            demand.part = standing.part;
            if let (Some(stake), Some(book)) = (stake, self.books.get_mut(&counter.book)) {
                let settle =
                    |it: &mut _| Counter::settle(it, &demand, now.into(), stake, Ending::Used);
                book.edit(&demand.key, |slot| {
                    ledger.edit_private(index, &demand.key, slot, settle)
                });
            }
            Some(if is_kept {
                standing
            } else {
                demand.standing(self.counter(ledger, &demand).as_deref(), now)
            })
        });
        settled.collect()
    }

    pub fn sweep(&mut self, ledger: &Ledger, now: Time) {
        let mut budget = SWEEP_STEP;
        self.books.retain(|id, book| {
            let Some(index) = ledger.limit_of(*id) else {
                return false;
            };
            while budget > 0
                && let Some(key) = book.first_due(now).cloned()
            {
                budget -= 1;
                book.edit(&key, |slot| {
                    // An edit of the window may have given it more time.
                    ledger.edit_private(index, &key, slot, |_| {});
                    slot.take_if(|stored| stored.due() <= now);
                });
            }
            true
        });
    }
}
