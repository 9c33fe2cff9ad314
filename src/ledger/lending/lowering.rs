//! A change that may make standing shares smaller. A holder that has not answered since may have spent
//! the larger one, so that is kept on record.

use std::collections::{BTreeMap, BTreeSet};

use itertools::izip;

use crate::ledger::state::loans::{Lending, Lowered};
use crate::ledger::value::terms::{Schedule, Shape};
use crate::ledger::{Account, CounterId, Key, Ledger, TableId};
use crate::policy::Policy;

/// Far more than it takes for every live proof to include a change.
const HEARD_BY_ALL_MS: u64 = 10_000;

/// Of the policies before these, only the largest share is kept.
const MAX_SCHEDULES: usize = 16;

/// What stands for all of a limit's counters.
fn whole(table: TableId) -> CounterId {
    let key = Key::default();
    CounterId { table, key }
}

impl Ledger {
    /// Follows a change of policy. `tables` are those that the limits of the `old` one had.
    pub(in crate::ledger) fn note_lowered_policy(&mut self, old: &Policy, tables: &[TableId]) {
        if self.holders().is_empty() {
            return;
        }
        let kept = tables.iter().enumerate();
        let kept = Vec::from_iter(kept.filter_map(|(was, it)| Some((was, self.limit_of(*it)?))));
        let before = Schedule::of(old, kept.iter().map(|it| it.0));
        let after = Schedule::of(self.policy(), kept.iter().map(|it| it.1));
        for ((was, _), before, after) in izip!(kept, before, after) {
            if after != before && before.shape.largest_share() > 0 {
                let table = tables[was];
                let lasts_ms = before.shape.longest_ms().max(after.shape.longest_ms());
                self.lending.lowered_limits.insert(table);
                self.note_lowered(whole(table), lasts_ms, |lowered| {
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
        if self.holders().is_empty() {
            return;
        }
        let Lending {
            lowered,
            lowered_limits,
            ..
        } = &mut self.lending;
        lowered_limits.retain(|table| lowered.get(&whole(*table)).is_some());
        let new = self.account(id).cloned();
        for index in self.limits_that_may_differ([old, new.as_deref()]) {
            if let Some((share, lasts_ms)) = self.former_share(index, [old, new.as_deref()]) {
                self.note_lowered(
                    self.tables[index].counter_id(&Key::from_iter([id])),
                    lasts_ms,
                    |lowered| {
                        lowered.share = lowered.share.max(share);
                    },
                );
            }
        }
    }

    /// All that have a [`Self::former_share`] are among these, which are few even in a long policy.
    fn limits_that_may_differ(&self, both: [Option<&Account>; 2]) -> BTreeSet<usize> {
        let (policy, mut limits) = (self.policy(), BTreeSet::new());
        let [old, new] = both.map(|account| {
            let overrides = account.map(|it| &it.overrides).filter(|it| !it.is_empty());
            (
                Account::seats_of(account),
                account.and_then(|it| it.plan.as_ref()),
                overrides,
            )
        });
        if old == new {
            return limits;
        }
        for (_, plan, overrides) in [old, new] {
            let planned = plan.and_then(|name| policy.plans.get(name));
            limits.extend(planned.into_iter().flat_map(BTreeMap::keys));
            let overridden = overrides.into_iter().flat_map(BTreeMap::keys);
            limits.extend(overridden.filter_map(|name| policy.limit_index(name)));
        }
        if old.0 != new.0 {
            limits.extend(&policy.seated);
        }
        let lowered = self.lending.lowered_limits.iter();
        limits.extend(lowered.filter_map(|table| self.limit_of(*table)));
        limits
    }

    /// An account's share of a limit and how long that counts, if its change may have lowered it.
    fn former_share(&self, index: usize, [old, new]: [Option<&Account>; 2]) -> Option<(u64, u64)> {
        let (policy, limit) = (self.policy(), &self.policy().limits[index]);
        let shape = Some(Shape::of(limit)).filter(|it| it.is_by_account)?;
        let by_policy = self.lending.lowered.get(&whole(self.table_id(index)));
        let values = |account| Account::values(account, policy, index);
        let [(before, share), (after, share_now)] = [old, new].map(|account| {
            let terms = shape.widest(&Account::allowances(account, values(account)));
            let former = by_policy.map_or(0, |it| it.share_of(&limit.name, account));
            (terms, terms.share.max(former))
        });
        // Among values by key, one may fall while the largest stays.
        let may_have_fallen = values(old)
            .chain(values(new))
            .any(|it| it.by_key().is_some())
            && !(values(old).eq(values(new)) && Account::seats_of(old) == Account::seats_of(new));
        let has_fallen =
            may_have_fallen || after.share < before.share || after.all_shares < before.all_shares;
        (share > 0 && (has_fallen || share_now < share))
            .then_some((share, before.lasts_ms.max(after.lasts_ms)))
    }

    fn note_lowered(&mut self, id: CounterId, lasts_ms: u64, add: impl FnOnce(&mut Lowered)) {
        let now = self.stamp.now;
        let recall = self.lending.holders.recall(now);
        self.lending.lowered.edit(&id, |slot| {
            let lowered = slot.get_or_insert_default();
            lowered.recall = recall;
            lowered.until = (lowered.until).max(now.plus(lasts_ms).plus(HEARD_BY_ALL_MS));
            add(lowered);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::tests::{Scene, account, policy_of};
    use crate::ledger::{Command, Incarnation};
    use crate::policy::{Allowance, LimitValue};

    #[test]
    fn an_accounts_change_looks_at_every_limit_that_it_can_lower_and_at_no_other() {
        let rate = |value| {
            format!("kind = 'rate', window = '1m', per = ['account', 'model'], limit = {value}")
        };
        let policy = |last, planned| {
            let values = [
                "400",
                "400",
                "400",
                "{ per_seat = 200 }",
                "{ by = 'model', values = { x = 800 }, default = 400 }",
                last,
            ];
            let limits = values.map(rate);
            policy_of(&limits.each_ref().map(String::as_str)) + "[plans.pro]\nb = 4000\n" + planned
        };
        let mut scene = Scene::new(&policy("{ per_seat = 2000 }", "f = 9000"));
        scene.ledger.lending.holders.join(Incarnation(1), 1, 0);
        let (text, force) = (policy("100", "").into(), false);
        scene.run(Command::SetPolicy { text, force }).unwrap();
        let ledger = &scene.restart().ledger;

        let mut accounts = vec![None];
        for bits in 0..8 {
            let own = ("c".to_owned(), LimitValue::Plain(Allowance::Exactly(100)));
            accounts.push(Some(Account {
                seats: 1 + (bits & 1) * 3,
                plan: (bits & 2 > 0).then(|| "pro".to_owned()),
                overrides: (bits & 4 > 0).then_some(own).into_iter().collect(),
                ..account()
            }));
        }
        let mut lowered = BTreeSet::new();
        for (old, new) in accounts
            .iter()
            .flat_map(|old| accounts.iter().map(move |new| (old, new)))
        {
            let both = [old.as_ref(), new.as_ref()];
            let looked_at = ledger.limits_that_may_differ(both);
            let own =
                BTreeSet::from_iter((0..6).filter(|it| ledger.former_share(*it, both).is_some()));
            assert!(
                own.is_subset(&looked_at) && !looked_at.contains(&0),
                "{both:?}"
            );
            lowered.extend(own);
        }
        assert!(lowered.into_iter().eq(1..6));
    }
}
