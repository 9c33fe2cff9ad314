//! What this node has spent of its slices, for as long as its replica does not show it.

use std::collections::BTreeMap;

use crate::ledger::{CounterId, Ledger, Report, Slice, SliceId};

/// A slice with no tally here is exactly as the replica has it.
#[derive(Default)]
pub struct Tallies(BTreeMap<SliceId, Report>);

impl Tallies {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn spent(&self, slice: &Slice) -> u64 {
        self.0
            .get(&slice.id)
            .map_or(slice.spent, |tally| tally.spent)
    }

    pub fn left(&self, slice: &Slice) -> u64 {
        match self.0.get(&slice.id) {
            Some(tally) if tally.hand_back => 0,
            tally => slice.units - tally.map_or(slice.spent, |tally| tally.spent),
        }
    }

    pub fn of(&mut self, slice: &Slice, counter: impl FnOnce() -> CounterId) -> &mut Report {
        self.0.entry(slice.id).or_insert_with(|| Report {
            counter: counter(),
            slice: slice.id,
            spent: slice.spent,
            hand_back: false,
        })
    }

    /// Forgets the tallies that the replica has caught up with, and gives the rest.
    pub fn unsettled(&mut self, ledger: &Ledger) -> Vec<Report> {
        self.0.retain(|id, tally| {
            let slice = ledger.slice(&tally.counter, *id);
            slice.is_some_and(|slice| tally.hand_back || tally.spent > slice.spent)
        });
        self.0.values().cloned().collect()
    }
}
