//! No window admits more than its limit over all nodes, and while the cluster is healthy none
//! refuses before it is used up. A process that is lost costs a third of the limit at most, or 2% of a
//! long window's.
//!
//! An answer names its window by the window's end. The ledger's answers name it truly. Nodes that each
//! open one for a new key name it a moment apart, so an admission also counts in the window that it was
//! surely made in, whatever it names.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::{Clock, Findings, Subjects, Timeline};
use crate::history::{Answer, Call, History, Request};
use crate::workload::{Limit, MAX_SEATS};

/// How long a node may go by an account as it was.
const CHANGE_US: u64 = 1_000_000;
pub const JUDGED: &str = "refusals judged while healthy";

pub fn check(
    history: &History,
    subjects: &Subjects,
    timeline: &Timeline,
    clock: &Clock,
    findings: &mut Findings,
) {
    for ((workload, _), calls) in subjects {
        for &(name, limit) in workload.limits() {
            let (per_seat, most_seats, window_ms) = match limit {
                Limit::Window { limit, window_ms } => (limit, 1, window_ms),
                Limit::SeatWindow {
                    per_seat,
                    window_ms,
                } => (per_seat, MAX_SEATS, window_ms),
                _ => continue,
            };
            let is_change = |call: &&Call| matches!(call.request, Request::Seats(_));
            let (changes, checks): (Vec<&Call>, Vec<&Call>) =
                calls.iter().copied().partition(is_change);
            let rate = Rate {
                name,
                per_seat: per_seat as usize,
                limit: (per_seat * most_seats) as usize,
                window_ms,
                changes,
                timeline,
                clock,
            };
            rate.check(&checks, findings);
        }
    }
    let mut limits = history.start.workloads.iter().flat_map(|it| it.limits());
    let has_windows =
        limits.any(|it| matches!(it.1, Limit::Window { .. } | Limit::SeatWindow { .. }));
    if has_windows && history.start.faults.is_empty() && !findings.counts.contains_key(JUDGED) {
        let doubt = "There were no faults, and yet no refusal by a window could be judged.";
        findings.doubts.push(doubt.into());
    }
}

struct Rate<'a> {
    name: &'a str,
    per_seat: usize,
    /// The most that it ever is.
    limit: usize,
    window_ms: u64,
    /// Of the account's seats, which start as one.
    changes: Vec<&'a Call>,
    timeline: &'a Timeline,
    clock: &'a Clock,
}

impl Rate<'_> {
    fn check(&self, calls: &[&Call], findings: &mut Findings) {
        let mut windows: BTreeMap<u64, Vec<&Call>> = BTreeMap::new();
        for &call in calls.iter().filter(|call| call.is_admitted()) {
            let end_ms = self.end_ms(call).unwrap_or(0);
            windows.entry(end_ms).or_default().push(call);
            let time = self
                .timeline
                .cluster_time_ms(call.sent_us, call.answered_us);
            if end_ms < *time.start() || end_ms > time.end() + self.window_ms {
                let message = "It was admitted in a window that was not open at the time.";
                findings.violation("over", message.into(), &[call]);
            }
        }
        findings.count("windows counted", windows.len());
        let by_ledger = calls
            .iter()
            .filter(|it| it.place.is_some() && it.is_admitted());
        let true_ends =
            BTreeMap::from_iter(by_ledger.filter_map(|it| Some((self.end_ms(it)?, *it))));
        let unknown = Vec::from_iter(calls.iter().copied().filter(|call| call.is_unknown()));
        for (&end_ms, named) in &windows {
            let start_ms = end_ms.saturating_sub(self.window_ms);
            // If nothing can have been open before it, its first admission began a window.
            let is_first = windows.range(start_ms + 1..end_ms).next().is_none()
                && unknown
                    .first()
                    .is_none_or(|it| it.sent_us > named[0].answered_us);
            let is_true = is_first || true_ends.contains_key(&end_ms);
            let is_inside = |call: &Call| {
                let time = self.clock.decided_ms(call);
                is_true && start_ms <= *time.start() && *time.end() < end_ms
            };
            let admitted = calls.iter().copied().filter(|it| it.is_admitted());
            let admitted = Vec::from_iter(
                admitted.filter(|it| self.end_ms(it) == Some(end_ms) || is_inside(it)),
            );
            if admitted.len() > self.limit {
                let (name, limit, count) = (self.name, self.limit, admitted.len());
                let message =
                    format!("A window of {name} admitted {count} with a limit of {limit}.");
                findings.violation("over", message, &admitted[count.saturating_sub(6)..]);
            }
            self.check_changes(&admitted, findings);
        }
        for (&end_ms, &call) in &true_ends {
            if let Some((_, next)) = true_ends.range(end_ms + 1..end_ms + self.window_ms).next() {
                let message = "A window opened before the last had ended.";
                findings.violation("over", message.into(), &[call, next]);
            }
        }
        for &call in calls {
            let (end_ms, near_ms) = (self.end_ms(call).unwrap_or(0), self.window_ms / 2);
            let near = windows.range(end_ms.saturating_sub(near_ms)..end_ms + near_ms);
            match &call.answer {
                Answer::Refused { by } if by == self.name => {
                    self.check_refusal(call, near.flat_map(|it| it.1).copied(), &unknown, findings);
                }
                Answer::Admitted { .. } => {
                    let before =
                        near.map(|(_, it)| it.partition_point(|it| it.sent_us <= call.answered_us));
                    self.check_count(call, before.sum(), findings);
                }
                _ => {}
            }
        }
    }

    /// A window that counts more than it has `admitted` would refuse too soon, were it used up.
    fn check_count(&self, call: &Call, admitted: usize, findings: &mut Findings) {
        let level = call.limits.iter().find(|level| level.name == self.name);
        let used = level.map_or(0, |level| level.used as usize);
        let from_us = call.sent_us.saturating_sub(self.window_ms * 1000);
        if used > admitted && self.timeline.lost_shares(from_us, call) == Some(0) {
            let message = format!(
                "A healthy cluster counted {used} in a window of {}, with {admitted} admitted or in flight.",
                self.name
            );
            findings.violation("under", message, &[call]);
        }
    }

    /// The least and the most that the limit may have been for this call.
    fn limits(&self, call: &Call) -> RangeInclusive<usize> {
        let is_known = |it: &&&Call| it.is_answered() && it.answered_us + CHANGE_US < call.sent_us;
        // Whatever was over before this was sent has been replaced.
        let replaced_us = self
            .changes
            .iter()
            .filter(is_known)
            .map(|it| it.sent_us)
            .max();
        let seats = self
            .changes
            .iter()
            .filter_map(|change| match change.request {
                _ if change.sent_us > call.answered_us => None,
                Request::Seats(seats) if change.is_unknown() => Some(seats),
                Request::Seats(seats)
                    if change.is_answered() && Some(change.answered_us) >= replaced_us =>
                {
                    Some(seats)
                }
                _ => None,
            });
        let seats = seats.chain(replaced_us.is_none().then_some(1));
        let limits = seats.map(|seats| seats as usize * self.per_seat);
        limits.clone().min().unwrap_or(0)..=limits.max().unwrap_or(0)
    }

    /// A window that has passed a lowered limit admits no more.
    fn check_changes(&self, admitted: &[&Call], findings: &mut Findings) {
        for call in admitted.iter().filter(|_| !self.changes.is_empty()) {
            let before = admitted.iter().filter(|it| it.answered_us < call.sent_us);
            let (count, limit) = (before.count(), *self.limits(call).end());
            if count >= limit {
                let message =
                    format!("It came after {count} others, with a limit of {limit} at most.");
                findings.violation("over", message, &[call]);
            }
        }
    }

    fn check_refusal<'c>(
        &self,
        refusal: &'c Call,
        admitted: impl Iterator<Item = &'c Call>,
        unknown: &[&Call],
        findings: &mut Findings,
    ) {
        let (from_us, to_us) = (
            refusal.sent_us.saturating_sub(self.window_ms * 1000),
            refusal.answered_us,
        );
        let (cluster, unaccounted) = match self.timeline.lost_shares(from_us, refusal) {
            None => return,
            Some(0) => {
                findings.count(JUDGED, 1);
                ("A healthy cluster".into(), 0)
            }
            Some(lost) => {
                findings.count("refusals judged after a loss", 1);
                let forfeit = lost * (self.limit / if self.window_ms > 60_000 { 50 } else { 3 });
                let unknown = unknown.partition_point(|call| call.sent_us <= to_us);
                let cluster =
                    format!("A cluster that may forfeit {forfeit}, with {unknown} calls unknown,");
                (cluster, forfeit + unknown)
            }
        };
        let admitted = Vec::from_iter(admitted.filter(|call| call.sent_us <= to_us));
        let count = admitted.len();
        let (name, limit) = (self.name, *self.limits(refusal).start());
        if count + unaccounted < limit {
            let message = format!(
                "{cluster} refused the last call, with {count} of {limit} admitted or in flight \
                 in this window of {name}."
            );
            let shown = [&admitted[count.saturating_sub(3)..count], &[refusal]].concat();
            findings.violation("under", message, &shown);
        }
    }

    fn end_ms(&self, call: &Call) -> Option<u64> {
        let mut levels = call.limits.iter();
        levels.find(|level| level.name == self.name)?.reset_ms
    }
}
