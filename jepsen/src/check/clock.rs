//! When, in cluster time, a call was decided. The ledger says so, and for a node that decided alone
//! the ledger's answers before and after it set the bounds.

use std::ops::RangeInclusive;

use super::Timeline;
use crate::history::{Call, History};

const PROOF_MS: u64 = 1000;

pub struct Clock {
    /// When answers came, and the latest cluster time that they had shown by then.
    reached: Vec<(u64, u64)>,
    /// When calls were sent, and the earliest cluster time that any from then on showed.
    ahead: Vec<(u64, u64)>,
}

impl Clock {
    pub fn of(history: &History, timeline: &Timeline) -> Clock {
        let steady = || (history.calls.iter()).filter(|call| !timeline.leaps_among(&[call]));
        let placed = || steady().filter_map(|it| Some((it, it.place?.at_ms)));
        let mut reached = Vec::from_iter(placed().map(|(it, at_ms)| (it.answered_us, at_ms)));
        // Once all clocks are behind cluster time, a restarted leader goes on from the last entry, and
        // a node with an older proof may have been further.
        let setback_ms = |call: &Call| PROOF_MS * u64::from(!timeline.clocks_right(call.sent_us));
        let mut ahead =
            Vec::from_iter(placed().map(|(it, at_ms)| (it.sent_us, at_ms + setback_ms(it))));
        reached.sort_unstable();
        ahead.sort_unstable();
        for next in 1..reached.len() {
            reached[next].1 = reached[next].1.max(reached[next - 1].1);
        }
        for next in (1..ahead.len()).rev() {
            ahead[next - 1].1 = ahead[next - 1].1.min(ahead[next].1);
        }
        Clock { reached, ahead }
    }

    /// From 0 or up to `u64::MAX`, where nothing tells.
    pub fn decided_ms(&self, call: &Call) -> RangeInclusive<u64> {
        if let Some(place) = call.place {
            return place.at_ms..=place.at_ms;
        }
        let before = &self.reached[..self.reached.partition_point(|it| it.0 < call.sent_us)];
        let after = &self.ahead[self.ahead.partition_point(|it| it.0 <= call.answered_us)..];
        before.last().map_or(0, |it| it.1)..=after.first().map_or(u64::MAX, |it| it.1)
    }
}
