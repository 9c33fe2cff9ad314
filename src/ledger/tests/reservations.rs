//! Reservations, slots, lockouts and idempotency keys.

use super::Said::{Wait, Yes};
use super::*;

const QUOTA: &str = "kind = 'quota', limit = 10, period = 'month'";
const LOCKOUT: &str = "kind = 'lockout', limit = 3, lock = '15m'";

#[test]
fn a_reservation_ends_once() {
    let mut scene = Scene::with(&[QUOTA]);
    let [confirmed, released, expired] = [3, 3, 3].map(|cost| scene.reserve(cost));
    for _ in 0..2 {
        assert_eq!(scene.confirm(confirmed, 2), Ok((State::Confirmed, 2)));
        assert_eq!(scene.release(released), Ok((State::Released, 0)));
    }
    assert_eq!(
        scene.wait(MINUTE).release(expired),
        Err(Rejection::Ended(State::Expired))
    );
    assert_eq!(
        scene.wait(4 * MINUTE).release(confirmed),
        Err(Rejection::Ended(State::Confirmed))
    );
    assert_eq!(
        scene.confirm(confirmed, 9),
        Err(Rejection::Ended(State::Confirmed))
    );
    assert_eq!(
        scene.confirm(released, 3),
        Err(Rejection::Ended(State::Released))
    );
    assert_eq!(
        scene.wait(1).confirm(confirmed, 2),
        Err(Rejection::UnknownReservation)
    );
    assert_eq!(scene.used("a"), 2);
}

#[test]
fn extend_counts_from_now() {
    let mut scene = Scene::with(&[QUOTA]);
    let id = scene.reserve(3);
    scene
        .wait(50 * SECOND)
        .settle(
            id,
            Settlement::Extend {
                ttl_ms: Some(20 * SECOND),
                units: None,
                amounts: Default::default(),
            },
        )
        .unwrap();
    scene.wait(20 * SECOND - 1).sweep();
    assert_eq!(scene.used("a"), 3);
    scene.wait(1).sweep();
    assert_eq!(scene.used("a"), 0);
}

#[test]
fn expiry_can_confirm() {
    let mut scene = Scene::new(&format!("{}on_expiry = 'confirm'", policy_of(&[QUOTA])));
    let id = scene.reserve(3);
    assert_eq!(
        scene.wait(MINUTE).release(id),
        Err(Rejection::Ended(State::Confirmed))
    );
    assert_eq!((scene.used("a"), scene.level("a").reserved), (3, 0));
}

#[test]
fn release_returns_units_and_slots_but_not_requests() {
    let mut scene = Scene::with(&[
        QUOTA,
        "kind = 'concurrency', limit = 1",
        "kind = 'rate', limit = 5, window = '1h'",
    ]);
    let id = scene.reserve(4);
    scene.release(id).unwrap();
    assert_eq!(["a", "b", "c"].map(|limit| scene.used(limit)), [0, 0, 1]);
}

#[test]
fn refused_reserves_do_not_keep_slots_alive() {
    let mut scene = Scene::with(&["kind = 'concurrency', limit = 2"]);
    assert_eq!(scene.admitted(5), 5, "a check holds no slot");
    scene.reserve_for(1, 5 * SECOND);
    scene.reserve_for(1, 5 * SECOND);
    for _ in 1..=4 {
        assert_eq!(scene.wait(SECOND).try_reserve(1), Wait(SECOND));
        assert_eq!(scene.check(1), Wait(SECOND));
    }
    scene.wait(2 * SECOND);
    assert_eq!(
        [(); 3].map(|()| scene.try_reserve(1)),
        [Yes, Yes, Wait(SECOND)]
    );
}

#[test]
fn parallel_guesses_cannot_outrun_a_lockout() {
    let mut scene = Scene::with(&[LOCKOUT]);
    let [first, second, _abandoned] = [(); 3].map(|()| scene.reserve(1));
    assert_eq!(scene.try_reserve(1), Wait(SECOND));
    scene.release(first).unwrap();
    scene.release(second).unwrap();
    assert_eq!(scene.wait(MINUTE).try_reserve(1), Wait(15 * MINUTE));
    scene.wait(15 * MINUTE);
    assert_eq!(
        [(); 4].map(|()| scene.try_reserve(1)),
        [Yes, Yes, Yes, Wait(SECOND)]
    );
}

#[test]
fn a_confirm_clears_all_strikes_or_just_its_own() {
    for (clear_on_confirm, left) in [(true, 0), (false, 1)] {
        let mut scene =
            Scene::with(&[&format!("{LOCKOUT}, clear_on_confirm = {clear_on_confirm}")]);
        let [failed, excused, succeeded] = [(); 3].map(|()| scene.reserve(1));
        scene.release(failed).unwrap();
        scene
            .settle(excused, Settlement::Release { strike: false })
            .unwrap();
        assert_eq!(scene.used("a"), 2);
        scene.confirm(succeeded, 1).unwrap();
        assert_eq!(scene.used("a"), left);
    }
}

#[test]
fn a_lockout_needs_a_reserve_and_takes_no_idempotency_key() {
    let mut scene = Scene::with(&[LOCKOUT]);
    assert_eq!(
        scene.decide(scene.request(1)).unwrap_err(),
        Rejection::ReservationRequired("a".into())
    );
    assert_eq!(
        scene.ask(scene.request(1).with(|part| part.dry_run = true)),
        Yes
    );
    assert_eq!(
        repeat(&mut scene, 1).unwrap_err(),
        Rejection::IdempotencyUnsupported("a".into())
    );
}

/// Reserves 3 units under one idempotency key.
fn repeat(scene: &mut Scene, content: u8) -> Result<Verdict, Rejection> {
    let idempotency = Some(Idempotency {
        key: [7; 16],
        content: [content; 16],
        cost: 3,
        is_cost_stated: true,
        is_brief: false,
    });
    Ok(scene
        .decide(ResolvedRequest {
            idempotency,
            ..scene.reserving(3, MINUTE)
        })?
        .verdict)
}

fn admission(verdict: Result<Verdict, Rejection>) -> Admission {
    match verdict {
        Ok(Verdict::Admitted(admission)) => admission,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_repeat_costs_rate_but_no_units_or_slots() {
    let mut scene = Scene::with(&[
        QUOTA,
        "kind = 'concurrency', limit = 1",
        "kind = 'rate', limit = 3, window = '1h'",
    ]);
    let first = admission(repeat(&mut scene, 1));
    let replay = Some(Replay {
        cost: 3,
        state: State::Open,
        result: None,
    });
    assert_eq!(
        admission(repeat(&mut scene, 1)),
        Admission {
            replay,
            ..first.clone()
        }
    );
    assert_eq!(repeat(&mut scene, 2), Err(Rejection::IdempotencyConflict));

    let result = Some(Arc::from("{\"id\":1}"));
    scene
        .settle(
            first.reservation.unwrap().0,
            Settlement::Confirm {
                units: None,
                result: result.clone(),
                amounts: Default::default(),
            },
        )
        .unwrap();
    assert_eq!(
        admission(repeat(&mut scene, 1)).replay,
        Some(Replay {
            cost: 3,
            state: State::Confirmed,
            result
        })
    );
    assert!(matches!(repeat(&mut scene, 1), Ok(Verdict::Refused(_))));
    assert_eq!(["a", "b", "c"].map(|limit| scene.used(limit)), [3, 0, 3]);

    assert!(admission(repeat(scene.wait(DAY - 1), 1)).replay.is_some());
    assert_eq!(admission(repeat(scene.wait(1), 2)).replay, None);
}

#[test]
fn a_release_or_an_expiry_frees_the_key() {
    let mut scene = Scene::with(&[QUOTA]);
    let first = admission(repeat(&mut scene, 1));
    scene.release(first.reservation.unwrap().0).unwrap();
    assert_eq!(admission(repeat(&mut scene, 2)).replay, None);
    assert_eq!(admission(repeat(scene.wait(MINUTE), 3)).replay, None);
    assert_eq!(scene.used("a"), 3);
}

#[test]
fn a_repeat_outlasts_a_change_of_the_default_cost() {
    let mut scene = Scene::with(&[QUOTA]);
    let mut first_cost = |cost, is_cost_stated| {
        let idempotency = Some(Idempotency {
            key: [7; 16],
            content: [0; 16],
            cost,
            is_cost_stated,
            is_brief: false,
        });
        let decision = scene.decide(ResolvedRequest {
            idempotency,
            ..scene.request(cost)
        });
        decision.map(|decision| decision.replay().map(|first| first.cost))
    };
    assert_eq!(first_cost(1, false), Ok(None));
    assert_eq!(
        [first_cost(2, false), first_cost(1, true)],
        [Ok(Some(1)), Ok(Some(1))]
    );
    assert_eq!(first_cost(2, true), Err(Rejection::IdempotencyConflict));
}

#[test]
fn an_abandoned_attempt_fails_when_it_expires_however_late_that_is_noticed() {
    let mut scene = Scene::with(&[LOCKOUT]);
    for _ in 0..3 {
        scene.reserve(1);
    }
    assert_eq!(scene.wait(6 * MINUTE).try_reserve(1), Wait(10 * MINUTE));
}
