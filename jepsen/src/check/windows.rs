//! No window admits more than its limit over all nodes, and while the cluster is healthy none
//! refuses before it is used up. A process that is lost forfeits a third of the limit at most.
//!
//! An answer names its window by the window's end. So that a node cannot hide behind that name,
//! windows must also lie apart and follow each other in real time, and each admission must fall
//! within the one that it names.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::{Findings, Subjects, Timeline};
use crate::history::{Answer, Call, History, Request};
use crate::workload::{Limit, MAX_SEATS};

/// How long a node may go by an account as it was.
const CHANGE_US: u64 = 1_000_000;
const JUDGED: &str = "refusals judged while healthy";

pub fn check(history: &History, subjects: &Subjects, timeline: &Timeline, findings: &mut Findings) {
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
            };
            rate.check(&checks, findings);
        }
    }
    let mut limits = history.start.workloads.iter().flat_map(|it| it.limits());
    let has_windows = limits.any(|it| matches!(it.1, Limit::Window { .. }));
    if has_windows && history.start.faults.is_empty() && !findings.counts.contains_key(JUDGED) {
        let doubt = "There were no faults, and yet no refusal by a window could be judged.";
        findings.doubts.push(doubt.into());
    }
}

/// A slice that is spent after its window has been replaced escapes the count of the new one.
fn in_order(windows: &BTreeMap<u64, Vec<&Call>>, findings: &mut Findings) {
    let mut first_of_later: Option<&Call> = None;
    for admitted in windows.values().rev() {
        if let (Some(later), Some(last)) = (first_of_later, admitted.last())
            && last.sent_us > later.answered_us
        {
            let message = "The second was admitted in a window that the first shows to be over.";
            findings.violation("over", message.into(), &[later, last]);
        }
        let so_far = admitted.iter().copied().chain(first_of_later);
        first_of_later = so_far.min_by_key(|call| call.answered_us);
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
        in_order(&windows, findings);
        for (&end_ms, admitted) in &windows {
            if admitted.len() > self.limit {
                let (name, limit, count) = (self.name, self.limit, admitted.len());
                let message =
                    format!("A window of {name} admitted {count} with a limit of {limit}.");
                findings.violation("over", message, &admitted[count.saturating_sub(6)..]);
            }
            self.check_changes(admitted, findings);
            if let Some((_, next)) = windows.range(end_ms + 1..end_ms + self.window_ms).next() {
                let message = "A window opened before the last had ended.";
                findings.violation("over", message.into(), &[admitted[0], next[0]]);
            }
        }
        let unknown = Vec::from_iter(calls.iter().copied().filter(|call| call.is_unknown()));
        for &call in calls {
            if matches!(&call.answer, Answer::Refused { by } if by == self.name) {
                let admitted = self.end_ms(call).and_then(|end_ms| windows.get(&end_ms));
                let admitted = admitted.map_or(&[][..], Vec::as_slice);
                self.check_refusal(call, admitted, &unknown, findings);
            }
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

    fn check_refusal(
        &self,
        refusal: &Call,
        admitted: &[&Call],
        unknown: &[&Call],
        findings: &mut Findings,
    ) {
        // From a second before the window can have opened, which leaves no unknown call in it.
        let from_us = (refusal.sent_us).saturating_sub((self.window_ms + 1000) * 1000);
        let to_us = refusal.answered_us;
        let (cluster, unaccounted) = if self.timeline.healthy(from_us, to_us) {
            findings.count(JUDGED, 1);
            ("A healthy cluster".into(), 0)
        } else if let Some(lost) = self.timeline.only_lost(from_us, to_us)
            && !lost.contains(&refusal.node)
        {
            findings.count("refusals judged after a loss", 1);
            let forfeit = lost.len() * (self.limit / 3);
            let unknown = unknown.partition_point(|call| call.sent_us <= to_us);
            let cluster =
                format!("A cluster that may forfeit {forfeit}, with {unknown} calls unknown,");
            (cluster, forfeit + unknown)
        } else {
            return;
        };
        let count = admitted.partition_point(|call| call.sent_us <= to_us);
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
