//! A change that may make standing shares smaller. A holder that has not answered since may have spent
//! the larger one, so that is kept on record.

use crate::ledger::state::loans::Lowered;
use crate::ledger::value::terms::{Schedule, Shape};
use crate::ledger::{Account, CounterId, Key, Ledger, TableId};
use crate::policy::Policy;

/// Far more than it takes for every live proof to include a change.
const HEARD_BY_ALL_MS: u64 = 10_000;

/// Of the policies before these, only the largest share is kept.
const MAX_SCHEDULES: usize = 16;

/// All that an account's shares depend on.
fn terms_of(account: Option<&Account>) -> impl PartialEq {
    let overrides = account.map(|it| &it.overrides).filter(|it| !it.is_empty());
    let plan = account.and_then(|it| it.plan.as_ref());
    (plan, overrides, Account::seats_of(account))
}

impl Ledger {
    /// Follows a change of policy. `tables` are those that the limits of the `old` one had.
    pub(in crate::ledger) fn note_lowered_policy(&mut self, old: &Policy, tables: &[TableId]) {
        if self.holders().is_empty() {
            return;
        }
        let new = Schedule::all_of(self.policy());
        for (before, &table) in Schedule::all_of(old).into_iter().zip(tables) {
            let after = self.limit_of(table).map(|index| &new[index]);
            if let Some(after) =
                after.filter(|it| **it != before && before.shape.largest_share() > 0)
            {
                let lasts_ms = before.shape.longest_ms().max(after.shape.longest_ms());
                self.note_lowered(table, Key::default(), lasts_ms, |lowered| {
                    lowered.schedules.retain(|earlier| *earlier != before);
                    lowered.schedules.push(before);
                    if lowered.schedules.len() > MAX_SCHEDULES {
                        let oldest = lowered.schedules.remove(0);
                        lowered.share = lowered.share.max(oldest.shape.largest_share());
                    }
                });
            }
        }
    }

    pub(in crate::ledger) fn note_lowered_account(&mut self, id: &str, old: Option<&Account>) {
        let (policy, new) = (self.policy().clone(), self.account(id).cloned());
        let [before, after] = [old, new.as_deref()].map(terms_of);
        if before == after || self.holders().is_empty() {
            return;
        }
        for (index, limit) in policy.limits.iter().enumerate() {
            let (shape, table) = (Shape::of(limit), self.table_id(index));
            if !shape.is_by_account {
                continue;
            }
            let key = Key::default();
            let by_policy = self.lending.lowered.get(&CounterId { table, key });
            let values = |account| Account::values(account, &policy, index);
            let [(before, share), (after, share_now)] = [old, new.as_deref()].map(|account| {
                let terms = shape.widest(&Account::allowances(account, values(account)));
                let former = by_policy.map_or(0, |it| it.share_of(&limit.name, account));
                (terms, terms.share.max(former))
            });
            // Among values by key, one may fall while the largest stays.
            let may_have_fallen = values(old)
                .chain(values(new.as_deref()))
                .any(|it| it.by_key().is_some())
                && !(values(old).eq(values(new.as_deref()))
                    && Account::seats_of(old) == Account::seats_of(new.as_deref()));
            let has_fallen = may_have_fallen
                || after.share < before.share
                || after.all_shares < before.all_shares;
            if share > 0 && (has_fallen || share_now < share) {
                let lasts_ms = before.lasts_ms.max(after.lasts_ms);
                self.note_lowered(table, Key::from_iter([id]), lasts_ms, |lowered| {
                    lowered.share = lowered.share.max(share);
                });
            }
        }
    }

    fn note_lowered(
        &mut self,
        table: TableId,
        key: Key,
        lasts_ms: u64,
        add: impl FnOnce(&mut Lowered),
    ) {
        let now = self.stamp.now;
        let recall = self.lending.holders.recall(now);
        self.lending
            .lowered
            .edit(&CounterId { table, key }, |slot| {
                let lowered = slot.get_or_insert_default();
                lowered.recall = recall;
                lowered.until = (lowered.until).max(now.plus(lasts_ms).plus(HEARD_BY_ALL_MS));
                add(lowered);
            });
    }
}
