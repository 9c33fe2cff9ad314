//! Events of a quota of 80, which warns at 40 units and at 64.

use super::*;
use crate::history::Webhook;

/// Each attempt is a warning's id, threshold, units, and whether it was accepted.
fn after(confirmed: u64, attempts: &[(&str, u64, u64, bool)]) -> Vec<&'static str> {
    objections(Workload::Webhooks, |script| {
        script.admit(check_of(confirmed), &[confirmed]);
        script.read(Request::FinalUsage, confirmed, 0);
        for &(id, threshold, used, is_accepted) in attempts {
            script.history.end.webhooks.push(Webhook {
                id: id.into(),
                subject: Some(0),
                threshold: Some(threshold),
                used,
                is_accepted,
            });
        }
    })
}

#[test]
fn a_line_that_was_passed_is_announced_until_that_is_accepted() {
    assert_eq!(after(39, &[]), CLEAN);
    assert_eq!(after(40, &[]), ["webhooks"]);
    assert_eq!(after(40, &[("a", 50, 40, false)]), ["webhooks"]);
    assert_eq!(
        after(40, &[("a", 50, 40, false), ("a", 50, 40, true)]),
        CLEAN
    );
}

#[test]
fn a_repeat_has_the_same_id() {
    let repeat = |id| after(40, &[("a", 50, 40, true), (id, 50, 40, true)]);
    assert_eq!(repeat("a"), CLEAN);
    assert_eq!(repeat("b"), ["webhooks"]);
}

#[test]
fn no_line_is_announced_before_it_is_passed() {
    assert_eq!(after(39, &[("a", 50, 39, true)]), ["webhooks"]);
    assert_eq!(after(39, &[("a", 50, 40, true)]), ["webhooks"]);
}

#[test]
fn each_event_has_an_id_of_its_own_and_a_line_that_the_policy_has() {
    let second = |id, threshold| {
        after(
            64,
            &[
                ("a", 50, 40, true),
                ("b", 80, 64, true),
                (id, threshold, 64, true),
            ],
        )
    };
    assert_eq!(second("b", 80), CLEAN);
    assert_eq!(second("c", 70), ["webhooks"]);
    assert_eq!(
        after(64, &[("a", 50, 40, true), ("a", 80, 64, true)]),
        ["webhooks"]
    );
}
