//! Reading the ledger: one counter's usage, and frozen views for the lists.

use std::sync::Arc;

use super::claim::counter_key;
use super::counter::{Counter, Tab};
use super::table::View;
use super::{
    Account, Claim, Key, Keys, Ledger, Rejection, Reservation, ReservationId, Standing, Time,
    limit_index,
};
use crate::policy::{ACCOUNT_KEY, Policy};

#[derive(Debug, Clone)]
pub struct Usage {
    pub policy: Arc<Policy>,
    pub account: Option<Arc<Account>>,
    pub standing: Standing,
    /// A quota's open period.
    pub period: Option<Tab>,
    /// A quota's closed periods, newest first.
    pub history: Vec<Tab>,
}

/// One limit's counters as they were at one moment. Reading them holds up no decision.
pub struct Counters {
    policy: Arc<Policy>,
    index: usize,
    counters: View<Key, Counter>,
    accounts: View<Arc<str>, Arc<Account>>,
}

impl Counters {
    /// In no order. A counter that is not kept by account is held against the limit's own value.
    /// Each shard is let go once it is read, since changes to it are held twice until then.
    pub fn into_usages(self, now: Time) -> impl Iterator<Item = Usage> {
        let Counters {
            policy,
            index,
            counters,
            accounts,
        } = self;
        let position = (policy.limits[index].per.iter()).position(|name| name == ACCOUNT_KEY);
        let usage = move |(key, counter): (&Key, &Counter)| {
            let id = position.and_then(|position| key.parts().nth(position));
            let account = id.and_then(|id| accounts.get(id));
            let claim = Claim::new(&policy, index, key.clone(), account.map(Arc::as_ref), 0);
            Usage {
                policy: policy.clone(),
                account: account.cloned(),
                standing: claim.standing(Some(counter), now),
                period: None,
                history: Vec::new(),
            }
        };
        let shards: Vec<_> = counters.pieces().collect();
        (shards.into_iter()).flat_map(move |shard| shard.iter().map(&usage).collect::<Vec<_>>())
    }
}

impl Ledger {
    pub fn usage(&self, name: &str, keys: &Keys, now: Time) -> Result<Usage, Rejection> {
        let index = limit_index(&self.policy, name)?;
        let key = counter_key(&self.policy.limits[index], keys)?;
        let account = self.account_of(keys);
        let claim = Claim::new(&self.policy, index, key, account.map(Arc::as_ref), 0);
        let (period, history) = match self.counter(&claim) {
            Some(Counter::Quota(periods)) => {
                (Some(periods.open_at(&claim, now)), periods.history(now))
            }
            _ => (None, Vec::new()),
        };
        Ok(Usage {
            policy: self.policy.clone(),
            account: account.cloned(),
            standing: self.standing(&claim, now),
            period,
            history,
        })
    }

    pub fn counters(&self, name: &str) -> Result<Counters, Rejection> {
        let index = limit_index(&self.policy, name)?;
        Ok(Counters {
            policy: self.policy.clone(),
            index,
            counters: self.books.counters(index).view().clone(),
            accounts: self.accounts(),
        })
    }

    pub fn accounts(&self) -> View<Arc<str>, Arc<Account>> {
        self.accounts.view().clone()
    }

    pub fn open_reservations(&self) -> View<ReservationId, Arc<Reservation>> {
        self.open.view().clone()
    }
}
