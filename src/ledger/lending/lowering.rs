//! A change that makes standing shares smaller. A holder that has not answered since may have spent
//! the larger one, so that is kept on record.

use std::collections::BTreeSet;

use super::terms::{Terms, is_by_account};
use crate::ledger::state::loans::Lowered;
use crate::ledger::{Account, CounterId, Key, Ledger, TableId};
use crate::policy::{Allowance, Policy};

/// Far more than it takes for every live proof to include a change.
const HEARD_BY_ALL_MS: u64 = 10_000;

fn may_fall(before: Allowance, after: Allowance) -> bool {
    match (before, after) {
        (Allowance::Exactly(before), Allowance::Exactly(after)) => after < before,
        _ => before != after,
    }
}

/// The names of the limits whose value may be lower for an account on some plan.
fn fallen_in_plans<'a>(old: &'a Policy, new: &'a Policy) -> BTreeSet<&'a str> {
    let value = |policy: &Policy, plan: &str, name: &str| {
        let index = policy.limit_index(name)?;
        let planned = policy.plans.get(plan).and_then(|it| it.get(&index));
        Some(*planned.unwrap_or(&policy.limits[index].allowance))
    };
    let mut fallen = BTreeSet::new();
    for policy in [old, new] {
        for (plan, values) in &policy.plans {
            let names = values.keys().map(|index| &*policy.limits[*index].name);
            fallen.extend(names.filter(|name| {
                let values = value(old, plan, name).zip(value(new, plan, name));
                values.is_some_and(|(before, after)| may_fall(before, after))
            }));
        }
    }
    fallen
}

impl Ledger {
    /// Follows a change of policy. `tables` are those that the limits of the `old` one had.
    pub(in crate::ledger) fn note_lowered_policy(&mut self, old: &Policy, tables: &[TableId]) {
        let new = self.policy().clone();
        let fallen = fallen_in_plans(old, &new);
        for (before, table) in old.limits.iter().zip(tables) {
            let Some(index) = self.limit_of(*table) else {
                continue;
            };
            let (after, share) = (&new.limits[index], Terms::largest_share(before));
            if Terms::largest_share(after) < share
                || before.kind != after.kind
                || may_fall(before.allowance, after.allowance)
                || fallen.contains(&*before.name)
            {
                let lasts_ms = Terms::longest_ms(before).max(Terms::longest_ms(after));
                self.note_lowered(index, Key::default(), share, lasts_ms);
            }
        }
    }

    pub(in crate::ledger) fn note_lowered_account(&mut self, id: &str, old: Option<&Account>) {
        let (policy, new) = (self.policy().clone(), self.account(id).cloned());
        let lent = policy.limits.iter().enumerate();
        for (index, limit) in
            lent.filter(|it| it.1.local_allowances.is_some() && is_by_account(it.1))
        {
            let terms = |account| Terms::of(limit, Account::allowance(account, &policy, index));
            let (before, after) = (terms(old), terms(new.as_deref()));
            if after.share < before.share || after.all_shares < before.all_shares {
                let lasts_ms = before.lasts_ms.max(after.lasts_ms);
                self.note_lowered(index, Key::from_iter([id]), before.share, lasts_ms);
            }
        }
    }

    fn note_lowered(&mut self, index: usize, key: Key, share: u64, lasts_ms: u64) {
        if share == 0 || self.holders().is_empty() {
            return;
        }
        let (table, now) = (self.table_id(index), self.stamp.now);
        let recall = self.lending.holders.recall(now);
        self.lending
            .lowered
            .edit(&CounterId { table, key }, |slot| {
                let earlier = slot.unwrap_or_default();
                *slot = Some(Lowered {
                    share: share.max(earlier.share),
                    recall,
                    until: (now.plus(lasts_ms).plus(HEARD_BY_ALL_MS)).max(earlier.until),
                });
            });
    }
}
