//! Fixed and sliding windows, buckets, delay, shadow, sizes and keys.

use super::Said::{Delayed, Never, Wait, Yes};
use super::*;

#[test]
fn an_admission_does_not_move_the_windows_end() {
    let mut scene = Scene::with(&["kind = 'rate', limit = 3, window = '60s'"]);
    for _ in 0..4 {
        assert_eq!(scene.check(1), Yes);
        scene.wait(59 * SECOND);
    }
}

#[test]
fn limits_with_equal_fields_count_apart() {
    let fields = "{ kind = 'rate', limit = 3, window = '60s' }";
    let mut scene = Scene::new(&format!(
        "limits = {{ a = {fields}, b = {fields} }}\noperations = {{ op.limits = ['a'], other.limits = ['b'] }}"
    ));
    assert_eq!(scene.admitted(4), 3);
    let other = scene
        .request(1)
        .with(|part| part.operation = "other".into());
    assert_eq!(
        [(); 4].map(|()| scene.ask(other.clone())),
        [Yes, Yes, Yes, Wait(MINUTE)]
    );
}

#[test]
fn a_refusal_waits_for_what_is_left_of_the_window() {
    let mut scene = Scene::with(&["kind = 'rate', limit = 2, window = '60s'"]);
    assert_eq!(scene.admitted(2), 2);
    assert_eq!(scene.wait(20 * SECOND).check(1), Wait(40 * SECOND));
    let level = scene.level("a");
    assert_eq!(
        (level.remaining, level.reset_at),
        (Some(0), Some(scene.now.plus(40 * SECOND)))
    );
}

#[test]
fn a_window_of_thirty_days_holds() {
    let mut scene = Scene::with(&["kind = 'rate', limit = 2, window = '720h'"]);
    assert_eq!(scene.admitted(2), 2);
    assert_eq!(scene.wait(SECOND).check(1), Wait(30 * DAY - SECOND));
    assert_eq!(scene.wait(29 * DAY - SECOND).check(1), Wait(DAY));
    assert_eq!(scene.wait(2 * DAY).check(1), Yes);
}

#[test]
fn an_aligned_window_ends_on_the_clock() {
    let mut scene = Scene::with(&["kind = 'rate', limit = 1, window = '1m', align = true"]);
    assert_eq!(scene.at("2027-01-10T08:00:45Z").check(1), Yes);
    assert_eq!(scene.check(1), Wait(15 * SECOND));
}

#[test]
fn a_sliding_window_counts_each_check_of_one_millisecond() {
    let mut scene =
        Scene::with(&["kind = 'rate', algorithm = 'sliding', limit = 5, window = '10s'"]);
    assert_eq!(scene.admitted(8), 5);
}

#[test]
fn a_bucket_loses_no_part_of_a_token() {
    let mut scene = Scene::with(&[
        "kind = 'rate', algorithm = 'token_bucket', limit = 10, window = '30s', burst = 10",
    ]);
    assert_eq!(scene.admitted(11), 10);
    assert_eq!(
        (1..=31)
            .map(|_| scene.wait(SECOND).admitted(1))
            .sum::<usize>(),
        10
    );
}

#[test]
fn a_buckets_refill_does_not_overflow() {
    for limit in [1_000_000_000, crate::policy::MAX_COUNT] {
        let fields = format!(
            "kind = 'rate', algorithm = 'token_bucket', limit = {limit}, window = '1s', counts = 'units'"
        );
        let mut scene = Scene::with(&[&fields]);
        assert_eq!(scene.check(1), Yes);
        assert_eq!(scene.wait(400 * DAY).check(limit), Yes);
        assert_eq!(scene.check(limit), Wait(SECOND));
    }
}

#[test]
fn a_bucket_does_not_return_tokens_that_refill_has_replaced() {
    let mut scene = Scene::with(&[
        "kind = 'rate', algorithm = 'token_bucket', limit = 10, window = '10s', counts = 'units'",
    ]);
    let (first, second) = (scene.reserve(5), scene.reserve(5));
    scene.confirm(first, 0).unwrap();
    assert_eq!(scene.wait(5 * SECOND).check(10), Yes);
    scene.confirm(second, 0).unwrap();
    assert_eq!(scene.check(1), Wait(SECOND));
}

#[test]
fn a_confirm_corrects_the_window_that_it_was_counted_in() {
    for algorithm in ["fixed", "sliding", "token_bucket"] {
        let fields = format!(
            "kind = 'rate', algorithm = '{algorithm}', limit = 100, window = '10s', counts = 'units'"
        );
        let mut scene = Scene::with(&[&fields]);
        let [fewer, more, released, nothing] = [30, 10, 20, 0].map(|cost| scene.reserve(cost));
        scene.confirm(fewer, 5).unwrap();
        scene.confirm(more, 40).unwrap();
        scene.release(released).unwrap();
        assert_eq!(scene.used("a"), 45, "{algorithm}");
        scene.confirm(nothing, 45).unwrap();

        let late = scene.reserve(10);
        assert_eq!(scene.wait(10 * SECOND).check(100), Yes, "{algorithm}");
        scene.confirm(late, 0).unwrap();
        assert_eq!(scene.used("a"), 100, "{algorithm}");
    }
}

#[test]
fn a_delay_books_the_first_window_with_room() {
    let mut scene = Scene::with(&[
        "kind = 'rate', limit = 10, window = '1m', counts = 'units', on_exceed = 'delay', max_delay = '2m'",
    ]);
    let said = [7, 7, 3, 7, 3, 7, 11].map(|cost| scene.check(cost));
    assert_eq!(
        said,
        [
            Yes,
            Delayed(MINUTE),
            Yes,
            Delayed(2 * MINUTE),
            Delayed(MINUTE),
            Wait(MINUTE),
            Never
        ]
    );
    assert_eq!(scene.wait(MINUTE).check(7), Delayed(2 * MINUTE));
    assert_eq!(scene.used("a"), 10);
}

#[test]
fn two_delays_agree_on_one_start() {
    let mut scene = Scene::with(&[
        "kind = 'rate', limit = 1, window = '10s', on_exceed = 'delay'",
        "kind = 'rate', limit = 2, window = '60s', on_exceed = 'delay'",
    ]);
    let said = [(); 5].map(|()| scene.check(1));
    assert_eq!(
        said,
        [
            Yes,
            Delayed(10 * SECOND),
            Delayed(MINUTE),
            Delayed(70 * SECOND),
            Delayed(2 * MINUTE)
        ]
    );
}

#[test]
fn a_ttl_starts_after_the_delay() {
    let mut scene = Scene::with(&["kind = 'rate', limit = 1, window = '1h', on_exceed = 'delay'"]);
    assert_eq!(scene.check(1), Yes);
    let id = scene.reserve_for(1, SECOND);
    assert_eq!(
        scene.wait(60 * MINUTE + 999).confirm(id, 1),
        Ok((State::Confirmed, 1))
    );
}

#[test]
fn a_refusal_spends_nothing_and_names_the_longest_wait() {
    let mut scene = Scene::with(&[
        "kind = 'rate', limit = 1, window = '10s'",
        "kind = 'rate', limit = 1, window = '60s'",
        "kind = 'quota', limit = 5, period = 'day'",
    ]);
    assert_eq!(scene.check(6), Never);
    assert_eq!(scene.ledger.records().total(), 0);
    assert_eq!(scene.check(1), Yes);
    assert_eq!(scene.check(1), Wait(MINUTE));
    assert_eq!(scene.wait(20 * SECOND).check(1), Wait(40 * SECOND));
    assert_eq!(["a", "b", "c"].map(|limit| scene.used(limit)), [0, 1, 1]);
}

#[test]
fn a_dry_run_answers_the_same_and_spends_nothing() {
    let mut scene = Scene::with(&[
        "kind = 'rate', limit = 2, window = '10s'",
        "kind = 'quota', limit = 5, period = 'day'",
    ]);
    for _ in 0..3 {
        let before = scene.ledger.records();
        let dry = scene
            .decide(scene.request(2).with(|part| part.dry_run = true))
            .unwrap();
        assert_eq!(scene.ledger.records(), before);
        let real = scene.decide(scene.request(2)).unwrap();
        assert_eq!((dry.verdict, dry.standings), (real.verdict, real.standings));
    }
}

#[test]
fn a_shadow_limit_reports_and_never_refuses() {
    let mut scene = Scene::with(&["kind = 'rate', limit = 2, window = '10s', shadow = true"]);
    let reported = [(); 4].map(|()| scene.decide(scene.request(1)).unwrap());
    assert!(
        reported
            .iter()
            .all(|decision| matches!(decision.verdict, Verdict::Admitted(_)))
    );
    assert_eq!(
        reported.map(|decision| decision.standings[0].would_refuse),
        [false, false, true, true]
    );
    assert_eq!(scene.used("a"), 4);
}

#[test]
fn a_size_is_capped_and_must_be_given() {
    let mut scene = Scene::with(&["kind = 'size', limit = '1KiB'"]);
    let said =
        [0, 1024, 1025].map(|size| scene.ask(scene.request(1).with(|part| part.size = Some(size))));
    assert_eq!(said, [Yes, Yes, Never]);
    assert_eq!(
        scene.decide(scene.request(1)).unwrap_err(),
        Rejection::MissingSize("a".into())
    );
}

#[test]
fn requests_without_a_key_never_share_a_counter() {
    let fields = "kind = 'rate', limit = 1, window = '60s', per = ['user']";
    let mut scene = Scene::with(&[fields]);
    for _ in 0..2 {
        let missing = Rejection::MissingKey {
            key: "user".to_owned(),
            limit: "a".into(),
        };
        assert_eq!(scene.decide(scene.request(1)).unwrap_err(), missing);
    }
    assert_eq!(
        Scene::with(&[&format!("{fields}, optional = true")]).admitted(2),
        2
    );
}

#[test]
fn key_values_cannot_be_cut_another_way_to_meet() {
    let mut scene = Scene::with(&["kind = 'rate', limit = 1, window = '60s', per = ['x', 'y']"]);
    for (x, y) in [
        ("a:b", "c"),
        ("a", "b:c"),
        ("a\u{1}", "b"),
        ("a", "\u{1}b"),
        ("", "ab"),
        ("ab", ""),
    ] {
        assert_eq!(
            scene.ask(
                scene
                    .request(1)
                    .with(|part| part.keys = keys(&[("x", x), ("y", y)]))
            ),
            Yes
        );
    }
}
