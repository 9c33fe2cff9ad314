//! The ledger's side of slices, and why no unit of a window is spent twice.
//!
//! A slice is some of a short fixed window's units, which one node may admit with no message. The
//! holder's side is [`crate::burst`].
//!
//! 1. **Units are lent once.** Lending is part of applying an entry, and takes only what is neither
//!    used nor lent. From then on nothing fits unless it would with the slice spent in full.
//! 2. **A slice belongs to one incarnation.** What is spent and not yet reported is only in the holder's
//!    memory. A node that restarts is another incarnation, and cannot spend its old slices again.
//! 3. **Reports are running totals**, for a slice id that is never used again. So one that is lost, late
//!    or repeated does no harm.
//! 4. **Only the holder frees units**, by a report that hands the slice back, made after it has stopped
//!    spending. A recall just asks for that. If no answer comes in time, the slice is *forfeit*:
//!    requests stop waiting and are refused as if it were spent. It is not lent to another.
//! 5. **A window outlasts the spending of its slices.** A holder stops once cluster time *may* have
//!    reached the window's end. But it learns of a jump of that time only with its next quorum proof. So
//!    a window with slices out is replaced only when [`Stamp::known`](crate::ledger::Stamp::known),
//!    which every node with a live proof has reached, is past its end. A node with no proof spends nothing.

mod window;

use super::counter::{Counter, Slice, Window};
use super::{CounterId, Demand, Incarnation, Key, Ledger, Recall, Report, SliceId};
use crate::policy::{Algorithm, Kind, Limit};

/// A dead holder's slice is lost until its window ends, so only short windows are lent.
const MAX_LENT_WINDOW_MS: u64 = 60_000;

pub fn is_lendable(limit: &Limit) -> bool {
    matches!(&limit.kind, Kind::Rate(rate) if rate.shared
        && matches!(rate.algorithm, Algorithm::Fixed { .. })
        && rate.window_ms <= MAX_LENT_WINDOW_MS)
}

impl Ledger {
    pub fn slice(&self, counter: &CounterId, id: SliceId) -> Option<&Slice> {
        let table = &self.tables[self.limit_of(counter.table)?];
        let window = table.counters.get(&counter.key)?.counter.window()?;
        window.slices().iter().find(|slice| slice.id == id)
    }

    /// Every slice that `holder` has. It reads all windows, so it is for rare occasions.
    pub fn slices_of(&self, holder: Incarnation) -> Vec<Recall> {
        let mut found = Vec::new();
        for index in self.limits_where(|kind| matches!(kind, Kind::Rate(_))) {
            for (key, stored) in self.tables[index].counters.view().iter() {
                let slice = stored.counter.window().and_then(|it| it.slice_of(holder));
                found.extend(slice.map(|slice| Recall {
                    counter: self.tables[index].counter_id(key),
                    slice: slice.id,
                }));
            }
        }
        found
    }

    fn edit_window<R: Default>(
        &mut self,
        index: usize,
        key: &Key,
        change: impl FnOnce(&mut Window) -> R,
    ) -> R {
        self.edit_counter(index, key, |counter| match counter {
            Counter::Window(window) => change(window),
            _ => R::default(),
        })
    }

    pub(super) fn lend(&mut self, demand: &Demand, holder: Incarnation) {
        let Some(allowance) = demand.allowance.filter(|_| is_lendable(demand.limit)) else {
            return;
        };
        let (id, now) = (SliceId(self.next_id), self.stamp.now);
        let is_lent = self.edit_window(demand.index, &demand.key, |window| {
            // A window opened under an earlier policy may be longer than its limit now says.
            window.end.since(now) <= MAX_LENT_WINDOW_MS
                && window.lend(id, holder, allowance, demand.amount, now)
        });
        self.next_id += u64::from(is_lent);
    }

    pub(super) fn take_reports(&mut self, reports: &[Report]) {
        for report in reports {
            if let Some(index) = self.limit_of(report.counter.table) {
                self.edit_window(index, &report.counter.key, |window| {
                    window.take_report(report.slice, report.spent, report.hand_back);
                });
            }
        }
    }

    pub(super) fn recall(&mut self, demand: &Demand) {
        let now = self.stamp.now;
        for (holder, slice) in self.edit_window(demand.index, &demand.key, |it| it.recall(now)) {
            let counter = self.counter_id(demand);
            self.recalls.push((holder, Recall { counter, slice }));
        }
    }

    /// Recalls the slices of any of these windows that cluster time has jumped past, and says whether
    /// there were such. The command must then wait, as even a cost of 0 would open the next window.
    pub(super) fn recall_held_over<'a>(
        &mut self,
        demands: impl IntoIterator<Item = &'a Demand<'a>>,
    ) -> bool {
        let (stamp, mut must_wait) = (self.stamp, false);
        for demand in demands.into_iter().filter(|_| stamp.known < stamp.now) {
            let found = self.find(demand);
            if found.window().is_some_and(|it| it.must_stay(demand, stamp)) {
                self.recall(demand);
                must_wait = true;
            }
        }
        must_wait
    }
}
