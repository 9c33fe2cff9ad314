//! Accounts: what a limit comes to for one customer, and by which calendar.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::edits::Billing;
use super::table::Record;
use super::{Ledger, Outcome, Rejection, Time};
use crate::policy::{self, Allowance, Policy};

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
}

/// Something of the policy that an account names.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Named {
    Plan(String),
    Limit(String),
}

impl Named {
    fn is_in(&self, policy: &Policy) -> bool {
        match self {
            Named::Plan(name) => policy.plans.contains_key(name),
            Named::Limit(name) => policy.limit_index(name).is_some(),
        }
    }
}

/// How many accounts name each plan and override each limit. It follows from them, and is not stored.
#[derive(Debug, Default)]
pub(super) struct Census(BTreeMap<Named, usize>);

impl Census {
    pub fn count(&mut self, account: &Account, change: isize) {
        let plan = account.plan.iter().cloned().map(Named::Plan);
        for named in plan.chain(account.overrides.keys().cloned().map(Named::Limit)) {
            let count = self
                .0
                .remove(&named)
                .unwrap_or(0)
                .saturating_add_signed(change);
            self.0.extend((count > 0).then_some((named, count)));
        }
    }

    /// What accounts name that `old` has and `new` lacks, each with how many do.
    pub fn orphaned(&self, old: &Policy, new: &Policy) -> Vec<(Named, usize)> {
        let lost = self
            .0
            .iter()
            .filter(|(named, _)| named.is_in(old) && !named.is_in(new));
        lost.map(|(named, count)| (named.clone(), *count)).collect()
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
        let plans = &self.policy().plans;
        // A plan that has left the policy must not stand in the way of other changes.
        if let Some(name) = account.and_then(|account| account.plan.clone())
            && !plans.contains_key(&name)
            && old
                .as_ref()
                .is_none_or(|old| old.plan.as_ref() != Some(&name))
        {
            let closest = policy::closest(&name, plans.keys().map(String::as_str));
            let closest = closest.map(str::to_owned);
            return Err(Rejection::UnknownPlan { name, closest });
        }
        if old.is_none() && account.is_some() {
            self.make_room(1)?;
        }
        let before = Billing::of(old.as_deref());
        if before != Billing::of(account.map(Arc::as_ref)) {
            self.note_billing(id, before);
        }
        old.iter().for_each(|old| self.census.count(old, -1));
        account.iter().for_each(|new| self.census.count(new, 1));
        self.accounts.edit(id, |slot| *slot = account.cloned());
        Ok(Outcome::AccountSet(old))
    }

    fn note_billing(&mut self, id: &Arc<str>, before: Billing) {
        if !self.format().follows_edits() {
            self.new_calendars.insert(id.clone());
            return;
        }
        self.revision += 1;
        let (revision, now) = (self.revision, self.stamp.now);
        (self.billing).edit(id, |edits| {
            edits.get_or_insert_default().push(revision, now, before)
        });
    }
}
