//! Accounts: what a limit comes to for one customer, and by which calendar.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::counter::Counter;
use super::table::Record;
use super::{Calendar, Key, Ledger, Outcome, Rejection, Time};
use crate::policy::{self, ACCOUNT_KEY, Allowance, Kind, Policy};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub plan: Option<String>,
    pub seats: u64,
    pub account_type: String,
    pub overrides: BTreeMap<String, Allowance>,
    pub time_zone: Option<String>,
    pub billing_day: Option<i8>,
}

impl Account {
    pub const DEFAULT_SEATS: u64 = 1;
    pub const DEFAULT_TYPE: &str = "account";

    pub fn type_of(account: Option<&Account>) -> &str {
        account.map_or(Account::DEFAULT_TYPE, |account| &account.account_type)
    }

    /// What a limit comes to: by the account's override, else its plan, else the limit's own value.
    pub(super) fn allowance(
        account: Option<&Account>,
        policy: &Policy,
        limit: usize,
    ) -> Option<u64> {
        let default = &policy.limits[limit];
        let Some(account) = account else {
            return default.allowance.for_seats(Account::DEFAULT_SEATS);
        };
        let planned = || policy.plans.get(account.plan.as_ref()?)?.get(&limit);
        let own = account.overrides.get(&*default.name);
        own.or_else(planned)
            .unwrap_or(&default.allowance)
            .for_seats(account.seats)
    }

    fn calendar(account: Option<&Account>) -> (Option<&str>, Option<i8>) {
        account.map_or((None, None), |account| {
            (account.time_zone.as_deref(), account.billing_day)
        })
    }
}

impl Record for Arc<Account> {
    fn due(&self) -> Time {
        Time::NEVER
    }
}

impl Ledger {
    pub fn account(&self, id: &str) -> Option<&Arc<Account>> {
        self.accounts.get(id)
    }

    pub(super) fn set_account(
        &mut self,
        id: &Arc<str>,
        account: Option<&Arc<Account>>,
        only_if: Option<&Option<Arc<Account>>>,
    ) -> Result<Outcome, Rejection> {
        let old = self.account(id).cloned();
        if only_if.is_some_and(|expected| *expected != old) {
            return Err(Rejection::Outdated);
        }
        let plans = &self.policy.plans;
        if let Some(name) = account.and_then(|account| account.plan.clone())
            && !plans.contains_key(&name)
 // A plan that has left the policy must not stand in the way of other changes.
 && old.as_ref().is_none_or(|old| old.plan.as_ref() != Some(&name))
        {
            let closest = policy::closest(&name, plans.keys().map(String::as_str));
            let closest = closest.map(str::to_owned);
            return Err(Rejection::UnknownPlan { name, closest });
        }
        if old.is_none() && account.is_some() {
            self.make_room(1)?;
        }
        if Account::calendar(old.as_deref()) != Account::calendar(account.map(Arc::as_ref)) {
            self.new_calendars.insert(id.clone());
        }
        self.accounts.edit(id, |slot| *slot = account.cloned());
        Ok(Outcome::AccountSet(old))
    }

    /// Runs the open periods of accounts with a new zone or billing day on to a new boundary. It is
    /// done once a batch, because a quota that counts by further keys has to be searched.
    pub(super) fn follow_new_calendars(&mut self) {
        if self.new_calendars.is_empty() {
            return;
        }
        let ids = mem::take(&mut self.new_calendars);
        let (policy, now) = (self.policy.clone(), self.stamp.now);
        for (index, limit) in policy.limits.iter().enumerate() {
            let position = limit.per.iter().position(|name| name == ACCOUNT_KEY);
            let (Kind::Quota(quota), Some(position)) = (&limit.kind, position) else {
                continue;
            };
            let owner = |key: &Key| ids.get(key.parts().nth(position)?);
            let keys: Vec<Key> = if limit.per.len() == 1 {
                ids.iter().map(|id| Key::from_iter([id])).collect()
            } else {
                let keys = self.books.counters(index).view().iter().map(|(key, _)| key);
                keys.filter(|key| owner(key).is_some()).cloned().collect()
            };
            for key in keys {
                let account = owner(&key).and_then(|id| self.account(id));
                let calendar = Calendar::new(quota, account.map(Arc::as_ref));
                let end = self.books.edit(index, &key, |counter| match counter {
                    Some(Counter::Quota(periods)) => periods.follow(&calendar, now),
                    _ => None,
                });
                if let Some(end) = end {
                    self.prolong_announced(index, &key, end);
                }
            }
        }
    }
}
