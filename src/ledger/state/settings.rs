//! What an operator has set: the rules and the accounts, and which edits they have seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::edits::{Billing, Edits};
use crate::ledger::table::{Record, Table};
use crate::ledger::{Account, Named, Rejection, Rules, Size, Time};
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
}

impl Record for Arc<Account> {
    fn due(&self) -> Time {
        self.scheduled.as_ref().map_or(Time::NEVER, |it| it.at)
    }

    fn size(&self, key_bytes: u64) -> Size {
        let named = self
            .all_overrides()
            .flat_map(|it| it.1.by_key())
            .flat_map(|it| it.values.keys());
        let texts = (self.plans().chain(&self.time_zone))
            .chain([&self.account_type])
            .chain(self.all_overrides().map(|it| it.0))
            .chain(named);
        let texts: u64 = texts.map(|text| Size::text_bytes(text)).sum();
        // A map's nodes have eleven places, and are half full at least.
        let tables = self.all_overrides().filter_map(|it| it.1.by_key());
        let maps = tables
            .map(|it| it.values.len())
            .chain([self.all_overrides().count()]);
        let nodes = maps.map(|length| length.div_ceil(5) as u64).sum::<u64>();
        let overrides = 768 * nodes + 256 * u64::from(self.scheduled.is_some());
        Size::record(184 + key_bytes + texts + overrides)
    }
}

/// How many accounts name each plan and override each limit. It follows from them, and is not stored.
#[derive(Debug, Default)]
pub struct Census(BTreeMap<Named, usize>);

impl Census {
    pub fn count(&mut self, account: &Account, change: isize) {
        let plans = account.plans().cloned().map(Named::Plan);
        let limits = account.all_overrides().map(|it| Named::Limit(it.0.clone()));
        for named in BTreeSet::from_iter(plans.chain(limits)) {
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
