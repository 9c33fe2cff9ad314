//! Each line that a quota's confirmed units pass is announced at least once, under one id, and no
//! other is. The workload has no refund, so its last read says which those are.

use std::collections::BTreeMap;

use super::formats::Move;
use super::{Findings, Subjects, Timeline};
use crate::history::{Answer, History, Request, Webhook};
use crate::workload::{WARN_AT, WATCHED_LIMIT, Workload};

pub fn check(history: &History, subjects: &Subjects, timeline: &Timeline, findings: &mut Findings) {
    let (end, moved) = (&history.end, Move::of(history));
    let has_waited = !timeline.stalled(end.load_ended_us, end.at_us);
    check_ids(&end.webhooks, findings);
    for (&(_, subject), calls) in subjects.iter().filter(|it| it.0.0 == Workload::Webhooks) {
        let mut reads = calls.iter().filter(|it| it.request == Request::FinalUsage);
        let Some((last, confirmed)) = reads.find_map(|call| match call.answer {
            Answer::Usage {
                confirmed,
                reserved: 0,
                earlier: 0,
                ..
            } => Some((*call, confirmed)),
            _ => None,
        }) else {
            continue;
        };
        // The old format counts reserved units too, and an unknown call may follow the last read.
        let is_exact = moved.precedes(calls[0]);
        let charges = |it: &Request| matches!(it, Request::Check { .. } | Request::Confirm { .. });
        let is_final = !calls
            .iter()
            .any(|it| it.is_unknown() && charges(&it.request));
        for threshold in WARN_AT.map(Some).into_iter().chain([None]) {
            let line = (WATCHED_LIMIT * threshold.unwrap_or(100)).div_ceil(100);
            let is_it = |it: &&Webhook| (it.subject, it.threshold) == (Some(subject), threshold);
            let sent = Vec::from_iter(end.webhooks.iter().filter(is_it));
            findings.count("webhooks judged", sent.len());
            let is_accepted = sent.iter().any(|it| it.is_accepted);
            let complaint = match sent.first() {
                _ if confirmed >= line && !is_accepted && !has_waited => {
                    let doubt = "An event is missing, but the host held its delivery up.";
                    return findings.doubts.push(doubt.into());
                }
                _ if confirmed >= line && !is_accepted => "was never delivered",
                Some(first) if is_exact && first.used < line => "came too early",
                Some(first) if is_exact && is_final && first.used > confirmed => {
                    "told of units that were never charged"
                }
                Some(first) if is_exact && sent.iter().any(|it| it.id != first.id) => {
                    "came under two ids"
                }
                _ => continue,
            };
            let message = format!("The event for {line} of {WATCHED_LIMIT} units {complaint}.");
            findings.violation("webhooks", message, &[last]);
        }
    }
}

/// A receiver drops an id that it has seen, so one id must stand for one event.
fn check_ids(webhooks: &[Webhook], findings: &mut Findings) {
    let mut seen = BTreeMap::new();
    for it in webhooks {
        let event = (it.subject, it.threshold, it.used);
        let is_foreign =
            it.subject.is_none() || it.threshold.is_some_and(|at| !WARN_AT.contains(&at));
        if is_foreign {
            findings.violation("webhooks", format!("No quota has the event {it:?}."), &[]);
        } else if *seen.entry(&it.id).or_insert(event) != event {
            findings.violation(
                "webhooks",
                format!("Two events have the id {}.", it.id),
                &[],
            );
        }
    }
}
