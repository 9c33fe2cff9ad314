//! Accounts: what a limit comes to for one customer, and by which calendar.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::key::Key;
use super::time::Time;
use crate::policy::{LimitValue, Policy};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub plan: Option<String>,
    pub seats: u64,
    pub account_type: String,
    pub overrides: BTreeMap<String, LimitValue>,
    pub time_zone: Option<String>,
    pub billing_day: Option<i8>,
    pub scheduled: Option<Box<Scheduled>>,
}

/// A change that waits for its time. What is `None` stays as it is then.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scheduled {
    pub at: Time,
    pub plan: Option<Option<String>>,
    pub seats: Option<u64>,
    pub account_type: Option<String>,
    pub clears_overrides: bool,
    /// Here `None` removes one.
    pub overrides: BTreeMap<String, Option<LimitValue>>,
    pub time_zone: Option<Option<String>>,
    pub billing_day: Option<Option<i8>>,
}

impl Account {
    pub const DEFAULT_SEATS: u64 = 1;
    pub const DEFAULT_TYPE: &str = "account";

    pub fn type_of(account: Option<&Account>) -> &str {
        account.map_or(Account::DEFAULT_TYPE, |account| &account.account_type)
    }

    /// The account once its scheduled change is made, if that is due.
    pub fn changed_by(&self, now: Time) -> Option<Account> {
        let change = self.scheduled.as_deref().filter(|it| it.at <= now)?.clone();
        let mut overrides = self.overrides.clone();
        overrides
            .retain(|name, _| !change.clears_overrides && !change.overrides.contains_key(name));
        overrides.extend((change.overrides.into_iter()).filter_map(|(name, it)| Some((name, it?))));
        Some(Account {
            plan: change.plan.unwrap_or_else(|| self.plan.clone()),
            seats: change.seats.unwrap_or(self.seats),
            account_type: (change.account_type).unwrap_or_else(|| self.account_type.clone()),
            overrides,
            time_zone: change.time_zone.unwrap_or_else(|| self.time_zone.clone()),
            billing_day: change.billing_day.unwrap_or(self.billing_day),
            scheduled: None,
        })
    }

    /// Its plan, and the one that it is to have.
    pub fn plans(&self) -> impl Iterator<Item = &String> {
        let scheduled = self
            .scheduled
            .iter()
            .filter_map(|it| it.plan.as_ref()?.as_ref());
        self.plan.iter().chain(scheduled)
    }

    /// Its overrides, and those that it is to have.
    pub fn all_overrides(&self) -> impl Iterator<Item = (&String, &LimitValue)> {
        let scheduled = self.scheduled.iter().flat_map(|it| &it.overrides);
        (self.overrides.iter()).chain(scheduled.filter_map(|(name, it)| Some((name, it.as_ref()?))))
    }

    pub fn seats_of(account: Option<&Account>) -> u64 {
        account.map_or(Account::DEFAULT_SEATS, |account| account.seats)
    }

    /// A limit's values, in the order in which they beat each other: the account's, its plan's, the limit's.
    pub fn values<'a>(
        account: Option<&'a Account>,
        policy: &'a Policy,
        index: usize,
    ) -> impl Iterator<Item = &'a LimitValue> {
        let limit = &policy.limits[index];
        let own = account.and_then(|it| it.overrides.get(&*limit.name));
        let planned = account.and_then(|it| policy.plans.get(it.plan.as_ref()?)?.get(&index));
        own.into_iter().chain(planned).chain([&limit.allowance])
    }

    /// What a limit comes to for the counter under `key`.
    pub fn allowance(
        account: Option<&Account>,
        policy: &Policy,
        index: usize,
        key: &Key,
    ) -> Option<u64> {
        let value_of = |name: &str| {
            let position = policy.limits[index].per.iter().position(|it| it == name)?;
            key.parts().nth(position)
        };
        let allowance = Account::values(account, policy, index).find_map(|it| it.pick(value_of));
        allowance?.for_seats(Account::seats_of(account))
    }

    /// All that these [`Account::values`] can come to, for any counter.
    pub fn allowances<'a>(
        account: Option<&Account>,
        values: impl Iterator<Item = &'a LimitValue>,
    ) -> Vec<Option<u64>> {
        let (seats, mut all) = (Account::seats_of(account), Vec::new());
        for value in values {
            all.extend(value.all().map(|it| it.for_seats(seats)));
            if value.default().is_some() {
                break;
            }
        }
        all
    }
}

/// Something of the policy that an account names.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Named {
    Plan(String),
    Limit(String),
}

impl Named {
    pub fn is_in(&self, policy: &Policy) -> bool {
        match self {
            Named::Plan(name) => policy.plans.contains_key(name),
            Named::Limit(name) => policy.limit_index(name).is_some(),
        }
    }
}
