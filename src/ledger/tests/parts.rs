//! One decision over several operations.

use proptest::prelude::*;

use super::Said::*;
use super::*;

const KINDS: [&str; 5] = [
    "kind = 'rate', window = '1m', counts = 'units'",
    "kind = 'rate', window = '1m'",
    "kind = 'rate', window = '1m', counts = 'units', algorithm = 'sliding'",
    "kind = 'rate', window = '1m', counts = 'units', algorithm = 'token_bucket'",
    "kind = 'quota', period = 'month'",
];

fn by(user: &str, cost: u64) -> ResolvedPart {
    part("op", &[("user", user)], cost)
}

fn together(scene: &Scene, parts: &[ResolvedPart]) -> ResolvedRequest {
    ResolvedRequest {
        first: parts[0].clone(),
        others: parts[1..].to_vec(),
        ..scene.request(0)
    }
}

fn used_by(scene: &Scene, user: &str) -> u64 {
    let usage = scene.ledger.usage("a", &keys(&[("user", user)]), scene.now);
    usage.unwrap().standing.level.used
}

proptest! {
    #[test]
    fn parts_are_admitted_together_just_if_each_would_be_in_turn(
        kind in prop::sample::select(&KINDS[..]),
        requests in prop::collection::vec(prop::collection::vec((0..3_u8, 0..5_u64, prop::bool::weighted(0.2)), 1..5), 1..10),
    ) {
        let limit = format!("{kind}, limit = 9, per = ['user']");
        let (mut scene, mut one_by_one) = (Scene::with(&[&limit]), Scene::with(&[&limit]));
        for parts in requests {
            let parts = parts.into_iter().map(|(user, cost, dry_run)| ResolvedPart { dry_run, ..by(&user.to_string(), cost) });
            let parts: Vec<_> = parts.collect();
            let before = reloaded(&one_by_one.ledger);
            let first_refused = parts.chunks(1).position(|part| one_by_one.ask(together(&one_by_one, part)) != Yes);
            if first_refused.is_some() {
                one_by_one.ledger = before;
            }
            prop_assert_eq!(scene.ask(together(&scene, &parts)) == Yes, first_refused.is_none());
            for user in ["0", "1", "2"] {
                prop_assert_eq!(used_by(&scene, user), used_by(&one_by_one, user));
            }
        }
    }
}

#[test]
fn a_refusal_names_the_part_and_each_part_has_its_own_account() {
    let mut scene = Scene::with(&[
        "kind = 'quota', period = 'month', limit = { per_seat = 2 }, per = ['account']",
    ]);
    scene.set_account(Account {
        seats: 5,
        ..account()
    });
    let of = |account, cost| part("op", &[("account", account)], cost);

    let refused = scene
        .decide(together(&scene, &[of("acme", 10), of("other", 3)]))
        .unwrap();
    assert!(matches!(
        refused.verdict,
        Verdict::Refused(Refusal { part: 1, .. })
    ));
    let admitted = scene
        .decide(together(&scene, &[of("other", 2), of("acme", 10)]))
        .unwrap();
    let levels = admitted
        .standings
        .iter()
        .map(|it| (it.part, it.level.allowance, it.level.used));
    assert_eq!(
        levels.collect::<Vec<_>>(),
        [(0, Some(2), 2), (1, Some(10), 10)]
    );
}

#[test]
fn only_the_first_part_is_reserved() {
    let mut scene = Scene::with(&[
        "kind = 'quota', period = 'month', limit = 9, per = ['user']",
        "kind = 'concurrency', limit = 2",
    ]);
    let request = ResolvedRequest {
        reserve: scene.reserving(0, MINUTE).reserve,
        ..together(&scene, &[by("u", 3), by("u", 2)])
    };
    let id = request.reserve.unwrap().id;
    assert_eq!(scene.ask(request), Yes);
    assert_eq!((used_by(&scene, "u"), scene.used("b")), (5, 1));
    scene.release(id).unwrap();
    assert_eq!((used_by(&scene, "u"), scene.used("b")), (2, 0));
}

#[test]
fn new_counters_are_held_to_the_cap_together() {
    let mut scene =
        Scene::with(&["kind = 'rate', window = '1m', limit = 9, per = ['user'], max_keys = 2"]);
    let three = scene.decide(together(&scene, &[by("x", 1), by("y", 1), by("z", 1)]));
    assert_eq!(three.unwrap_err(), Rejection::LimitFull("a".into()));
    assert_eq!(scene.ledger.records().total(), 0);
    assert_eq!(
        scene.ask(together(&scene, &[by("x", 1), by("y", 1), by("x", 1)])),
        Yes
    );
}

#[test]
fn a_request_that_cannot_be_put_off_is_refused_and_books_nothing() {
    let mut scene = Scene::with(&["kind = 'rate', window = '1m', limit = 1, on_exceed = 'delay'"]);
    let immediate = ResolvedRequest {
        is_immediate: true,
        ..scene.request(1)
    };
    assert_eq!(
        [(); 2].map(|()| scene.ask(immediate.clone())),
        [Yes, Wait(MINUTE)]
    );
    assert_eq!(scene.check(1), Delayed(MINUTE));
}
