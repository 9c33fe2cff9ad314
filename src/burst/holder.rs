//! The holder's side of lending: what this node has spent of its slices, until its replica shows it.

use std::collections::BTreeMap;

use crate::ledger::{CounterId, Found, Incarnation, Ledger, Recall, Report, Slice, SliceId, Time};

pub struct Holder {
    pub me: Incarnation,
    /// The next report on each slice. A slice with none is exactly as the replica has it.
    tallies: BTreeMap<SliceId, Report>,
}

impl Holder {
    pub fn new(me: Incarnation) -> Holder {
        let tallies = BTreeMap::new();
        Holder { me, tallies }
    }

    pub fn slices(&self) -> usize {
        self.tallies.len()
    }

    fn slice<'a>(&self, found: &'a Found) -> Option<&'a Slice> {
        found.window()?.slice_of(self.me)
    }

    fn tally(&mut self, slice: &Slice, counter: impl FnOnce() -> CounterId) -> &mut Report {
        self.tallies.entry(slice.id).or_insert_with(|| Report {
            counter: counter(),
            slice: slice.id,
            spent: slice.spent,
            hand_back: false,
        })
    }

    /// What this node may still spend of a counter, if cluster time is no later than `latest`.
    pub fn left(&self, found: &Found, latest: Time) -> u64 {
        let limited = found.window().zip(found.demand.allowance);
        let slice = limited.and_then(|(window, most)| window.spendable(self.me, most, latest));
        slice.map_or(0, |slice| match self.tallies.get(&slice.id) {
            Some(tally) if tally.hand_back => 0,
            Some(tally) => slice.units - tally.spent,
            None => slice.unspent(),
        })
    }

    pub fn spend(&mut self, ledger: &Ledger, found: &Found, latest: Time) {
        debug_assert!(
            found.demand.amount <= self.left(found, latest),
            "nothing is spent past a slice, or from one that is recalled or handed back"
        );
        if let Some(slice) = self.slice(found) {
            self.tally(slice, || ledger.counter_id(found.demand)).spent += found.demand.amount;
        }
    }

    /// What this node has spent of a window that is open at `now`, and the replica does not show.
    pub fn unreported(&self, found: &Found, now: Time) -> Option<u64> {
        let open = found.window().filter(|window| now < window.end)?;
        // A recalled slice is about to be reported in full, or already counts as spent.
        let slice = (open.slice_of(self.me)).filter(|slice| slice.recalled_at.is_none())?;
        let spent = self.tallies.get(&slice.id)?.spent;
        debug_assert!(slice.spent <= spent, "only the holder reports on a slice");
        Some(spent - slice.spent)
    }

    /// The report on this node's slice of a counter, if it has one.
    pub fn report_on(&mut self, ledger: &Ledger, found: &Found, hand_back: bool) -> Option<Report> {
        let tally = self.tally(self.slice(found)?, || ledger.counter_id(found.demand));
        tally.hand_back |= hand_back;
        Some(tally.clone())
    }

    pub fn hand_back(&mut self, ledger: &Ledger, recalls: Vec<Recall>) {
        for recall in recalls {
            if let Some(slice) = ledger.slice(&recall.counter, recall.slice) {
                self.tally(slice, || recall.counter).hand_back = true;
            }
        }
    }

    /// Forgets the tallies that the replica has caught up with, and gives the rest.
    pub fn reports(&mut self, ledger: &Ledger) -> Vec<Report> {
        self.tallies.retain(|id, tally| {
            let slice = ledger.slice(&tally.counter, *id);
            slice.is_some_and(|slice| tally.hand_back || tally.spent > slice.spent)
        });
        self.tallies.values().cloned().collect()
    }
}
