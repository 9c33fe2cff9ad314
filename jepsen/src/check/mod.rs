//! Judges a history. Every checker is sound: it reports only what no right cluster could have done.
//!
//! So an unknown call may have taken effect or not, at any time after it was sent, and a deadline
//! counts only where the [`timeline`] shows that neither the host nor a fault held the node up.

mod availability;
mod charges;
mod clock;
mod conservation;
mod formats;
mod grants;
mod journal;
mod model;
mod order;
mod pace;
mod porcupine;
mod replay;
mod service;
#[cfg(test)]
mod tests;
mod timeline;
mod webhooks;
mod windows;

use std::collections::BTreeMap;

pub use self::availability::RECOVERY_US;
use self::clock::Clock;
use self::timeline::Timeline;
use crate::history::{Answer, Call, History, Request};
use crate::workload::{self, Algorithm, Limit, Workload};

const FEWEST_ANSWERS: usize = 200;
/// One fault in the product can spoil every later call.
const VIOLATIONS_KEPT_EACH: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Verdict {
    Valid = 0,
    Invalid = 1,
    Inconclusive = 2,
}

impl Verdict {
    pub fn word(self) -> &'static str {
        match self {
            Verdict::Valid => "valid",
            Verdict::Invalid => "invalid",
            Verdict::Inconclusive => "inconclusive",
        }
    }
}

#[derive(Debug)]
pub struct Violation {
    pub checker: &'static str,
    pub message: String,
    /// The few calls that show it.
    pub calls: Vec<Call>,
}

#[derive(Debug, Default)]
pub struct Findings {
    pub violations: Vec<Violation>,
    /// Why a history with no violation proves too little.
    pub doubts: Vec<String>,
    /// How much each checker had to go on.
    pub counts: BTreeMap<&'static str, usize>,
}

impl Findings {
    pub fn verdict(&self) -> Verdict {
        match (self.violations.is_empty(), self.doubts.is_empty()) {
            (false, _) => Verdict::Invalid,
            (true, false) => Verdict::Inconclusive,
            (true, true) => Verdict::Valid,
        }
    }

    pub(crate) fn violation(&mut self, checker: &'static str, message: String, calls: &[&Call]) {
        let earlier = self.violations.iter().filter(|it| it.checker == checker);
        if earlier.count() < VIOLATIONS_KEPT_EACH {
            self.violations.push(Violation {
                checker,
                message,
                calls: calls.iter().copied().cloned().collect(),
            });
        }
    }

    pub(crate) fn count(&mut self, what: &'static str, more: usize) {
        *self.counts.entry(what).or_default() += more;
    }
}

/// Each subject's calls, in the order in which they were sent.
type Subjects<'a> = BTreeMap<(Workload, u64), Vec<&'a Call>>;

pub fn check(history: &History) -> Findings {
    let mut subjects = Subjects::new();
    for call in &history.calls {
        let calls = subjects.entry((call.workload, call.subject));
        calls.or_default().push(call);
    }
    let timeline = Timeline::of(history);
    let mut findings = Findings::default();
    protocol(history, &mut findings);
    neighbours(history, &mut findings);
    order::check(history, &timeline, &mut findings);
    // Of the checkers of a subject, only plain counting allows for a time that goes back.
    let mut timed = subjects.clone();
    timed.retain(|_, calls| !timeline.leaps_among(calls));
    let leapt = subjects.len() - timed.len();
    findings.count("subjects that lived through a leap", leapt);
    replay::check(history, &timed, &mut findings);
    conservation::check(history, &subjects, &timeline, &mut findings);
    if let Some((books, journal)) = journal::check(history, &timeline, &mut findings) {
        charges::check(
            history,
            &subjects,
            books,
            &journal,
            &timeline,
            &mut findings,
        );
        grants::check(&subjects, books, &journal, &timeline, &mut findings);
    }
    porcupine::check(&timed, &mut findings);
    webhooks::check(history, &timed, &timeline, &mut findings);
    let clock = Clock::of(history, &timeline);
    windows::check(history, &timed, &timeline, &clock, &mut findings);
    pace::check(&timed, &timeline, &clock, &mut findings);
    availability::check(history, &timeline, &mut findings);
    service::check(history, &timeline, &mut findings);
    formats::check(history, &timeline, &mut findings);
    operator(history, &mut findings);
    replicas(history, &timeline, &mut findings);
    effort(history, &mut findings);
    findings
}

fn protocol(history: &History, findings: &mut Findings) {
    for call in &history.calls {
        let may_refuse_alone = |&(_, limit): &(&str, Limit)| match (limit, &call.request) {
            (
                Limit::Size { limit },
                Request::Check { cost, .. } | Request::Reserve { cost, .. },
            ) => *cost > limit,
            _ => limit.is_rate(),
        };
        let named = |name| call.workload.limits().iter().find(|it| it.0 == name);
        let complaint = match &call.answer {
            Answer::Malformed(_) => "The API may not answer so.",
            Answer::Admitted { .. } | Answer::Refused { .. } if call.limits.is_empty() => {
                "A decision names no limit."
            }
            _ if call.place.is_some() => continue,
            Answer::Admitted {
                reservation: None, ..
            } if call.workload.is_rate() => continue,
            Answer::Refused { by } if named(by).is_some_and(may_refuse_alone) => continue,
            Answer::Admitted { .. }
            | Answer::Refused { .. }
            | Answer::Settled { .. }
            | Answer::Adjusted(_)
            | Answer::Rejected(_) => "Only the ledger may decide this, but it has no log index.",
            Answer::Grants(_) if call.request.is_new() => "A change of a grant has no log index.",
            _ => continue,
        };
        findings.violation("protocol", complaint.into(), &[call]);
    }
    for crash in &history.end.crashes {
        findings.violation("crash", crash.clone(), &[]);
    }
}

/// Whatever the faults, only the account that fills a limit is refused for room.
fn neighbours(history: &History, findings: &mut Findings) {
    for call in history.calls.iter().filter(|call| call.is_refused_room()) {
        match call.request {
            Request::Invent(_) => findings.count("invented keys refused", 1),
            _ => findings.violation(
                "neighbour",
                "A quiet account found no room.".into(),
                &[call],
            ),
        }
    }
}

/// The operator's calls are not in the history, and so come judged.
fn operator(history: &History, findings: &mut Findings) {
    if let Some(verdict) = &history.end.operator {
        findings.count(
            "accounts whose audit entries were compared",
            verdict.audited,
        );
        findings.count("erased accounts that were looked for", verdict.erased);
        for complaint in &verdict.complaints {
            findings.violation("operator", complaint.clone(), &[]);
        }
    }
}

fn replicas(history: &History, timeline: &Timeline, findings: &mut Findings) {
    let end = &history.end;
    let known = || end.digests.iter().flatten();
    let diverged = known().any(|a| known().any(|b| a.applied_index == b.applied_index && a != b));
    let level = known().count() == history.start.nodes && known().all(|a| known().all(|b| a == b));
    let digests = serde_json::to_string(&end.digests).expect("digests are plain data");
    if diverged {
        let message = format!("Replicas differ at the same index: {digests}");
        findings.violation("replicas", message, &[]);
    } else if !level {
        let message = format!("The replicas never reached the same index: {digests}");
        let waited = end.at_us >= end.load_ended_us + RECOVERY_US;
        match waited && !timeline.stalled(end.load_ended_us, end.at_us) {
            true => findings.violation("replicas", message, &[]),
            false => findings.doubts.push(message),
        }
    }
}

fn effort(history: &History, findings: &mut Findings) {
    let answered = history.calls.iter().filter(|call| call.is_answered());
    if answered.take(FEWEST_ANSWERS).count() < FEWEST_ANSWERS {
        let doubt = format!("Fewer than {FEWEST_ANSWERS} calls were answered.");
        findings.doubts.push(doubt);
    }
    for workload in &history.start.workloads {
        if !(history.calls.iter()).any(|call| call.workload == *workload && call.is_admitted()) {
            let name = workload::name(workload);
            (findings.doubts).push(format!("The workload {name} had nothing admitted."));
        }
    }
    let is_paced = |it: &Workload| matches!(it.limits(), [(_, Limit::Paced { algorithm, .. })] if *algorithm != Algorithm::Aligned);
    let has_judged = [windows::JUDGED, pace::TIMED].map(|it| findings.counts.contains_key(it));
    if history.start.faults.is_empty()
        && history.start.workloads.iter().any(is_paced)
        && has_judged == [false; 2]
    {
        let doubt = "There were no faults, and yet no refusal by a rate could be judged.";
        findings.doubts.push(doubt.into());
    }
    let effective = history.injections.iter().any(|it| it.took_effect);
    if !history.start.faults.is_empty() && !effective {
        findings.doubts.push("No fault took effect.".into());
    }
}
