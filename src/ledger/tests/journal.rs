//! What a month is closed by: the journal's manifest, what its charges say, and the export.

use super::*;

const DAILY: &str = "kind = 'quota', limit = 'unlimited', period = 'day', per = ['account']";

fn journalled(settings: &str) -> String {
    format!("{}[journal]\n{settings}", policy_of(&[DAILY]))
}

/// Its segments follow each other, and have what was written to them.
fn assert_whole(scene: &Scene) {
    let manifest = scene.ledger.journal();
    let mut last = manifest.dropped();
    for segment in &manifest.segments {
        let own = (scene.appended.iter()).filter(|it| it.segment == segment.first);
        let length = own.fold(0, |offset, it| {
            assert_eq!(it.offset, offset);
            offset + it.bytes.len() as u64
        });
        assert_eq!((segment.first, segment.bytes), (last + 1, length));
        last = segment.last;
    }
    let bytes: u64 = manifest.segments.iter().map(|it| it.bytes).sum();
    assert_eq!((manifest.charges, manifest.bytes), (last, bytes));
}

/// The field for which an export of the range is refused.
fn refused_field(scene: &Scene, range: [Option<Time>; 2]) -> Option<&'static str> {
    let range = range.map(|it| it.map(Bound::Instant));
    match scene.ledger.export("a", range, scene.now).err()? {
        Rejection::BehindHistory { field, .. } => Some(field),
        other => panic!("{other}"),
    }
}

#[test]
fn a_charge_is_kept_for_keep_and_goes_a_fortieth_of_that_later_at_most() {
    let mut scene = Scene::new(&journalled("keep = '40h'"));
    for count in 1..=400_u64 {
        scene.idle(15 * MINUTE).check(1);
        let kept = count - scene.ledger.journal().dropped();
        assert!((count.min(160)..=164).contains(&kept), "{kept} of {count}");
    }
    assert_whole(scene.restart());
    let last = scene.now;
    assert!(scene.idle(40 * HOUR - 1).ledger.journal().bytes > 0);
    let manifest = scene.idle(1).ledger.journal();
    assert_eq!(
        (manifest.bytes, manifest.dropped(), manifest.dropped_until),
        (0, 400, Some(last))
    );
    scene.check(1);
    assert_whole(&scene);
}

#[test]
fn past_max_bytes_only_the_oldest_segments_go() {
    let mut scene = Scene::new(&journalled("max_bytes = 32_000"));
    for _ in 0..1500 {
        scene.wait(1).check(1);
        let manifest = scene.ledger.journal();
        let least = if manifest.dropped() > 0 { 30_000 } else { 0 };
        assert!((least..=32_000).contains(&manifest.bytes));
    }
    assert_whole(scene.restart());
    let manifest = scene.ledger.journal();
    let last_dropped = &scene.charges()[manifest.dropped() as usize - 1];
    assert_eq!(manifest.dropped_until, Some(last_dropped.at));
}

#[test]
fn the_manifest_knows_until_when_charges_were_not_written() {
    let mut scene = Scene::in_format(Format::ONE, &policy_of(&[DAILY]));
    scene.wait(DAY).check(1);
    let (upgraded_at, lacks) = (scene.now, |it: &Scene| it.ledger.journal().dropped_until);
    scene.format = Format::TWO;
    scene.wait(DAY).check(2);
    assert_eq!(lacks(&scene), Some(upgraded_at));
    let (text, force) = (journalled("enabled = false").into(), false);
    scene.run(Command::SetPolicy { text, force }).unwrap();
    scene.wait(DAY).check(3);
    assert_eq!((lacks(&scene), scene.charges().len()), (Some(scene.now), 1));
}

#[test]
fn a_leap_that_is_undone_drops_no_charge_and_keeps_none_for_longer() {
    let (mut scene, leap_ms) = (Scene::with(&[DAILY]), 365 * DAY as i64);
    scene.check(1);
    scene.leap(leap_ms).check(2);
    let undone_at = scene.leap(-leap_ms).now;
    assert_eq!(scene.ledger.journal().dropped(), 0);
    let manifest = scene.idle(40 * DAY).ledger.journal();
    assert_eq!(
        (manifest.bytes, manifest.dropped_until),
        (0, Some(undone_at))
    );
}

#[test]
fn a_restored_cluster_continues_the_journal_only_as_far_as_its_backup() {
    let mut scene = Scene::with(&[DAILY]);
    scene.admitted(2);
    let mut manifest = scene.ledger.journal().clone();
    manifest.enter(7);
    manifest.charges = 4;
    assert_eq!([2, 3].map(|it| manifest.cluster_of(it)), [1, 7]);
    let cursors = [(1, 2), (7, 4), (1, 3), (7, 5), (8, 1)];
    assert_eq!(
        cursors.map(|(cluster, number)| manifest.continues(cluster, number)),
        [true, true, false, false, false]
    );
}

#[test]
fn a_refund_is_journalled_under_the_account_of_its_counter() {
    let mut scene = Scene::with(&[&DAILY.replace("account", "team")]);
    let both = keys(&[("account", "acme"), ("team", "red")]);
    scene.ask(scene.request(5).with(|part| part.keys = both.clone()));
    let reset = Command::Adjust {
        limit: "a".to_owned(),
        keys: keys(&[("team", "red")]),
        adjustment: Adjustment::Reset,
        idempotency: None,
        reference: None,
    };
    scene.run(reset).unwrap();
    let charge = scene.charges().remove(1);
    assert_eq!((charge.keys, charge.quotas[0].1), (both, -5));
}

#[test]
fn a_credential_is_left_out_of_a_charge_once_the_policy_would_show_it() {
    let limits = policy_of(&[&DAILY.replace("account", "key")]);
    let mut scene = Scene::new(&format!("{limits}[keys]\nkey.header = 'authorization'"));
    let both = keys(&[("account", "acme"), ("key", "sk-1")]);
    scene.ask(scene.request(5).with(|part| part.keys = both.clone()));
    let charge = scene.charges().remove(0);
    assert_eq!(charge.keys_under(scene.ledger.policy()), both);
    scene.set_policy(&[DAILY], true).unwrap();
    let shown = charge.keys_under(scene.ledger.policy());
    assert_eq!(shown, keys(&[("account", "acme")]));
}

#[test]
fn a_longer_history_does_not_pass_for_whole_where_the_shorter_one_let_periods_go() {
    let [short, long] = [7, 90].map(|days| format!("{DAILY}, history = {days}"));
    for (days, field) in [(5, None), (30, Some("from"))] {
        let mut scene = Scene::with(&[&short]);
        for _ in 0..days {
            scene.idle(DAY).check(1);
        }
        scene.set_policy(&[&long], false).unwrap();
        let [kept, earlier] = [7, 60].map(|days| Some(scene.now.minus(days * DAY)));
        scene.idle(20 * DAY).restart();
        assert_eq!(refused_field(&scene, [kept, None]), None);
        assert_eq!(refused_field(&scene, [earlier, None]), field);
        assert_eq!(
            refused_field(&scene, [None, earlier]),
            field.and(Some("to"))
        );
        assert_eq!(scene.record(1, earlier.unwrap()).is_err(), field.is_some());
    }
}

#[test]
fn a_period_is_exported_as_not_final_while_an_expired_hold_can_charge_it() {
    for earlier_days in 0..2 {
        let mut scene = Scene::with(&[DAILY]);
        scene.check(earlier_days);
        let id = scene.idle(2 * DAY - 2 * MINUTE).reserve(5);
        let last = |scene: &Scene| {
            let row = scene.rows().pop().unwrap();
            (row.period.end, row.period.confirmed, row.is_final)
        };
        let end = scene.idle(2 * MINUTE).now;
        assert_eq!(last(&scene), (end, 0, false));
        scene.confirm(id, 4).unwrap();
        assert_eq!(last(&scene), (end, 4, true));
    }
}
