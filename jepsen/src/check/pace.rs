//! A sliding window, a token bucket or a window that delays admits each request at the first moment
//! at which it fits, and refuses it only if that is too far off.
//!
//! The leader decides every admission of the first two, so each has a time. Unknown calls leave that moment between
//! two bounds: the one if none of them took effect, and the one if all did just now. A window is also
//! spent out of slices, so there the admissions are counted by the window that they fall in.

use std::collections::{BTreeMap, VecDeque};

use super::{Findings, Subjects, Timeline};
use crate::history::{Answer, Call, Handle, History, Request};
use crate::workload::{Algorithm, BUCKET_BURST, Limit, PACE, PACE_MS};

const REFILL_MS: u64 = PACE_MS / PACE;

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

pub fn check(history: &History, subjects: &Subjects, timeline: &Timeline, findings: &mut Findings) {
    let clock = Clock::of(history, timeline);
    for ((workload, _), calls) in subjects {
        match workload.limits()[0].1 {
            Limit::PacedUnits(algorithm) => check_units(calls, algorithm, findings),
            Limit::Paced {
                algorithm: Algorithm::Aligned,
                max_delay_ms,
            } => check_windows(calls, max_delay_ms, &clock, timeline, findings),
            Limit::Paced {
                algorithm,
                max_delay_ms,
            } => check_times(calls, algorithm, max_delay_ms, &clock, timeline, findings),
            _ => {}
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
    let unknown = Vec::from_iter(calls.iter().filter(|call| call.is_unknown()));
    let unknown_by = |call: &Call| unknown.partition_point(|it| it.sent_us <= call.answered_us);
    let admitted = calls.iter().copied().filter(|call| call.is_admitted());
    let mut log = Vec::from_iter(admitted.filter_map(|call| Some((call.place?, call))));
    log.sort_by_key(|(place, _)| *place);
    findings.count("admissions timed", log.len());
    let mut pace = Pace::new(algorithm);
    // Before each admission, and after the last.
    let mut states = vec![pace.clone()];
    for (number, &(place, call)) in log.iter().enumerate() {
        let (now, delay_ms) = (place.at_ms, call.delay_ms.unwrap_or(0));
        let (least, most) = (
            pace.first_fit(now) - now,
            pace.fit_behind(unknown_by(call), now) - now,
        );
        if !(least..=most.min(max_delay_ms)).contains(&delay_ms) {
            let message = format!(
                "The last call got a delay of {delay_ms} ms, and first fits after {least} to {most}."
            );
            let shown = log[number.saturating_sub(PACE as usize)..=number].iter();
            let checker = if delay_ms < least { "over" } else { "under" };
            findings.violation(checker, message, &Vec::from_iter(shown.map(|it| it.1)));
        }
        pace.admit(now + delay_ms);
        states.push(pace.clone());
    }
    for &call in calls
        .iter()
        .filter(|it| matches!(it.answer, Answer::Refused { .. }))
    {
        let (seen, now) = match call.place {
            Some(place) => (log.partition_point(|it| it.0 < place), place.at_ms),
            None if timeline.healthy(
                call.sent_us.saturating_sub(PACE_MS * 1000),
                call.answered_us,
            ) =>
            {
                let last = log.iter().rposition(|it| it.1.sent_us <= call.answered_us);
                (
                    last.map_or(0, |last| last + 1),
                    clock.reached_ms(call.sent_us),
                )
            }
            None => continue,
        };
        findings.count("refusals and delays timed", 1);
        let wait_ms = states[seen].fit_behind(unknown_by(call), now) - now;
        if wait_ms <= max_delay_ms {
            let message = format!("The last call was refused, though it fits after {wait_ms} ms.");
            let shown = log[seen.saturating_sub(PACE as usize)..seen]
                .iter()
                .map(|it| it.1);
            findings.violation("under", message, &Vec::from_iter(shown.chain([call])));
        }
    }
}

/// Whatever was given back meanwhile, the units that were surely held from their admission on fit.
fn check_units(calls: &[&Call], algorithm: Algorithm, findings: &mut Findings) {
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
    let mut log = Vec::from_iter(calls.iter().filter_map(|&call| match &call.answer {
        Answer::Admitted {
            cost, reservation, ..
        } if reservation.as_ref().is_none_or(is_kept) => Some((call.place?, *cost, call)),
        _ => None,
    }));
    log.sort_by_key(|(place, ..)| *place);
    findings.count("admissions timed", log.len());
    let mut pace = Pace::new(algorithm);
    for (number, &(place, cost, _)) in log.iter().enumerate() {
        for _ in 0..cost {
            if pace.first_fit(place.at_ms) > place.at_ms {
                let message = "The units of the last call do not fit after those of the others.";
                let shown = log[number.saturating_sub(5)..=number].iter().map(|it| it.2);
                return findings.violation("over", message.into(), &Vec::from_iter(shown));
            }
            pace.admit(place.at_ms);
        }
    }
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
        let now = call
            .place
            .map_or(clock.reached_ms(call.sent_us), |it| it.at_ms);
        // The last window that it was kept out of.
        let full = match call.delay_ms {
            _ if matches!(call.answer, Answer::Refused { .. }) => (now + max_delay_ms) / PACE_MS,
            Some(delay_ms @ 1..) if delay_ms <= max_delay_ms && (now + delay_ms) % PACE_MS == 0 => {
                window_of(call) - 1
            }
            Some(1..) => {
                let message = "Its delay is too long, or does not end as a window opens.";
                findings.violation("under", message.into(), &[call]);
                continue;
            }
            _ => continue,
        };
        let from_us = (call.sent_us).saturating_sub((max_delay_ms + 2 * PACE_MS) * 1000);
        if now > 0 && timeline.healthy(from_us, call.answered_us) {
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

/// When answers came, and the latest cluster time that they had shown by then.
struct Clock(Vec<(u64, u64)>);

impl Clock {
    fn of(history: &History, timeline: &Timeline) -> Clock {
        let calls = history
            .calls
            .iter()
            .filter(|call| !timeline.leaps_among(&[call]));
        let mut seen =
            Vec::from_iter(calls.filter_map(|it| Some((it.answered_us, it.place?.at_ms))));
        seen.sort_unstable();
        let mut latest = 0;
        for (_, at_ms) in &mut seen {
            latest = latest.max(*at_ms);
            *at_ms = latest;
        }
        Clock(seen)
    }

    fn reached_ms(&self, at_us: u64) -> u64 {
        let before = &self.0[..self.0.partition_point(|it| it.0 < at_us)];
        before.last().map_or(0, |it| it.1)
    }
}
