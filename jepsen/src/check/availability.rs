//! A node without a quorum fails closed, a running node answers in time, and healing restores
//! service at every node.

use super::{Findings, Timeline};
use crate::cluster::name;
use crate::fault::Fault;
use crate::history::{Answer, Call, History, Injection, Request};
use crate::workload;

pub const GRACE_US: u64 = 1_000_000;
/// An answer that waits for nothing, on a host that is busy but not stalled.
const AT_ONCE_US: u64 = 600_000;
const ANSWER_US: u64 = 2_000_000;
/// For the way to the node and back, on a host that is busy but not stalled.
const TRANSIT_US: u64 = 400_000;
pub const RECOVERY_US: u64 = 5_000_000;

pub fn check(history: &History, timeline: &Timeline, findings: &mut Findings) {
    for injection in &history.injections {
        fails_closed(history, injection, timeline, findings);
        recovers(history, injection, timeline, findings);
    }
    for wedge in &history.wedges {
        let stalled = timeline.stalled(wedge.from_us, wedge.to_us);
        unless_stalled(wedge.complaint.clone(), stalled, &[], findings);
    }
    for call in &history.calls {
        let due_us = call.sent_us + call.workload.wait_ms() * 1000 + ANSWER_US + TRANSIT_US;
        if call.answered_us > due_us && timeline.running(call.node, call.sent_us, due_us) {
            let message = format!(
                "{} was running, but did not answer in 2 s.",
                name(call.node)
            );
            findings.violation("deadline", message, &[call]);
        }
    }
}

fn fails_closed(history: &History, cut: &Injection, timeline: &Timeline, findings: &mut Findings) {
    let is_hit_otherwise = |node| {
        let mut others = history.injections.iter();
        others.any(|it| {
            (it.fault.halts() || it.fault == Fault::StallDisk)
                && it.nodes.contains(&node)
                && it.touches(cut.active_us, cut.healing_us)
        })
    };
    let calls = history.sent_between(cut.active_us + GRACE_US, cut.healing_us);
    for call in calls.filter(|call| cut.cut_off.contains(&call.node)) {
        if matches!(call.request, Request::Usage | Request::Grants) || call.is_premature() {
            continue;
        }
        findings.count("calls to a node without a quorum", 1);
        let failed = matches!(call.answer, Answer::NotApplied(_) | Answer::Unknown(_));
        let due_us = call.sent_us + AT_ONCE_US;
        let turned_away =
            matches!(call.answer, Answer::NotApplied(_)) && call.answered_us <= due_us;
        let deed = if !failed && call.answered_us < cut.healing_us {
            "decided"
        } else if !turned_away
            && due_us < cut.healing_us
            && !timeline.stalled(call.sent_us, due_us)
            && !is_hit_otherwise(call.node)
        {
            "gave no prompt `not_applied` to"
        } else {
            continue;
        };
        let (node, after_ms) = (name(call.node), (call.sent_us - cut.active_us) / 1000);
        let message = format!("{node} {deed} a call sent {after_ms} ms after it was cut off.");
        findings.violation("fail-closed", message, &[call]);
    }
}

fn recovers(history: &History, fault: &Injection, timeline: &Timeline, findings: &mut Findings) {
    let due_us = fault.healed_us + RECOVERY_US;
    for node in 0..history.start.nodes {
        let calls = || {
            history
                .sent_between(fault.healed_us, due_us)
                .filter(|it| it.node == node)
        };
        if calls().any(|call| call.place.is_some() && call.answered_us <= due_us) {
            findings.count("recoveries of a node", 1);
            continue;
        }
        let (node, kind) = (name(node), workload::name(&fault.fault));
        let message = format!("{node} decided nothing for 5 s after the healing of {kind}.");
        let stalled = timeline.stalled(fault.healed_us, due_us);
        unless_stalled(message, stalled, &Vec::from_iter(calls().last()), findings);
    }
}

fn unless_stalled(message: String, stalled: bool, calls: &[&Call], findings: &mut Findings) {
    match stalled {
        true => (findings.doubts).push(format!("{message} The host stalled meanwhile.")),
        false => findings.violation("recovery", message, calls),
    }
}
