//! An operator's changes: a new policy, and refunds, top-ups and resets of single counters.

use std::mem;
use std::sync::Arc;

use super::books::{Book, Books, Cover};
use super::counter::Counter;
use super::demand::counter_key;
use super::edits::Timing;
use super::format::v1;
use super::idempotency::Memo;
use super::{
    Adjusted, Adjustment, Admission, Demand, Idempotency, Keys, Ledger, Outcome, PolicyText,
    Rejection, TableId, limit_index,
};
use crate::policy::{ACCOUNT_KEY, Kind, Policy};

/// Payment providers repeat a notification for days, and some once more after a month.
const PAYMENT_MEMO_MS: u64 = 35 * 24 * 3_600_000;

impl Ledger {
    pub(super) fn seed(
        &mut self,
        policy: &PolicyText,
        salt: [u8; 32],
    ) -> Result<Outcome, Rejection> {
        if self.policy_version == 0 && !policy.as_str().is_empty() {
            self.set_policy(policy.policy(), true)?;
        }
        self.salt.get_or_insert(salt);
        Ok(Outcome::Done)
    }

    /// Whether what the limit at `index` has counted still means the same under `new`.
    fn keeps_counters(&self, index: usize, new: &Policy) -> bool {
        let before = &self.policy().limits[index];
        let counts_alike = |index: usize| match self.format().follows_edits() {
            true => before.counts() == new.limits[index].counts(),
            false => v1::keeps_counts(before, &new.limits[index]),
        };
        self.policy().keeps_counters(&before.name, new)
            && new.limit_index(&before.name).is_some_and(counts_alike)
    }

    /// The limits whose live counters `new` could not keep, each with how many it has.
    pub fn dropped_by(&self, new: &Policy) -> Vec<(Arc<str>, usize)> {
        let limits = self
            .policy()
            .limits
            .iter()
            .zip(self.books.all())
            .enumerate();
        limits
            .filter(|(index, (_, book))| {
                book.counters.len() > 0 && !self.keeps_counters(*index, new)
            })
            .map(|(_, (limit, book))| (limit.name.clone(), book.counters.len()))
            .collect()
    }

    /// Why `new` is applied only by force, if it is.
    pub fn harm_by(&self, new: &Policy) -> Option<Rejection> {
        let (dropped, orphaned) = (
            self.dropped_by(new),
            self.census.orphaned(self.policy(), new),
        );
        if !dropped.is_empty() {
            return Some(Rejection::WouldDrop(dropped));
        }
        (!orphaned.is_empty() && self.format().follows_edits())
            .then_some(Rejection::WouldOrphan(orphaned))
    }

    pub(super) fn set_policy(
        &mut self,
        new: &Arc<Policy>,
        force: bool,
    ) -> Result<Outcome, Rejection> {
        if let Some(harm) = self.harm_by(new).filter(|_| !force) {
            return Err(harm);
        }
        let (old, follows_edits) = (self.policy().clone(), self.format().follows_edits());
        let is_kept: Vec<_> = (0..old.limits.len())
            .map(|index| self.keeps_counters(index, new))
            .collect();
        let books = mem::take(&mut self.books)
            .into_books()
            .into_iter()
            .zip(is_kept);
        let mut kept: Vec<_> = books
            .map(|(book, is_kept)| is_kept.then_some(book))
            .collect();
        self.revision += u64::from(follows_edits);
        let books = new.limits.iter().map(|limit| {
            let index = old.limit_index(&limit.name);
            let Some((index, mut book)) = index.and_then(|it| Some((it, kept[it].take()?))) else {
                self.next_id += 1;
                return Book::new(Cover::new(TableId(self.next_id - 1)));
            };
            let before = Timing::of(&old.limits[index]);
            if follows_edits && before != Timing::of(limit) {
                book.cover.edits.push(self.revision, self.stamp.now, before);
            }
            book
        });
        self.books = Books::new(books.collect());
        if old.notify != new.notify {
            self.outbox.forget_failures();
        }
        Arc::make_mut(&mut self.rules).policy = new.clone();
        self.policy_version += 1;
        Ok(Outcome::PolicySet(old))
    }

    pub(super) fn adjust(
        &mut self,
        name: &str,
        keys: &Keys,
        adjustment: Adjustment,
        idempotency: Option<Idempotency>,
    ) -> Result<Outcome, Rejection> {
        let (rules, now) = (self.rules.clone(), self.stamp.now);
        let index = limit_index(&rules.policy, name)?;
        let key = counter_key(&rules.policy.limits[index], keys)?;
        let account = self.account_for(index, &key, keys).cloned();
        let demand = Demand::new(&rules, index, key, account.as_deref(), 0);
        let is_quota = matches!(demand.limit.kind, Kind::Quota(_));
        let unsuitable = |why| {
            Err(Rejection::Unsuitable {
                limit: demand.limit.name.clone(),
                why,
            })
        };

        if let Some(units) = self.recall_memo(idempotency)?.map(|memo| memo.units) {
            let usage = self.usage(name, keys, now)?;
            return Ok(Outcome::Adjusted(Adjusted {
                units,
                replayed: true,
                usage,
            }));
        }
        let opens_counter =
            matches!(adjustment, Adjustment::TopUp { .. }) && self.counter(&demand).is_none();
        self.make_room(usize::from(idempotency.is_some()) + usize::from(opens_counter))?;

        let units = match adjustment {
            Adjustment::Refund { .. } | Adjustment::TopUp { .. } if !is_quota => {
                return unsuitable("is not a quota");
            }
            Adjustment::Refund { at: Some(at), .. } if at > now => {
                return Err(Rejection::FutureRefund);
            }
            Adjustment::Refund { units, at } => self.edit_counter(index, &demand.key, |slot| {
                Counter::periods(slot).refund(units, at.unwrap_or(now))
            }),
            Adjustment::TopUp { units } => {
                if opens_counter {
                    self.make_room_in(&demand, 1)?;
                }
                self.edit_counter(index, &demand.key, |slot| {
                    Counter::periods(slot).top_up(&demand, now, units)
                });
                if keys.get(ACCOUNT_KEY).is_some() {
                    self.note_owner(&demand, keys);
                }
                units
            }
            Adjustment::Reset if demand.limit.kind == Kind::Size => {
                return unsuitable("has no counters");
            }
            Adjustment::Reset if demand.is_private() => {
                return unsuitable("is counted by each node alone");
            }
            Adjustment::Reset => match self.reset(&demand) {
                Some(units) => units,
                None => return Ok(Outcome::Recalled),
            },
        };
        if let Some(idempotency) = idempotency {
            let mut memo = Memo::new(idempotency, units, &Admission::default(), now);
            if adjustment != Adjustment::Reset && rules.format.charges_only_work() {
                memo.until = now.plus(PAYMENT_MEMO_MS);
            }
            self.memos.insert(&idempotency.key, memo);
        }
        let usage = self.usage(name, keys, now)?;
        Ok(Outcome::Adjusted(Adjusted {
            units,
            replayed: false,
            usage,
        }))
    }

    /// Clears a counter and says how much that freed, unless slices have to come back first.
    fn reset(&mut self, demand: &Demand) -> Option<u64> {
        let now = self.stamp.now;
        let counter = self.counter(demand);
        let window = counter.as_deref().and_then(Counter::window);
        if window.is_some_and(|window| window.awaits_slices(self.stamp)) {
            self.recall(demand);
            return None;
        }
        let used = self.standing(demand, now).level.used;
        if self.is_corrected(demand.index) {
            self.drop_holds(&self.counter_id(demand));
        }
        Some(
            self.edit_counter(demand.index, &demand.key, |slot| match slot {
                // Open reservations, top-ups and the history are not the operator's to forgive here.
                Some(Counter::Quota(periods)) => periods.refund(u64::MAX, now),
                _ => slot.take().map_or(0, |_| used),
            }),
        )
    }
}
