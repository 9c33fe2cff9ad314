//! The log has one decision in each place, in an order that agrees with real time, and its clock
//! never goes back or leaves the right ones.

use super::{Findings, Timeline};
use crate::history::{Call, History, Place};

pub fn check(history: &History, timeline: &Timeline, findings: &mut Findings) {
    let calls = history.calls.iter();
    let mut log: Vec<(Place, &Call)> = calls.filter_map(|it| Some((it.place?, it))).collect();
    log.sort_by_key(|(place, _)| *place);
    findings.count("decisions in log order", log.len());
    let position = |place: Place| (place.index, place.offset);
    // Of the calls so far in the log, the one that was sent last.
    let mut last_sent: Option<&Call> = None;
    for (number, &(place, call)) in log.iter().enumerate() {
        let right_time = timeline.cluster_time_ms(call.sent_us, call.answered_us);
        if !right_time.contains(&place.at_ms) && !timeline.leaps_among(&[call]) {
            let right_ms = history.start.clock_ms + call.sent_us / 1000;
            let off_ms = place.at_ms as i64 - right_ms as i64;
            let message = format!("Cluster time is {off_ms:+} ms from the right clocks.");
            findings.violation("clock", message, &[call]);
        }
        if let Some(&(earlier_place, earlier)) = log[..number].last() {
            if position(place) == position(earlier_place) {
                let message = "Two decisions have the same place in the log, so one was lost.";
                findings.violation("order", message.into(), &[earlier, call]);
            } else if place.at_ms < earlier_place.at_ms && !timeline.leaps_among(&[earlier]) {
                findings.violation("clock", "Cluster time went back.".into(), &[earlier, call]);
            }
        }
        match last_sent {
            Some(later) if later.sent_us > call.answered_us => {
                let message = "The second call was sent after the first was answered, yet does \
                               not follow it in the log.";
                findings.violation("order", message.into(), &[call, later]);
            }
            Some(later) if later.sent_us > call.sent_us => {}
            _ => last_sent = Some(call),
        }
    }
}
