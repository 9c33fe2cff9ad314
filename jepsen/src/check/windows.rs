//! No window admits more than its limit over all nodes, and while the cluster is healthy none
//! refuses before it is used up. A process that is lost forfeits a third of the limit at most.
//!
//! An answer names its window by the window's end. So that a node cannot hide behind that name,
//! windows must also lie apart and follow each other in real time, and each admission must fall
//! within the one that it names.

use std::collections::BTreeMap;

use super::{Findings, Subjects, Timeline};
use crate::history::{Answer, Call, History};
use crate::workload::Limit;

const JUDGED: &str = "refusals judged while healthy";

pub fn check(history: &History, subjects: &Subjects, timeline: &Timeline, findings: &mut Findings) {
    for ((workload, _), calls) in subjects {
        for &(name, limit) in workload.limits() {
            if let Limit::Window { limit, window_ms } = limit {
                let rate = Rate {
                    name,
                    limit: limit as usize,
                    window_ms,
                    timeline,
                };
                rate.check(calls, findings);
            }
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
    limit: usize,
    window_ms: u64,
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
        if count + unaccounted < self.limit {
            let (name, limit) = (self.name, self.limit);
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
