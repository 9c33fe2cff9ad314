//! Format 1 has no shares. It lends each node a part of a short fixed window, to be spent once.
//!
//! Only the last release borrows these. Its holders report running totals, and answer a recall by
//! handing the rest back. A slice that is recalled and not handed back in time counts as spent.

use crate::ledger::counter::{Counter, Window, WindowSlice};
use crate::ledger::value::usage::add;
use crate::ledger::{Demand, Incarnation, Key, Ledger, SliceId, Stamp, Tally, Time};
use crate::policy::{Algorithm, Kind};

const MAX_LENT_WINDOW_MS: u64 = 60_000;

/// No slice is lent this soon after a recall, so that what comes back goes to those who waited.
const LENDING_PAUSE_MS: u64 = 100;

impl Ledger {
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

    pub(super) fn lend_v1(&mut self, demand: &Demand, holder: Incarnation) {
        let is_lendable = matches!(&demand.limit.kind, Kind::Rate(rate) if rate.shared
            && matches!(rate.algorithm, Algorithm::Fixed { .. })
            && rate.window_ms <= MAX_LENT_WINDOW_MS);
        let Some(allowance) = demand.allowance.filter(|_| is_lendable) else {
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

    pub(in crate::ledger) fn take_tallies(&mut self, tallies: &[Tally]) {
        for tally in tallies {
            if let Some(index) = self.limit_of(tally.counter.table) {
                self.edit_window(index, &tally.counter.key, |window| window.take_tally(tally));
            }
        }
    }

    pub(super) fn recall_v1(&mut self, demand: &Demand) {
        let (found, now) = (self.find(demand), self.stamp.now);
        if found.window().is_some_and(|it| !it.slices().is_empty()) {
            self.edit_window(demand.index, &demand.key, |window| window.recall(now));
        }
    }
}

impl Window {
    /// Lends a third of what is neither used nor lent, if that covers `least`.
    fn lend(
        &mut self,
        id: SliceId,
        holder: Incarnation,
        allowance: u64,
        least: u64,
        now: Time,
    ) -> bool {
        let units = allowance.saturating_sub(self.committed(|_| true)) / 3;
        let is_paused = self
            .promised
            .loans()
            .is_some_and(|it| now < it.paused_until);
        let holds_one = self.slices().iter().any(|slice| slice.holder == holder);
        let lends = units >= least.max(1) && !is_paused && !holds_one && self.used > 0;
        if lends {
            self.promised.loans_mut().slices.push(WindowSlice {
                id,
                holder,
                units,
                spent: 0,
                recalled_at: None,
            });
        }
        lends
    }

    fn take_tally(&mut self, tally: &Tally) {
        let Some(index) = self.slices().iter().position(|it| it.id == tally.slice) else {
            return;
        };
        let slices = &mut self.promised.loans_mut().slices;
        let slice = &mut slices[index];
        let spent = tally.spent.clamp(slice.spent, slice.units);
        self.used = add(self.used, spent - slice.spent);
        slice.spent = spent;
        if tally.hand_back || spent == slice.units {
            slices.remove(index);
        }
    }

    fn recall(&mut self, now: Time) {
        let loans = self.promised.loans_mut();
        for slice in loans
            .slices
            .iter_mut()
            .filter(|it| it.recalled_at.is_none())
        {
            slice.recalled_at = Some(now);
            loans.paused_until = now.plus(LENDING_PAUSE_MS);
        }
    }

    /// Whether some holder has yet to answer a recall, or to be sent one.
    pub(in crate::ledger) fn awaits_slices(&self, stamp: Stamp) -> bool {
        stamp.known < self.end && self.slices().iter().any(|it| !it.is_forfeit(stamp.now))
    }
}
