//! Each algorithm and option of a limit, over three nodes.

use std::thread;
use std::time::Duration;

use jiff::civil::Weekday;
use jiff::{SignedDuration, ToSpan};
use serde_json::{Value, json};

use crate::common::{admitted, costing, instant, request, statuses, with};
use crate::support::cluster::Cluster;
use crate::support::in_parallel;

const LIMITS: &str = r#"
a = { kind = "rate", limit = 3, window = "60s", per = ["account"] }
b = { kind = "rate", limit = 3, window = "60s", per = ["account"] }
long = { kind = "rate", limit = 2, window = "720h", per = ["account"] }
aligned = { kind = "rate", limit = 2, window = "1h", align = true, per = ["account"] }
sliding = { kind = "rate", limit = 5, window = "10m", algorithm = "sliding", per = ["account"] }
bucket = { kind = "rate", limit = 10, window = "10h", algorithm = "token_bucket", burst = 4, counts = "units", per = ["account"] }
huge = { kind = "rate", limit = 1_000_000_000, window = "1s", algorithm = "token_bucket", burst = 1_000_000_000, per = ["account"] }
quick_fixed = { kind = "rate", limit = 2, window = "2s", per = ["account"] }
quick_sliding = { kind = "rate", limit = 2, window = "2s", algorithm = "sliding", per = ["account"] }
quick_bucket = { kind = "rate", limit = 1, window = "2s", algorithm = "token_bucket", burst = 2, per = ["account"] }
delayed = { kind = "rate", limit = 2, window = "1h", on_exceed = "delay", max_delay = "2h", per = ["account"] }
zero = { kind = "quota", limit = 0, period = "month", per = ["account"] }
calls = { kind = "quota", limit = 2, period = "month", counts = "requests", per = ["account"] }
owned = { kind = "quota", limit = 3, period = "forever", per = ["account"] }
day = { kind = "quota", limit = 1, period = "day", time_zone = "Asia/Tokyo", per = ["account"] }
week = { kind = "quota", limit = 1, period = "week", time_zone = "Asia/Tokyo", per = ["account"] }
year = { kind = "quota", limit = 1, period = "year", time_zone = "Asia/Tokyo", per = ["account"] }
shadow_rate = { kind = "rate", limit = 2, window = "60s", shadow = true, per = ["account"] }
shadow_quota = { kind = "quota", limit = 2, period = "month", shadow = true, per = ["account"] }
"#;

/// A cluster with an operation for each limit, under the limit's name.
fn start() -> Cluster {
    let names = LIMITS
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(name, _)| name);
    let operations: Vec<_> = names
        .map(|name| format!("{name} = {{ limits = [{name:?}] }}"))
        .collect();
    Cluster::start(
        3,
        &format!("[limits]{LIMITS}[operations]\n{}", operations.join("\n")),
    )
}

#[test]
fn limits_with_equal_fields_count_apart() {
    let cluster = start();
    for operation in ["a", "b"] {
        assert_eq!(
            statuses(&cluster, 4, &request(operation, "x")),
            [200, 200, 200, 429]
        );
    }
}

#[test]
fn a_window_ends_its_length_after_its_first_admission_or_on_the_clock() {
    let cluster = start();
    let first = cluster[0].check(&request("long", "x")).is(200);
    let end = instant(&first, "/decided_at") + 720.hours();
    for (turn, status) in [(1, 200), (2, 429)] {
        let answer = cluster[turn].check(&request("long", "x")).is(status);
        assert_eq!(instant(&answer, "/limits/0/reset_at"), end);
    }

    let aligned = cluster[0].check(&request("aligned", "x")).is(200);
    let hour = instant(&aligned, "/decided_at").as_second() / 3600;
    assert_eq!(
        instant(&aligned, "/limits/0/reset_at").as_millisecond(),
        (hour + 1) * 3_600_000
    );
}

#[test]
fn sliding_windows_and_buckets_admit_exactly_their_number_at_once() {
    let cluster = start();
    for (operation, room) in [("sliding", 5), ("bucket", 4), ("huge", 30)] {
        let answers = in_parallel(30, 30, |turn| cluster[turn].check(&request(operation, "x")));
        assert_eq!(admitted(&answers), room, "{operation}");
    }
    // A token comes each hour, and the bucket never holds five.
    let wait_ms = cluster[0]
        .check(&costing("bucket", "x", 3))
        .is(429)
        .number("/retry_after_ms");
    assert!(
        (3 * 3_600_000 - 30_000..=3 * 3_600_000).contains(&wait_ms),
        "{wait_ms}"
    );
    let never = cluster[1].check(&costing("bucket", "y", 5)).is(429);
    assert_eq!(never.body.get("retry_after_ms"), Some(&Value::Null));
}

#[test]
fn a_retry_at_the_advertised_time_is_admitted() {
    let cluster = start();
    in_parallel(3, 3, |turn| {
        let body = request(["quick_fixed", "quick_sliding", "quick_bucket"][turn], "x");
        assert_eq!(statuses(&cluster, 2, &body), [200, 200]);
        let refused = cluster[turn].check(&body).is(429);
        thread::sleep(Duration::from_millis(refused.number("/retry_after_ms")));
        cluster[turn].check(&body).is(200);
    });
}

#[test]
fn a_refusal_counts_down_to_the_windows_end() {
    let cluster = start();
    assert_eq!(statuses(&cluster, 3, &request("a", "x")), [200; 3]);
    thread::sleep(Duration::from_millis(1100));
    let refused = cluster[0].check(&request("a", "x")).is(429);
    let reset_s: u64 = refused.header("RateLimit-Reset").unwrap().parse().unwrap();
    assert!((50..=59).contains(&reset_s), "{refused:?}");
    assert_eq!(refused.header("RateLimit-Remaining"), Some("0"));
}

#[test]
fn delay_books_places_up_to_max_delay_and_the_ttl_starts_after_it() {
    let cluster = start();
    let body = request("delayed", "x");
    let answers: Vec<_> = (0..6)
        .map(|turn| cluster[turn].reserve(&body).is(200))
        .collect();
    let opened = instant(&answers[0], "/decided_at");
    for (place, answer) in (0..).zip(&answers).skip(2) {
        let delay = SignedDuration::from_millis(answer.number("/delay_ms") as i64);
        let start = instant(answer, "/decided_at") + delay;
        assert_eq!(start, opened + (place / 2).hours());
        assert_eq!(
            instant(answer, "/reservation/expires_at"),
            start + 60.seconds()
        );
    }
    cluster[0].reserve(&body).is(429);
}

#[test]
fn zero_and_forever_refuse_with_no_time_to_retry() {
    let cluster = start();
    assert_eq!(statuses(&cluster, 3, &request("owned", "x")), [200; 3]);
    cluster.crash_and_restart();
    for (operation, status) in [("zero", 429), ("owned", 403)] {
        let refused = cluster[0].check(&request(operation, "x")).is(status);
        assert_eq!(refused.body.get("retry_after_ms"), Some(&Value::Null));
        assert_eq!(refused.header("Retry-After"), None);
    }
}

#[test]
fn a_quota_may_count_requests_and_ends_by_the_calendar() {
    let cluster = start();
    assert_eq!(
        statuses(&cluster, 3, &costing("calls", "x", 50)),
        [200, 200, 429]
    );
    for period in ["day", "week", "year"] {
        let answer = cluster[0].check(&request(period, "x")).is(200);
        let today = instant(&answer, "/decided_at")
            .in_tz("Asia/Tokyo")
            .unwrap()
            .date();
        let end = match period {
            "day" => today.tomorrow(),
            "week" => today.nth_weekday(1, Weekday::Monday),
            _ => today.last_of_year().tomorrow(),
        };
        answer.has(json!({"limits": [{"reset_at": format!("{}T00:00:00+09:00", end.unwrap())}]}));
    }
}

#[test]
fn a_shadow_limit_counts_and_reports_but_never_refuses() {
    let cluster = start();
    for operation in ["shadow_rate", "shadow_quota"] {
        for (used, would_refuse) in (1..).zip([None, None, Some(true), Some(true)]) {
            let answer = cluster[0].check(&request(operation, "x")).is(200);
            assert_eq!(answer.header("Retry-After"), None);
            answer.has(
                json!({"limits": [{"used": used, "shadow": true, "would_refuse": would_refuse}]}),
            );
        }
    }
}

#[test]
fn a_dry_run_answers_the_same_and_spends_nothing() {
    let cluster = start();
    for (operation, room, refusal) in [
        ("a", 3, 429),
        ("sliding", 5, 429),
        ("bucket", 4, 429),
        ("owned", 3, 403),
    ] {
        let body = request(operation, "x");
        let trial = with(&body, json!({"dry_run": true}));
        for turn in 0..=room {
            let status = if turn < room { 200 } else { refusal };
            cluster[1]
                .reserve(&trial)
                .is(status)
                .has(json!({"dry_run": true, "reservation": null}));
            let tried = cluster[1].check(&trial).is(status);
            let real = cluster[1].check(&body).is(status);
            assert_eq!(
                tried["limits"][0]["remaining"], real["limits"][0]["remaining"],
                "{operation}"
            );
        }
    }
}
