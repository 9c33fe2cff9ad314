//! Reading the ledger: one counter's usage, and frozen views for the lists.

use std::sync::Arc;

use super::books::Owner;
use super::counter::{Counter, Periods, Stored, Tab};
use super::demand::counter_key;
use super::edits::{Billing, Edits, Reader, Timing};
use super::table::View;
use super::{
    Account, Demand, Key, Keys, Ledger, Rejection, Reservation, ReservationId, Rules, Standing,
    Time, limit_index,
};
use crate::policy::{ACCOUNT_KEY, Kind, Policy};

#[derive(Debug, Clone)]
pub struct Usage {
    pub policy: Arc<Policy>,
    pub account: Option<Arc<Account>>,
    pub standing: Standing,
    /// A quota's open period.
    pub period: Option<Tab>,
    /// A quota's closed periods, newest first.
    pub history: Vec<Tab>,
    /// From when no period is missing there.
    pub history_from: Option<Time>,
}

/// One limit's counters as they were at one moment. Reading them holds up no decision.
pub struct Counters {
    rules: Arc<Rules>,
    index: usize,
    shards: Vec<View<Key, Stored>>,
    edits: Edits<Timing>,
    owners: View<Key, Owner>,
    accounts: View<Arc<str>, Arc<Account>>,
    billing: Option<View<Arc<str>, Edits<Billing>>>,
}

impl Counters {
    /// In no order. Each shard is let go once it is read, since changes to it are held twice until then.
    pub fn into_usages(mut self, now: Time) -> impl Iterator<Item = Usage> {
        let shards = std::mem::take(&mut self.shards).into_iter();
        shards.flat_map(move |shard| {
            let usages = shard
                .iter()
                .map(|(key, stored)| self.usage(key, stored, now));
            usages.collect::<Vec<_>>()
        })
    }

    fn usage(&self, key: &Key, stored: &Stored, now: Time) -> Usage {
        let reader = Reader {
            rules: &self.rules,
            index: self.index,
            edits: &self.edits,
            owners: &self.owners,
            accounts: &self.accounts,
            billing: self.billing.as_ref(),
        };
        let (account, counter) = (reader.account(key), reader.read(key, stored));
        let demand = Demand::new(
            &self.rules,
            self.index,
            key.clone(),
            account.map(Arc::as_ref),
            0,
        );
        Usage::of(&demand, account, Some(&counter), now)
    }
}

impl Usage {
    fn of(
        demand: &Demand,
        account: Option<&Arc<Account>>,
        counter: Option<&Counter>,
        now: Time,
    ) -> Usage {
        Usage {
            policy: demand.rules.policy.clone(),
            account: account.cloned(),
            standing: demand.standing(counter, now),
            period: match counter {
                Some(Counter::Quota(periods)) => Some(periods.open_at(demand, now)),
                _ => None,
            },
            history: Vec::new(),
            history_from: None,
        }
    }
}

impl Ledger {
    /// The account that `keys` name, or else the one that the counter was last charged for.
    pub(super) fn account_for(
        &self,
        index: usize,
        key: &Key,
        keys: &Keys,
    ) -> Option<&Arc<Account>> {
        match keys.get(ACCOUNT_KEY) {
            Some(id) => self.account(id),
            None => self.reader(index).account(key),
        }
    }

    pub fn usage(&self, name: &str, keys: &Keys, now: Time) -> Result<Usage, Rejection> {
        let index = limit_index(self.policy(), name)?;
        let key = counter_key(&self.policy().limits[index], keys)?;
        let account = self.account_for(index, &key, keys);
        let demand = Demand::new(&self.rules, index, key, account.map(Arc::as_ref), 0);
        let counter = self.counter(&demand);
        let mut usage = Usage::of(&demand, account, counter.as_deref(), now);
        if matches!(demand.limit.kind, Kind::Quota(_)) {
            usage.history_from = Periods::history_from(&demand, now);
        }
        if let Some(Counter::Quota(periods)) = counter.as_deref() {
            usage.history = periods.history(&demand, usage.history_from, now);
        }
        Ok(usage)
    }

    pub fn counters(&self, name: &str) -> Result<Counters, Rejection> {
        let index = limit_index(self.policy(), name)?;
        let reader = self.reader(index);
        Ok(Counters {
            rules: self.rules.clone(),
            index,
            shards: self.books.all()[index].counters.view().pieces().collect(),
            edits: reader.edits.clone(),
            owners: reader.owners.clone(),
            accounts: self.accounts(),
            billing: reader.billing.cloned(),
        })
    }

    pub fn accounts(&self) -> View<Arc<str>, Arc<Account>> {
        self.accounts.view().clone()
    }

    pub fn open_reservations(&self) -> View<ReservationId, Arc<Reservation>> {
        self.open.view().clone()
    }
}
