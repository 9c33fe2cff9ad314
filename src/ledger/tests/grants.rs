//! Grants, rollover and imports: the cases that billing systems get wrong.

use super::Said::{Never, Wait, Yes};
use super::*;
use crate::policy::{Allowance, MAX_COUNT};

const MONTHLY: &str = "kind = 'quota', limit = 10, period = 'month', per = ['account']";
const PREPAID: &str = "kind = 'quota', limit = 0, period = 'forever', per = ['account']";
const FEBRUARY: &str = "2027-02-01T00:00:00Z";
const JUST_BEFORE: &str = "2027-01-31T23:59:59Z";

fn monthly(more: &str) -> Scene {
    Scene::with(&[&format!("{MONTHLY}, {more}")])
}

fn confirming_on_expiry(limit: &str) -> Scene {
    Scene::new(&format!("{}on_expiry = 'confirm'", policy_of(&[limit])))
}

fn with_limit(units: u64) -> Account {
    Account {
        overrides: [("a".to_owned(), Allowance::Exactly(units).into())].into(),
        ..account()
    }
}

#[test]
fn an_expiry_takes_nothing_from_another_grant() {
    let mut scene = Scene::with(&[PREPAID]);
    scene.give("pack", 10, None);
    scene.give("trial", 10, Some(DAY));
    assert_eq!(scene.check(4), Yes);
    scene.idle(DAY);
    assert_eq!(scene.balance("trial"), [4, 0, 0]);
    assert_eq!(scene.balance("pack"), [0, 0, 10]);
    assert_eq!(scene.admitted(20), 10);
}

#[test]
fn a_grant_cannot_be_spent_from_the_millisecond_of_its_end() {
    let mut scene = Scene::with(&[PREPAID]);
    scene.give("trial", 10, Some(SECOND));
    let before = scene.wait(999).now;
    assert_eq!((scene.check(1), scene.wait(1).check(1)), (Yes, Never));
    assert_eq!(scene.wait(1).try_reserve(1), Never);
    scene.record(1, before).unwrap();
    assert_eq!(scene.balance("trial"), [1, 0, 0]);
}

#[test]
fn what_an_ended_grant_paid_for_never_falls_back_on_the_allowance() {
    for is_voided in [false, true] {
        let mut scene = Scene::with(&[MONTHLY]);
        scene.give("trial", 20, Some(DAY));
        assert_eq!(scene.check(15), Yes);
        match is_voided {
            true => scene.void("trial"),
            false => drop(scene.idle(DAY)),
        }
        assert_eq!((scene.used("a"), scene.admitted(20)), (15, 10));
    }
    let mut scene = Scene::with(&[&PREPAID.replace("= 0", "= 10")]);
    scene.give("trial", 20, Some(DAY));
    scene.check(15);
    assert_eq!(
        scene.idle(900 * DAY).ledger.grants(None, Time(0)).count(),
        0
    );
    assert_eq!(scene.restart().admitted(20), 10);
}

#[test]
fn a_grant_that_starts_later_hides_nothing() {
    let mut scene = Scene::with(&[MONTHLY]);
    let later = GrantTerms {
        priority: -1,
        starts_at: Some(scene.now.plus(DAY)),
        ..GrantTerms::of("later", 50)
    };
    scene.grant(later).unwrap();
    scene.give("pack", 5, None);
    assert_eq!((scene.admitted(20), scene.check(1)), (15, Wait(DAY)));
    assert_eq!(scene.wait(DAY).remaining(), 50);
}

#[test]
fn a_hold_outlives_its_grant() {
    let mut scene = Scene::with(&[MONTHLY]);
    scene.give("trial", 8, Some(SECOND));
    let id = scene.reserve(8);
    assert_eq!(scene.idle(SECOND).balance("trial"), [0, 8, 0]);
    scene.confirm(id, 5).unwrap();
    assert_eq!((scene.balance("trial"), scene.remaining()), ([5, 0, 0], 10));
}

#[test]
fn a_hold_outlives_its_period() {
    let mut scene = Scene::with(&[MONTHLY]);
    scene.give("pack", 10, None);
    let id = scene.at(JUST_BEFORE).reserve(16);
    assert_eq!(scene.at(FEBRUARY).remaining(), 14);
    scene.confirm(id, 12).unwrap();
    assert_eq!((scene.used("a"), scene.remaining()), (0, 18));
    let january = &scene.rows()[0];
    assert_eq!((january.period.confirmed, january.granted), (12, 2));
    scene.assert_journal_adds_up();
}

#[test]
fn a_confirm_of_0_is_0_and_not_the_estimate() {
    for wait_ms in [0, 2 * MINUTE] {
        let mut scene = confirming_on_expiry(MONTHLY);
        scene.give("pack", 10, None);
        let id = scene.reserve(15);
        scene.idle(wait_ms).confirm(id, 0).unwrap();
        assert_eq!((scene.used("a"), scene.balance("pack")), (0, [0, 0, 10]));
        let sum: i64 = scene.charges().iter().map(|it| it.quotas[0].1).sum();
        assert_eq!(sum, 0);
    }
}

#[test]
fn a_repeated_grant_adds_nothing_until_400_days_after_its_end() {
    let mut scene = Scene::with(&[PREPAID]);
    scene.give("pack", 10, Some(DAY));
    scene.idle(401 * DAY - 1).restart();
    assert_eq!(scene.grant(GrantTerms::of("pack", 10)), Ok(true));
    let other = scene.grant(GrantTerms::of("pack", 11));
    assert_eq!(
        (other, scene.remaining()),
        (Err(Rejection::GrantConflict), 0)
    );
    scene.idle(1).give("pack", 11, None);
    let too_large = scene.grant(GrantTerms::of("huge", MAX_COUNT - 10));
    assert_eq!(too_large, Err(Rejection::TooLarge("a".into())));
}

#[test]
fn another_limits_refusal_draws_on_no_grant() {
    let mut scene = Scene::with(&[PREPAID, MONTHLY]);
    scene.give("pack", 20, None);
    assert_eq!(
        (scene.check(11), scene.balance("pack")),
        (Never, [0, 0, 20])
    );
}

#[test]
fn a_first_grant_pays_an_overdraft_and_not_a_downgrade() {
    let mut scene = Scene::with(&[MONTHLY]);
    let id = scene.reserve(5);
    scene.record(8, scene.now).unwrap();
    scene.give("pack", 10, None);
    scene.confirm(id, 5).unwrap();
    assert_eq!(scene.balance("pack"), [3, 0, 7]);

    let mut scene = Scene::with(&[MONTHLY]);
    scene.check(10);
    scene.set_account(with_limit(2));
    scene.give("pack", 10, None);
    assert_eq!(scene.admitted(20), 10);
}

#[test]
fn a_debt_that_released_units_have_paid_stays_paid_when_their_grant_ends() {
    let mut scene = Scene::with(&[PREPAID]);
    scene.give("trial", 5, Some(SECOND));
    let id = scene.reserve(5);
    scene.record(3, scene.now).unwrap();
    scene.release(id).unwrap();
    scene.idle(SECOND).give("pack", 10, None);
    assert_eq!((scene.balance("trial"), scene.remaining()), ([3, 0, 0], 10));
}

#[test]
fn a_late_confirm_after_a_refund_neither_strands_a_grants_units_nor_passes_a_cap() {
    let mut scene = confirming_on_expiry(MONTHLY);
    let id = scene.reserve(6);
    scene.idle(MINUTE).refund(6, None);
    scene.give("trial", 6, Some(DAY));
    scene.check(6);
    scene.confirm(id, 0).unwrap();
    assert_eq!((scene.used("a"), scene.balance("trial")), (0, [0, 0, 6]));

    let mut scene = confirming_on_expiry(&format!("{MONTHLY}, overage = 'cap'"));
    let id = scene.reserve(6);
    scene.idle(MINUTE).refund(6, None);
    assert_eq!((scene.confirm_capped(id, 15), scene.used("a")), (5, 10));
}

#[test]
fn a_closed_period_keeps_its_limit_whatever_plan_has_come_since() {
    for limit in [1, 1000] {
        let mut scene = monthly("overage = 'cap'");
        let id = scene.at(JUST_BEFORE).reserve(1);
        scene.at(FEBRUARY).set_account(with_limit(limit));
        assert_eq!(scene.confirm_capped(id, 7), 0);
        assert_eq!(scene.record(7, time(JUST_BEFORE)), Ok(4));
    }
}

#[test]
fn what_has_rolled_over_and_been_spent_is_gone_from_its_own_period() {
    let mut scene = monthly("overage = 'cap', rollover = { periods = 1 }");
    let id = scene.at(JUST_BEFORE).reserve(1);
    assert_eq!(scene.at(FEBRUARY).check(6), Yes);
    assert_eq!([5, 4].map(|it| scene.extend_to(id, it)), [false, true]);
    assert_eq!(scene.record(9, time(JUST_BEFORE)), Ok(9));
    assert_eq!((scene.confirm_capped(id, 9), scene.remaining()), (5, 10));
}

#[test]
fn an_idle_period_rolls_over_by_its_own_limit() {
    let changes: [fn(&mut Scene); 2] = [
        |it| it.set_account(with_limit(1000)),
        |it| it.set_override(&keys(&[("account", "acme")]), Some((1000, DAY))),
    ];
    for change in changes {
        let mut scene = monthly("rollover = { periods = 1 }");
        scene.check(10);
        change(scene.at("2027-03-01T00:00:00Z"));
        assert_eq!(scene.remaining(), 1010);
    }
}

#[test]
fn a_rollover_outlasts_a_shorter_history() {
    let mut scene = monthly("history = 1, rollover = { max = 8, periods = 3 }");
    scene.check(7);
    assert_eq!(scene.idle(100 * DAY).remaining(), 3 + 8 + 8 + 10);
}

#[test]
fn an_edit_that_is_undone_takes_its_rollovers_back_and_leaves_grants_as_they_are() {
    let month = format!("{MONTHLY}, rollover = {{ periods = 1 }}");
    let day = month.replace("month", "day");
    let mut scene = Scene::with(&[&month]);
    scene.check(4);
    scene.give("pack", 5, None);
    scene.set_policy(&[&day], false).unwrap();
    assert_eq!(scene.idle(DAY).check(6 + 10 + 3), Yes);
    scene.set_policy(&[&month], false).unwrap();
    assert_eq!((scene.restart().used("a"), scene.remaining()), (23, 2));
    assert_eq!(scene.balance("pack"), [3, 0, 2]);
    scene.assert_journal_adds_up();

    // The next grant has the serial of the rollover that the hold drew on.
    let mut scene = Scene::with(&[&month]);
    scene.check(4);
    scene.set_policy(&[&day], false).unwrap();
    let id = scene.idle(DAY).reserve(5);
    scene.set_policy(&[&month], false).unwrap();
    scene.check(0);
    scene.give("pack", 5, None);
    scene.confirm(id, 5).unwrap();
    assert_eq!((scene.used("a"), scene.balance("pack")), (9, [0, 0, 5]));
}

#[test]
fn a_confirm_is_journalled_in_a_period_that_an_edit_has_cut_short() {
    let mut scene = Scene::with(&[MONTHLY]);
    let id = scene.wait(23 * HOUR).reserve_for(5, 2 * HOUR);
    let daily = MONTHLY.replace("month", "day");
    scene.set_policy(&[&daily], false).unwrap();
    scene.wait(HOUR).confirm(id, 5).unwrap();
    assert_eq!(scene.usage("a").history[0].confirmed, 5);
    scene.assert_journal_adds_up();
}

#[test]
fn grants_come_back_with_the_clocks_and_the_leaps_rollovers_go() {
    let limit = format!("{MONTHLY}, rollover = {{ periods = 1 }}");
    for leap_ms in [365 * DAY as i64, 50 * 365 * DAY as i64] {
        for mut scene in [Scene::with(&[&limit]), confirming_on_expiry(&limit)] {
            scene.check(4);
            scene.give("trial", 20, Some(5 * DAY));
            scene.check(3);
            let id = scene.reserve_for(5, HOUR);
            assert_eq!(scene.leap(leap_ms).remaining(), 20);
            assert_eq!(scene.check(12), Yes);
            scene.restart().leap(-leap_ms).restart();

            assert_eq!((scene.used("a"), scene.remaining()), (24, 12));
            assert_eq!(scene.balance("trial"), [3, 5, 12]);
            scene.confirm(id, 2).unwrap();
            assert_eq!(scene.balance("trial"), [5, 0, 15]);
            let sum: i64 = scene.charges().iter().map(|it| it.quotas[0].1).sum();
            assert_eq!((sum, scene.used("a")), (21, 21));
            let ledger = &scene.idle(999 * DAY).ledger;
            assert_eq!((ledger.size(), ledger.next_due()), (Size::ZERO, None));
        }
    }
}

#[test]
fn what_a_grant_paid_during_a_leap_stays_paid_and_is_kept_no_longer_for_it() {
    let (mut scene, leap_ms) = (Scene::with(&[MONTHLY]), 50 * 365 * DAY as i64);
    scene.leap(leap_ms).give("pack", 5, None);
    scene.check(15);
    scene.leap(-leap_ms);
    assert_eq!(
        (scene.balance("pack"), scene.rows()[0].granted),
        ([5, 0, 0], 5)
    );
    let ledger = &scene.idle(999 * DAY).ledger;
    assert_eq!((ledger.size(), ledger.next_due()), (Size::ZERO, None));
}

#[test]
fn an_import_replaces_the_last_one_of_its_period_and_draws_on_no_grant() {
    let mut scene = Scene::with(&[MONTHLY]);
    scene.check(2);
    scene.give("trial", 5, Some(DAY));
    scene.check(1);
    for (units, used) in [(6, 9), (6, 9), (30, 33), (0, 3), (4, 7)] {
        scene
            .restart()
            .adjust(Adjustment::Import { units })
            .unwrap();
        assert_eq!((scene.used("a"), scene.balance("trial")), (used, [1, 0, 4]));
    }
    let too_large = scene.adjust(Adjustment::Import { units: MAX_COUNT });
    assert_eq!(too_large, Err(Rejection::TooLarge("a".into())));
    scene.at(FEBRUARY).check(1);
    scene.adjust(Adjustment::Import { units: 2 }).unwrap();
    let confirmed = scene.rows().into_iter().map(|it| it.period.confirmed);
    assert_eq!(Vec::from_iter(confirmed), [7, 3]);
    scene.assert_journal_adds_up();
}

#[test]
fn an_import_replaces_one_that_a_new_zone_left_in_the_month_before() {
    let mut scene = Scene::with(&[MONTHLY]);
    scene.at("2027-01-31T23:00:00Z").check(1);
    scene.adjust(Adjustment::Import { units: 6 }).unwrap();
    scene.wait(MINUTE).set_account(Account {
        time_zone: Some("Asia/Tokyo".into()),
        ..account()
    });
    for _ in 0..2 {
        scene
            .wait(MINUTE)
            .adjust(Adjustment::Import { units: 6 })
            .unwrap();
        let confirmed = scene.rows().into_iter().map(|it| it.period.confirmed);
        assert_eq!(Vec::from_iter(confirmed), [1, 6]);
        scene.assert_journal_adds_up();
    }
}

#[test]
fn a_quota_in_shadow_refuses_no_record_and_stops_at_the_largest_count() {
    let shadow = format!("{MONTHLY}, shadow = true, history = 1");
    let mut scene = Scene::with(&[&shadow, MONTHLY]);
    scene.record(3, scene.now.minus(100 * DAY)).unwrap();
    assert_eq!(scene.usage("b").history[0].confirmed, 3);

    let mut scene = Scene::with(&[&shadow]);
    scene.give("pack", 5, None);
    let id = scene.reserve(1);
    assert_eq!([(); 2].map(|()| scene.check(MAX_COUNT)), [Yes; 2]);
    scene.record(MAX_COUNT, scene.now).unwrap();
    scene.confirm(id, MAX_COUNT).unwrap();
    assert_eq!(scene.used("a"), MAX_COUNT);
    scene.assert_journal_adds_up();
}

#[test]
fn a_counter_with_no_grants_is_no_larger_for_anothers() {
    let mut scene = monthly("rollover = { periods = 1 }");
    for other in ["before", "after"] {
        let before = scene.ledger.size();
        let request = scene.request(1);
        scene.ask(request.with(|part| part.keys = keys(&[("account", other)])));
        assert_eq!(scene.ledger.size() - before, Size::record(164));
        scene.give(other, 5, None);
    }
}
