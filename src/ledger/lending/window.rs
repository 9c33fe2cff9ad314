//! What lending does to one window.

use crate::ledger::counter::{Slice, Window};
use crate::ledger::value::usage::add;
use crate::ledger::{Incarnation, SliceId, Stamp, Time};

/// No slice is lent this soon after a recall, so that what comes back goes to those who waited.
const LENDING_PAUSE_MS: u64 = 100;

impl Window {
    /// Lends a third of what is neither used nor lent, if that covers `least`.
    pub(super) fn lend(
        &mut self,
        id: SliceId,
        holder: Incarnation,
        allowance: u64,
        least: u64,
        now: Time,
    ) -> bool {
        let units = allowance.saturating_sub(self.committed(|_| true)) / 3;
        let is_paused = now < self.promised.paused_until();
        let holds_one = self.slice_of(holder).is_some();
        let lends = units >= least.max(1) && !is_paused && !holds_one && self.used > 0;
        if lends {
            self.promised.add_slice(Slice {
                id,
                holder,
                units,
                spent: 0,
                recalled_at: None,
            });
            debug_assert!(self.committed(|_| true) <= allowance, "it was free to lend");
        }
        lends
    }

    /// The slice that `holder` may spend from at `now`. There is none once the allowance has
    /// dropped below what is out, so a change of policy or account needs no recall of its own.
    pub fn spendable(&self, holder: Incarnation, allowance: u64, now: Time) -> Option<&Slice> {
        let slice = self.slice_of(holder)?;
        let is_sound = now < self.end && self.committed(|_| true) <= allowance;
        (is_sound && slice.recalled_at.is_none()).then_some(slice)
    }

    pub(super) fn take_report(&mut self, id: SliceId, spent: u64, hand_back: bool) {
        let Some(index) = self.slices().iter().position(|slice| slice.id == id) else {
            return;
        };
        let slice = &mut self.promised.slices_mut()[index];
        debug_assert!(
            spent <= slice.units,
            "a holder spends only what it was lent"
        );
        let spent = spent.clamp(slice.spent, slice.units);
        self.used = add(self.used, spent - slice.spent);
        slice.spent = spent;
        if hand_back || spent == slice.units {
            self.promised.remove_slice(index);
        }
    }

    /// Marks every slice as recalled, and gives those that were not yet.
    pub(super) fn recall(&mut self, now: Time) -> Vec<(Incarnation, SliceId)> {
        let mut recalled = Vec::new();
        for slice in self.promised.slices_mut() {
            if slice.recalled_at.is_none() {
                slice.recalled_at = Some(now);
                recalled.push((slice.holder, slice.id));
            }
        }
        if !recalled.is_empty() {
            self.promised.pause_until(now.plus(LENDING_PAUSE_MS));
        }
        recalled
    }

    /// Whether some holder has yet to answer a recall, or to be sent one.
    pub(in crate::ledger) fn awaits_slices(&self, stamp: Stamp) -> bool {
        stamp.known < self.end && self.slices().iter().any(|it| !it.is_forfeit(stamp.now))
    }

    /// Counts every slice as spent, so that no holder finds one in a window that has come back.
    pub(in crate::ledger) fn forfeit_slices(&mut self) {
        while let Some(&Slice { id, units, .. }) = self.slices().first() {
            self.take_report(id, units, true);
        }
    }
}
