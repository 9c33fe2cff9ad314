//! Changes of policy and account, resets, and the caps on state.

use super::Said::{Wait, Yes};
use super::*;
use crate::ledger::apply::STEP;
use crate::policy::Allowance;

const RATE: &str = "kind = 'rate', limit = 3, window = '60s'";
const QUOTA: &str = "kind = 'quota', limit = 10, period = 'month'";

#[test]
fn an_override_beats_a_plan_which_beats_the_limit() {
    let policy = policy_of(&[
        "kind = 'quota', period = 'day', limit = { per_seat = 60, min = 300, max = 3000 }",
    ]);
    let mut scene = Scene::new(&format!("{policy}[plans.big]\na = 'unlimited'"));
    assert_eq!(scene.check(7), Yes);
    let big = Account {
        plan: Some("big".to_owned()),
        ..account()
    };
    let overridden = Account {
        overrides: [("a".to_owned(), Allowance::Exactly(9).into())].into(),
        ..big.clone()
    };
    let seats = |seats| Account { seats, ..account() };
    for (account, allowance) in [
        (seats(5), Some(300)),
        (seats(6), Some(360)),
        (seats(51), Some(3000)),
        (big, None),
        (overridden, Some(9)),
    ] {
        scene.set_account(account);
        assert_eq!(
            (scene.level("a").allowance, scene.used("a")),
            (allowance, 7)
        );
    }
}

#[test]
fn a_new_policy_keeps_counts_wherever_it_lists_its_limits() {
    let mut scene = Scene::with(&[RATE, QUOTA]);
    let id = scene.reserve(4);
    let text = "limits.b = { kind = 'quota', limit = 20, period = 'day' }
        limits.a = { kind = 'rate', limit = 2, window = '1s' }
        operations.op.limits = ['a', 'b']";
    scene
        .run(Command::SetPolicy {
            text: text.to_owned().into(),
            force: false,
        })
        .unwrap();
    assert_eq!([(); 2].map(|()| scene.check(1)), [Yes, Wait(SECOND)]);
    scene.confirm(id, 15).unwrap();
    assert_eq!(
        (scene.used("b"), scene.level("b").reset_at),
        (16, Some(time("2027-01-11T00:00:00Z")))
    );
}

#[test]
fn dropping_live_counters_takes_force() {
    let mut scene = Scene::with(&[QUOTA]);
    let old = scene.reserve(4);
    assert_eq!(
        scene.set_policy(&[RATE], false),
        Err(Rejection::WouldDrop(vec![("a".into(), 1)]))
    );
    scene.set_policy(&[RATE], true).unwrap();
    scene.set_policy(&[QUOTA], false).unwrap();
    scene.reserve(2);
    scene.release(old).unwrap();
    assert_eq!(
        scene.used("a"),
        2,
        "the old reservation belongs to the dropped counter"
    );
}

#[test]
fn a_request_read_against_an_older_policy_does_nothing() {
    let mut scene = Scene::with(&[QUOTA]);
    let stale = scene.request(1);
    scene.set_policy(&[QUOTA], false).unwrap();
    assert_eq!(scene.decide(stale).unwrap_err(), Rejection::Outdated);
}

#[test]
fn a_reset_leaves_later_settlements_harmless() {
    for (fields, after_reset) in [
        (QUOTA, 1),
        ("kind = 'concurrency', limit = 2", 0),
        ("kind = 'lockout', limit = 2, lock = '1h'", 0),
    ] {
        let mut scene = Scene::with(&[fields]);
        let old = scene.reserve(1);
        scene.adjust(Adjustment::Reset).unwrap();
        assert_eq!(scene.used("a"), after_reset, "{fields}");
        scene.reserve(1);
        scene.release(old).unwrap();
        assert_eq!(scene.used("a"), 1, "{fields}");
    }
}

fn check_as(scene: &mut Scene, user: usize) -> Result<Decision, Rejection> {
    scene.decide(
        scene
            .request(1)
            .with(|part| part.keys = keys(&[("user", &user.to_string())])),
    )
}

#[test]
fn at_a_cap_only_new_records_are_refused() {
    let fields = format!("{RATE}, per = ['user']");
    let by_keys = (
        policy_of(&[&format!("{fields}, max_keys = 2")]),
        Rejection::LimitFull("a".into()),
    );
    let by_records = (
        format!("{}[state]\nmax_records = 2", policy_of(&[&fields])),
        Rejection::StateFull,
    );
    for (policy, rejection) in [by_keys, by_records] {
        let mut scene = Scene::new(&policy);
        let results = [1, 2, 3, 1].map(|user| check_as(&mut scene, user).err());
        assert_eq!(results, [None, None, Some(rejection), None]);
        scene.wait(MINUTE).sweep();
        assert!(check_as(&mut scene, 3).is_ok());
    }
}

#[test]
fn expired_state_is_freed_in_bounded_steps() {
    let mut scene = Scene::with(&[
        &format!("{RATE}, per = ['user']"),
        &format!("{RATE}, per = ['user'], algorithm = 'sliding'"),
        &format!("{RATE}, per = ['user'], algorithm = 'token_bucket'"),
        "kind = 'concurrency', limit = 1, per = ['user']",
        "kind = 'lockout', limit = 1, lock = '1m', per = ['user']",
    ]);
    for user in 0..5000 {
        let request = scene
            .reserving(1, SECOND)
            .with(|part| part.keys = keys(&[("user", &user.to_string())]));
        assert_eq!(scene.ask(request), Yes);
    }
    assert_eq!(scene.ledger.records().total(), 30_000);
    assert_eq!(scene.sweep(), 0);
    assert_eq!(scene.wait(SECOND).sweep(), 5000_usize.div_ceil(STEP));
    assert_eq!(scene.wait(61 * MINUTE).sweep(), 25_000_usize.div_ceil(STEP));
    assert_eq!(
        (scene.ledger.records().total(), scene.ledger.next_due()),
        (0, None)
    );
}

#[test]
fn a_confirm_gives_nothing_back_to_a_counter_that_was_reset() {
    for rule in [
        "align = false",
        "align = true",
        "algorithm = 'sliding'",
        "algorithm = 'token_bucket'",
    ] {
        let mut scene = Scene::with(&[&format!("{RATE}, counts = 'units', {rule}")]);
        let old = scene.reserve(3);
        scene.adjust(Adjustment::Reset).unwrap();
        assert_eq!(scene.check(3), Yes);
        scene.confirm(old, 0).unwrap();
        assert_eq!(scene.used("a"), 3, "{rule}");
    }
}

#[test]
fn a_quota_that_holds_nothing_takes_no_room() {
    let mut scene = Scene::with(&[QUOTA]);
    let (released, estimated_at_0) = (scene.reserve(4), scene.reserve_for(0, 30 * DAY));
    scene.release(released).unwrap();
    assert_eq!(scene.ledger.records().counters, 0);
    assert_eq!(scene.wait(25 * DAY).check(1), Yes);
    scene.confirm(estimated_at_0, 6).unwrap();
    assert_eq!(
        (scene.used("a"), scene.usage("a").history[0].confirmed),
        (1, 6)
    );
}

#[test]
fn an_account_on_a_plan_that_is_gone_can_still_be_changed() {
    let mut scene = Scene::new(&format!("{}[plans.big]\na = 99", policy_of(&[QUOTA])));
    let big = Account {
        plan: Some("big".to_owned()),
        ..account()
    };
    scene.set_account(big.clone());
    scene.set_policy(&[QUOTA], true).unwrap();
    scene.set_account(Account { seats: 2, ..big });
    assert_eq!(scene.level("a").allowance, Some(10));
}
