//! Rate limits with `shared = false`: counters like the ledger's, kept in this node's memory alone.
//!
//! A request that the ledger must also decide is charged here first and taken back if it is refused
//! there, so that it is all or nothing across both.

use std::collections::HashMap;
use std::sync::Arc;

use crate::ledger::{
    Account, Accounts, Counters, Demand, Ending, Found, HeldAmount, Key, Ledger, Refusal,
    Rejection, ReservationId, Standing, TableId, Time, new_counters,
};
use crate::policy::ACCOUNT_KEY;

const SWEEP_STEP: usize = 8192;

#[derive(Default)]
pub struct Unshared {
    tables: HashMap<TableId, Counters>,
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
    table: TableId,
    account: Option<Arc<Account>>,
    held: Option<HeldAmount>,
    standing: Standing,
}

impl Tentative {
    pub fn is_empty(&self) -> bool {
        self.charges.is_empty() && self.refusal.is_none()
    }
}

impl Unshared {
    pub fn find<'a>(&'a self, ledger: &Ledger, demand: &'a Demand<'a>) -> Found<'a> {
        let counters = self.tables.get(&ledger.table_id(demand.index));
        let counter = counters.and_then(|it| ledger.access(demand.index).get(it, &demand.key));
        Found::new(demand, counter)
    }

    /// Charges those of the demands that are unshared, for work that starts at `start`.
    pub fn charge(
        &mut self,
        ledger: &Ledger,
        accounts: &Accounts,
        demands: &[Demand],
        now: Time,
        start: Time,
    ) -> Result<Tentative, Rejection> {
        let demands = demands.iter().filter(|demand| demand.is_unshared());
        let missing = (demands.clone()).filter(|it| self.find(ledger, it).counter.is_none());
        for (demand, count) in new_counters(missing) {
            let counters = self
                .tables
                .entry(ledger.table_id(demand.index))
                .or_default();
            demand.check_keys(counters.len(), counters.holdings(), count)?;
        }
        let mut tentative = Tentative::default();
        for demand in demands {
            self.charges += 1;
            let id = Some(ReservationId(0, self.charges));
            let (table, access) = (ledger.table_id(demand.index), ledger.access(demand.index));
            let counters = self.tables.entry(table).or_default();
            let has_room = !demand.limit.shadow
                || counters.get(&demand.key).is_some()
                || (demand.check_keys(counters.len(), counters.holdings(), 1)).is_ok();
            let charged = access.charge(counters, has_room, demand, now.into(), start, id);
            tentative.charges.push(Charge {
                table,
                account: accounts[demand.part].clone(),
                held: charged.held,
                standing: charged.standing,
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
            let (index, key) = (ledger.limit_of(charge.table)?, charge.standing.key.clone());
            let mut demand = Demand::new(ledger.rules(), index, key, charge.account.as_deref(), 0);
            (demand.part, demand.allowance) =
                (charge.standing.part, charge.standing.level.allowance);
            let is_kept = spent == Spent::All || spent == Spent::Requests && demand.binds_repeats();
            if let Some((held, counters)) = charge.held.zip(self.tables.get_mut(&charge.table)) {
                demand.amount = if is_kept { held.amount } else { 0 };
                ledger
                    .access(index)
                    .edit(counters, &demand.key, demand.tenant, |counter| {
                        counter.settle(&demand, now.into(), held, Ending::Used)
                    });
            }
            Some(match is_kept {
                true => charge.standing,
                false => self.find(ledger, &demand).standing(now),
            })
        });
        settled.collect()
    }

    pub fn sweep(&mut self, ledger: &Ledger, now: Time) {
        let mut budget = SWEEP_STEP;
        self.tables.retain(|id, counters| {
            let Some(index) = ledger.limit_of(*id) else {
                return false;
            };
            // An erasure waits for each holder's next report, and this comes before that.
            if ledger.policy().limits[index].per == [ACCOUNT_KEY] {
                (ledger.erasing()).for_each(|(id, _)| drop(counters.remove(&Key::from_iter([id]))));
            }
            while budget > 0
                && let Some(key) = counters.first_due(now).cloned()
            {
                budget -= 1;
                ledger.access(index).free(counters, &key, now);
            }
            true
        });
    }
}
