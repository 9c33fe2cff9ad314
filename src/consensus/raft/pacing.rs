//! Spacing out small entries of reports. It reads no clock.
//!
//! Where many counters are near their limits, each entry makes recalls, and each node's answer makes
//! another entry. Back to back, their fixed cost would take the cores from the checks that the nodes
//! decide alone. A few in a row go at once, so a lone recall is no slower.

use std::time::Duration;

use crate::env::clock::Instant;
use crate::ledger::{Command, Proposal};

const GAP: Duration = Duration::from_millis(6);
const IN_A_ROW: u32 = 16;
/// An entry of this weight is worth its fixed cost, and leaves no gap.
const WORTHWHILE_BYTES: usize = 12 << 10;

#[derive(Default)]
pub struct Pacing {
    /// When the gaps of the entries so far would have passed.
    caught_up: Option<Instant>,
}

impl Pacing {
    /// Takes note of an entry that is begun `now`, and gives the earliest time for the next.
    pub fn next_after(&mut self, proposals: &[Proposal], now: Instant) -> Instant {
        let commands = || proposals.iter().flat_map(|it| &it.commands);
        if !commands().any(|it| matches!(it, Command::Report(_))) {
            return now;
        }
        let lacking = WORTHWHILE_BYTES.saturating_sub(commands().map(Command::weight).sum());
        let gap = GAP * lacking as u32 / WORTHWHILE_BYTES as u32;
        let caught_up = self.caught_up.map_or(now, |at| at.max(now)) + gap;
        self.caught_up = Some(caught_up);
        now + (caught_up - now).saturating_sub(GAP * IN_A_ROW)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::{Incarnation, Time};

    /// How many entries of these commands are begun in a second.
    fn entries(commands: Vec<Command>) -> u32 {
        let proposals = [Proposal {
            incarnation: Incarnation(1),
            sequence: 1,
            deadline: Time::NEVER,
            commands,
        }];
        let (mut pacing, start) = (Pacing::default(), Instant::now());
        let (mut now, mut count) = (start, 0);
        while now - start < Duration::from_secs(1) {
            now = (pacing.next_after(&proposals, now)).max(now + Duration::from_millis(1));
            count += 1;
        }
        count
    }

    #[test]
    fn only_small_entries_of_reports_are_spaced_out() {
        let reports = |count| vec![Command::Report(Default::default()); count];
        assert!((166..190).contains(&entries(reports(1))));
        assert_eq!(
            [entries(reports(200)), entries(vec![Command::NOTHING])],
            [1000; 2]
        );
    }
}
