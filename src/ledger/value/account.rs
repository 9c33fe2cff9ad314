//! Accounts: what a limit comes to for one customer, and by which calendar.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::policy::{Allowance, Policy};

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
    pub fn allowance(account: Option<&Account>, policy: &Policy, limit: usize) -> Option<u64> {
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
