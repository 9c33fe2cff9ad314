//! When the cluster moved from the last release's rules to the new ones, and that it did so when it
//! should: not before its last old member had gone, and soon after.

use super::{Findings, RECOVERY_US, Timeline};
use crate::fault::Fault;
use crate::history::{Call, History, Probe};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Format {
    Old = 1,
    New = 2,
}

/// The move lies in the log after every call that was answered by `earliest_us`, and before every
/// call that was sent from `latest_us` on.
#[derive(Clone, Copy)]
pub struct Move {
    earliest_us: u64,
    latest_us: u64,
}

impl Move {
    pub fn of(history: &History) -> Move {
        match history.start.faults.contains(&Fault::Upgrade) {
            true => Move {
                earliest_us: history.upgraded_us.unwrap_or(u64::MAX),
                latest_us: first_sight(history).map_or(u64::MAX, |probe| probe.at_us),
            },
            false => Move {
                earliest_us: 0,
                latest_us: 0,
            },
        }
    }

    pub fn may_be_made_by(self, at_us: u64) -> bool {
        self.earliest_us < at_us
    }

    pub fn precedes(self, call: &Call) -> bool {
        self.latest_us <= call.sent_us
    }

    /// Whether every node must know of it by then.
    pub fn is_known_by(self, at_us: u64) -> bool {
        self.latest_us == 0 || self.latest_us.saturating_add(RECOVERY_US) <= at_us
    }
}

fn first_sight(history: &History) -> Option<&Probe> {
    let moved = |probe: &&Probe| probe.format == Some(Format::New as u64);
    history
        .probes
        .iter()
        .filter(moved)
        .min_by_key(|it| it.at_us)
}

pub fn check(history: &History, timeline: &Timeline, findings: &mut Findings) {
    let moved = Move::of(history);
    for call in &history.calls {
        let is_early = !moved.may_be_made_by(call.answered_us);
        let message = match call.is_premature() {
            true if moved.is_known_by(call.sent_us) => "A node refused what the new format allows.",
            false if is_early && call.request.is_new() && call.is_answered() => {
                "A node took what the old format lacks, while a member had the old build."
            }
            is_premature => {
                findings.count("calls that came before their format", is_premature.into());
                continue;
            }
        };
        findings.violation("upgrade", message.into(), &[call]);
    }
    if !history.start.faults.contains(&Fault::Upgrade) {
        return;
    }
    if first_sight(history).is_some_and(|probe| !moved.may_be_made_by(probe.at_us)) {
        let message = "The format moved while a member had the old build.";
        return findings.violation("upgrade", message.into(), &[]);
    }
    let last_fault_us = history.injections.iter().map(|it| it.healed_us).max();
    let free_us = moved.earliest_us.max(last_fault_us.unwrap_or(0));
    let due_us = free_us.saturating_add(RECOVERY_US);
    let is_late = |probe: &Probe| probe.at_us > due_us && probe.format != Some(Format::New as u64);
    if history.probes.iter().any(is_late) && !timeline.stalled(free_us, history.end.at_us) {
        let message = "A node was at the old format 5 s after all were new and healed.";
        return findings.violation("upgrade", message.into(), &[]);
    }
    let answers = || history.calls.iter().filter(|call| call.place.is_some());
    let before = answers().filter(|call| !moved.may_be_made_by(call.answered_us));
    let after = answers().filter(|call| moved.precedes(call)).count();
    findings.count("decisions at the old format", before.count());
    findings.count("decisions at the new format", after);
    if after == 0 {
        let doubt = "The load ended before the upgrade did; give it more --time.";
        findings.doubts.push(doubt.into());
    }
}
