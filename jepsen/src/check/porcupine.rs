//! A second opinion on monthly quotas, from porcupine-rs: their confirmed units are linearizable.
//!
//! It goes by real time alone. It shares neither the search nor the model with `replay`, and trusts
//! no place in the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use porcupine_rs::{Model, Operation, check_operations};

use super::{Findings, Subjects};
use crate::history::{Answer, Call, Request};
use crate::workload::Limit;

/// The search for one subject ends after so many. A time limit would not repeat with the seed.
const MOST_STEPS: i64 = 30_000;

#[derive(Debug, Clone, Copy)]
enum Effect {
    /// Units that had to fit under this limit, and whatever has been topped up.
    Admit {
        units: u64,
        limit: u64,
    },
    Charge(u64),
    /// With what it was told that it moved.
    Refund {
        most: u64,
        moved: Option<u64>,
    },
    TopUp(u64),
    Read(u64),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Quota {
    confirmed: u64,
    top_up: u64,
}

impl Model for Quota {
    type State = Quota;
    /// With the steps that the search has left.
    type Op = (Effect, Arc<AtomicI64>);
    type Metadata = ();

    fn init() -> Quota {
        Quota::default()
    }

    fn step(before: &Quota, (effect, steps): &Self::Op) -> (bool, Quota) {
        let mut quota = *before;
        let is_right = match *effect {
            Effect::Admit { units, limit } => {
                quota.confirmed += units;
                quota.confirmed <= limit + quota.top_up
            }
            Effect::Charge(units) => {
                quota.confirmed += units;
                true
            }
            Effect::Refund { most, moved } => {
                let units = most.min(quota.confirmed);
                quota.confirmed -= units;
                moved.is_none_or(|moved| moved == units)
            }
            Effect::TopUp(units) => {
                quota.top_up += units;
                true
            }
            Effect::Read(confirmed) => confirmed == quota.confirmed,
        };
        (steps.fetch_sub(1, Relaxed) <= 0 || is_right, quota)
    }
}

pub fn check(subjects: &Subjects, findings: &mut Findings) {
    let (mut judged, mut abandoned) = (0, 0);
    for ((workload, _), calls) in subjects {
        let limit = match workload.quota() {
            None | Some((_, Limit::Daily { .. } | Limit::Prepaid | Limit::Capped)) => continue,
            Some((_, Limit::Monthly { limit })) => Some(limit),
            Some(_) => None,
        };
        let steps = Arc::new(AtomicI64::new(MOST_STEPS));
        // Calls that touch in time count as concurrent. One with no answer may come after all others.
        let operation = |(effect, sent_us, answered_us): (_, u64, Option<u64>)| Operation::<Quota> {
            client_id: None,
            call_time: 2 * sent_us as i64,
            return_time: answered_us.map_or(i64::MAX, |us| 2 * us as i64 + 1),
            op: (effect, steps.clone()),
            metadata: None,
        };
        let history = Vec::from_iter(effects(calls, limit).into_iter().map(operation));
        if !check_operations(&history) && steps.load(Relaxed) > 0 {
            let message = "No order of this subject's calls explains its confirmed units.";
            findings.violation("porcupine", message.into(), &calls[calls.len() - 1..]);
        }
        match steps.load(Relaxed) > 0 {
            true => judged += 1,
            false => abandoned += 1,
        }
    }
    findings.count("quotas given a second opinion", judged);
    findings.count("quotas with too many orders for one", abandoned);
    if abandoned > judged {
        let doubt = format!("{abandoned} quotas had too many orders for a second opinion.");
        findings.doubts.push(doubt);
    }
}

/// What each call did to the confirmed units, and between which times.
fn effects(calls: &[&Call], limit: Option<u64>) -> Vec<(Effect, u64, Option<u64>)> {
    let (mut effects, mut costs, mut confirms) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    for call in calls
        .iter()
        .filter(|it| it.is_answered() || it.is_unknown())
    {
        let moved = match call.answer {
            Answer::Adjusted(units) => Some(units),
            _ => None,
        };
        let effect = match (&call.request, &call.answer) {
            (
                Request::Reserve { cost, .. },
                Answer::Admitted {
                    reservation: Some(handle),
                    ..
                },
            ) => {
                costs.insert(&handle.id, *cost);
                continue;
            }
            (Request::Confirm { id, .. }, _) => {
                confirms.entry(id).or_insert_with(Vec::new).push(*call);
                continue;
            }
            (&Request::Check { cost: units, .. }, Answer::Admitted { replayed: None, .. }) => limit
                .map_or(Effect::Charge(units), |limit| Effect::Admit {
                    units,
                    limit,
                }),
            (&Request::Check { cost, .. }, _) if call.is_unknown() => Effect::Charge(cost),
            (&Request::Refund(most), _) => Effect::Refund { most, moved },
            (Request::Reset, _) => {
                let most = u64::MAX;
                Effect::Refund { most, moved }
            }
            (&Request::TopUp(units), _) => Effect::TopUp(units),
            (_, &Answer::Usage { confirmed, .. }) => Effect::Read(confirmed),
            _ => continue,
        };
        let answered_us = call.is_answered().then_some(call.answered_us);
        effects.push((effect, call.sent_us, answered_us));
    }
    // A reservation is charged once, however often it is confirmed.
    for (id, calls) in confirms {
        let settled = calls.iter().filter_map(|call| match call.answer {
            Answer::Settled { units, .. } => Some((call.answered_us, units)),
            _ => None,
        });
        if let Some((answered_us, units)) = settled.min() {
            effects.push((Effect::Charge(units), calls[0].sent_us, Some(answered_us)));
            continue;
        }
        for call in calls.iter().filter(|call| call.is_unknown()) {
            if let Request::Confirm { units, .. } = call.request {
                let units = units.or(costs.get(id).copied()).unwrap_or(0);
                effects.push((Effect::Charge(units), call.sent_us, None));
            }
        }
    }
    effects
}
