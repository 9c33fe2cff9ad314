//! Refunds, top-ups, resets, and limits that count nothing or refuse nothing.

use super::*;

#[test]
fn a_refund_or_a_reset_gives_back_no_more_than_was_confirmed() {
    for request in [Request::Refund(9), Request::Reset] {
        let moving = |units, left| {
            objections(Workload::Credits, |script| {
                script.admit(check_of(5), &[5]);
                script.call(request.clone(), Answer::Adjusted(units), &[]);
                script.read(Request::FinalUsage, left, 0);
            })
        };
        assert_eq!(moving(5, 0), CLEAN);
        assert_eq!(moving(9, 0), ["model", "conservation"]);
        assert_eq!(moving(5, 5), ["read", "conservation"]);
    }
}

#[test]
fn top_ups_add_up() {
    let showing = |limit| {
        objections(Workload::Credits, |script| {
            script.call(Request::TopUp(2), Answer::Adjusted(2), &[]);
            script.call(Request::TopUp(3), Answer::Adjusted(3), &[]);
            script.admit(check_of(1), &[1]).limits[0].limit = limit;
        })
    };
    assert_eq!(showing(35), CLEAN);
    assert_eq!(showing(33), ["model"]);
}

#[test]
fn a_shadow_says_when_it_would_refuse() {
    let saying = |would_refuse| {
        objections(Workload::Shadow, |script| {
            for turn in 1..=10 {
                script.admit(check_of(4), &[0, 4 * turn]);
            }
            script.admit(check_of(1), &[0, 41]).limits[1].would_refuse = would_refuse;
        })
    };
    assert_eq!(saying(true), CLEAN);
    assert_eq!(saying(false), ["model"]);
}

#[test]
fn a_size_refuses_just_what_is_too_large() {
    let deciding = |cost, is_admitted| {
        objections(Workload::Shadow, |script| match is_admitted {
            true => _ = script.admit(check_of(cost), &[0, cost]),
            false => script.refuse(check_of(cost), 0, &[0, 0]).place = None,
        })
    };
    assert_eq!([deciding(4, true), deciding(5, false)], [CLEAN, CLEAN]);
    assert_eq!(deciding(5, true), ["model"]);
    assert_eq!(deciding(4, false), ["protocol"]);
}
