//! A sliding window, a token bucket or a window that delays admits each request at the first moment
//! at which it fits, and refuses it only if that is too far off.
//!
//! An admission that a node decided alone has only bounds for its time. Too many must not
//! surely lie in one span. A refusal or a delay is judged with all of them as late as they
//! can have been, and behind every unknown call. A window's admissions are counted by their window.

use std::collections::{BTreeMap, VecDeque};

use super::{Clock, Findings, Subjects, Timeline};
use crate::history::{Answer, Call, Handle, Request};
use crate::workload::{Algorithm, BUCKET_BURST, Limit, PACE, PACE_MS};

pub const TIMED: &str = "refusals and delays timed";
const REFILL_MS: u64 = PACE_MS / PACE;
/// How much later than it was a node may count its own admission: the round trip of a proof.
const DOUBT_MS: u64 = 100;

#[derive(Clone)]
struct Pace {
    is_bucket: bool,
    /// The times of the last admissions, as many as a window holds.
    recent: VecDeque<u64>,
    /// When a bucket is full again.
    full_at: u64,
}

impl Pace {
    fn new(algorithm: Algorithm) -> Pace {
        Pace {
            is_bucket: algorithm == Algorithm::Bucket,
            recent: VecDeque::new(),
            full_at: 0,
        }
    }

    fn first_fit(&self, now: u64) -> u64 {
        let oldest = self
            .recent
            .front()
            .filter(|_| self.recent.len() as u64 == PACE);
        now.max(match self.is_bucket {
            true => self.full_at.saturating_sub((BUCKET_BURST - 1) * REFILL_MS),
            false => oldest.map_or(0, |oldest| oldest + PACE_MS),
        })
    }

    fn admit(&mut self, at: u64) {
        self.full_at = self.full_at.max(at) + REFILL_MS;
        let place = self.recent.partition_point(|time| *time <= at);
        self.recent.insert(place, at);
        if self.recent.len() as u64 > PACE {
            self.recent.pop_front();
        }
    }

    /// The first fit after so many others.
    fn fit_behind(&self, others: usize, now: u64) -> u64 {
        let mut pace = self.clone();
        for _ in 0..others {
            let last = pace.recent.back().copied().unwrap_or(0);
            pace.admit(pace.first_fit(now).max(last));
        }
        pace.first_fit(now)
    }
}

pub fn check(subjects: &Subjects, timeline: &Timeline, clock: &Clock, findings: &mut Findings) {
    for ((workload, _), calls) in subjects {
        match workload.limits()[0].1 {
            Limit::PacedUnits(algorithm) => check_units(calls, algorithm, clock, findings),
            Limit::Paced {
                algorithm: Algorithm::Aligned,
                max_delay_ms,
            } => check_windows(calls, max_delay_ms, clock, timeline, findings),
            Limit::Paced {
                algorithm,
                max_delay_ms,
            } => check_times(calls, algorithm, max_delay_ms, clock, timeline, findings),
            _ => {}
        }
    }
}

/// No span of time may surely hold more units than fit in one of its length.
fn check_fit(
    admitted: &[(&Call, u64)],
    algorithm: Algorithm,
    clock: &Clock,
    findings: &mut Findings,
) {
    let timed = admitted.iter().map(|&(call, cost)| {
        let (time, delay_ms) = (clock.decided_ms(call), call.delay_ms.unwrap_or(0));
        (
            time.start() + delay_ms,
            time.end().saturating_add(delay_ms),
            call,
            cost,
        )
    });
    let mut timed = Vec::from_iter(timed.filter(|(_, latest, ..)| *latest < u64::MAX));
    timed.sort_by_key(|(_, latest, ..)| *latest);
    findings.count("admissions timed", timed.len());
    for &(from, ..) in &timed {
        let (mut units, mut inside) = (0, Vec::new());
        for &(_, to, call, cost) in timed.iter().filter(|it| it.0 >= from) {
            units += cost;
            inside.push(call);
            let length_ms = to.saturating_sub(from);
            let room = match algorithm {
                Algorithm::Bucket => BUCKET_BURST + length_ms / REFILL_MS,
                _ => PACE * (length_ms / PACE_MS + 1),
            };
            if units > room {
                let message =
                    format!("{units} were admitted within {length_ms} ms, where {room} fit.");
                let shown = &inside[inside.len().saturating_sub(PACE as usize + 1)..];
                return findings.violation("over", message, shown);
            }
        }
    }
}

fn check_times(
    calls: &[&Call],
    algorithm: Algorithm,
    max_delay_ms: u64,
    clock: &Clock,
    timeline: &Timeline,
    findings: &mut Findings,
) {
    let admitted = Vec::from_iter(
        calls
            .iter()
            .filter(|it| it.is_admitted())
            .map(|it| (*it, 1)),
    );
    check_fit(&admitted, algorithm, clock, findings);
    let latest_ms = |call: &Call| match call.place {
        Some(place) => place.at_ms + call.delay_ms.unwrap_or(0),
        None => clock.decided_ms(call).end().saturating_add(DOUBT_MS),
    };
    let mut log = Vec::from_iter(admitted.iter().map(|(call, _)| (latest_ms(call), *call)));
    log.sort_by_key(|(at_ms, call)| (*at_ms, call.place));
    for &call in calls {
        let waited_ms = match (&call.answer, call.delay_ms) {
            (Answer::Refused { .. }, _) => max_delay_ms + 1,
            (_, Some(delay_ms)) if delay_ms > max_delay_ms => {
                findings.violation("under", "Its delay is too long.".into(), &[call]);
                continue;
            }
            (_, Some(delay_ms @ 1..)) => delay_ms,
            _ => continue,
        };
        // A bucket keeps the charge for a lost share, and a queue its length, for as long as they are busy.
        let from_us = calls[0].sent_us.saturating_sub(PACE_MS * 1000);
        let may_precede = |other: &Call| match other.place.zip(call.place) {
            Some((theirs, own)) => theirs < own,
            None => other.sent_us <= call.answered_us,
        };
        let before = Vec::from_iter(log.iter().filter(|it| may_precede(it.1)));
        let is_timed = before.last().is_none_or(|it| it.0 < u64::MAX);
        let now = *clock.decided_ms(call).start();
        let Some(lost) = timeline
            .lost_shares(from_us, call)
            .filter(|_| is_timed && now > 0)
        else {
            continue;
        };
        findings.count(TIMED, 1);
        let mut pace = Pace::new(algorithm);
        before.iter().for_each(|it| pace.admit(it.0));
        let unknown = calls
            .iter()
            .filter(|it| it.is_unknown() && may_precede(it))
            .count();
        let fits_ms = pace.fit_behind(unknown + lost * (PACE as usize / 3), now) - now;
        if fits_ms < waited_ms {
            let message =
                format!("The last call was refused or delayed, though it fits after {fits_ms} ms.");
            let shown = before[before.len().saturating_sub(PACE as usize)..]
                .iter()
                .map(|it| it.1);
            findings.violation("under", message, &Vec::from_iter(shown.chain([call])));
        }
    }
}

/// Whatever was given back meanwhile, the units that were surely held from their admission on fit.
fn check_units(calls: &[&Call], algorithm: Algorithm, clock: &Clock, findings: &mut Findings) {
    let is_kept = |handle: &Handle| {
        let mut is_confirmed = false;
        for call in calls {
            match (&call.request, &call.answer, call.place) {
                // It may have brought the expiry forward.
                (Request::Extend { id, .. }, ..) if *id == handle.id => return false,
                (Request::Confirm { id, .. }, Answer::Settled { .. }, Some(place))
                    if *id == handle.id =>
                {
                    is_confirmed |= place.at_ms < handle.expires_ms;
                }
                _ => {}
            }
        }
        is_confirmed
    };
    let kept = calls.iter().filter_map(|&call| match &call.answer {
        Answer::Admitted {
            cost, reservation, ..
        } if reservation.as_ref().is_none_or(is_kept) => Some((call, *cost)),
        _ => None,
    });
    check_fit(&Vec::from_iter(kept), algorithm, clock, findings);
}

fn check_windows(
    calls: &[&Call],
    max_delay_ms: u64,
    clock: &Clock,
    timeline: &Timeline,
    findings: &mut Findings,
) {
    let window_of = |call: &Call| match (call.place, call.limits.first().and_then(|it| it.reset_ms))
    {
        (Some(place), _) => (place.at_ms + call.delay_ms.unwrap_or(0)) / PACE_MS,
        (None, reset_ms) => reset_ms.unwrap_or(0).saturating_sub(1) / PACE_MS,
    };
    let mut windows: BTreeMap<u64, Vec<&Call>> = BTreeMap::new();
    for &call in calls.iter().filter(|call| call.is_admitted()) {
        windows.entry(window_of(call)).or_default().push(call);
    }
    findings.count("windows counted", windows.len());
    for admitted in windows.values().filter(|it| it.len() as u64 > PACE) {
        let message = format!(
            "A window admitted {} with a limit of {PACE}.",
            admitted.len()
        );
        findings.violation("over", message, admitted);
    }
    for &call in calls {
        let now = *clock.decided_ms(call).start();
        // The last window that it was kept out of.
        let full = match call.delay_ms {
            _ if matches!(call.answer, Answer::Refused { .. }) => (now + max_delay_ms) / PACE_MS,
            Some(delay_ms @ 1..)
                if delay_ms <= max_delay_ms && (now + delay_ms).is_multiple_of(PACE_MS) =>
            {
                window_of(call) - 1
            }
            Some(1..) => {
                let message = "Its delay is too long, or does not end as a window opens.";
                findings.violation("under", message.into(), &[call]);
                continue;
            }
            _ => continue,
        };
        let from_us = (call.sent_us).saturating_sub((max_delay_ms + PACE_MS) * 1000);
        if now > 0 && timeline.lost_shares(from_us, call) == Some(0) {
            findings.count("refusals and delays timed", 1);
            let admitted = windows.get(&full).map_or(&[][..], Vec::as_slice);
            let count = admitted.partition_point(|it| it.sent_us <= call.answered_us);
            if (count as u64) < PACE {
                let message =
                    format!("The last call was kept out of a window that held {count} of {PACE}.");
                findings.violation("under", message, &[&admitted[..count], &[call]].concat());
            }
        }
    }
}
