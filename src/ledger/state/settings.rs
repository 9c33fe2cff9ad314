//! What an operator has set: the rules and the accounts, and which edits they have seen.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::access::Access;
use super::counters::{Owner, TableMeta};
use super::edits::{Billing, Edits};
use crate::ledger::table::{Record, Table};
use crate::ledger::{Account, Key, Named, Rejection, Rules, Size};
use crate::policy::Policy;

#[derive(Debug, Default)]
pub struct Settings {
    pub rules: Arc<Rules>,
    pub accounts: Table<Arc<str>, Arc<Account>>,
    pub census: Census,
    /// The edits of accounts' zones and billing days.
    pub billing: Table<Arc<str>, Edits<Billing>>,
    /// The number of the latest edit, of those or of the policy.
    pub revision: u32,
}

impl Settings {
    /// Numbers another edit. A counter has room for four billion.
    pub fn revise(&mut self) -> Result<(), Rejection> {
        self.revision = self
            .revision
            .checked_add(1)
            .filter(|it| *it < u32::MAX)
            .ok_or(Rejection::StateFull)?;
        Ok(())
    }

    /// It borrows no counter, so that the table's can be changed meanwhile.
    pub fn access<'a>(
        &'a self,
        index: usize,
        meta: &'a TableMeta,
        owners: &'a Table<Key, Owner>,
    ) -> Access<'a> {
        Access {
            rules: &self.rules,
            revision: self.revision,
            index,
            edits: &meta.edits,
            owners: owners.view(),
            accounts: self.accounts.view(),
            billing: (self.billing.len() > 0).then(|| self.billing.view()),
        }
    }
}

impl Record for Arc<Account> {
    fn size(&self, key_bytes: u64) -> Size {
        let texts = (self.plan.iter().chain(&self.time_zone))
            .chain([&self.account_type])
            .chain(self.overrides.keys());
        let texts: u64 = texts.map(|text| Size::text_bytes(text)).sum();
        // A map's nodes have eleven places, and are half full at least.
        let overrides = 768 * self.overrides.len().div_ceil(5) as u64;
        Size::record(176 + key_bytes + texts + overrides)
    }
}

/// How many accounts name each plan and override each limit. It follows from them, and is not stored.
#[derive(Debug, Default)]
pub struct Census(BTreeMap<Named, usize>);

impl Census {
    pub fn count(&mut self, account: &Account, change: isize) {
        let plan = account.plan.iter().cloned().map(Named::Plan);
        for named in plan.chain(account.overrides.keys().cloned().map(Named::Limit)) {
            let before = self.0.remove(&named).unwrap_or(0);
            let count = before.saturating_add_signed(change);
            self.0.extend((count > 0).then_some((named, count)));
        }
    }

    /// What accounts name that `old` has and `new` lacks, each with how many do.
    pub fn orphaned(&self, old: &Policy, new: &Policy) -> Vec<(Named, usize)> {
        let is_lost = |named: &Named| named.is_in(old) && !named.is_in(new);
        let lost = self.0.iter().filter(|(named, _)| is_lost(named));
        lost.map(|(named, count)| (named.clone(), *count)).collect()
    }
}
