//! The second opinion.

use super::*;

fn objects(write: impl FnOnce(&mut Script)) -> bool {
    all_objections(Workload::Credits, write).contains(&"porcupine")
}

#[test]
fn a_read_has_every_charge_that_was_answered_before_it() {
    let reading = |confirmed| {
        objects(|script| {
            script.admit(check_of(5), &[5]);
            script.admit(reserve(3, 1000), &[8]);
            for _ in 0..2 {
                script.call(confirm("r1", Some(4)), settled("confirmed", 4), &[9]);
            }
            script.read(Request::Usage, confirmed, 0);
        })
    };
    assert_eq!([5, 8, 9, 13].map(reading), [true, true, false, true]);
}

#[test]
fn an_unknown_charge_may_come_late_but_is_never_taken_back() {
    let reading = |reads: [u64; 2]| {
        objects(|script| {
            script.lose(check_of(5));
            for confirmed in reads {
                script.read(Request::Usage, confirmed, 0);
            }
        })
    };
    let objected = [[0, 0], [0, 5], [5, 5], [5, 0]].map(reading);
    assert_eq!(objected, [false, false, false, true]);
}

#[test]
fn an_admission_fits_under_the_limit_and_its_top_ups() {
    let after_a_top_up = |units| {
        objects(|script| {
            script.call(Request::TopUp(units), Answer::Adjusted(units), &[]);
            script.admit(check_of(32), &[32]);
        })
    };
    assert_eq!([1, 2].map(after_a_top_up), [true, false]);
}
