//! A leap of cluster time is followed, and loses nothing if it is undone.

use super::Said::{Wait, Yes};
use super::*;

const QUOTA: &str = "kind = 'quota', limit = 100, period = 'month', per = ['account']";
const YEAR: i64 = 365 * DAY as i64;
const LEAPS: [i64; 4] = [2 * HOUR as i64, 30 * DAY as i64, YEAR, 50 * YEAR];

#[test]
fn usage_holds_history_and_keys_come_back_with_the_clocks() {
    for (leap_ms, lasts_ms) in LEAPS
        .into_iter()
        .flat_map(|ms| [(ms, SECOND), (ms, 50 * MINUTE)])
    {
        let mut scene = Scene::with(&[QUOTA, "kind = 'concurrency', limit = 9"]);
        scene.check(7);
        scene.at("2027-02-10T00:00:00Z");
        scene.repeats(1, scene.request(60));
        let reserve = scene.reserving(30, HOUR);
        scene.repeats(2, reserve.clone());

        scene.leap(leap_ms);
        assert_eq!((scene.level("a").reserved, scene.used("b")), (0, 0));
        scene.repeats(3, scene.request(4));
        scene.wait(lasts_ms).sweep();
        scene.restart().leap(-leap_ms).restart();

        let usage = scene.usage("a");
        let level = usage.standing.level;
        assert_eq!(
            (level.used, level.reserved, scene.used("b")),
            (94, 30, 1),
            "{leap_ms}"
        );
        assert_eq!(level.reset_at, Some(time("2027-03-01T00:00:00Z")));
        assert_eq!(
            Vec::from_iter(usage.history.iter().map(|period| period.confirmed)),
            [7]
        );
        assert!(scene.repeats(1, scene.request(60)) && scene.repeats(3, scene.request(4)));
        assert!(scene.repeats(2, scene.reserving(30, HOUR)));
        scene.confirm(reserve.reserve.unwrap().id, 20).unwrap();
        assert_eq!((scene.used("a"), scene.used("b")), (84, 0));
        scene.wait(999 * DAY).sweep();
        assert_eq!(
            (scene.ledger.records().total(), scene.ledger.next_due()),
            (0, None)
        );
    }
}

#[test]
fn what_callers_settle_or_reserve_during_a_leap_stands() {
    for leap_ms in LEAPS {
        let mut scene = Scene::with(&[QUOTA]);
        let before = scene.reserve_for(30, HOUR);
        scene.leap(leap_ms).confirm(before, 10).unwrap();
        let [confirmed, expiring] = [(); 2].map(|()| scene.reserve(20));
        scene.leap(-leap_ms);
        assert_eq!(
            (scene.used("a"), scene.level("a").reserved),
            (50, 40),
            "{leap_ms}"
        );
        assert_eq!(scene.confirm(before, 10), Ok((State::Confirmed, 10)));
        scene.confirm(confirmed, 5).unwrap();
        scene.wait(MINUTE).sweep();
        assert_eq!(scene.used("a"), 15);
        scene.confirm(expiring, 1).unwrap();
        assert_eq!((scene.used("a"), scene.usage("a").history.len()), (16, 0));
    }
}

#[test]
fn rates_and_locks_keep_what_was_counted_before_and_meanwhile() {
    for leap_ms in LEAPS {
        for algorithm in ["fixed", "sliding", "token_bucket"] {
            for window in ["10m", "24h"] {
                for before in [0, 6] {
                    let rate = format!(
                        "kind = 'rate', limit = 10, window = '{window}', algorithm = '{algorithm}'"
                    );
                    let mut scene = Scene::with(&[&rate]);
                    scene.admitted(before);
                    assert_eq!(scene.leap(leap_ms).admitted(3), 3);
                    assert_eq!(
                        scene.leap(-leap_ms).admitted(10),
                        7 - before,
                        "{rate} {leap_ms}"
                    );
                    assert_eq!(scene.wait(DAY).admitted(11), 10, "{rate} {leap_ms}");
                }
            }
        }
        for fails_before in [true, false] {
            let mut scene = Scene::with(&["kind = 'lockout', limit = 1, lock = '15m'"]);
            for leap_ms in [leap_ms, -leap_ms] {
                if fails_before == (leap_ms > 0) {
                    let id = scene.reserve(1);
                    scene.release(id).unwrap();
                }
                scene.leap(leap_ms);
            }
            assert_eq!(scene.try_reserve(1), Wait(15 * MINUTE));
        }
    }
}

#[test]
fn the_days_of_a_long_leap_become_the_days_that_they_were() {
    let mut scene = Scene::with(&[&QUOTA.replace("month", "day")]);
    scene.check(50);
    scene.leap(YEAR);
    for units in 1..=7 {
        assert_eq!(scene.check(units), Yes);
        scene.wait(DAY).sweep();
    }
    let history = scene.leap(-YEAR).usage("a").history;
    assert_eq!(
        Vec::from_iter(history.iter().map(|period| period.confirmed)),
        [7, 6, 5, 4, 3, 2, 51]
    );
}

#[test]
fn a_leap_that_stands_for_a_week_is_forgotten() {
    let mut scene = Scene::with(&[QUOTA]);
    scene.check(100);
    assert_eq!(scene.leap(50 * YEAR).check(100), Yes);
    scene.wait(7 * DAY).sweep();
    assert_eq!(scene.ledger.rules().undoable_ms, 50 * YEAR as u64);
    scene.wait(DAY).sweep();
    assert_eq!(
        (scene.ledger.rules().undoable_ms, scene.ledger.kept.len()),
        (0, 0)
    );
}

#[test]
fn a_wrong_clock_after_a_real_outage_is_undone_by_itself() {
    let mut scene = Scene::with(&[QUOTA, "kind = 'rate', limit = 5, window = '1h'"]);
    scene.check(90);
    assert_eq!(scene.leap(30 * DAY as i64).wait(DAY).admitted(3), 3);
    assert_eq!(scene.leap(YEAR).admitted(1), 1);
    scene.leap(-YEAR);
    assert_eq!((scene.used("a"), scene.used("b")), (4, 4));
    assert_eq!(scene.ledger.rules().undoable_ms, 30 * DAY);
}

#[test]
fn a_copy_of_a_proposal_does_nothing_after_a_leap_is_undone() {
    let mut scene = Scene::with(&[QUOTA]);
    let proposal = Proposal {
        incarnation: Incarnation(2),
        sequence: 1,
        deadline: scene.now.plus(2 * SECOND),
        commands: vec![Command::Decide(scene.request(5))],
    };
    for _ in 0..2 {
        scene
            .ledger
            .apply(0, &scene.batch(false, vec![proposal.clone()]), ME);
        scene.leap(YEAR).leap(-YEAR);
    }
    assert_eq!(scene.used("a"), 5);
}

#[test]
fn a_leap_that_is_undone_in_two_steps_reopens_a_hold_once() {
    let mut scene = Scene::with(&[QUOTA]);
    scene.check(60);
    let id = scene.reserve_for(30, DAY);
    let zone_ms = 2 * HOUR as i64;
    scene.leap(YEAR).leap(zone_ms - YEAR).leap(-zone_ms);
    assert_eq!((scene.used("a"), scene.level("a").reserved), (90, 30));
    scene.confirm(id, 30).unwrap();
    assert_eq!((scene.used("a"), scene.level("a").reserved), (90, 0));
}

#[test]
fn what_a_leap_expired_is_neither_lost_to_a_rate_nor_a_failure() {
    let leap_ms = 2 * HOUR as i64;
    for algorithm in ["fixed", "sliding"] {
        let mut scene = Scene::with(&[&format!(
            "kind = 'rate', limit = 100, window = '24h', counts = 'units', algorithm = '{algorithm}'"
        )]);
        scene.check(10);
        scene.reserve_for(60, 10 * MINUTE);
        assert_eq!(scene.leap(leap_ms).check(30), Yes);
        assert_eq!(scene.leap(-leap_ms).used("a"), 100, "{algorithm}");
    }
    let mut scene = Scene::with(&["kind = 'lockout', limit = 3, window = '24h', lock = '24h'"]);
    let attempts = [(); 3].map(|()| scene.reserve_for(1, 10 * MINUTE));
    scene.leap(leap_ms).leap(-leap_ms);
    scene.confirm(attempts[0], 1).unwrap();
    assert_eq!(scene.try_reserve(1), Yes);
}

#[test]
fn replicas_whose_tables_differ_in_order_agree_after_an_undoing() {
    let digests = [(); 3].map(|()| {
        let mut scene = Scene::with(&["kind = 'quota', limit = 9999, period = 'month'"]);
        for number in 0..3000 {
            let id = format!("account{number}");
            let account = Some(Arc::new(account()));
            let only_if = None;
            let set = Command::SetAccount {
                id: id.as_str().into(),
                account,
                only_if,
            };
            scene.run(set).unwrap();
            let first = part("op", &[("account", &id)], 1);
            assert_eq!(
                scene.ask(ResolvedRequest {
                    first,
                    ..scene.reserving(1, HOUR)
                }),
                Yes
            );
        }
        assert_eq!(scene.leap(YEAR).ledger.open.len(), 0);
        assert_eq!(scene.leap(-YEAR).used("a"), 3000);
        scene.ledger.freeze().digest()
    });
    assert_eq!(digests, [digests[0]; 3]);
}
