//! The ledger's side of slices: lending, recalling, and counting what holders report.
//!
//! Who holds what is ledger state, and a holder reads it from its own replica before every spend.
//! A [`Recall`] only wakes the holder early.

use super::counter::{Counter, Slice, SliceId, Stored};
use super::{CounterId, Demand, Incarnation, Ledger, Report};
use crate::policy::{Algorithm, Kind, Limit};

/// A dead holder's slice is lost until its window ends, so only short windows are lent.
const MAX_LENT_WINDOW_MS: u64 = 60_000;

#[derive(Debug, Clone, PartialEq)]
pub struct Recall {
    pub holder: Incarnation,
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
        let window = self.books.all()[index]
            .counters
            .get(&counter.key)?
            .counter
            .window()?;
        window.slices().iter().find(|slice| slice.id == id)
    }

    /// Every slice that `holder` has. It reads all windows, so it is for rare occasions.
    pub fn slices_of(&self, holder: Incarnation) -> Vec<Recall> {
        let mut found = Vec::new();
        for (limit, book) in self.policy().limits.iter().zip(self.books.all()) {
            if !matches!(limit.kind, Kind::Rate(_)) {
                continue;
            }
            for (key, Stored { counter, .. }) in book.counters.view().iter() {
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

    pub(super) fn lend(&mut self, demand: &Demand, holder: Incarnation) {
        let Some(allowance) = demand.allowance.filter(|_| is_lendable(demand.limit)) else {
            return;
        };
        let (id, now) = (SliceId(self.next_id), self.stamp.now);
        let is_lent = self.edit_counter(demand.index, &demand.key, |slot| match slot {
            // A window opened under an earlier policy may be longer than its limit now says.
            Some(Counter::Window(window)) if window.end.since(now) <= MAX_LENT_WINDOW_MS => {
                window.lend(id, holder, allowance, demand.amount, now)
            }
            _ => false,
        });
        self.next_id += u64::from(is_lent);
    }

    pub(super) fn recall(&mut self, demand: &Demand) {
        let (counter, now) = (self.counter_id(demand), self.stamp.now);
        let mut recalls = Vec::new();
        self.edit_counter(demand.index, &demand.key, |slot| {
            if let Some(Counter::Window(window)) = slot {
                window.recall(now, |slice| {
                    recalls.push(Recall {
                        holder: slice.holder,
                        counter: counter.clone(),
                        slice: slice.id,
                    });
                });
            }
        });
        self.recalls.extend(recalls);
    }

    /// Recalls the slices of any of these windows that cluster time has jumped past, and says whether
    /// there were such. The command must then wait, as even a cost of 0 would open the next window.
    pub(super) fn recall_held_over(&mut self, demands: &[Demand]) -> bool {
        let stamp = self.stamp;
        if stamp.known == stamp.now || !self.format().guards_lent_windows() {
            return false;
        }
        let is_held_over = |demand: &&Demand| {
            let counter = self.counter(demand);
            (counter.as_deref().and_then(Counter::window)).is_some_and(|it| it.is_held_over(stamp))
        };
        let held_over: Vec<_> = demands.iter().filter(is_held_over).collect();
        held_over.iter().for_each(|demand| self.recall(demand));
        !held_over.is_empty()
    }

    pub(super) fn take_reports(&mut self, reports: &[Report]) {
        for report in reports {
            let Some(index) = self.books.position(report.counter.book) else {
                continue;
            };
            self.edit_counter(index, &report.counter.key, |slot| {
                if let Some(Counter::Window(window)) = slot {
                    window.take_report(report.slice, report.spent, report.hand_back);
                }
            });
        }
    }
}
