//! A node without a quorum fails closed, a running node answers in time, and healing restores
//! service at every node.

use super::{Findings, Timeline};
use crate::cluster::name;
use crate::history::{Answer, Call, History, Injection, Request};
use crate::workload;

const GRACE_US: u64 = 1_000_000;
const ANSWER_US: u64 = 2_000_000;
/// For the way to the node and back, on a host that is busy but not stalled.
const TRANSIT_US: u64 = 400_000;
pub const RECOVERY_US: u64 = 5_000_000;

pub fn check(history: &History, timeline: &Timeline, findings: &mut Findings) {
    for injection in &history.injections {
        fails_closed(history, injection, findings);
        recovers(history, injection, timeline, findings);
    }
    for call in &history.calls {
        let due_us = call.sent_us + ANSWER_US + TRANSIT_US;
        if call.answered_us > due_us && timeline.running(call.node, call.sent_us, due_us) {
            let message = format!(
                "{} was running, but did not answer in 2 s.",
                name(call.node)
            );
            findings.violation("deadline", message, &[call]);
        }
    }
}

fn sent_between(history: &History, from_us: u64, to_us: u64) -> impl Iterator<Item = &Call> {
    let first = history.calls.partition_point(|call| call.sent_us < from_us);
    let calls = history.calls[first..].iter();
    calls.take_while(move |call| call.sent_us <= to_us)
}

fn fails_closed(history: &History, injection: &Injection, findings: &mut Findings) {
    let calls = sent_between(
        history,
        injection.active_us + GRACE_US,
        injection.healing_us,
    );
    for call in calls.filter(|call| injection.cut_off.contains(&call.node)) {
        let is_read = matches!(call.request, Request::Usage);
        if call.answered_us >= injection.healing_us || is_read {
            continue;
        }
        findings.count("calls to a node without a quorum", 1);
        if !matches!(call.answer, Answer::NotApplied(_) | Answer::Unknown(_)) {
            let (node, after_ms) = (name(call.node), (call.sent_us - injection.active_us) / 1000);
            let message = format!("{node} decided a call sent {after_ms} ms after it was cut off.");
            findings.violation("fail-closed", message, &[call]);
        }
    }
}

fn recovers(history: &History, fault: &Injection, timeline: &Timeline, findings: &mut Findings) {
    let due_us = fault.healed_us + RECOVERY_US;
    for node in 0..history.start.nodes {
        let calls = || sent_between(history, fault.healed_us, due_us).filter(|it| it.node == node);
        if calls().any(|call| call.place.is_some() && call.answered_us <= due_us) {
            findings.count("recoveries of a node", 1);
            continue;
        }
        let (node, kind) = (name(node), workload::name(&fault.fault));
        let message = format!("{node} decided nothing for 5 s after the healing of {kind}.");
        match timeline.stalled(fault.healed_us, due_us) {
            true => (findings.doubts).push(format!("{message} The host stalled meanwhile.")),
            false => findings.violation("recovery", message, &Vec::from_iter(calls().last())),
        }
    }
}
