//! Confirms that are large or late, in each format and across the move.

use super::*;

fn rejected(code: &str) -> Answer {
    Answer::Rejected(code.into())
}

#[test]
fn a_large_confirm_is_judged_by_the_format_of_its_time() {
    let confirm_at = |time_ms, answer| {
        objections(Workload::Quota, |script| {
            script.upgrade(Some((1000, 2000)));
            script.admit(reserve(5, 9000), &[5]);
            script.now_ms = time_ms;
            script.call(confirm("r0", Some(150)), answer, &[]);
        })
    };
    let charged = || settled("confirmed", 150);
    let refused = || rejected("does_not_fit");
    assert_eq!(confirm_at(500, refused()), CLEAN);
    assert_eq!(confirm_at(1500, refused()), CLEAN);
    assert_eq!(confirm_at(2000, refused()), ["model"]);
    assert_eq!(confirm_at(500, charged()), ["model"]);
    assert_eq!(confirm_at(1500, charged()), CLEAN);
    assert_eq!(confirm_at(2000, charged()), CLEAN);
}

#[test]
fn the_format_never_goes_back() {
    let found = objections(Workload::Quota, |script| {
        script.upgrade(Some((1000, 2000)));
        script.admit(reserve(5, 9000), &[5]);
        script.admit(reserve(5, 9000), &[10]);
        script.now_ms = 1500;
        script.call(confirm("r0", Some(150)), settled("confirmed", 150), &[]);
        script.call(confirm("r1", Some(150)), rejected("does_not_fit"), &[]);
    });
    assert_eq!(found, ["model"]);
}

#[test]
fn the_format_moves_after_the_last_old_node_and_soon() {
    let moves_at = |ms| objections(Workload::Quota, |script| script.upgrade(Some((1000, ms))));
    assert_eq!([moves_at(1100), moves_at(6000)], [CLEAN; 2]);
    assert_eq!([moves_at(900), moves_at(6200)], [["upgrade"]; 2]);
}

#[test]
fn a_late_confirm_is_charged_once_and_takes_its_key_again() {
    let request = Request::Reserve {
        cost: 5,
        key: Some(1),
        ttl_ms: 100,
    };
    let after = |answer, replayed: Option<&str>, used| {
        objections(Workload::Retries, |script| {
            let first = script.admit(request.clone(), &[5]).answer.clone();
            script.now_ms = 200;
            script.call(confirm("r0", Some(3)), answer, &[]);
            let repeat = script.admit(request.clone(), &[used]);
            if let (Answer::Admitted { reservation, .. }, Some(state)) = (first, replayed) {
                repeat.answer = Answer::Admitted {
                    cost: 5,
                    reservation,
                    replayed: Some(state.into()),
                };
            }
        })
    };
    assert_eq!(after(settled("confirmed", 3), Some("confirmed"), 3), CLEAN);
    assert_eq!(after(settled("confirmed", 3), None, 8), ["model"]);
    assert_eq!(after(rejected("expired"), None, 5), ["model"]);
}

#[test]
fn a_refused_confirm_makes_the_expiry_charge_the_estimate() {
    let reads = |confirm_ms, used| {
        objections(Workload::Period, |script| {
            script.admit(reserve(5, 100), &[5]);
            script.now_ms = confirm_ms;
            script.call(confirm("r0", Some(150)), rejected("does_not_fit"), &[]);
            script.now_ms = 300;
            script.admit(check_of(1), &[used]);
        })
    };
    assert_eq!([reads(50, 6), reads(200, 6)], [CLEAN; 2]);
    assert_eq!([reads(50, 1), reads(200, 1)], [["model"]; 2]);
}

#[test]
fn only_a_confirm_takes_a_quota_past_its_limit() {
    let ends_with = |checked: u64| {
        objections(Workload::Quota, |script| {
            script.admit(reserve(5, 100), &[5]);
            script.admit(check_of(checked), &[5 + checked]);
            script.call(confirm("r0", Some(9)), settled("confirmed", 9), &[]);
            script.read(Request::FinalUsage, checked + 9, 0);
        })
    };
    assert_eq!(ends_with(95), CLEAN);
    assert_eq!(ends_with(96), ["model", "conservation"]);
}
