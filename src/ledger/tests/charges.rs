//! Work that was done is charged, work that was not is not, and none twice.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Said::{Wait, Yes};
use super::*;

const QUOTA: &str = "kind = 'quota', limit = 100, period = 'month', per = ['account']";
const STRICT: &str = "kind = 'quota', limit = 100, period = 'month', overage = 'refuse'";
const ALGORITHMS: [&str; 4] = [
    "align = false",
    "align = true",
    "algorithm = 'sliding'",
    "algorithm = 'token_bucket'",
];

fn units(limit: u64, algorithm: &str) -> Scene {
    Scene::with(&[&format!(
        "kind = 'rate', limit = {limit}, window = '1m', counts = 'units', {algorithm}"
    )])
}

#[test]
fn a_confirm_above_its_estimate_is_charged_from_format_2_on() {
    let mut scene = Scene::in_format(Format::ONE, &policy_of(&[QUOTA]));
    let id = scene.reserve(10);
    assert_eq!(
        scene.confirm(id, 150),
        Err(Rejection::DoesNotFit("a".into()))
    );
    scene.format = Format::TWO;
    assert_eq!(scene.confirm(id, 150), Ok((State::Confirmed, 150)));
    assert_eq!(scene.used("a"), 150);
    assert!(matches!(scene.try_reserve(1), Wait(_)));
}

#[test]
fn a_refused_confirm_still_costs_its_estimate() {
    for wait_ms in [0, 5 * MINUTE] {
        let mut scene = Scene::with(&[STRICT]);
        let id = scene.reserve(60);
        assert_eq!(
            scene.wait(wait_ms).confirm(id, 150),
            Err(Rejection::DoesNotFit("a".into()))
        );
        scene.wait(MINUTE).sweep();
        assert_eq!((scene.used("a"), scene.level("a").reserved), (60, 0));
        assert_eq!(scene.restart().confirm(id, 70), Ok((State::Confirmed, 70)));
        assert_eq!(scene.used("a"), 70);
    }
}

#[test]
fn a_late_confirm_within_its_estimate_is_taken_though_others_have_used_the_room() {
    let mut scene = Scene::with(&[STRICT]);
    let id = scene.reserve(60);
    assert_eq!(scene.wait(MINUTE).check(100), Yes);
    scene.confirm(id, 60).unwrap();
    assert_eq!(scene.used("a"), 160);
}

#[test]
fn extra_units_count_in_the_window_that_is_open_at_the_confirm() {
    for algorithm in ALGORITHMS {
        for wait_ms in [0, 70 * SECOND] {
            let mut scene = units(1000, algorithm);
            let id = scene.reserve(100);
            scene.wait(wait_ms).sweep();
            assert_eq!(scene.confirm(id, 6000), Ok((State::Confirmed, 6000)));
            let used = if wait_ms == 0 { 6000 } else { 5900 };
            assert_eq!(scene.used("a"), used, "{algorithm} {wait_ms}");
            assert!(matches!(scene.check(1), Wait(_)), "{algorithm} {wait_ms}");
        }
    }
}

#[test]
fn an_estimate_of_0_needs_room_unless_the_operation_is_free() {
    for limit in [
        QUOTA,
        "kind = 'rate', limit = 100, window = '1h', counts = 'units'",
    ] {
        let mut scene = Scene::new(&format!(
            "{}[operations.free]\nlimits = ['a']\ncost = 0",
            policy_of(&[limit])
        ));
        assert_eq!(
            [scene.check(99), scene.try_reserve(0), scene.check(1)],
            [Yes; 3]
        );
        assert!(matches!(scene.try_reserve(0), Wait(_)), "{limit}");
        let free = scene
            .reserving(0, MINUTE)
            .with(|part| part.operation = "free".into());
        assert_eq!(scene.ask(free), Yes);
    }
}

#[test]
fn a_rate_of_units_gives_back_what_is_released_or_expires() {
    for algorithm in ALGORITHMS {
        let mut scene = units(10_000, algorithm);
        let id = scene.reserve(8000);
        scene.release(id).unwrap();
        assert_eq!(scene.used("a"), 0, "{algorithm}");
        let id = scene.reserve_for(8000, 1);
        scene.wait(1).sweep();
        assert_eq!(scene.used("a"), 0, "{algorithm}");
        scene.confirm(id, 7000).unwrap();
        assert!(scene.used("a").abs_diff(7000) <= 1, "{algorithm}");
    }
}

#[test]
fn a_repeat_costs_a_rate_no_units() {
    for algorithm in ALGORITHMS {
        let mut scene = units(5000, algorithm);
        assert_eq!(
            [(); 2].map(|()| scene.repeats(1, scene.request(3000))),
            [false, true]
        );
        assert_eq!(scene.used("a"), 3000, "{algorithm}");
    }
}

#[test]
fn a_late_confirm_takes_its_idempotency_key_again() {
    let mut scene = Scene::with(&[QUOTA]);
    let first = scene.reserving(10, MINUTE);
    scene.repeats(1, first.clone());
    scene.wait(2 * MINUTE).sweep();
    scene
        .restart()
        .confirm(first.reserve.unwrap().id, 30)
        .unwrap();
    assert!(scene.repeats(1, scene.reserving(10, MINUTE)));
    assert_eq!(
        (scene.used("a"), scene.ledger.expired_reservations()),
        (30, 1)
    );
}

#[test]
fn the_key_of_a_top_up_or_a_refund_lasts_35_days() {
    for adjustment in [
        Adjustment::TopUp { units: 5 },
        Adjustment::Refund { units: 5, at: None },
    ] {
        let mut scene = Scene::with(&[&QUOTA.replace("month", "year")]);
        scene.check(50);
        let command = Command::Adjust {
            limit: "a".to_owned(),
            keys: scene.request(0).first.keys,
            adjustment,
            idempotency: Some(Idempotency {
                key: [1; 16],
                content: [0; 16],
                cost: 0,
                is_cost_stated: false,
                is_brief: false,
            }),
            reference: None,
        };
        let left = [0, 35 * DAY - 1, 1].map(|ms| {
            scene.wait(ms).run(command.clone()).unwrap();
            scene.level("a").remaining
        });
        assert_eq!(left, [Some(55), Some(55), Some(60)]);
    }
}

#[test]
fn a_quota_that_only_reservations_fill_is_worth_asking_again_soon() {
    let mut scene = Scene::with(&[QUOTA]);
    let id = scene.reserve(100);
    assert_eq!(scene.check(1), Wait(SECOND));
    scene.confirm(id, 100).unwrap();
    assert_eq!(scene.check(1), Wait(22 * DAY));
}

#[test]
fn a_success_clears_strikes_only_where_the_counter_is_whoever_logged_in() {
    for (per, left) in [
        ("['ip']", 2),
        ("['untyped']", 2),
        ("[]", 2),
        ("['user']", 0),
        ("['ip', 'user']", 0),
    ] {
        let limit = format!("kind = 'lockout', limit = 3, lock = '15m', per = {per}");
        let mut scene = Scene::new(&format!("{}[keys]\nip.type = 'ip'", policy_of(&[&limit])));
        let keys = keys(&[
            ("ip", "2001:db8::/64"),
            ("untyped", "192.0.2.1"),
            ("user", "u"),
        ]);
        for succeeds in [false, false, true] {
            let request = scene
                .reserving(1, MINUTE)
                .with(|part| part.keys = keys.clone());
            let id = request.reserve.unwrap().id;
            assert_eq!(scene.ask(request), Yes);
            if succeeds {
                scene.confirm(id, 1)
            } else {
                scene.release(id)
            }
            .unwrap();
        }
        let usage = scene.ledger.usage("a", &keys, scene.now).unwrap();
        assert_eq!(usage.standing.level.used, left, "{per}");
    }
}

#[test]
fn once_a_limit_is_probed_a_charge_that_does_not_fit_still_counts() {
    let rate = "kind = 'rate', limit = 1000, window = '1m', counts = 'units'";
    let mut scene = Scene::with(&[rate, &QUOTA.replace("100", "9000")]);
    let late = ResolvedRequest {
        may_be_late: true,
        ..scene.request(600)
    };
    assert_eq!(
        [(); 2].map(|()| scene.ask(late.clone())),
        [Yes, Wait(MINUTE)]
    );
    assert_eq!([scene.used("a"), scene.used("b")], [600; 2]);

    let probe = scene
        .request(1)
        .with(|part| (part.dry_run, part.is_probe) = (true, true));
    assert_eq!(scene.ask(probe.clone()), Yes);
    assert_eq!(scene.restart().check(600), Wait(MINUTE));
    assert_eq!([scene.ask(late), scene.ask(probe)], [Wait(MINUTE); 2]);
    assert_eq!([scene.used("a"), scene.used("b")], [1200; 2]);
}

#[test]
fn two_readings_of_one_request_are_charged_the_higher_cost_once() {
    let mut scene = Scene::with(&[QUOTA, "kind = 'rate', limit = 9, window = '1m'"]);
    let reading = ResolvedPart {
        is_reading: true,
        ..scene.request(70).first
    };
    let request = ResolvedRequest {
        others: vec![reading, scene.request(5).first],
        ..scene.request(40)
    };
    assert_eq!(scene.ask(request), Yes);
    assert_eq!([scene.used("a"), scene.used("b")], [75, 2]);
}

#[derive(Debug, Clone)]
enum Step {
    Wait(u64),
    Check(u64),
    Reserve(u64, u64),
    Confirm(prop::sample::Index, u64),
    Release(prop::sample::Index),
    Refund(u64),
}

fn any_step() -> impl Strategy<Value = Step> {
    let units = || prop_oneof![Just(0), 1..30_u64, 1..5000_u64];
    prop_oneof![
        (0..20 * MINUTE).prop_map(Step::Wait),
        units().prop_map(Step::Check),
        (0..30_u64, 1..10 * MINUTE).prop_map(|(units, ttl_ms)| Step::Reserve(units, ttl_ms)),
        (any::<prop::sample::Index>(), units())
            .prop_map(|(which, units)| Step::Confirm(which, units)),
        any::<prop::sample::Index>().prop_map(Step::Release),
        (0..9000_u64).prop_map(Step::Refund),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn confirmed_units_are_what_was_checked_and_confirmed_less_refunds(
        algorithm in prop::sample::select(&ALGORITHMS[..]),
        steps in prop::collection::vec(any_step(), 1..80),
    ) {
        let rate = format!("kind = 'rate', limit = 900, window = '5m', counts = 'units', {algorithm}");
        let mut scene = Scene::with(&[&QUOTA.replace("100", "2000"), &rate, "kind = 'concurrency', limit = 4"]);
        let (mut unsettled, mut billed) = (Vec::<(ReservationId, Time)>::new(), 0);
        for step in steps {
            unsettled.retain(|(_, expires_at)| scene.now <= expires_at.plus(HOUR));
            match step {
                Step::Wait(ms) => drop(scene.wait(ms).sweep()),
                Step::Check(units) => billed += if scene.check(units) == Yes { units } else { 0 },
                Step::Reserve(units, ttl_ms) => {
                    if let Verdict::Admitted(admission) = scene.decide(scene.reserving(units, ttl_ms)).unwrap().verdict {
                        unsettled.extend(admission.reservation);
                    }
                }
                Step::Confirm(which, units) if !unsettled.is_empty() => {
                    let (id, _) = unsettled.remove(which.index(unsettled.len()));
                    for _ in 0..2 {
                        prop_assert_eq!(scene.confirm(id, units), Ok((State::Confirmed, units)));
                    }
                    billed += units;
                }
                Step::Release(which) if !unsettled.is_empty() => {
                    let (id, expires_at) = unsettled.remove(which.index(unsettled.len()));
                    prop_assert_eq!(scene.release(id).is_ok(), scene.now < expires_at);
                }
                Step::Refund(units) => {
                    prop_assert_eq!(scene.adjust(Adjustment::Refund { units, at: None }), Ok(units.min(billed)));
                    billed -= units.min(billed);
                }
                Step::Confirm(..) | Step::Release(_) => {}
            }
            prop_assert_eq!(scene.level("a").confirmed().used, billed);
        }
    }
}
