//! Sliding windows, buckets, delays and limits that change.

use super::*;

/// Admits so many, 2 ms apart.
fn fill(script: &mut Script, count: u64) {
    for used in 1..=count {
        script.admit(check_of(1), &[used]);
    }
}

#[test]
fn the_next_request_fits_at_one_moment_and_not_before() {
    // The first is admitted at 10 ms.
    for (workload, room, free_ms) in [(Workload::Sliding, 10, 1010), (Workload::Bucket, 6, 110)] {
        let next = |at_ms, is_admitted| {
            objections(workload, |script| {
                fill(script, room);
                script.now_ms = at_ms;
                match is_admitted {
                    true => script.admit(check_of(1), &[room]),
                    false => script.refuse(check_of(1), 0, &[room]),
                };
            })
        };
        assert_eq!(next(free_ms, true), CLEAN);
        assert_eq!(next(free_ms - 1, true), ["over"]);
        assert_eq!(next(free_ms - 1, false), CLEAN);
        assert_eq!(next(free_ms, false), ["under"]);
    }
}

#[test]
fn a_delay_is_just_long_enough() {
    use Workload::{Delay, DelayBucket, DelaySliding};
    for (workload, room, due_ms) in [
        (Delay, 10, 970),
        (DelaySliding, 10, 980),
        (DelayBucket, 6, 88),
    ] {
        let delayed = |delay_ms| {
            objections(workload, |script| {
                fill(script, room);
                script.admit(check_of(1), &[room]).delay_ms = Some(delay_ms);
            })
        };
        assert_eq!(delayed(due_ms), CLEAN);
        assert!(delayed(due_ms - 1).contains(&"over"));
        assert_eq!(delayed(due_ms + 1), ["under"]);
    }
}

#[test]
fn a_lost_node_excuses_a_refusal_for_a_third_and_an_unknown_call_for_one_place() {
    let refused_after = |count| {
        objections(Workload::Sliding, |script| {
            script.fault(Fault::Kill, 1, 1000);
            script.lose(check_of(1));
            fill(script, count);
            script.refuse(check_of(1), 0, &[10]).node = 1;
            script.serve_everywhere(3000);
        })
    };
    assert_eq!(refused_after(6), CLEAN);
    assert_eq!(refused_after(5), ["under"]);
}

#[test]
fn a_local_admission_must_fit_between_the_ledgers_answers_around_it() {
    let next_answer_at = |at_ms| {
        objections(Workload::Bucket, |script| {
            fill(script, 6);
            admit_locally(script, 1);
            script.now_ms = at_ms;
            script.refuse(check_of(1), 0, &[6]);
        })
    };
    assert_eq!(next_answer_at(110), CLEAN);
    assert_eq!(next_answer_at(109), ["over"]);
}

#[test]
fn units_fit_again_only_if_they_were_given_back() {
    let after = |settlement: Request, answer: Answer| {
        objections(Workload::Tokens, |script| {
            script.admit(reserve(5, 500), &[5]);
            script.call(settlement, answer, &[]);
            script.admit(check_of(5), &[5]);
        })
    };
    let (id, strike) = ("r0".into(), true);
    assert_eq!(
        after(Request::Release { id, strike }, settled("released", 0)),
        CLEAN
    );
    assert_eq!(
        after(confirm("r0", None), settled("confirmed", 5)),
        ["over"]
    );
}

#[test]
fn a_lowered_limit_holds_after_a_second() {
    let admitted_at = |at_ms| {
        objections(Workload::Reseated, |script| {
            script.call(Request::Seats(2), Answer::Changed, &[]);
            fill(script, 40);
            script.call(Request::Seats(1), Answer::Changed, &[]);
            script.now_ms = at_ms;
            script.admit(check_of(1), &[41]);
        })
    };
    assert_eq!(admitted_at(1000), CLEAN);
    assert_eq!(admitted_at(1200), ["over"]);
}

#[test]
fn only_the_hostile_account_may_find_no_room() {
    for (request, expected) in [
        (Request::Invent(1), &CLEAN[..]),
        (check_of(1), &["neighbour"]),
    ] {
        let refused = |script: &mut Script| {
            script.unplaced(request, Answer::NotApplied("state_full".into()));
        };
        assert_eq!(objections(Workload::Crowded, refused), expected);
    }
}

#[test]
fn a_healthy_window_counts_no_more_than_it_has_admitted() {
    for (used, expected) in [(3, &CLEAN[..]), (4, &["under"])] {
        let counted = |script: &mut Script| {
            fill(script, 2);
            script.admit(check_of(1), &[used]);
        };
        assert_eq!(objections(Workload::Burst, counted), expected);
    }
}

#[test]
fn the_hostile_accounts_refusals_excuse_no_other() {
    let refused_early = objections(Workload::Burst, |script| {
        fill(script, 2);
        let hostile = script.unplaced(Request::Invent(1), Answer::NotApplied("state_full".into()));
        hostile.workload = Workload::Crowded;
        script.refuse(check_of(1), 0, &[45]);
    });
    assert_eq!(refused_early, ["under"]);
}
