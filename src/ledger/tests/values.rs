//! Where a limit's value comes from: keys, overrides, requests and scheduled changes. And named amounts.

use super::Said::{Never, Wait, Yes};
use super::*;
use crate::policy::{Allowance, ByKey, LimitValue};

const BY_MODEL: &str = "[limits.a]
kind = 'quota'
period = 'month'
per = ['account', 'model']
limit = { by = 'model', values = { large = 5, small = 9 }, default = 20 }
[plans]
pro.a = { by = 'model', values = { large = 50 } }
[operations]
op.limits = ['a']";

const PLANS: &str = "[limits]
a = { kind = 'quota', period = 'month', per = ['account'], limit = 10 }
[plans]
trial.a = 100
[operations]
op.limits = ['a']";

fn model(name: &str) -> Keys {
    keys(&[("account", "acme"), ("model", name)])
}

/// Of each model, as a decision has them.
fn allowances(scene: &mut Scene) -> [u64; 3] {
    ["large", "small", "other"].map(|name| {
        let request = scene.request(0).with(|part| part.keys = model(name));
        let level = scene.decide(request).unwrap().standings[0].level;
        let usage = scene.ledger.usage("a", &model(name), scene.now).unwrap();
        assert_eq!(usage.standing.level, level);
        level.allowance.unwrap()
    })
}

fn trial_until(at: Time) -> Account {
    let scheduled = Scheduled {
        at,
        plan: Some(None),
        seats: Some(3),
        ..Scheduled::default()
    };
    Account {
        plan: Some("trial".to_owned()),
        scheduled: Some(scheduled.into()),
        ..account()
    }
}

#[test]
fn an_override_beats_the_account_which_beats_its_plan_and_each_leaves_other_keys_to_the_next() {
    let mut scene = Scene::new(BY_MODEL);
    assert_eq!(allowances(&mut scene), [5, 9, 20]);
    let small = ByKey {
        by: "model".to_owned(),
        values: [("small".to_owned(), Allowance::Exactly(90))].into(),
        default: None,
    };
    scene.set_account(Account {
        plan: Some("pro".to_owned()),
        overrides: [("a".to_owned(), LimitValue::ByKey(small.into()))].into(),
        ..account()
    });
    assert_eq!(allowances(&mut scene), [50, 90, 20]);
    scene.set_override(&model("large"), Some((1, DAY)));
    scene.set_override(&model("small"), Some((2, HOUR)));
    assert_eq!(allowances(scene.restart().wait(HOUR - 1)), [1, 2, 20]);
    assert_eq!(allowances(scene.wait(1)), [1, 90, 20]);
    scene.set_override(&model("large"), None);
    assert_eq!(allowances(&mut scene), [50, 90, 20]);
    assert_eq!(scene.idle(0).ledger.overrides(0).iter().count(), 0);
}

#[test]
fn an_override_keeps_what_was_used_and_is_dropped_only_by_force() {
    for kind in ["'quota', period = 'month'", "'rate', window = '1h'"] {
        let mut scene = Scene::with(&[&format!("limit = 5, per = ['account'], kind = {kind}")]);
        let keys = scene.request(0).first.keys;
        scene.set_override(&keys, Some((8, DAY)));
        let dropping = scene.set_policy(&["kind = 'concurrency', limit = 1"], false);
        assert_eq!(dropping, Err(Rejection::WouldDrop(vec![("a".into(), 1)])));
        assert_eq!(scene.admitted(7), 7);
        scene.set_override(&keys, None);
        assert_eq!((scene.admitted(7), scene.used("a")), (0, 7));
    }
}

#[test]
fn each_window_that_requests_state_has_a_counter_of_its_own() {
    let limit = "kind = 'rate', limit = 3, window = '1m', per = ['account'], from_request = true";
    let mut scene = Scene::with(&[limit]);
    let ask = |scene: &mut Scene, allowance, window_ms| {
        let stated = Stated {
            allowance,
            window_ms,
        };
        scene.ask(scene.request(1).with(|it| it.stated = [(0, stated)].into()))
    };
    let said = [(); 3].map(|()| ask(&mut scene, Some(2), Some(SECOND)));
    assert_eq!(said, [Yes, Yes, Wait(SECOND)]);
    assert_eq!(scene.admitted(9), 3);
    let said = [(); 2].map(|()| ask(&mut scene, Some(4), Some(MINUTE)));
    assert_eq!(said, [Yes, Wait(MINUTE)], "the limit's own window");

    let longer = limit.replace("1m", "1h");
    scene.set_policy(&[&longer], false).unwrap();
    assert_eq!(ask(scene.restart(), Some(2), Some(SECOND)), Wait(SECOND));
    let counter = keys(&[("account", "acme"), (WINDOW_KEY, "1000")]);
    scene.wait(SECOND).set_override(&counter, Some((1, DAY)));
    let said = [(); 2].map(|()| ask(&mut scene, Some(9), Some(SECOND)));
    assert_eq!(said, [Yes, Wait(SECOND)]);
}

#[test]
fn a_hold_is_settled_by_the_limit_that_its_request_stated() {
    let mut scene = Scene::with(&[
        "kind = 'quota', period = 'day', limit = 3, overage = 'cap', from_request = true",
    ]);
    let stated = Stated {
        allowance: Some(10),
        window_ms: None,
    };
    let request = (scene.reserving(5, MINUTE)).with(|it| it.stated = [(0, stated)].into());
    let id = request.reserve.unwrap().id;
    assert_eq!(scene.ask(request), Yes);
    assert_eq!([11, 8].map(|it| scene.extend_to(id, it)), [false, true]);
    assert_eq!(scene.confirm_capped(id, 12), 2);
}

#[test]
fn a_scheduled_change_is_made_at_its_instant_with_or_without_traffic() {
    for has_traffic in [false, true] {
        let mut scene = Scene::new(PLANS);
        scene.set_account(trial_until(scene.now.plus(DAY)));
        assert_eq!(scene.restart().idle(DAY - 1).check(50), Yes);
        match has_traffic {
            true => assert_eq!(scene.wait(1).check(11), Never),
            false => assert_eq!(scene.wait(1).sweep(), 1),
        }
        let changed = Account {
            seats: 3,
            ..account()
        };
        assert_eq!(**scene.ledger.account("acme").unwrap(), changed);
        assert_eq!((scene.used("a"), scene.remaining()), (50, 0));
    }
    let mut scene = Scene::new(PLANS);
    scene.set_account(trial_until(scene.now));
    assert_eq!(scene.remaining(), 10);
}

#[test]
fn a_request_does_not_wait_for_its_change_behind_those_of_other_accounts() {
    let mut scene = Scene::new(PLANS);
    let account = trial_until(scene.now.plus(DAY));
    for number in 0..crate::ledger::apply::STEP {
        let command = Command::SetAccount {
            id: number.to_string().into(),
            account: Some(account.clone().into()),
            only_if: None,
        };
        scene.run(command).unwrap();
    }
    scene.set_account(trial_until(scene.now.plus(DAY + 1)));
    assert_eq!(scene.wait(DAY + 1).check(11), Never);
}

#[test]
fn a_trial_and_an_override_that_a_leap_has_ended_come_back_with_the_clocks() {
    let (mut scene, leap_ms) = (Scene::new(PLANS), 30 * DAY as i64);
    scene.set_account(trial_until(scene.now.plus(2 * DAY)));
    scene.set_override(&keys(&[("account", "acme")]), Some((70, DAY)));
    assert_eq!(scene.leap(leap_ms).remaining(), 10);
    assert_eq!(scene.restart().leap(-leap_ms).remaining(), 70);
    assert_eq!([(); 2].map(|()| scene.idle(DAY).remaining()), [100, 10]);
}

#[test]
fn each_limit_counts_its_own_amount_through_an_extend_and_a_confirm() {
    let limits = policy_of(&[
        "kind = 'quota', period = 'day', limit = 100, counts = 'input'",
        "kind = 'rate', window = '1h', limit = 100, algorithm = 'sliding', counts = 'output'",
    ]);
    let mut scene = Scene::new(&format!("{limits}[amounts]\ninput = {{}}\noutput = {{}}"));
    let amounts =
        |pairs: &[(&str, u64)]| Amounts::from_iter(pairs.iter().map(|it| (Arc::from(it.0), it.1)));
    let missing = scene.decide(scene.request(1)).err();
    assert!(matches!(missing, Some(Rejection::MissingAmount { .. })));
    let estimate = amounts(&[("input", 30), ("output", 1)]);
    let request = (scene.reserving(1, HOUR)).with(|part| part.amounts = estimate);
    let id = request.reserve.unwrap().id;
    assert_eq!(scene.ask(request), Yes);

    // More steps than a rate keeps apart, and then one that only the quota has room for.
    let steps = (2..=40).map(|output| (30, output, [30, output]));
    for (input, output, used) in steps.chain([(50, 101, [30, 40]), (20, 10, [20, 40])]) {
        let settlement = Settlement::Extend {
            ttl_ms: None,
            units: None,
            amounts: amounts(&[("input", input), ("output", output)]),
        };
        scene.wait(1).run(Command::Settle(id, settlement)).unwrap();
        assert_eq!([scene.used("a"), scene.used("b")], used);
    }
    let settlement = Settlement::Confirm {
        units: None,
        result: None,
        amounts: amounts(&[("output", 35)]),
    };
    scene.restart().settle(id, settlement).unwrap();
    assert_eq!([scene.used("a"), scene.used("b")], [20, 35]);
    scene.assert_journal_adds_up();
}
