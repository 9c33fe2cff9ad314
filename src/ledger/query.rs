//! Reading the ledger: one counter's usage, one reservation, and frozen views for the lists.

use std::sync::Arc;

use super::counter::{Counter, Periods};
use super::state::access::Access;
use super::table::View;
use super::{
    Account, Demand, Key, Keys, Ledger, Rejection, Reservation, ReservationId, Settled, Time,
    Usage, counter_key, limit_index,
};
use crate::policy::ACCOUNT_KEY;

/// With no history.
fn usage_of(
    demand: &Demand,
    account: Option<&Arc<Account>>,
    counter: Option<&Counter>,
    now: Time,
) -> Usage {
    Usage {
        policy: demand.rules.policy.clone(),
        account: account.cloned(),
        standing: Counter::standing(counter, demand, now),
        period: match counter {
            Some(Counter::Quota(periods)) => Some(periods.open_at(demand, now)),
            _ => None,
        },
        history: Vec::new(),
        history_from: None,
    }
}

impl Ledger {
    /// The limit and the counter that an operator names. Its account is the one in `keys`, or else the
    /// one that the counter was last charged for.
    pub(super) fn named(
        &self,
        name: &str,
        keys: &Keys,
    ) -> Result<(usize, Key, Option<Arc<Account>>), Rejection> {
        let index = limit_index(self.policy(), name)?;
        let key = counter_key(&self.policy().limits[index], keys)?;
        let account = match keys.get(ACCOUNT_KEY) {
            Some(id) => self.account(id),
            None => self.access(index).account(&key),
        };
        Ok((index, key, account.cloned()))
    }

    pub fn usage(&self, name: &str, keys: &Keys, now: Time) -> Result<Usage, Rejection> {
        let (index, key, account) = self.named(name, keys)?;
        let demand = Demand::new(self.rules(), index, key, account.as_deref(), 0);
        let counter = self.counter(&demand);
        let mut usage = usage_of(&demand, account.as_ref(), counter.as_deref(), now);
        if demand.is_quota() {
            usage.history_from = Periods::history_from(&demand, now);
        }
        if let Some(Counter::Quota(periods)) = counter.as_deref() {
            usage.history = periods.history(&demand, usage.history_from, now);
        }
        Ok(usage)
    }

    /// One limit's counters as they are now, in no order. Reading them holds up no decision. Each shard
    /// is let go once it is read, since changes to it are held twice until then.
    pub fn counters(
        &self,
        name: &str,
        now: Time,
    ) -> Result<impl Iterator<Item = Usage> + use<>, Rejection> {
        let index = limit_index(self.policy(), name)?;
        let (rules, live) = (self.rules().clone(), self.access(index));
        let (revision, edits, owners) = (live.revision, live.edits.clone(), live.owners.clone());
        let (accounts, billing) = (self.accounts(), live.billing.cloned());
        let shards: Vec<_> = self.tables[index].counters.view().pieces().collect();
        Ok(shards.into_iter().flat_map(move |shard| {
            let access = Access {
                rules: &rules,
                revision,
                index,
                edits: &edits,
                owners: &owners,
                accounts: &accounts,
                billing: billing.as_ref(),
            };
            let usages = shard.iter().map(|(key, stored)| {
                let (account, counter) = (access.account(key), access.read(key, stored));
                usage_of(&access.demand(key), account, Some(&counter), now)
            });
            usages.collect::<Vec<_>>()
        }))
    }

    pub fn accounts(&self) -> View<Arc<str>, Arc<Account>> {
        self.settings.accounts.view().clone()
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

    pub fn open_reservation(&self, id: ReservationId) -> Option<&Arc<Reservation>> {
        self.open.get(&id)
    }

    pub fn open_reservations(&self) -> View<ReservationId, Arc<Reservation>> {
        self.open.view().clone()
    }
}
