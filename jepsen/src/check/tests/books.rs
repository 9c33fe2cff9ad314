//! The journal, the export and the grants.

use super::*;
use crate::books::{Books, Charge, Grant, Keys, Page, Row};
use crate::client::instant;
use crate::workload::{ALLOWANCE, DAY_MS, MAX_ROLLOVER, OVERRIDDEN, PLANNED};

impl Script {
    fn keys(&self) -> Keys {
        let account = workload::account(self.workload, 0);
        Keys { account }
    }

    /// The reader gets a charge from the place of the last call.
    fn charge(&mut self, kind: &str, units: i64, reservation: Option<&str>) -> &mut Charge {
        let at = instant(CLOCK_MS + self.now_ms - 2);
        let charge = Charge {
            id: format!("c{}", self.history.pages.len()),
            at: at.clone(),
            kind: kind.into(),
            keys: self.keys(),
            quotas: [(self.workload.quota().unwrap().0.into(), units)].into(),
            reservation: reservation.map(Into::into),
            log_index: self.history.calls.len() as u64 - 1,
            decided_at: at,
            ..Charge::default()
        };
        let page = self.page();
        page.charges.push(charge);
        &mut page.charges[0]
    }

    /// It is empty, and the last.
    fn page(&mut self) -> &mut Page {
        self.history.pages.push(Page {
            sent_us: self.now_ms * 1000,
            answered_us: self.now_ms * 1000 + 500,
            ..Page::default()
        });
        self.history.pages.last_mut().unwrap()
    }

    fn checked(&mut self, cost: u64, used: u64) {
        self.admit(check_of(cost), &[used]);
        self.charge("check", cost as i64, None);
    }

    /// The day before midnight has `confirmed`, and every node has what the reader got.
    fn close(&mut self, confirmed: u64, grants: &[Grant]) -> &mut Books {
        let call = self.read(Request::FinalUsage, confirmed, 0);
        if let Answer::Usage { reset_ms, .. } = &mut call.answer {
            *reset_ms = Some(MIDNIGHT_MS);
        }
        let row = Row {
            keys: self.keys(),
            start: instant(MIDNIGHT_MS - DAY_MS),
            end: instant(MIDNIGHT_MS),
            limit: ALLOWANCE,
            confirmed,
            reserved: 0,
            granted: grants.iter().map(|it| it.spent).sum(),
        };
        let charges = self.history.pages.iter().flat_map(|it| it.charges.clone());
        let listed = BTreeMap::from_iter(self.workload.has_grants().then(|| (0, grants.to_vec())));
        self.history.end.books.insert(Books {
            is_closed: true,
            exports: [(self.workload, vec![row])].into(),
            grants: [listed.clone(), listed],
            journals: vec![charges.collect(); 3],
            refusals: Vec::new(),
        })
    }

    fn give(&mut self, expires_ms: Option<u64>, answer: Answer) -> &mut Call {
        let request = Request::Grant {
            id: "g".into(),
            units: 10,
            priority: -1,
            expires_ms,
        };
        self.call(request, answer, &[])
    }
}

fn row(books: &mut Books) -> &mut Row {
    &mut books.exports.values_mut().next().unwrap()[0]
}

/// One of 10 units.
fn grant([spent, remaining, expired, voided]: [u64; 4]) -> Grant {
    Grant {
        id: "g".into(),
        units: 10,
        spent,
        remaining,
        expired,
        voided,
        ..Grant::default()
    }
}

fn shown(figures: [u64; 4]) -> Answer {
    Answer::Grants(vec![grant(figures)])
}

#[test]
fn the_reader_gets_what_every_node_has_once_and_in_order() {
    let with = |spoil: fn(&mut History)| {
        objections(Workload::Quota, |script| {
            script.checked(5, 5);
            script.checked(3, 8);
            script.close(8, &[]);
            spoil(&mut script.history);
        })
    };
    fn books(history: &mut History) -> &mut Books {
        history.end.books.as_mut().unwrap()
    }
    assert_eq!(with(|_| ()), CLEAN);
    let spoilers: [fn(&mut History); 8] = [
        |it| drop(it.pages.remove(0)),
        |it| it.pages.push(it.pages[1].clone()),
        |it| it.pages.swap(0, 1),
        |it| drop(books(it).journals[2].pop()),
        |it| books(it).journals[1][0].id = "other".into(),
        |it| it.pages[1].refusal = Some((410, "charges_lost".into())),
        |it| books(it).refusals.push("410".into()),
        |it| books(it).is_closed = false,
    ];
    for spoil in spoilers {
        assert_eq!(with(spoil), ["journal"]);
    }
}

#[test]
fn the_journal_does_not_end_before_a_charge_that_was_acknowledged() {
    let asking = |sent_us| {
        objections(Workload::Quota, |script| {
            script.admit(check_of(5), &[5]);
            script.page().sent_us = sent_us;
            script.charge("check", 5, None);
            script.close(5, &[]);
        })
    };
    assert_eq!(asking(10_500), CLEAN);
    assert_eq!(asking(11_500), ["journal"]);
}

#[test]
fn an_acknowledged_charge_is_there_once_and_an_unknown_one_at_most_once() {
    let journal = |acknowledged: &[i64], unknown: &[i64]| {
        objections(Workload::Grants, |script| {
            script.admit(check_of(5), &[5]);
            acknowledged
                .iter()
                .for_each(|it| _ = script.charge("check", *it, None));
            script.lose(check_of(3));
            unknown
                .iter()
                .for_each(|it| _ = script.charge("check", *it, None));
            script
                .history
                .pages
                .iter_mut()
                .for_each(|it| it.has_more = true);
            script.close(acknowledged.iter().chain(unknown).sum::<i64>() as u64, &[]);
        })
    };
    assert_eq!([journal(&[5], &[]), journal(&[5], &[3])], [CLEAN, CLEAN]);
    for (acknowledged, unknown) in [
        (&[][..], &[][..]),
        (&[5, 5], &[]),
        (&[], &[5]),
        (&[5], &[3, 3]),
        (&[5], &[2]),
    ] {
        assert_eq!(journal(acknowledged, unknown), ["charges"]);
    }
}

#[test]
fn a_record_is_charged_at_its_time_and_says_what_did_not_fit() {
    let charging = |units, uncharged, ago_ms| {
        objections(Workload::Metering, |script| {
            let at_ms = Some(CLOCK_MS - 900);
            script
                .admit(Request::Record { cost: 5, at_ms }, &[2])
                .uncharged = Some(3);
            let charge = script.charge("record", units, None);
            charge.at = instant(CLOCK_MS - ago_ms);
            charge.uncharged.insert("capped_tokens".into(), uncharged);
            script.close(units as u64, &[]);
        })
    };
    assert_eq!(charging(2, 3, 900), CLEAN);
    assert_eq!([charging(5, 0, 900), charging(2, 3, 0)], [["charges"]; 2]);
}

#[test]
fn a_reservation_is_charged_what_it_held_or_what_was_confirmed() {
    let ending = |workload, confirmed: Option<u64>, charges: &[(&str, i64)]| {
        objections(workload, |script| {
            script.admit(reserve(2, 100), &[2]);
            script.call(
                Request::Resize {
                    id: "r0".into(),
                    units: 6,
                },
                settled("open", 6),
                &[],
            );
            if let Some(units) = confirmed {
                script.call(confirm("r0", Some(units)), settled("confirmed", units), &[]);
            }
            charges
                .iter()
                .for_each(|(kind, units)| _ = script.charge(kind, *units, Some("r0")));
            script
                .history
                .pages
                .iter_mut()
                .for_each(|it| it.has_more = true);
            script.close(charges.iter().map(|it| it.1).sum::<i64>() as u64, &[]);
        })
    };
    use Workload::{Grants, Metering};
    assert_eq!(ending(Grants, None, &[]), CLEAN);
    assert_eq!(ending(Grants, Some(4), &[("confirm", 4)]), CLEAN);
    assert_eq!(ending(Metering, None, &[("expiry", 6)]), CLEAN);
    assert_eq!(
        ending(Metering, Some(4), &[("expiry", 6), ("confirm", -2)]),
        CLEAN
    );
    for wrong in [
        ending(Grants, None, &[("expiry", 6)]),
        ending(Grants, Some(4), &[]),
        ending(Grants, Some(4), &[("confirm", 2), ("confirm", 2)]),
        ending(Metering, None, &[]),
        ending(Metering, None, &[("expiry", 2)]),
        ending(Metering, Some(4), &[("expiry", 6), ("confirm", 4)]),
    ] {
        assert_eq!(wrong, ["charges"]);
    }
}

#[test]
fn the_journal_the_usage_and_the_export_agree() {
    let closing = |usage, spoil: fn(&mut Row)| {
        objections(Workload::Grants, |script| {
            script.checked(5, 5);
            script.call(Request::Refund(9), Answer::Adjusted(2), &[]);
            script.charge("refund", -2, None);
            spoil(row(script.close(usage, &[])));
        })
    };
    assert_eq!(closing(3, |_| ()), CLEAN);
    assert_eq!(closing(5, |_| ()), ["sums"]);
    assert_eq!(closing(3, |it| it.confirmed = 4), ["sums"]);
    assert_eq!(
        closing(3, |it| it.start = instant(MIDNIGHT_MS - 1)),
        ["sums"]
    );
}

#[test]
fn the_old_format_has_no_records_and_no_journal() {
    let early = |act: fn(&mut Script)| {
        objections(Workload::Grants, |script| {
            script.upgrade(Some((1000, 2000)));
            script.admit(check_of(5), &[5]);
            act(script);
            script.now_ms = 9000;
            script.checked(1, 6);
            script.history.pages.iter_mut().for_each(|it| {
                (it.sent_us, it.answered_us, it.has_more) = (9_100_000, 9_200_000, true)
            });
            script.close(6, &[]);
        })
    };
    const RECORD: Request = Request::Record {
        cost: 1,
        at_ms: None,
    };
    assert_eq!(
        early(|it| _ = it.unplaced(RECORD, Answer::Premature("upgrade_pending".into()))),
        CLEAN
    );
    assert_eq!(early(|it| _ = it.admit(RECORD, &[6])), ["upgrade"]);
    assert_eq!(early(|it| _ = it.charge("check", 5, None)), ["journal"]);
    let refused_late =
        |it: &mut Script| _ = it.unplaced(RECORD, Answer::Premature("upgrade_pending".into()));
    assert_eq!(objections(Workload::Grants, refused_late), ["upgrade"]);
}

#[test]
fn what_was_granted_is_spent_expired_voided_or_left() {
    let ending = |expires_ms, listed: &[Grant], granted| {
        objections(Workload::Grants, |script| {
            script.give(expires_ms, shown([0, 10, 0, 0]));
            script.checked(4, 4);
            row(script.close(4, listed)).granted = granted;
        })
    };
    assert_eq!(ending(None, &[grant([4, 6, 0, 0])], 4), CLEAN);
    assert_eq!(
        ending(Some(CLOCK_MS + 99), &[grant([4, 0, 6, 0])], 4),
        CLEAN
    );
    let doubled = Grant {
        units: 20,
        ..grant([4, 16, 0, 0])
    };
    let stray = Grant {
        id: "other".into(),
        ..grant([0, 10, 0, 0])
    };
    for wrong in [
        ending(None, &[], 0),
        ending(None, &[doubled], 4),
        ending(None, &[grant([4, 6, 0, 0]), stray], 4),
        ending(None, &[grant([4, 6, 0, 0]), grant([0, 10, 0, 0])], 4),
        ending(None, &[grant([4, 5, 0, 0])], 4),
        ending(None, &[grant([4, 0, 6, 0])], 4),
        ending(None, &[grant([4, 0, 0, 6])], 4),
        ending(None, &[grant([3, 7, 0, 0])], 4),
    ] {
        assert_eq!(wrong, ["grants"]);
    }
}

#[test]
fn a_grant_is_given_once_and_pays_for_nothing_after_its_end() {
    let ending = |replayed, figures| {
        objections(Workload::Grants, |script| {
            script.give(None, shown([0, 10, 0, 0]));
            script.give(
                None,
                Answer::Grants(vec![Grant {
                    replayed,
                    ..grant([0, 10, 0, 0])
                }]),
            );
            script.call(Request::Void("g".into()), shown([0, 0, 0, 10]), &[]);
            script.checked(4, 4);
            script.close(4, &[grant(figures)]);
        })
    };
    assert_eq!(ending(true, [0, 0, 0, 10]), CLEAN);
    assert_eq!(ending(false, [0, 0, 0, 10]), ["grants"]);
    assert_eq!(ending(true, [4, 0, 0, 6]), ["grants"]);
    assert_eq!(ending(true, [0, 10, 0, 0]), ["grants"]);
}

#[test]
fn a_grant_is_rejected_only_if_it_has_expired() {
    let expiring = |at_ms| {
        objections(Workload::Grants, |script| {
            script.give(Some(at_ms), Answer::Rejected("invalid_request".into()));
            script.close(0, &[]);
        })
    };
    assert_eq!(expiring(CLOCK_MS + 10), CLEAN);
    assert_eq!(expiring(CLOCK_MS + 11), ["grants"]);
}

#[test]
fn a_capped_day_keeps_to_its_allowance_and_rolls_over_the_rest() {
    let day = |used, rolled: u64| {
        objections(Workload::Metering, |script| {
            script.checked(used, used);
            let rollover = Grant {
                id: "rollover:14".into(),
                units: rolled,
                remaining: rolled,
                starts_at: instant(MIDNIGHT_MS),
                ..Grant::default()
            };
            script.close(used, &[rollover]);
        })
    };
    assert_eq!(
        [day(ALLOWANCE - 4, 4), day(1, MAX_ROLLOVER)],
        [CLEAN, CLEAN]
    );
    for (used, rolled) in [
        (ALLOWANCE - 4, 3),
        (ALLOWANCE - 4, 5),
        (1, ALLOWANCE - 1),
        (ALLOWANCE + 1, 0),
    ] {
        assert_eq!(day(used, rolled), ["grants"]);
    }
}

#[test]
fn an_override_beats_a_plan_that_has_begun() {
    let ending = |requests: &[Request], limit| {
        objections(Workload::Grants, |script| {
            requests
                .iter()
                .for_each(|it| _ = script.call(it.clone(), Answer::Changed, &[]));
            script.checked(1, 1);
            row(script.close(1, &[])).limit = limit;
        })
    };
    let both = [
        Request::Override,
        Request::Schedule {
            at_ms: CLOCK_MS + 11,
        },
    ];
    assert_eq!(
        [ending(&both, OVERRIDDEN), ending(&both[1..], PLANNED)],
        [CLEAN, CLEAN]
    );
    assert_eq!(
        [ending(&both, PLANNED), ending(&both[1..], ALLOWANCE)],
        [["grants"]; 2]
    );
}
