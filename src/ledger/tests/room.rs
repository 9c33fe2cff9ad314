//! The caps on the state, and each account's share of them.

use super::*;

const QUOTA: &str = "kind = 'quota', period = 'month', limit = 1_000_000, per = ['account']";

fn capped(limit: &str, state: &str) -> Scene {
    Scene::new(&format!("{}[state]\n{state}", policy_of(&[limit])))
}

fn by(account: &str, number: usize, request: ResolvedRequest) -> ResolvedRequest {
    let key = format!("{account}-{number}");
    request.with(|part| part.keys = keys(&[("account", account), ("key", &key)]))
}

fn keyed(number: usize, is_brief: bool, request: ResolvedRequest) -> ResolvedRequest {
    let idempotency = Some(Idempotency {
        key: (number as u128).to_le_bytes(),
        content: [0; 16],
        cost: 0,
        is_cost_stated: false,
        is_brief,
    });
    ResolvedRequest {
        idempotency,
        ..request
    }
}

/// Sends until a request is rejected, and gives the reservations that were made and the rejection.
fn flood(
    scene: &mut Scene,
    next: impl Fn(&Scene, usize) -> ResolvedRequest,
) -> (Vec<ReservationId>, Rejection) {
    let mut held = Vec::new();
    for number in 0..10_000 {
        let request = next(scene.wait(1), number);
        match scene.decide(request).map(|it| it.verdict) {
            Ok(Verdict::Admitted(it)) => held.extend(it.reservation.map(|it| it.0)),
            Ok(refused) => panic!("{refused:?}"),
            Err(rejection) => return (held, rejection),
        }
    }
    panic!("the flood was never stopped")
}

fn assert_room_for_others(scene: &mut Scene) {
    for number in 0..5 {
        let request = by(&format!("quiet-{number}"), 0, scene.request(1));
        assert_eq!(scene.ask(request), Said::Yes);
    }
}

#[test]
fn a_flood_of_any_kind_stops_at_its_share_of_any_cap_and_is_named() {
    type Next = fn(&Scene, usize) -> ResolvedRequest;
    let by_key = "kind = 'rate', window = '1h', limit = 9, per = ['key']";
    let sliding =
        "kind = 'rate', window = '1h', limit = 99_999, algorithm = 'sliding', per = ['account']";
    let floods: [(&str, Next); 4] = [
        (QUOTA, |scene, number| {
            keyed(number, false, scene.request(0))
        }),
        (QUOTA, |scene, _| scene.reserving(1, DAY)),
        (by_key, |scene, number| by("acme", number, scene.request(1))),
        (sliding, |scene, _| scene.request(1)),
    ];
    for (limit, next) in floods {
        for state in ["max_records = 1600", "max_bytes = 160_000"] {
            if limit == sliding && state.starts_with("max_records") {
                continue;
            }
            let mut scene = capped(limit, state);
            assert_eq!(flood(&mut scene, next).1, Rejection::ShareUsed, "{limit}");
            assert_room_for_others(scene.restart());
            let largest = scene.ledger.largest_holdings().remove(0);
            assert_eq!(largest.keys, keys(&[("account", "acme")]));
            assert!(
                (930_000..945_000).contains(&largest.fullness),
                "{largest:?}"
            );
        }
    }
}

#[test]
fn invented_keys_leave_others_a_part_of_max_keys_even_if_confirms_make_them() {
    for (per, cost, confirms) in [
        ("'account', 'key'", 1, 150),
        ("'key'", 1, 150),
        ("'key'", 0, 160),
        ("'key'", 0, 1500),
    ] {
        let limit =
            format!("kind = 'quota', period = 'month', limit = 9, max_keys = 160, per = [{per}]");
        let mut scene = capped(&limit, "max_records = 1600");
        let (held, rejection) = flood(&mut scene, |scene, number| {
            by("acme", number, scene.reserving(cost, DAY))
        });
        match cost {
            0 => assert_eq!((held.len(), rejection), (1500, Rejection::ShareUsed)),
            _ => assert_eq!(
                (held.len(), rejection),
                (150, Rejection::LimitShareUsed("a".into()))
            ),
        }
        assert!(
            held[..confirms]
                .iter()
                .all(|id| scene.confirm(*id, 1).is_ok())
        );
        assert_room_for_others(&mut scene);
        assert!(scene.decide(by("acme", 9999, scene.request(1))).is_err());
        assert_eq!(scene.ask(by("acme", 0, scene.request(1))), Said::Yes);
    }
}

#[test]
fn no_expiry_or_settlement_adds_bytes() {
    for (cost, is_late) in [(0, false), (0, true), (1, false), (1, true)] {
        let limit = "kind = 'quota', period = 'month', limit = 9, per = ['key']";
        let mut scene = capped(limit, "max_bytes = '1MB'");
        let (held, _) = flood(&mut scene, |scene, number| {
            by(
                "acme",
                number,
                keyed(number, false, scene.reserving(cost, MINUTE)),
            )
        });
        let before = scene.ledger.size().bytes;
        scene.wait(MINUTE * u64::from(is_late)).sweep();
        let mut bytes = scene.ledger.size().bytes;
        assert!(bytes <= before);
        for id in held {
            let (units, result) = (Some(1), Some("r".repeat(4096).into()));
            scene
                .settle(
                    id,
                    Settlement::Confirm {
                        units,
                        result,
                        amounts: Default::default(),
                    },
                )
                .unwrap();
            assert!(
                scene.ledger.size().bytes
                    <= std::mem::replace(&mut bytes, scene.ledger.size().bytes)
            );
        }
        assert_room_for_others(&mut scene);
    }
}

#[test]
fn a_new_period_needs_room_and_a_steady_sliding_window_none() {
    let daily = "kind = 'quota', period = 'day', limit = 9, per = ['key']";
    let mut scene = capped(daily, "max_bytes = 160_000");
    flood(&mut scene, |scene, number| {
        by("acme", number, scene.request(1))
    });
    flood(scene.wait(DAY), |scene, number| {
        assert!(number < 3);
        by("acme", number, scene.request(0))
    });

    let sliding = "kind = 'rate', window = '10s', limit = 99_999, algorithm = 'sliding'";
    let mut scene = capped(sliding, "max_bytes = 160_000");
    flood(&mut scene, |scene, _| scene.request(1));
    assert_eq!(scene.wait(6 * SECOND).admitted(50), 50);
}

#[test]
fn with_no_account_the_first_key_of_a_limit_stands_in_and_passes_for_none() {
    let limit = "kind = 'rate', window = '1h', limit = 9, per = ['user', 'file'], max_keys = 160";
    let mut scene = capped(limit, "");
    let file = |scene: &Scene, user, number: usize| {
        let keys = keys(&[("file", &number.to_string()), ("user", user)]);
        scene.request(1).with(|part| part.keys = keys)
    };
    let (_, rejection) = flood(&mut scene, |scene, number| file(scene, "acme", number));
    assert_eq!(rejection, Rejection::LimitShareUsed("a".into()));
    assert_eq!(scene.ask(file(&scene, "quiet", 0)), Said::Yes);
    let largest = scene.ledger.largest_holdings().remove(0);
    assert_eq!(
        (largest.keys, largest.cap),
        (keys(&[("user", "acme")]), "max_keys")
    );
    let keys = keys(&[("account", "acme"), ("file", "x"), ("user", "u")]);
    assert_eq!(
        scene.ask(scene.request(1).with(|it| it.keys = keys)),
        Said::Yes
    );
}

#[test]
fn a_later_part_and_a_shared_counter_count_against_who_makes_them_grow() {
    let limit = "kind = 'rate', window = '1h', limit = 9, per = ['key'], optional = true";
    let mut scene = capped(limit, "max_records = 160");
    let (_, rejection) = flood(&mut scene, |scene, number| ResolvedRequest {
        others: vec![by("acme", number, scene.request(1)).first],
        ..scene.request(1).with(|part| part.keys = keys(&[]))
    });
    assert_eq!(rejection, Rejection::ShareUsed);

    let limit = "kind = 'rate', window = '1h', limit = 99_999, algorithm = 'sliding'";
    let mut scene = capped(limit, "max_bytes = 160_000");
    assert_eq!(scene.ask(by("first", 0, scene.request(1))), Said::Yes);
    assert_eq!(
        flood(&mut scene, |it, _| it.request(1)).1,
        Rejection::ShareUsed
    );
}

#[test]
fn a_cap_that_is_lowered_under_a_flood_leaves_the_others_their_part() {
    let mut scene = capped(QUOTA, "max_records = 1600");
    flood(&mut scene, |scene, number| {
        keyed(number, false, scene.request(0))
    });
    let text = format!("{}[state]\nmax_records = 160", policy_of(&[QUOTA])).into();
    scene
        .run(Command::SetPolicy { text, force: false })
        .unwrap();
    assert_room_for_others(&mut scene);
    assert!(scene.decide(keyed(9999, false, scene.request(0))).is_err());
}

#[test]
fn undoing_a_leap_brings_back_no_hold_that_was_reset() {
    let mut scene =
        Scene::with(&["kind = 'rate', window = '10d', limit = 9, counts = 'units', align = true"]);
    scene.reserve_for(2, 30 * MINUTE);
    scene.adjust(Adjustment::Reset).unwrap();
    assert_eq!(scene.check(4), Said::Yes);
    scene.leap(2 * HOUR as i64).leap(-2 * HOUR as i64);
    assert_eq!(scene.used("a"), 4);
}

#[test]
fn all_room_comes_back_and_a_dropped_limits_too() {
    let mut scene = capped(QUOTA, "max_records = 160");
    flood(&mut scene, |scene, number| {
        keyed(number, false, scene.reserving(1, MINUTE))
    });
    scene.wait(MINUTE).sweep();
    scene.wait(DAY).sweep();
    assert_eq!(scene.ledger.size(), Size::ZERO);
    assert_eq!(scene.check(1), Said::Yes);
    scene
        .set_policy(&["kind = 'concurrency', limit = 1"], true)
        .unwrap();
    assert_eq!(scene.ledger.size(), Size::ZERO);
    assert!(scene.ledger.largest_holdings().is_empty());
}

#[test]
fn an_admin_has_room_from_format_2() {
    for (format, has_room) in [(Format::ONE, false), (Format::TWO, true)] {
        let policy = format!("{}[state]\nmax_records = 1", policy_of(&[QUOTA]));
        let mut scene = Scene::in_format(format, &policy);
        assert_eq!(scene.ask(by("other", 0, scene.request(1))), Said::Yes);
        let topped_up = scene.adjust(Adjustment::TopUp { units: 1 });
        assert_eq!(topped_up.is_ok(), has_room);
    }
}

#[test]
fn a_brief_key_lasts_five_minutes_and_keeps_no_result() {
    let mut scene = Scene::with(&[QUOTA]);
    let request = keyed(1, true, scene.reserving(1, MINUTE));
    let id = request.reserve.unwrap().id;
    scene.decide(request.clone()).unwrap();
    let (units, result) = (None, Some("1".into()));
    scene
        .settle(
            id,
            Settlement::Confirm {
                units,
                result,
                amounts: Default::default(),
            },
        )
        .unwrap();
    let repeat = scene.wait(5 * MINUTE - 1).decide(request).unwrap();
    assert_eq!(repeat.replay().unwrap().result, None);
    scene.wait(1).sweep();
    assert_eq!(scene.ledger.records().idempotency_keys, 0);
}

#[test]
fn a_dry_run_shows_what_the_request_then_gets() {
    let rate = "kind = 'rate', window = '1s', limit = 5, counts = 'units'";
    for limit in [
        format!("{rate}, algorithm = 'sliding'"),
        format!("{rate}, algorithm = 'sliding', on_exceed = 'delay'"),
        format!("{rate}, algorithm = 'sliding', shadow = true"),
        format!("{rate}, algorithm = 'token_bucket'"),
        "kind = 'concurrency', limit = 3".into(),
        "kind = 'concurrency', limit = 3, shadow = true".into(),
        "kind = 'lockout', limit = 3, lock = '1s', shadow = true".into(),
        "kind = 'lockout', limit = 3, lock = '1s'".into(),
    ] {
        let mut scene = Scene::with(&[&limit]);
        for step in 0..60 {
            let request = scene.wait(step * 37 % 400).reserving(step % 3, 900);
            let dry = scene.decide(request.clone().with(|it| it.dry_run = true));
            let real = scene.decide(request).unwrap();
            assert_eq!(dry.unwrap().standings, real.standings, "{limit}, {step}");
        }
    }
}

#[test]
fn a_reservation_from_before_a_reset_gives_nothing_back_however_long_it_is_extended() {
    let mut scene =
        Scene::with(&["kind = 'rate', window = '10d', limit = 9, counts = 'units', align = true"]);
    let (old, kept) = (scene.reserve(2), scene.reserve_for(2, DAY));
    scene.adjust(Adjustment::Reset).unwrap();
    let new = scene.restart().reserve(3);
    assert_eq!(scene.check(4), Said::Yes);
    scene.release(old).unwrap();
    scene.release(new).unwrap();
    assert_eq!(scene.used("a"), 4);
    for _ in 0..30 {
        let ttl_ms = DAY;
        scene
            .wait(DAY / 2)
            .settle(
                kept,
                Settlement::Extend {
                    ttl_ms: Some(ttl_ms),
                    units: None,
                    amounts: Default::default(),
                },
            )
            .unwrap();
    }
    scene.sweep();
    assert_eq!(scene.ledger.resets.len(), 0);
    scene.confirm(kept, 9).unwrap();
    assert_eq!(scene.used("a"), 0);
}

#[test]
fn limits_that_nobody_uses_have_no_tables_to_walk() {
    let limit = r#"kind = "rate", limit = 9, window = "1s", per = ["account"]"#;
    let unused = (0..100).map(|it| format!("limits.unused{it} = {{ {limit} }}\n"));
    let policy = format!("limits.used = {{ {limit} }}\noperations.op.limits = [\"used\"]\n");
    let mut scene = Scene::new(&(String::from_iter(unused) + &policy));
    let used = |scene: &Scene| Vec::from_iter(scene.ledger.tables.used().map(|it| it.0));
    assert_eq!(scene.admitted(10), 9);
    assert_eq!(used(scene.restart()), [100]);
    scene.wait(2000).sweep();
    assert_eq!((used(&scene), scene.ledger.records().counters), (vec![], 0));
}
