//! The journal says what the callers did, and adds up to what they are billed for. Each charge that
//! was acknowledged is in it once, every other has an unknown call or an expiry behind it, and each
//! counter's sum is its usage and its rows in the export.

use std::collections::BTreeMap;

use super::formats::Move;
use super::journal::{Journal, describe};
use super::{Findings, Subjects, Timeline};
use crate::books::{Books, Charge, Row};
use crate::client::parse_ms;
use crate::history::{Answer, Call, History, Request};
use crate::workload::{self, Workload};

/// What is wrong, and the calls that show it.
type Complaint<'a> = (String, Vec<&'a Call>);

/// One counter of a quota.
struct Counter<'a> {
    workload: Workload,
    quota: &'static str,
    calls: &'a [&'a Call],
    charges: &'a [&'a Charge],
    moved: Move,
    /// Its periods may have been put together again since it was charged.
    has_leapt: bool,
}

pub fn rows_by_account(books: &Books) -> BTreeMap<&str, Vec<&Row>> {
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for row in books.exports.values().flatten() {
        rows.entry(&*row.keys.account).or_default().push(row);
    }
    rows
}

/// The last read, with all that it shows as confirmed, if nothing was reserved any more.
pub fn settled_usage<'a>(calls: &[&'a Call]) -> Option<(&'a Call, u64)> {
    let reads = calls.iter().filter(|it| it.request == Request::FinalUsage);
    let last = reads.copied().rfind(|it| it.is_answered())?;
    match last.answer {
        Answer::Usage {
            confirmed,
            earlier,
            reserved: 0,
            ..
        } => Some((last, confirmed + earlier)),
        _ => None,
    }
}

pub fn is_in(row: &Row, charge: &Charge) -> bool {
    (parse_ms(&row.start)..parse_ms(&row.end)).contains(&parse_ms(&charge.at))
}

pub fn check(
    history: &History,
    subjects: &Subjects,
    books: &Books,
    journal: &Journal,
    timeline: &Timeline,
    findings: &mut Findings,
) {
    let (mut journal, mut rows, moved) =
        (journal.clone(), rows_by_account(books), Move::of(history));
    for (&(workload, subject), calls) in subjects {
        let Some((quota, _)) = workload.quota() else {
            continue;
        };
        let account = workload::account(workload, subject);
        let charges = journal.remove(&*account).unwrap_or_default();
        let rows = rows.remove(&*account).unwrap_or_default();
        let Some((last, usage)) = settled_usage(calls) else {
            continue;
        };
        let counter = Counter {
            workload,
            quota,
            calls,
            charges: &charges,
            moved,
            has_leapt: timeline.leaps_among(calls),
        };
        findings.count("counters compared with the journal and the export", 1);
        if let Err((message, calls)) = counter.direct_charges().and(counter.reservations()) {
            findings.violation("charges", format!("{account}: {message}"), &calls);
        }
        if let Err(message) = counter.sums(usage, &rows) {
            findings.violation("sums", format!("{account}: {message}"), &[last]);
        }
    }
    if let Some(charges) = journal.values().next() {
        let message = format!("No call is behind {}.", describe(Some(charges[0])));
        findings.violation("charges", message, &[]);
    }
    if let Some(account) = rows.keys().next() {
        let message = format!("The export has {account}, which nobody has used.");
        findings.violation("sums", message, &[]);
    }
}

impl<'a> Counter<'a> {
    fn units(&self, charge: &Charge) -> i64 {
        charge.quotas.get(self.quota).copied().unwrap_or(0)
    }

    fn uncharged(&self, charge: &Charge) -> u64 {
        charge.uncharged.get(self.quota).copied().unwrap_or(0)
    }

    /// All the work that it is for, charged or not.
    fn work(&self, charge: &Charge) -> i64 {
        self.units(charge) + self.uncharged(charge) as i64
    }

    /// Whether this call, whatever its answer, could have made the charge.
    fn may_cause(&self, call: &Call, charge: &Charge) -> bool {
        let (units, work) = (self.units(charge), self.work(charge));
        match (&call.request, &*charge.kind) {
            (&Request::Check { cost, .. }, "check") => [units, work] == [cost as i64; 2],
            (&Request::Record { cost, at_ms }, "record") => {
                work == cost as i64 && at_ms.is_none_or(|at_ms| parse_ms(&charge.at) <= Some(at_ms))
            }
            (&Request::Refund(most), "refund") => (-(most as i64)..0).contains(&units),
            (Request::Reset, "reset") => units < 0,
            _ => false,
        }
    }

    /// Checks, records, refunds and resets.
    fn direct_charges(&self) -> Result<(), Complaint<'a>> {
        let is_direct = |it: &&Charge| it.reservation.is_none();
        let mut left = Vec::from_iter(self.charges.iter().copied().filter(is_direct));
        let mut unknown = Vec::from_iter(self.calls.iter().copied().filter(|it| it.is_unknown()));
        for &call in self.calls {
            let Some(place) = call.place else { continue };
            let uncharged = call.uncharged.unwrap_or(0);
            let (units, at_ms) = match (&call.request, &call.answer) {
                (&Request::Check { cost, .. }, Answer::Admitted { replayed: None, .. }) => {
                    (cost as i64, None)
                }
                (&Request::Record { cost, at_ms }, Answer::Admitted { .. }) => {
                    (cost as i64 - uncharged as i64, at_ms)
                }
                (Request::Refund(_) | Request::Reset, &Answer::Adjusted(units @ 1..)) => {
                    (-(units as i64), None)
                }
                _ => continue,
            };
            let at_ms = at_ms.unwrap_or(u64::MAX).min(place.at_ms);
            let is_its = |it: &&Charge| {
                (it.log_index, self.units(it), self.uncharged(it))
                    == (place.index, units, uncharged)
                    && self.may_cause(call, it)
                    && parse_ms(&it.at) == Some(at_ms)
            };
            match left.iter().position(is_its) {
                Some(position) => drop(left.remove(position)),
                None if !self.moved.precedes(call) => {}
                None => return Err(("the journal lacks this call's charge.".into(), vec![call])),
            }
        }
        // Each charge takes the call that could explain the fewest others.
        unknown.sort_by_key(|call| match call.request {
            Request::Refund(most) => most,
            Request::Record { at_ms, .. } => at_ms.unwrap_or(u64::MAX),
            _ => 0,
        });
        for charge in left {
            let Some(position) = unknown.iter().position(|it| self.may_cause(it, charge)) else {
                return Err((
                    format!("no call is behind {}.", describe(Some(charge))),
                    unknown,
                ));
            };
            unknown.remove(position);
        }
        Ok(())
    }

    /// The charges of one reservation add up to what it was confirmed for, since a later one corrects an expiry's.
    fn reservations(&self) -> Result<(), Complaint<'a>> {
        let mut all = BTreeMap::<&str, (Vec<&Call>, Vec<&Charge>)>::new();
        for &call in self.calls {
            let id = match (&call.request, &call.answer) {
                (
                    _,
                    Answer::Admitted {
                        reservation: Some(handle),
                        ..
                    },
                ) => &handle.id,
                (
                    Request::Confirm { id, .. }
                    | Request::Release { id, .. }
                    | Request::Resize { id, .. },
                    _,
                ) => id,
                _ => continue,
            };
            all.entry(id).or_default().0.push(call);
        }
        for &charge in self.charges {
            if let Some(id) = &charge.reservation {
                all.entry(id).or_default().1.push(charge);
            }
        }
        let lost = self
            .calls
            .iter()
            .filter(|it| it.is_unknown() && self.workload.charges_expiry());
        let mut lost_costs = Vec::from_iter(lost.filter_map(|it| match it.request {
            Request::Reserve { cost, .. } => Some(cost as i64),
            _ => None,
        }));
        for (id, (calls, charges)) in all {
            let work: i64 = charges.iter().map(|it| self.work(it)).sum();
            let uncharged: u64 = charges.iter().map(|it| self.uncharged(it)).sum();
            let confirms = charges.iter().filter(|it| it.kind == "confirm").count();
            let may_expire_used = self.workload.charges_expiry() || self.refuses_overage();
            let is_possible =
                |it: &&Charge| it.kind == "confirm" || it.kind == "expiry" && may_expire_used;
            let is_right = match &calls[..] {
                // Nobody was told its id.
                [] => {
                    let position = lost_costs.iter().position(|cost| *cost == work);
                    confirms == 0 && position.map(|it| lost_costs.swap_remove(it)).is_some()
                }
                _ => {
                    confirms <= 1 && self.endings(&calls).contains(&work) && {
                        let mut confirmed = calls.iter().filter(|it| is_confirmed(it));
                        confirmed.all(|it| it.uncharged.unwrap_or(0) == uncharged)
                    }
                }
            };
            if !is_right || !charges.iter().all(is_possible) {
                let charges = Vec::from_iter(charges.into_iter().map(|it| describe(Some(it))));
                let message = format!(
                    "the calls for {id} do not explain its charges: [{}].",
                    charges.join(", ")
                );
                return Err((message, calls));
            }
        }
        Ok(())
    }

    fn refuses_overage(&self) -> bool {
        self.workload
            .quota()
            .is_some_and(|it| it.1.refuses_overage())
    }

    /// Each amount of work that the journal may have for the reservation with these calls.
    fn endings(&self, calls: &[&Call]) -> Vec<i64> {
        let (mut held, mut endings) = (Vec::new(), Vec::new());
        let resized = calls.iter().filter(|it| {
            matches!(
                (&it.request, &it.answer),
                (Request::Resize { .. }, Answer::Settled { .. })
            )
        });
        let last_resized = resized.filter_map(|it| it.place).max();
        for call in calls {
            match call.request {
                Request::Reserve { cost, .. } if last_resized.is_none() => held.push(cost),
                Request::Resize { units, .. }
                    if call.is_unknown() || call.place.is_some() && call.place == last_resized =>
                {
                    held.push(units)
                }
                _ => {}
            }
        }
        let may_be_old = calls
            .iter()
            .any(|it| matches!(it.request, Request::Confirm { .. }) && !self.moved.precedes(it));
        let mut may_charge_expiry = self.workload.charges_expiry();
        endings.extend((!may_charge_expiry).then_some(0));
        for call in calls {
            match (&call.request, &call.answer) {
                (Request::Confirm { .. }, &Answer::Settled { units, .. }) => {
                    return [units as i64]
                        .into_iter()
                        .chain(may_be_old.then_some(0))
                        .collect();
                }
                (Request::Release { .. }, Answer::Settled { .. }) => return vec![0],
                (Request::Release { .. }, _) if call.is_unknown() => endings.push(0),
                (Request::Confirm { units, .. }, _) if call.is_unknown() => {
                    endings.extend(units.as_ref().map_or(&held[..], std::slice::from_ref));
                    may_charge_expiry |= self.refuses_overage();
                }
                (Request::Confirm { .. }, Answer::Rejected(code)) => {
                    may_charge_expiry |= code == "does_not_fit"
                }
                _ => {}
            }
        }
        endings.extend(held.iter().filter(|_| may_charge_expiry));
        endings.into_iter().map(|units| units as i64).collect()
    }

    fn sums(&self, usage: u64, rows: &[&Row]) -> Result<(), String> {
        let exported: u64 = rows.iter().map(|it| it.confirmed + it.reserved).sum();
        if exported != usage {
            return Err(format!(
                "its usage is {usage}, but the export has {exported}."
            ));
        }
        // The old format charged without a journal.
        if !self.moved.precedes(self.calls[0]) {
            return Ok(());
        }
        let sum: i64 = self.charges.iter().map(|it| self.units(it)).sum();
        if sum != usage as i64 {
            return Err(format!(
                "its usage is {usage}, but its charges add up to {sum}."
            ));
        }
        for row in rows.iter().filter(|_| !self.has_leapt) {
            let own = self.charges.iter().filter(|it| is_in(row, it));
            let (
                sum,
                Row {
                    start, confirmed, ..
                },
            ) = (own.map(|it| self.units(it)).sum::<i64>(), row);
            if sum != *confirmed as i64 {
                return Err(format!(
                    "the export has {confirmed} from {start}, but that period's charges add up to {sum}."
                ));
            }
        }
        Ok(())
    }
}

fn is_confirmed(call: &Call) -> bool {
    matches!(
        (&call.request, &call.answer),
        (Request::Confirm { .. }, Answer::Settled { .. })
    )
}
