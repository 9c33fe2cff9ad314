//! Quotas: periods, history, overage, refunds and top-ups.

use super::Said::{Never, Wait, Yes};
use super::*;

const MONTHLY: &str = "kind = 'quota', limit = 10, period = 'month', per = ['account']";

#[test]
fn a_month_ends_at_midnight_in_its_zone() {
    let mut scene = Scene::with(&[&format!("{MONTHLY}, time_zone = 'Asia/Tokyo'")]);
    assert_eq!(scene.at("2027-01-31T23:59:59+09:00").check(10), Yes);
    assert_eq!(scene.check(1), Wait(SECOND));
    assert_eq!(scene.wait(SECOND).check(10), Yes);
}

#[test]
fn units_count_in_the_period_of_the_reserve() {
    let mut scene = Scene::with(&[&format!("{MONTHLY}, overage = 'refuse'")]);
    let id = scene.at("2027-01-31T23:59:59Z").reserve(6);
    assert_eq!(scene.at("2027-02-01T00:00:01Z").check(9), Yes);
    assert_eq!(
        scene.confirm(id, 11),
        Err(Rejection::DoesNotFit("a".into()))
    );
    scene.confirm(id, 8).unwrap();
    let usage = scene.usage("a");
    assert_eq!(
        (
            usage.standing.level.used,
            usage.history[0].confirmed,
            usage.history[0].reserved
        ),
        (9, 8, 0)
    );
}

#[test]
fn zero_is_not_unlimited() {
    for kind in [
        "'quota', period = 'month'",
        "'rate', window = '1s'",
        "'rate', window = '1s', algorithm = 'token_bucket', burst = 5",
        "'concurrency'",
    ] {
        assert_eq!(
            Scene::with(&[&format!("limit = 0, kind = {kind}")]).check(1),
            Never,
            "{kind}"
        );
    }
}

#[test]
fn an_unlimited_quota_still_counts() {
    let mut scene = Scene::with(&["kind = 'quota', limit = 'unlimited', period = 'day'"]);
    assert_eq!((scene.check(7), scene.used("a")), (Yes, 7));
    let most = crate::policy::MAX_COUNT;
    let too_large = scene.decide(scene.request(most - 6)).err();
    assert_eq!(too_large, Some(Rejection::TooLarge("a".into())));
    assert_eq!((scene.check(most - 7), scene.used("a")), (Yes, most));
}

#[test]
fn forever_outlasts_a_year_and_a_restart() {
    let mut scene = Scene::with(&["kind = 'quota', limit = 3, period = 'forever'"]);
    assert_eq!([(); 4].map(|()| scene.check(1)), [Yes, Yes, Yes, Never]);
    scene.wait(366 * DAY).sweep();
    scene.ledger = reloaded(&scene.ledger);
    assert_eq!(scene.check(1), Never);
}

#[test]
fn a_refund_stops_at_zero() {
    let mut scene = Scene::with(&["kind = 'quota', limit = 2, period = 'forever'"]);
    assert_eq!(scene.check(1), Yes);
    assert_eq!(
        scene.adjust(Adjustment::Refund { units: 5, at: None }),
        Ok(1)
    );
    assert_eq!((scene.used("a"), scene.ledger.records().total()), (0, 0));
    assert_eq!([(); 3].map(|()| scene.check(1)), [Yes, Yes, Never]);
}

#[test]
fn a_refund_can_go_to_a_closed_period() {
    let mut scene = Scene::with(&[MONTHLY]);
    let january = Some(scene.now);
    assert_eq!((scene.check(8), scene.wait(31 * DAY).check(5)), (Yes, Yes));
    assert_eq!(
        scene.adjust(Adjustment::Refund {
            units: 3,
            at: january
        }),
        Ok(3)
    );
    assert_eq!(
        (scene.used("a"), scene.usage("a").history[0].confirmed),
        (5, 5)
    );
    let at = Some(scene.now.plus(1));
    assert_eq!(
        scene.adjust(Adjustment::Refund { units: 3, at }),
        Err(Rejection::FutureTime)
    );
}

#[test]
fn a_top_up_lasts_one_period() {
    let mut scene = Scene::with(&[MONTHLY]);
    scene.adjust(Adjustment::TopUp { units: 5 }).unwrap();
    assert_eq!(scene.admitted(20), 15);
    assert_eq!(scene.wait(31 * DAY).admitted(20), 10);
    assert_eq!(scene.usage("a").history[0].last_limit, Some(15));
}

#[test]
fn overage_is_recorded_in_full() {
    let mut scene = Scene::with(&[&format!("{MONTHLY}, overage = 'record'")]);
    assert_eq!(scene.check(8), Yes);
    let id = scene.reserve(1);
    assert_eq!(scene.confirm(id, 5), Ok((State::Confirmed, 5)));
    assert_eq!(scene.used("a"), 13);
    assert!(matches!(scene.try_reserve(1), Wait(_)));
}

#[test]
fn overage_is_recorded_once_up_to_an_hour_after_expiry() {
    for on_expiry in ["release", "confirm"] {
        let policy = policy_of(&[MONTHLY]);
        let mut scene = Scene::new(&format!("{policy}on_expiry = '{on_expiry}'"));
        let (id, too_late) = (scene.reserve(2), scene.reserve(0));
        scene.wait(MINUTE).sweep();
        scene.wait(55 * MINUTE);
        for _ in 0..2 {
            assert_eq!(
                scene.wait(150 * SECOND).confirm(id, 25),
                Ok((State::Confirmed, 25))
            );
        }
        assert_eq!(
            scene.wait(1).confirm(too_late, 25),
            Err(Rejection::UnknownReservation)
        );
        assert_eq!(scene.used("a"), 25);
    }
}

#[test]
fn history_reaches_back_62_days_or_as_far_as_the_policy_says_and_then_goes() {
    // A day may have 25 hours, and an account's zone may be 26 ahead of the quota's.
    for (field, days, kept_hours) in [
        ("", 62, 62 * 24 + 26),
        (", history = 3", 3, 3 * 25 + 26),
        (", history = 90", 90, 90 * 25 + 26),
    ] {
        let mut scene = Scene::with(&[&format!(
            "kind = 'quota', limit = 100, period = 'day'{field}"
        )]);
        for day in 1..=100 {
            assert_eq!(scene.wait(DAY).check(day), Yes);
        }
        scene.wait(DAY).sweep();
        let usage = scene.usage("a");
        assert!(
            usage
                .history
                .iter()
                .map(|period| period.used())
                .eq((101 - days..=100).rev()),
            "{field}"
        );
        assert_eq!(usage.history_from, Some(scene.now.minus(days * DAY)));
        scene.wait((days - 1) * DAY).sweep();
        assert_eq!(scene.usage("a").history[0].used(), 100);
        scene.wait(kept_hours * HOUR - (days - 1) * DAY - 1).sweep();
        assert_eq!(scene.ledger.records().total(), 1, "{field}");
        scene.wait(1).sweep();
        assert_eq!(scene.ledger.records().total(), 0);
    }
}

#[test]
fn history_says_where_format_1_cut_it_and_is_whole_from_there() {
    let mut scene = Scene::in_format(
        Format::ONE,
        &policy_of(&["kind = 'quota', limit = 9, period = 'day'"]),
    );
    for _ in 0..30 {
        scene.wait(DAY).check(1);
    }
    let whole_from = scene.now.minus(13 * DAY);
    scene.format = Format::TWO;
    scene.check(1);
    scene.wait(40 * DAY).sweep();
    let usage = scene.usage("a");
    assert_eq!(
        (usage.history.len(), usage.history_from),
        (14, Some(whole_from))
    );
}

#[test]
fn in_format_1_a_new_billing_day_only_ever_lengthened_the_open_period() {
    for per in ["['account']", "['user', 'account']"] {
        let limit = format!("kind = 'quota', limit = 10, period = 'month', per = {per}");
        let mut scene = Scene::in_format(Format::ONE, &policy_of(&[&limit]));
        let request = scene
            .request(10)
            .with(|part| part.keys = keys(&[("account", "acme"), ("user", "u")]));
        let assert_ends = |scene: &mut Scene, end| {
            assert_eq!(scene.ask(request.clone()), Wait(time(end).since(scene.now)))
        };
        assert_eq!(scene.ask(request.clone()), Yes);

        scene.set_account(Account {
            billing_day: Some(15),
            ..account()
        });
        assert_ends(&mut scene, "2027-02-15T00:00:00Z");
        scene.set_account(Account {
            billing_day: Some(15),
            time_zone: Some("Asia/Tokyo".to_owned()),
            ..account()
        });
        assert_ends(&mut scene, "2027-03-15T00:00:00+09:00");
        assert_eq!(
            scene.at("2027-03-15T00:00:00+09:00").ask(request.clone()),
            Yes
        );
        assert_ends(&mut scene, "2027-04-15T00:00:00+09:00");
    }
}
