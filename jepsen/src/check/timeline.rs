//! When the cluster was surely healthy, when the suite was held up, and what the time really was.

use std::ops::RangeInclusive;

use super::RECOVERY_US;
use crate::fault::{COMMON_JUMP_MS, Fault};
use crate::history::{Call, History, Injection, Request};

/// A node that is silent for longer may be taken for dead by the others.
const SILENCE_US: u64 = 350_000;
/// How long a call waits for the share of a node that is gone.
const RECALL_US: u64 = 400_000;
/// How long a lost node's shares are left unused, beyond a window: until it is missed, and its proof
/// has lapsed.
const LAPSE_US: u64 = 2_200_000;
/// How far cluster time may be from a right clock, for the time that messages take.
const CLOCK_SLACK_MS: u64 = 1000;

/// Spans of time, sorted and apart.
struct Spans(Vec<(u64, u64)>);

impl Spans {
    fn merge(mut spans: Vec<(u64, u64)>) -> Spans {
        spans.sort_unstable();
        spans.dedup_by(|later, earlier| {
            let overlap = later.0 <= earlier.1;
            if overlap {
                earlier.1 = earlier.1.max(later.1);
            }
            overlap
        });
        Spans(spans)
    }

    fn touch(&self, from_us: u64, to_us: u64) -> bool {
        let next = self.0.partition_point(|span| span.1 < from_us);
        self.0.get(next).is_some_and(|span| span.0 <= to_us)
    }
}

pub struct Timeline {
    injections: Vec<Injection>,
    stalls: Spans,
    /// When each node was silent because a fault had halted it, or it was starting again.
    halts: Vec<Spans>,
    /// When each node was silent, saw an election, or was slower than a recall explains.
    ailments: Vec<Spans>,
    trouble: Spans,
    /// From each leap of all clocks until it has surely been undone.
    leaps: Spans,
    /// From here on, cluster time may be as wrong as all clocks once were.
    common_jump_us: u64,
    clock_ms: u64,
    clock_slack_ms: u64,
}

impl Timeline {
    pub fn of(history: &History) -> Timeline {
        let stalls: Vec<_> = (history.stalls.iter().map(|it| (it.from_us, it.to_us))).collect();
        let mut trouble = stalls.clone();
        let (mut halts, mut ailments) = (Vec::new(), Vec::new());
        for node in 0..history.start.nodes {
            let (mut gaps, mut last_us, mut term) = (Vec::new(), 0, None);
            let mut ailing = Vec::new();
            for probe in history.probes.iter().filter(|probe| probe.node == node) {
                if probe.at_us > last_us + SILENCE_US {
                    gaps.push((last_us, probe.at_us));
                }
                if term
                    .replace(probe.term)
                    .is_some_and(|old| old != probe.term)
                {
                    ailing.push((last_us, probe.at_us));
                }
                last_us = probe.at_us;
            }
            gaps.push((last_us, u64::MAX));
            halts.push(explained(&gaps, node, &history.injections));
            ailing.extend(gaps);
            trouble.extend(&ailing);
            for call in history.calls.iter().filter(|call| call.node == node) {
                let recall_us = if call.workload.is_rate() {
                    RECALL_US
                } else {
                    0
                };
                if call.has_failed() || call.latency_us() > SILENCE_US + recall_us {
                    ailing.push((call.sent_us, call.answered_us));
                }
            }
            ailments.push(Spans::merge(ailing));
        }
        let calls = history.calls.iter();
        let bad = calls.filter(|call| call.has_failed() || call.latency_us() > SILENCE_US);
        trouble.extend(bad.map(|call| (call.sent_us, call.answered_us)));
        trouble.extend((history.injections.iter()).map(|it| (it.began_us, it.healed_us)));
        let common_jumps = (history.injections.iter()).filter(|it| it.fault == Fault::ClockAll);
        let common_jump_us = common_jumps.map(|it| it.began_us).min().unwrap_or(u64::MAX);
        let leaps = (history.injections.iter()).filter(|it| it.fault == Fault::Leap);
        Timeline {
            leaps: Spans::merge(
                leaps
                    .map(|it| (it.began_us, it.healed_us + RECOVERY_US))
                    .collect(),
            ),
            stalls: Spans::merge(stalls),
            injections: history.injections.clone(),
            halts,
            ailments,
            trouble: Spans::merge(trouble),
            common_jump_us,
            clock_ms: history.start.clock_ms,
            clock_slack_ms: CLOCK_SLACK_MS + history.end.clock_drift_ms,
        }
    }

    pub fn stalled(&self, from_us: u64, to_us: u64) -> bool {
        self.stalls.touch(from_us, to_us)
    }

    /// Whether cluster time may have leapt or gone back while these calls were made, the last read aside.
    pub fn leaps_among(&self, calls: &[&Call]) -> bool {
        let made = calls.iter().filter(|it| it.request != Request::FinalUsage);
        let last_us = made.map(|call| call.answered_us).max();
        last_us.is_some_and(|last_us| self.leaps.touch(calls[0].sent_us, last_us))
    }

    /// Neither a fault nor the host held the node up. Its own silence is no excuse.
    pub fn running(&self, node: usize, from_us: u64, to_us: u64) -> bool {
        let halts = self.halts.get(node);
        halts.is_some_and(|it| !it.touch(from_us, to_us)) && !self.stalled(from_us, to_us)
    }

    /// No fault, no election, no silent node, and no call that was slow or failed.
    pub fn healthy(&self, from_us: u64, to_us: u64) -> bool {
        !self.trouble.touch(from_us, to_us) && self.clocks_right(to_us)
    }

    /// How many nodes' shares of a rate may be lost to a call, if that is known. The rate counts what
    /// was admitted from `from_us` on.
    pub fn lost_shares(&self, from_us: u64, call: &Call) -> Option<usize> {
        let (from_us, to_us) = (from_us.saturating_sub(LAPSE_US), call.answered_us);
        if self.healthy(from_us, to_us) {
            return Some(0);
        }
        let lost = self.only_lost(from_us, to_us)?;
        (!lost.contains(&call.node)).then_some(lost.len())
    }

    /// The nodes that one fault took away, if it lasted to the end and all else was well.
    fn only_lost(&self, from_us: u64, to_us: u64) -> Option<&[usize]> {
        use Fault::{Halves, IsolateLeader, Kill, Pause};
        let mut faults = (self.injections.iter()).filter(|it| it.touches(from_us, to_us));
        let (Some(only), None) = (faults.next(), faults.next()) else {
            return None;
        };
        let is_well = |(node, ailments): (usize, &Spans)| {
            only.nodes.contains(&node) || !ailments.touch(from_us, to_us)
        };
        let is_clean = matches!(only.fault, Kill | Pause | IsolateLeader | Halves)
            && to_us < only.healing_us
            && self.ailments.iter().enumerate().all(is_well)
            && !self.stalled(from_us, to_us)
            && self.clocks_right(to_us);
        is_clean.then_some(&only.nodes)
    }

    /// A majority of the clocks has been right all along.
    pub fn clocks_right(&self, until_us: u64) -> bool {
        until_us < self.common_jump_us
    }

    /// What cluster time may have been between two moments.
    pub fn cluster_time_ms(&self, from_us: u64, to_us: u64) -> RangeInclusive<u64> {
        let jump_ms = if self.clocks_right(to_us) {
            0
        } else {
            COMMON_JUMP_MS
        };
        let slack_ms = self.clock_slack_ms + jump_ms;
        let earliest = (self.clock_ms + from_us / 1000).saturating_sub(slack_ms);
        earliest..=self.clock_ms + to_us / 1000 + slack_ms
    }
}

/// The parts of a node's silences that began under a fault that halts it, up to a restart's length.
fn explained(silences: &[(u64, u64)], node: usize, injections: &[Injection]) -> Spans {
    let mut parts = Vec::new();
    for fault in (injections.iter()).filter(|it| it.fault.halts() && it.nodes.contains(&node)) {
        let under = silences.iter().filter(|it| fault.touches(it.0, it.1));
        let started_us = fault.healed_us + RECOVERY_US;
        parts.extend(under.map(|it| (it.0.max(fault.began_us), it.1.min(started_us))));
    }
    Spans::merge(parts)
}
