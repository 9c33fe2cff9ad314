//! The ledger's side of slices: lending, recalling, and counting what holders report.
//!
//! Who holds what is ledger state, and a holder reads it from its own replica before every spend.
//! A [`Recall`] only wakes the holder early.

use super::counter::{Counter, Slice, SliceId};
use super::{Claim, CounterId, Ledger, ProcessId, Report};
use crate::policy::{Algorithm, Kind, Limit};

/// A dead holder's slice is lost until its window ends, so only short windows are lent.
const MAX_LENT_WINDOW_MS: u64 = 60_000;

#[derive(Debug, Clone, PartialEq)]
pub struct Recall {
    pub holder: ProcessId,
    pub counter: CounterId,
    pub slice: SliceId,
}

pub fn is_lendable(limit: &Limit) -> bool {
    matches!(&limit.kind, Kind::Rate(rate) if rate.shared
        && matches!(rate.algorithm, Algorithm::Fixed { .. })
        && rate.window_ms <= MAX_LENT_WINDOW_MS)
}

impl Ledger {
    pub fn slice(&self, counter: &CounterId, id: SliceId) -> Option<&Slice> {
        let index = self.books.position(counter.book)?;
        let window = self.books.counters(index).get(&counter.key)?.window()?;
        window.slices().iter().find(|slice| slice.id == id)
    }

    /// Every slice that `holder` has. It reads all windows, so it is for rare occasions.
    pub fn slices_of(&self, holder: ProcessId) -> Vec<Recall> {
        let mut found = Vec::new();
        for (limit, book) in self.policy.limits.iter().zip(self.books.all()) {
            if !matches!(limit.kind, Kind::Rate(_)) {
                continue;
            }
            for (key, counter) in book.counters.view().iter() {
                let slice = counter.window().and_then(|window| window.slice_of(holder));
                found.extend(slice.map(|slice| Recall {
                    holder,
                    counter: CounterId {
                        book: book.cover.id,
                        key: key.clone(),
                    },
                    slice: slice.id,
                }));
            }
        }
        found
    }

    pub(super) fn lend(&mut self, claim: &Claim, holder: ProcessId) {
        let Some(allowance) = claim.allowance.filter(|_| is_lendable(claim.limit)) else {
            return;
        };
        let (id, now) = (SliceId(self.next_id), self.stamp.now);
        let is_lent = self.books.edit(claim.index, &claim.key, |slot| match slot {
            // A window opened under an earlier policy may be longer than its limit now says.
            Some(Counter::Window(window)) if window.end.since(now) <= MAX_LENT_WINDOW_MS => {
                window.lend(id, holder, allowance, claim.amount, now)
            }
            _ => false,
        });
        self.next_id += u64::from(is_lent);
    }

    pub(super) fn recall(&mut self, claim: &Claim) {
        let (counter, now) = (self.counter_id(claim), self.stamp.now);
        self.books.edit(claim.index, &claim.key, |slot| {
            if let Some(Counter::Window(window)) = slot {
                window.recall(now, |slice| {
                    self.recalls.push(Recall {
                        holder: slice.holder,
                        counter: counter.clone(),
                        slice: slice.id,
                    });
                });
            }
        });
    }

    pub(super) fn take_reports(&mut self, reports: &[Report]) {
        for report in reports {
            let Some(index) = self.books.position(report.counter.book) else {
                continue;
            };
            self.books.edit(index, &report.counter.key, |slot| {
                if let Some(Counter::Window(window)) = slot {
                    window.take_report(report.slice, report.spent, report.hand_back);
                }
            });
        }
    }
}
