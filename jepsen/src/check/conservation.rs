//! At the end, every quota holds what its callers were told that they had spent, and no more than
//! unknown calls could add. This is plain counting: it trusts neither the log's order nor the model.

use std::collections::BTreeMap;

use super::formats::Move;
use super::{Findings, Subjects, Timeline};
use crate::history::{Answer, Call, History, Request};
use crate::workload::{Limit, MAX_TTL_MS};

/// By then a reservation has expired, even one that was on its way when the load ended. Wrong
/// clocks slow cluster time by 2% at most.
const SETTLED_US: u64 = (MAX_TTL_MS + 3000) * 1000;

pub fn check(history: &History, subjects: &Subjects, timeline: &Timeline, findings: &mut Findings) {
    let (mut read, mut unread, mut unsettled) = (0, 0, 0);
    let moved = Move::of(history);
    for ((workload, _), calls) in subjects {
        let Some((_, quota)) = workload.quota() else {
            continue;
        };
        let last = calls.iter().rfind(|call| {
            call.request == Request::FinalUsage && matches!(call.answer, Answer::Usage { .. })
        });
        let Some(
            last @ &&Call {
                answer:
                    Answer::Usage {
                        confirmed,
                        reserved,
                        earlier,
                        ..
                    },
                ..
            },
        ) = last
        else {
            unread += 1;
            continue;
        };
        read += 1;
        let (credit, (sure, doubtful)) = (Credit::of(calls), spent(calls));
        let total = confirmed + earlier + credit.returned;
        let (estimates, overage) = beyond_admissions(calls, quota, moved);
        let doubtful = doubtful + estimates;
        let late = last.sent_us > history.end.load_ended_us + SETTLED_US
            && !timeline.stalled(history.end.load_ended_us, last.answered_us);
        // A quota with grants is counted by way of the journal.
        let is_plain = !workload.has_grants();
        let message = match quota {
            _ if is_plain && total.saturating_add(credit.maybe_returned) < sure => {
                format!("Callers spent {sure} units, but only {total} are left.")
            }
            _ if is_plain && total > sure + doubtful => format!(
                "{total} units are charged, but callers spent {sure}, and {doubtful} more at most."
            ),
            Limit::Monthly { limit } | Limit::Daily { limit }
                if confirmed.max(earlier) > limit + credit.top_ups + overage
                    && !timeline.leaps_among(calls) =>
            {
                format!("A period holds more than its limit of {limit}, and {overage} of overage.")
            }
            _ if reserved > 0 && late => format!("{reserved} reserved units never came back."),
            _ => {
                unsettled += usize::from(reserved > 0);
                continue;
            }
        };
        findings.violation("conservation", message, &[last]);
    }
    findings.count("quotas counted at the end", read);
    if unsettled > 0 {
        let doubt = format!("{unsettled} quotas still held reservations when last read.");
        findings.doubts.push(doubt);
    }
    if unread > 0 {
        let doubt = format!("{unread} quotas could not be read at the end.");
        findings.doubts.push(doubt);
    }
}

/// What refunds and resets gave back, how much more they may have, and the most that top-ups added.
#[derive(Default)]
struct Credit {
    returned: u64,
    maybe_returned: u64,
    top_ups: u64,
}

impl Credit {
    fn of(calls: &[&Call]) -> Credit {
        let mut credit = Credit::default();
        for call in calls
            .iter()
            .filter(|it| it.is_answered() || it.is_unknown())
        {
            match (&call.request, &call.answer) {
                (Request::TopUp(units), _) => credit.top_ups += units,
                (_, Answer::Adjusted(units)) => credit.returned += units,
                (Request::Refund(units), _) => {
                    credit.maybe_returned = credit.maybe_returned.saturating_add(*units)
                }
                (Request::Reset, _) => credit.maybe_returned = u64::MAX,
                _ => {}
            }
        }
        credit
    }
}

/// Units surely confirmed, and how many more may be.
fn spent(calls: &[&Call]) -> (u64, u64) {
    let (mut sure, mut doubtful) = (0, 0);
    let (mut costs, mut confirmed) = (BTreeMap::new(), BTreeMap::new());
    for call in calls {
        match (&call.request, &call.answer) {
            (Request::Check { cost, .. }, Answer::Admitted { replayed: None, .. }) => sure += cost,
            (Request::Check { cost, .. }, _) if call.is_unknown() => doubtful += cost,
            (
                _,
                Answer::Admitted {
                    cost,
                    reservation: Some(handle),
                    ..
                },
            ) => {
                costs.insert(&handle.id, *cost);
            }
            (Request::Confirm { id, .. }, Answer::Settled { units, .. }) => {
                confirmed.insert(id, *units);
            }
            _ => {}
        }
    }
    for call in calls.iter().filter(|call| call.is_unknown()) {
        if let Request::Confirm { id, units } = &call.request
            && !confirmed.contains_key(id)
        {
            doubtful += units.or(costs.get(id).copied()).unwrap_or(0);
        }
    }
    (sure + confirmed.values().sum::<u64>(), doubtful)
}

/// What the new format may charge for work that is done: the estimates of reservations whose confirm
/// did not fit, and the units that may lie past the limit, since a confirm was large or late.
fn beyond_admissions(calls: &[&Call], quota: Limit, moved: Move) -> (u64, u64) {
    let mut reservations = BTreeMap::new();
    for call in calls {
        if let Answer::Admitted {
            cost,
            reservation: Some(handle),
            ..
        } = &call.answer
        {
            reservations
                .entry(&handle.id)
                .or_insert((*cost, handle.expires_ms));
        }
    }
    // An extension may bring the expiry forward.
    for call in calls {
        if let Request::Extend { id, .. } = &call.request {
            reservations
                .entry(id)
                .and_modify(|(_, expires_ms)| *expires_ms = 0);
        }
    }
    let (mut estimates, mut overages) = (BTreeMap::new(), BTreeMap::new());
    for call in calls {
        let Request::Confirm { id, units } = &call.request else {
            continue;
        };
        let Some(&(cost, expires_ms)) = reservations.get(id) else {
            continue;
        };
        if !call.is_unknown() && !moved.may_be_made_by(call.answered_us) {
            continue;
        }
        let units = units.unwrap_or(cost);
        let may_be_taken = call.is_unknown() || matches!(call.answer, Answer::Settled { .. });
        let may_not_fit = quota.refuses_overage()
            && units > cost
            && (call.is_unknown() || call.answer == Answer::Rejected("does_not_fit".into()));
        if may_not_fit {
            estimates.insert(id, cost);
        }
        let charged = match quota.refuses_overage() {
            _ if !may_be_taken && !may_not_fit => continue,
            true => units.min(cost),
            false => units,
        };
        let is_in_time = call.place.is_some_and(|place| place.at_ms < expires_ms);
        let overage = charged.saturating_sub(if is_in_time { cost } else { 0 });
        let most: &mut u64 = overages.entry(id).or_default();
        *most = overage.max(*most);
    }
    (estimates.values().sum(), overages.values().sum())
}
