//! An operator's changes: a new policy, and refunds, top-ups and resets of single counters.

use std::mem;
use std::sync::Arc;

use super::books::{Book, Books, Cover};
use super::claim::counter_key;
use super::counter::Counter;
use super::idempotency::Memo;
use super::{
    Adjusted, Adjustment, Admission, BookId, Claim, Idempotency, Keys, Ledger, Outcome, Rejection,
    limit_index,
};
use crate::policy::{Kind, Policy};

impl Ledger {
    pub(super) fn seed(&mut self, policy: &str, salt: [u8; 32]) -> Result<Outcome, Rejection> {
        if self.policy_version == 0 && !policy.is_empty() {
            self.set_policy(policy, true)?;
        }
        self.salt.get_or_insert(salt);
        Ok(Outcome::Done)
    }

    /// The limits whose live counters `new` could not keep, each with how many it has.
    pub fn dropped_by(&self, new: &Policy) -> Vec<(Arc<str>, usize)> {
        let limits = self.policy.limits.iter().zip(self.books.all());
        limits
            .map(|(limit, book)| (limit.name.clone(), book.counters.len()))
            .filter(|(name, count)| *count > 0 && !self.policy.keeps_counters(name, new))
            .collect()
    }

    pub(super) fn set_policy(&mut self, text: &str, force: bool) -> Result<Outcome, Rejection> {
        // The proposer has read this text. To go on without it would be to part from the other nodes.
        let new = Policy::parse(text).unwrap_or_else(|problems| {
            panic!("the log holds a policy that this version cannot read; upgrade it:\n{problems}")
        });
        let dropped = self.dropped_by(&new);
        if !force && !dropped.is_empty() {
            return Err(Rejection::WouldDrop(dropped));
        }
        let old = mem::replace(&mut self.policy, Arc::new(new));
        self.policy_version += 1;
        if old.notify != self.policy.notify {
            self.outbox.forget_failures();
        }
        let mut kept: Vec<_> = mem::take(&mut self.books)
            .into_books()
            .into_iter()
            .map(Some)
            .collect();
        let books = self.policy.limits.iter().map(|limit| {
            let index = old.limit_index(&limit.name);
            let index = index.filter(|_| old.keeps_counters(&limit.name, &self.policy));
            index
                .and_then(|index| kept[index].take())
                .unwrap_or_else(|| {
                    self.next_id += 1;
                    Book::new(Cover {
                        id: BookId(self.next_id - 1),
                        is_corrected: false,
                    })
                })
        });
        self.books = Books::new(books.collect());
        Ok(Outcome::PolicySet(old))
    }

    pub(super) fn adjust(
        &mut self,
        name: &str,
        keys: &Keys,
        adjustment: Adjustment,
        idempotency: Option<Idempotency>,
    ) -> Result<Outcome, Rejection> {
        let (policy, now) = (self.policy.clone(), self.stamp.now);
        let index = limit_index(&policy, name)?;
        let account = self.account_of(keys).cloned();
        let key = counter_key(&policy.limits[index], keys)?;
        let claim = Claim::new(&policy, index, key, account.as_deref(), 0);
        let is_quota = matches!(claim.limit.kind, Kind::Quota(_));
        let unsuitable = |why| {
            Err(Rejection::Unsuitable {
                limit: claim.limit.name.clone(),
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
            matches!(adjustment, Adjustment::TopUp { .. }) && self.counter(&claim).is_none();
        self.make_room(usize::from(idempotency.is_some()) + usize::from(opens_counter))?;

        let units = match adjustment {
            Adjustment::Refund { .. } | Adjustment::TopUp { .. } if !is_quota => {
                return unsuitable("is not a quota");
            }
            Adjustment::Refund { at: Some(at), .. } if at > now => {
                return Err(Rejection::FutureRefund);
            }
            Adjustment::Refund { units, at } => self.books.edit(index, &claim.key, |slot| {
                Counter::periods(slot).refund(units, at.unwrap_or(now))
            }),
            Adjustment::TopUp { units } => {
                if opens_counter {
                    self.make_room_in(&claim, 1)?;
                }
                self.books.edit(index, &claim.key, |slot| {
                    Counter::periods(slot).top_up(&claim, now, units)
                });
                units
            }
            Adjustment::Reset if claim.limit.kind == Kind::Size => {
                return unsuitable("has no counters");
            }
            Adjustment::Reset if claim.is_private() => {
                return unsuitable("is counted by each node alone");
            }
            Adjustment::Reset => match self.reset(&claim) {
                Some(units) => units,
                None => return Ok(Outcome::Recalled),
            },
        };
        if let Some(idempotency) = idempotency {
            let memo = Memo::new(idempotency, units, &Admission::default(), now);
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
    fn reset(&mut self, claim: &Claim) -> Option<u64> {
        let now = self.stamp.now;
        let window = self.counter(claim).and_then(Counter::window);
        if window.is_some_and(|window| window.awaits_slices(self.stamp)) {
            self.recall(claim);
            return None;
        }
        let used = self.standing(claim, now).level.used;
        if self.is_corrected(claim.index) {
            self.drop_holds(&self.counter_id(claim));
        }
        Some(self.books.edit(claim.index, &claim.key, |slot| match slot {
            // Open reservations, top-ups and the history are not the operator's to forgive here.
            Some(Counter::Quota(periods)) => periods.refund(u64::MAX, now),
            _ => slot.take().map_or(0, |_| used),
        }))
    }
}
