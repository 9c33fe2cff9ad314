//! What was granted is spent, expired, voided or left. Each grant exists once, what the grants have
//! spent is what the export says that they paid for, and the rest falls on the allowance.

use super::charges::{is_in, rows_by_account, settled_usage};
use super::journal::Journal;
use super::{Findings, Subjects, Timeline};
use crate::books::{Books, Charge, Grant, Row};
use crate::client::parse_ms;
use crate::history::{Answer, Call, Request};
use crate::workload::{self, ALLOWANCE, MAX_ROLLOVER, OVERRIDDEN, PLANNED, Workload};

/// How far ahead of cluster time a record may be.
const SKEW_MS: u64 = 60_000;

/// What is wrong, and the call that shows it.
type Complaint<'a> = (String, Option<&'a Call>);

/// One counter, with its grants as they were last listed.
struct Wallet<'a> {
    workload: Workload,
    calls: &'a [&'a Call],
    grants: &'a [Grant],
    rows: &'a [&'a Row],
    /// An end may have been undone, and periods put together again.
    has_leapt: bool,
}

fn is_rollover(grant: &Grant) -> bool {
    grant.id.starts_with("rollover:")
}

fn may_have_effect(call: &Call) -> bool {
    call.is_unknown() || matches!(call.answer, Answer::Grants(_) | Answer::Changed)
}

pub fn check(
    subjects: &Subjects,
    books: &Books,
    journal: &Journal,
    timeline: &Timeline,
    findings: &mut Findings,
) {
    let rows = rows_by_account(books);
    for (&(workload, subject), calls) in subjects {
        let [Some(before), Some(grants)] = books.grants.each_ref().map(|it| it.get(&subject))
        else {
            continue;
        };
        let Some((last, _)) = settled_usage(calls) else {
            continue;
        };
        let account = workload::account(workload, subject);
        let wallet = Wallet {
            workload,
            calls,
            grants,
            rows: rows.get(&*account).map_or(&[], Vec::as_slice),
            has_leapt: timeline.leaps_among(calls),
        };
        for (what, is_counted) in [
            (
                "grants that paid for something",
                (|it| it.spent > 0) as fn(&&Grant) -> bool,
            ),
            ("grants that expired with units left", |it| it.expired > 0),
            ("grants that were voided with units left", |it| {
                it.voided > 0
            }),
            ("rollovers", |it| is_rollover(it)),
        ] {
            findings.count(what, grants.iter().filter(is_counted).count());
        }
        let charges = journal.get(&*account).map_or(&[][..], Vec::as_slice);
        let judged = (calls.iter().try_for_each(|call| wallet.answer(call)))
            .and_then(|()| grants.iter().try_for_each(|grant| wallet.balance(grant)))
            .and_then(|()| wallet.payments(before))
            .and_then(|()| wallet.periods(last, charges));
        if let Err((message, call)) = judged {
            findings.violation("grants", format!("{account}: {message}"), call.as_slice());
        }
    }
}

fn adds_up(it: &Grant) -> bool {
    it.units == it.spent + it.reserved + it.remaining + it.expired + it.voided
}

impl<'a> Wallet<'a> {
    /// The calls that gave this grant, or may have.
    fn givers(&self, wanted: &str) -> impl Iterator<Item = &'a Call> {
        let gives =
            move |it: &&Call| matches!(&it.request, Request::Grant { id, .. } if **id == *wanted);
        self.calls
            .iter()
            .copied()
            .filter(gives)
            .filter(|it| may_have_effect(it))
    }

    /// Judges what one call was told, by how things ended.
    fn answer(&self, call: &'a Call) -> Result<(), Complaint<'a>> {
        let complain = |message: String| Err((message, Some(call)));
        let shown = match (&call.answer, call.place) {
            (Answer::Grants(shown), _) => shown,
            (Answer::Rejected(code), Some(place)) => {
                let is_right = match (&call.request, &**code) {
                    (Request::Grant { expires_ms, .. }, "invalid_request") => {
                        expires_ms.is_some_and(|it| it <= place.at_ms)
                    }
                    (Request::Schedule { at_ms }, "invalid_request") => *at_ms <= place.at_ms,
                    (Request::Record { at_ms, .. }, "invalid_request") => {
                        *at_ms > Some(place.at_ms + SKEW_MS)
                    }
                    (Request::Void(id), "unknown_grant") => self
                        .givers(id)
                        .all(|it| it.place.is_none_or(|it| it > place)),
                    (Request::Resize { .. }, _) => true,
                    (request, _) => !request.is_new(),
                };
                return if is_right {
                    Ok(())
                } else {
                    complain("nothing was wrong with this call.".into())
                };
            }
            _ => return Ok(()),
        };
        for grant in shown {
            if !adds_up(grant) {
                return complain(format!("{grant:?} does not add up."));
            } else if is_rollover(grant) {
                continue;
            }
            let Some(last) = self.grants.iter().find(|it| it.id == grant.id) else {
                return complain(format!("{} is not listed in the end.", grant.id));
            };
            let is_void = matches!(call.request, Request::Void(_));
            // A list goes by the clock, and an entry from before the expiry may still be on its way.
            let has_expired = grant.expired > 0 && call.place.is_some() && !self.has_leapt;
            let has_ended = is_void || grant.voided > 0 || has_expired;
            // What a reservation held of it may still be charged to it.
            let has_paid_since = last.spent > grant.spent + grant.reserved && !self.has_leapt;
            if has_ended && (last.remaining > 0 || has_paid_since) {
                return complain(format!("a grant had ended, and yet is now {last:?}."));
            }
        }
        Ok(())
    }

    fn balance(&self, grant: &Grant) -> Result<(), Complaint<'a>> {
        let givers = Vec::from_iter(self.givers(&grant.id));
        let is_first = |it: &&&Call| matches!(&it.answer, Answer::Grants(it) if !it[0].replayed);
        let is_voided =
            |it: &&Call| it.request == Request::Void(grant.id.clone()) && may_have_effect(it);
        let (most, may_expire) = match givers.first().map(|it| &it.request) {
            Some(Request::Grant {
                units, expires_ms, ..
            }) => (*units..=*units, expires_ms.is_some()),
            _ if is_rollover(grant) && self.workload == Workload::Metering => {
                (0..=MAX_ROLLOVER, true)
            }
            _ => return Err((format!("nobody gave {grant:?}."), None)),
        };
        let fault = match () {
            () if !adds_up(grant) || grant.reserved > 0 => "does not add up",
            () if !most.contains(&grant.units) => "is not what was granted",
            () if self.grants.iter().filter(|it| it.id == grant.id).count() > 1 => {
                "is listed twice"
            }
            () if givers.iter().filter(is_first).count() > 1 => "was given twice",
            () if grant.expired > 0 && !may_expire => "was to last for ever",
            () if grant.voided > 0 && !self.calls.iter().any(is_voided) => "was voided by nobody",
            () => return Ok(()),
        };
        Err((format!("{grant:?} {fault}."), givers.last().copied()))
    }

    /// An unknown grant may pay a debt at any time, so the export lies between two lists.
    fn payments(&self, before: &[Grant]) -> Result<(), Complaint<'a>> {
        let [least, most] = [before, self.grants].map(|it| it.iter().map(|it| it.spent).sum());
        let paid: u64 = self.rows.iter().map(|it| it.granted).sum();
        match (least..=most).contains(&paid) {
            true => Ok(()),
            false => Err((
                format!("its grants have spent {most}, but paid for {paid}."),
                None,
            )),
        }
    }

    /// The values that its allowance may have ended with, and the largest that it may ever have had.
    fn allowances(&self) -> (Vec<u64>, u64) {
        let now_ms = self
            .calls
            .iter()
            .filter_map(|it| Some(it.place?.at_ms))
            .max();
        let (mut values, mut most) = (vec![ALLOWANCE], ALLOWANCE);
        let asked = || self.calls.iter().filter(|it| may_have_effect(it));
        for call in asked() {
            if let Request::Schedule { at_ms } = call.request {
                values.retain(|_| call.is_unknown() || Some(at_ms) > now_ms || self.has_leapt);
                values.push(PLANNED);
                most = PLANNED;
            }
        }
        for call in asked().filter(|it| it.request == Request::Override) {
            values.retain(|_| call.is_unknown());
            values.push(OVERRIDDEN);
        }
        (values, most)
    }

    fn periods(&self, last: &Call, charges: &[&Charge]) -> Result<(), Complaint<'a>> {
        let (values, most) = self.allowances();
        for row in self.rows {
            let end_ms = parse_ms(&row.end);
            let is_open =
                matches!(last.answer, Answer::Usage { reset_ms, .. } if reset_ms == end_ms);
            let own = row.confirmed.saturating_sub(row.granted);
            let left_over = row.limit.saturating_sub(own).min(MAX_ROLLOVER);
            let is_its = |it: &&Grant| is_rollover(it) && parse_ms(&it.starts_at) == end_ms;
            // A charge that comes after its period cannot take back what the next has spent.
            let is_late =
                |charge: &&Charge| is_in(row, charge) && parse_ms(&charge.decided_at) >= end_ms;
            let is_wrong = |it: &Grant| {
                it.units < left_over || it.units > left_over && !charges.iter().any(is_late)
            };
            let fault = match () {
                () if row.granted > row.confirmed => "has more granted than confirmed",
                () if is_open && !values.contains(&row.limit) => "has the wrong limit",
                () if self.has_leapt || self.workload != Workload::Metering => continue,
                () if own > most => "is past its cap",
                () if self.grants.iter().find(is_its).is_some_and(is_wrong) => {
                    "did not roll over what it had left"
                }
                () => continue,
            };
            return Err((format!("{row:?} {fault}."), None));
        }
        Ok(())
    }
}
