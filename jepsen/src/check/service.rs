//! While a quorum exists, the cluster serves: failing closed is no licence to fail.

use super::availability::{GRACE_US, RECOVERY_US};
use super::{Findings, Timeline};
use crate::fault::Fault;
use crate::history::{Call, History, Injection};

/// Time for several elections.
const FAILOVER_US: u64 = 2_500_000;

pub fn check(history: &History, timeline: &Timeline, findings: &mut Findings) {
    let together = |a: &Injection, b: &Injection| a.healing_us == b.healing_us;
    for episode in history.injections.chunk_by(together) {
        majority_serves(history, episode, timeline, findings);
    }
    for call in history
        .calls
        .iter()
        .filter(|call| call.is_503() && !call.is_refused_room())
    {
        let from_us = call.sent_us.saturating_sub(RECOVERY_US);
        let near = |fault: &Injection| fault.touches(from_us, call.answered_us);
        if !history.injections.iter().any(near) && !timeline.stalled(from_us, call.answered_us) {
            let message = "A 503, with no fault and no stall of the host in the 5 s before it.";
            findings.violation("service", message.into(), &[call]);
        }
    }
}

/// The nodes that a fault may put out of service, if it surely leaves the others alone.
fn casualties(injection: &Injection) -> Option<&[usize]> {
    match injection.fault {
        Fault::Clock | Fault::ClockAll | Fault::Leap | Fault::TransferLeader => Some(&[]),
        Fault::IsolateLeader | Fault::Halves => Some(&injection.nodes),
        fault if fault.halts() => Some(&injection.nodes),
        // A leader that is half reachable, or whose disk hangs, may take longer to give way.
        _ => None,
    }
}

fn majority_serves(
    history: &History,
    episode: &[Injection],
    timeline: &Timeline,
    findings: &mut Findings,
) {
    let Some(lost) = episode.iter().map(casualties).collect::<Option<Vec<_>>>() else {
        return;
    };
    let (lost, nodes) = (lost.concat(), history.start.nodes);
    let spared = Vec::from_iter((0..nodes).filter(|node| !lost.contains(node)));
    let active_us = episode.iter().map(|it| it.active_us).max().unwrap_or(0);
    let (due_us, healing_us) = (active_us + FAILOVER_US, episode[0].healing_us);
    if spared.len() <= nodes / 2 || timeline.stalled(episode[0].began_us, healing_us) {
        return;
    }
    // By then, any answer rests on a proof that was given under the fault.
    let calls = history.sent_between(active_us + GRACE_US, healing_us);
    let calls: Vec<&Call> = calls.filter(|it| spared.contains(&it.node)).collect();
    if calls.iter().any(|call| call.is_answered()) {
        findings.count("faults that a majority served through", 1);
    } else if let Some(last) = calls.last().filter(|call| call.sent_us >= due_us) {
        let message = "A majority that no fault touched still decided nothing after 2.5 s.";
        findings.violation("service", message.into(), &[last]);
    }
}
