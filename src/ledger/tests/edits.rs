//! An edit takes effect on what is open, and undoing it restores what was.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::Said::{Wait, Yes};
use super::*;
use crate::policy::Allowance;

fn quota(period: &str) -> String {
    format!("kind = 'quota', limit = 100, period = '{period}', per = ['account']")
}

fn billed(zone: Option<&str>, billing_day: Option<i8>) -> Account {
    Account {
        time_zone: zone.map(str::to_owned),
        billing_day,
        ..account()
    }
}

impl Scene {
    #[track_caller]
    fn edit(&mut self, limit: &str) -> &mut Scene {
        self.set_policy(&[limit], false).unwrap();
        self
    }

    #[track_caller]
    fn assert_period(&self, used: u64, end: &str) {
        let level = self.level("a");
        assert_eq!(
            (level.used, level.reset_at.map(Time::timestamp)),
            (used, end.parse().ok())
        );
    }
}

#[test]
fn a_shorter_window_ends_sooner_and_undoing_it_brings_the_use_back() {
    for algorithm in ["align = false", "align = true", "algorithm = 'sliding'"] {
        let rate = |limit, window| {
            format!("kind = 'rate', limit = {limit}, window = '{window}', {algorithm}")
        };
        let mut scene = Scene::with(&[&rate(100, "1h")]);
        assert_eq!(scene.admitted(60), 60);
        assert_eq!(
            scene.edit(&rate(10, "1s")).check(1),
            Wait(SECOND),
            "{algorithm}"
        );
        for _ in 0..3 {
            scene.wait(2 * SECOND).sweep();
            assert_eq!(scene.restart().admitted(11), 10, "{algorithm}");
        }
        scene.wait(MINUTE).sweep();
        scene
            .edit(&rate(100, "1h"))
            .assert_period(90, "2027-01-10T01:00:00Z");
    }
}

#[test]
fn a_longer_window_keeps_what_is_open_and_revives_nothing() {
    for algorithm in ["align = false", "align = true", "algorithm = 'sliding'"] {
        let rate = |window| format!("kind = 'rate', limit = 10, window = '{window}', {algorithm}");
        for (wait_ms, used) in [(999, 10), (1000, 0)] {
            let mut scene = Scene::with(&[&rate("1s")]);
            scene.admitted(10);
            scene.wait(wait_ms).edit(&rate("1h")).wait(MINUTE).sweep();
            assert_eq!(scene.used("a"), used, "{algorithm}");
            scene.wait(HOUR).sweep();
            assert_eq!(scene.ledger.records().total(), 0, "{algorithm}");
        }
    }
}

#[test]
fn a_bucket_and_a_lock_follow_their_new_times() {
    let bucket = |window| {
        format!("kind = 'rate', limit = 10, window = '{window}', algorithm = 'token_bucket'")
    };
    let mut scene = Scene::with(&[&bucket("1s")]);
    scene.admitted(10);
    scene.edit(&bucket("1h")).wait(MINUTE).sweep();
    assert_eq!(scene.check(1), Wait(5 * MINUTE));

    let lockout = |lock| format!("kind = 'lockout', limit = 1, lock = '{lock}'");
    let mut scene = Scene::with(&[&lockout("24h")]);
    let id = scene.reserve(1);
    scene.release(id).unwrap();
    assert_eq!(
        scene.wait(MINUTE).edit(&lockout("15m")).try_reserve(1),
        Wait(14 * MINUTE)
    );
    assert_eq!(
        scene.edit(&lockout("24h")).try_reserve(1),
        Wait(DAY - MINUTE)
    );
}

#[test]
fn a_release_finds_its_units_in_a_window_that_was_made_longer() {
    for algorithm in ["fixed", "sliding"] {
        let rate = |window| {
            format!(
                "kind = 'rate', limit = 10, window = '{window}', counts = 'units', algorithm = '{algorithm}'"
            )
        };
        let mut scene = Scene::with(&[&rate("1s")]);
        let (id, _) = (scene.reserve(4), scene.check(3));
        scene
            .edit(&rate("1h"))
            .wait(9 * SECOND)
            .release(id)
            .unwrap();
        assert_eq!(scene.used("a"), 3, "{algorithm}");
    }
}

#[test]
fn a_quota_by_way_of_any_other_period_resets_at_the_months_end() {
    for (period, end) in [
        ("day", "2027-03-21T00:00:00Z"),
        ("week", "2027-03-22T00:00:00Z"),
        ("year", "2028-01-01T00:00:00Z"),
        ("forever", ""),
    ] {
        let mut scene = Scene::with(&[&quota("month")]);
        scene.check(7);
        scene.at("2027-03-20T12:00:00Z").check(60);
        let id = scene.reserve_for(9, 9 * DAY);
        scene.edit(&quota(period)).assert_period(69, end);
        assert_eq!([scene.check(5), scene.wait(3 * DAY).check(5)], [Yes; 2]);
        scene.sweep();
        scene
            .restart()
            .edit(&quota("month"))
            .confirm(id, 1)
            .unwrap();
        scene.assert_period(71, "2027-04-01T00:00:00Z");
        scene.wait(40 * DAY).sweep();
        let history = scene.usage("a").history;
        assert_eq!(
            Vec::from_iter(history.iter().map(|period| period.confirmed)),
            [71, 7],
            "{period}"
        );
    }
}

#[test]
fn a_period_that_outgrew_its_month_ends_with_the_present_one() {
    let mut scene = Scene::with(&[&quota("month")]);
    scene.check(60);
    scene
        .edit(&quota("year"))
        .at("2027-06-10T00:00:00Z")
        .edit(&quota("month"));
    scene.set_account(billed(Some("Asia/Tokyo"), None));
    scene.assert_period(60, "2027-07-01T00:00:00+09:00");
}

#[test]
fn a_new_zone_or_day_ends_the_period_nearest_to_its_first_end() {
    for per in ["['account']", "['user', 'account']", "['user']"] {
        let mut scene = Scene::with(&[&quota("month").replace("['account']", per)]);
        let request = scene
            .request(100)
            .with(|part| part.keys = keys(&[("account", "acme"), ("user", "u")]));
        assert_eq!(scene.at("2027-12-20T00:00:00Z").ask(request.clone()), Yes);
        for (zone, day, end) in [
            (Some("Europe/Berlin"), None, "2028-01-01T00:00:00+01:00"),
            (None, Some(15), "2028-01-15T00:00:00Z"),
            (None, Some(25), "2027-12-25T00:00:00Z"),
            (Some("Asia/Tokyo"), Some(10), "2028-01-10T00:00:00+09:00"),
        ] {
            scene.set_account(billed(zone, day));
            let wait_ms = time(end).since(scene.now);
            assert_eq!(
                scene.restart().ask(request.clone()),
                Wait(wait_ms),
                "{per} {end}"
            );
        }
        assert_eq!(
            scene.at("2028-01-10T00:00:00+09:00").ask(request.clone()),
            Yes
        );
    }
}

#[test]
fn going_to_and_fro_between_billing_days_renews_a_quota_only_once() {
    for days in [[20, 1, 20, 1, 20], [20, 10, 25, 5, 21]] {
        let mut scene = Scene::with(&[&quota("month")]);
        scene.at("2027-12-30T00:00:00Z").check(100);
        let admitted = days.map(|day| {
            scene.wait(SECOND).set_account(billed(None, Some(day)));
            scene.wait(SECOND).check(100) == Yes
        });
        assert_eq!(admitted, [true, false, false, false, false], "{days:?}");
        scene.set_account(billed(None, None));
        scene.assert_period(200, "2028-01-01T00:00:00Z");
    }
}

#[test]
fn a_period_that_is_closed_at_once_passes_its_unused_top_up_on() {
    let mut scene = Scene::with(&[&quota("month")]);
    scene.at("2027-12-30T00:00:00Z");
    scene.adjust(Adjustment::TopUp { units: 500 }).unwrap();
    assert_eq!(scene.check(150), Yes);
    for (day, remaining) in [(20, 550), (1, 450), (20, 550)] {
        scene.wait(SECOND).set_account(billed(None, Some(day)));
        assert_eq!(scene.level("a").remaining, Some(remaining));
    }
}

#[test]
fn an_edit_never_reopens_a_period_that_has_run_its_course() {
    let mut scene = Scene::with(&[&quota("month")]);
    scene.check(100);
    scene
        .at("2027-02-05T00:00:00Z")
        .set_account(billed(None, Some(10)));
    scene.assert_period(0, "2027-02-10T00:00:00Z");
}

#[test]
fn a_policy_that_strands_accounts_or_changes_what_is_counted_takes_force() {
    let policy = |plan: &str, counts: &str| {
        let limit = format!("{}, counts = '{counts}'", quota("month"));
        format!("{}[plans.{plan}]\na = 500", policy_of(&[&limit]))
    };
    let mut scene = Scene::new(&policy("pro", "units"));
    let apply = |scene: &mut Scene, text: String, force| {
        scene
            .run(Command::SetPolicy {
                text: text.into(),
                force,
            })
            .err()
    };
    scene.set_account(Account {
        plan: Some("pro".to_owned()),
        overrides: [("a".to_owned(), Allowance::Unlimited.into())].into(),
        ..account()
    });
    let orphans = |named| Some(Rejection::WouldOrphan(vec![(named, 1)]));
    assert_eq!(
        apply(scene.restart(), policy("paid", "units"), false),
        orphans(Named::Plan("pro".into()))
    );
    let renamed = policy("pro", "units")
        .replace("a = ", "b = ")
        .replace("\"a\"", "'b'");
    assert_eq!(
        apply(&mut scene, renamed, false),
        orphans(Named::Limit("a".into()))
    );
    scene.check(5);
    let dropped = Some(Rejection::WouldDrop(vec![("a".into(), 1)]));
    assert_eq!(apply(&mut scene, policy("pro", "requests"), false), dropped);
    scene.set_account(account());
    assert_eq!(apply(&mut scene, policy("paid", "units"), false), None);
    assert_eq!(apply(&mut scene, policy("paid", "requests"), true), None);
    assert_eq!(scene.used("a"), 0);
}

#[test]
fn a_counter_that_names_no_account_is_shown_against_the_value_that_decided() {
    for kind in ["'quota', period = 'month'", "'rate', window = '1h'"] {
        let limit = format!("kind = {kind}, limit = 100, per = ['key']");
        let mut scene = Scene::new(&format!("{}[plans.pro]\na = 500", policy_of(&[&limit])));
        let plan = Some("pro".to_owned());
        scene.set_account(Account { plan, ..account() });
        scene.ask(
            scene
                .request(1)
                .with(|part| part.keys = keys(&[("account", "acme"), ("key", "k")])),
        );
        let (now, ledger) = (scene.now, &scene.restart().ledger);
        let usage = ledger.usage("a", &keys(&[("key", "k")]), now).unwrap();
        let shown = ledger.counters("a", now).unwrap().chain([usage]);
        assert_eq!(
            Vec::from_iter(shown.map(|it| it.standing.level.allowance)),
            [Some(500); 2]
        );
        scene.wait(999 * DAY).sweep();
        assert_eq!(scene.ledger.tables[0].owners.len(), 0);
    }
}

#[derive(Debug, Clone)]
enum Step {
    Wait(u64),
    Check(u64),
    Policy(&'static str, &'static str),
    Account(Option<&'static str>, Option<i8>),
}

const ZONES: [&str; 4] = [
    "UTC",
    "Europe/Berlin",
    "Pacific/Kiritimati",
    "America/Los_Angeles",
];

#[test]
fn a_period_that_was_left_for_good_does_not_spoil_a_later_undoing() {
    for first in ["forever", "year"] {
        for by_way_of in ["day", "year", "forever"] {
            let mut scene = Scene::with(&[&quota(first)]);
            scene.check(5);
            scene
                .edit(&quota("month"))
                .at("2027-02-10T00:00:00Z")
                .check(7);
            scene.at("2027-03-10T00:00:00Z").check(70);
            scene.edit(&quota(by_way_of)).wait(2 * DAY).check(1);
            scene.edit(&quota("month")).restart();
            scene.assert_period(71, "2027-04-01T00:00:00Z");
            let history = scene.usage("a").history;
            assert_eq!(
                Vec::from_iter(history.iter().map(|period| period.confirmed)),
                [7, 5]
            );
        }
    }
}

#[test]
fn an_edit_that_was_undone_leaves_nothing_for_later_ones() {
    let mut scene = Scene::with(&[&quota("month")]);
    scene.check(5);
    scene.edit(&quota("forever")).check(1);
    scene.edit(&quota("month")).check(1);
    scene.at("2027-06-10T00:00:00Z").check(20);
    assert_eq!(scene.edit(&quota("forever")).used("a"), 20);
    scene.edit(&quota("month")).check(1);
    scene.wait(999 * DAY).sweep();
    assert_eq!(scene.ledger.records().total(), 0);
}

#[test]
fn a_confirm_of_what_held_nothing_goes_by_the_present_calendar() {
    let mut scene = Scene::with(&[&quota("forever")]);
    let id = scene.reserve(10);
    scene.wait(2 * MINUTE).sweep();
    scene.edit(&quota("month")).confirm(id, 100).unwrap();
    scene.assert_period(100, "2027-02-01T00:00:00Z");
}

#[test]
fn a_release_frees_nothing_in_a_longer_window_that_never_held_it() {
    let rate = |window| {
        format!("kind = 'rate', limit = 100, counts = 'units', align = true, window = '{window}'")
    };
    let mut scene = Scene::with(&[&rate("1m")]);
    let id = scene.reserve_for(90, HOUR);
    assert_eq!(scene.wait(5 * MINUTE).check(100), Yes);
    scene.edit(&rate("1h")).release(id).unwrap();
    assert_eq!(scene.used("a"), 100);
}

fn any_policy() -> impl Strategy<Value = Step> {
    let period = select(&["day", "week", "month", "month", "year", "forever"][..]);
    (period, select(&ZONES[..])).prop_map(|(period, zone)| Step::Policy(period, zone))
}

fn any_account() -> impl Strategy<Value = Step> {
    let (zone, day) = (
        prop::option::of(select(&ZONES[..])),
        prop::option::of(1..=31_i8),
    );
    (zone, day).prop_map(|(zone, day)| Step::Account(zone, day))
}

impl Scene {
    fn take(&mut self, step: &Step) {
        match *step {
            Step::Wait(ms) => drop(self.wait(ms).sweep()),
            Step::Check(units) => assert_eq!(self.check(units), Yes),
            Step::Policy(period, zone) => {
                let zone = format!(", time_zone = '{zone}'");
                let zone = if period == "forever" { "" } else { &zone };
                self.edit(&(quota(period).replace("100", "9999") + zone));
            }
            Step::Account(zone, day) => self.set_account(billed(zone, day)),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn edits_that_end_where_they_began_leave_no_trace(
        past in prop::collection::vec((any_policy(), 0..60 * DAY), 0..3),
        start in (any_policy(), any_account(), 0..400 * DAY),
        steps in prop::collection::vec(prop_oneof![
            prop_oneof![Just(0), 0..HOUR, 0..9 * DAY].prop_map(Step::Wait),
            (1..50_u64).prop_map(Step::Check),
            any_policy(),
            any_account(),
        ], 1..16),
    ) {
        let [mut edited, mut plain] = [(); 2].map(|()| {
            let mut scene = Scene::with(&[&quota("month")]);
            for (policy, ms) in &past {
                scene.take(policy);
                scene.take(&Step::Check(3));
                scene.wait(*ms);
            }
            scene.take(&start.0);
            scene.take(&start.1);
            scene.wait(400 * DAY + start.2).sweep();
            scene
        });
        let end = plain.level("a").reset_at.unwrap_or(Time::NEVER);
        for step in steps.iter().chain([&start.0, &start.1]) {
            match *step {
                Step::Wait(ms) if plain.now.plus(ms) >= end => continue,
                Step::Wait(_) | Step::Check(_) => plain.take(step),
                Step::Policy(..) | Step::Account(..) => {}
            }
            edited.take(step);
        }
        prop_assert_eq!(edited.level("a"), plain.level("a"));
        prop_assert_eq!(edited.usage("a").history, plain.usage("a").history);
    }
}
