//! What this node has admitted and refused lately. Like the metrics, it starts anew with the process.
//!
//! The seconds are cluster time's, so that the nodes' counts can be added up.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::refusals::Refusals;
use crate::consensus::{Dashboard, Refused, Traffic};
use crate::env::clock::Instant;
use crate::ledger::Decision;
use crate::policy::Kind;

/// How far back the counts go.
pub const SECONDS: u64 = 320;

pub struct Activity {
    traffic: Ring,
    refusals: Mutex<Refusals>,
}

impl Activity {
    pub fn new() -> Activity {
        Activity {
            traffic: Ring::new(),
            refusals: Mutex::default(),
        }
    }

    pub fn count(&self, decision: &Decision) {
        self.traffic
            .count(decision.now.0 / 1000, decision.refusal().is_some());
        // A size limit refuses the one request, and has no counter that could go on refusing.
        if let Some(refusal) = decision.refusal()
            && let limit = &decision.policy.limits[refusal.limit]
            && limit.kind != Kind::Size
            && let Some(standing) = decision.standings.iter().find(|it| refusal.is_by(it))
        {
            (self.refusals.lock()).note(&limit.name, &limit.per, standing, Instant::now());
        }
    }
}

impl Dashboard for Activity {
    fn traffic(&self) -> Traffic {
        self.traffic.by_second()
    }

    fn refusals(&self) -> Vec<Refused> {
        // Sorted outside the lock, which refusals wait for.
        let copy = self.refusals.lock().clone();
        copy.list(Instant::now())
    }
}

/// For each second, admissions and refusals. A word has its lap of the ring in its high half and
/// the count in its low half, so a decision takes no lock and an old lap needs no clearing.
struct Ring([[AtomicU64; 2]; SECONDS as usize]);

impl Ring {
    const fn new() -> Ring {
        Ring([const { [const { AtomicU64::new(0) }; 2] }; SECONDS as usize])
    }

    fn count(&self, second: u64, is_refused: bool) {
        let word = &self.0[(second % SECONDS) as usize][usize::from(is_refused)];
        let zero = (second / SECONDS) << 32;
        if word.load(Ordering::Relaxed) < zero {
            word.fetch_max(zero, Ordering::Relaxed);
        }
        word.fetch_add(1, Ordering::Relaxed);
    }

    /// It may hold seconds from before the last lap, if nothing has happened since.
    fn by_second(&self) -> Traffic {
        let mut seconds = Traffic::new();
        for (words, slot) in self.0.iter().zip(0..) {
            for (outcome, word) in words.iter().enumerate() {
                let word = word.load(Ordering::Relaxed);
                if let count @ 1.. = word as u32 {
                    seconds.entry((word >> 32) * SECONDS + slot).or_default()[outcome] = count;
                }
            }
        }
        seconds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: u64 = 1_800_014_400;

    #[test]
    fn a_second_keeps_its_admissions_and_refusals_apart() {
        let ring = Ring::new();
        for (second, is_refused) in [(NOON, false), (NOON, true), (NOON + 2, true), (NOON, false)] {
            ring.count(second, is_refused);
        }
        let expected = [(NOON, [2, 1]), (NOON + 2, [0, 1])];
        assert_eq!(ring.by_second(), expected.into());
    }

    #[test]
    fn an_old_lap_is_never_added_to_a_new_one() {
        let ring = Ring::new();
        ring.count(NOON, false);
        ring.count(NOON, true);
        ring.count(NOON + SECONDS, false);
        let expected = [(NOON, [0, 1]), (NOON + SECONDS, [1, 0])];
        assert_eq!(ring.by_second(), expected.into());
    }
}
