//! Durations, sizes, counts, zones and names, as people write them.

use serde_json::json;

use super::{limit, load, refused, with_limit};
use crate::policy::{Allowance, Kind, MAX_COUNT, closest, time_zone};

fn with_window(window: &str) -> String {
    format!(r#"kind = "rate", limit = 5, window = {window}"#)
}

#[test]
fn durations_read_as_people_write_them() {
    for (written, expected_ms) in [
        ("500ms", 500),
        ("60s", 60_000),
        ("60S", 60_000),
        (" 60 seconds ", 60_000),
        ("1m", 60_000),
        ("1 min", 60_000),
        ("1\u{a0}min", 60_000),
        ("1 Minute", 60_000),
        ("1.5s", 1500),
        ("1h30m", 5_400_000),
        ("1 hour, 30 minutes", 5_400_000),
        ("1 day", 86_400_000),
        ("7d", 604_800_000),
        ("1 week", 604_800_000),
        ("720h", 2_592_000_000),
        ("3653d", 315_619_200_000),
    ] {
        let Kind::Rate(rate) = limit(&with_window(&format!("'{written}'"))).kind else {
            panic!()
        };
        assert_eq!(rate.window_ms, expected_ms, "{written}");
    }
}

#[test]
fn a_duration_that_is_unclear_or_out_of_range_is_refused() {
    for (written, why) in [
        ("60", r#"`60` has no unit (write "60s""#),
        ("'60'", "has no unit"),
        ("'1M'", "minutes or months"),
        ("'1,000ms'", "thousands or a fraction"),
        ("'1 month'", "no fixed length"),
        ("'1y'", "no fixed length"),
        ("'-5s'", "negative"),
        ("'5s ago'", "negative"),
        ("'0s'", "longer than zero"),
        ("'1500us'", "whole number of milliseconds"),
        ("'3653d 1ms'", "longer than 3653d"),
        ("'soon'", "not a duration"),
        ("''", "not a duration"),
        ("true", "expected a duration"),
    ] {
        refused(&with_limit(&with_window(written)), why);
    }
}

#[test]
fn sizes_read_as_people_write_them() {
    for (written, bytes) in [
        (json!(0), 0),
        (json!("1024"), 1024),
        (json!("512 bytes"), 512),
        (json!("128KiB"), 131_072),
        (json!("128 kb"), 128_000),
        (json!("100 MB"), 100_000_000),
        (json!("4.35MB"), 4_350_000),
        (json!("1.5 GiB"), 1_610_612_736),
        (json!("9007199254740991"), MAX_COUNT),
    ] {
        assert_eq!(
            Allowance::from_json(&written, &Kind::Size),
            Ok(Allowance::Exactly(bytes))
        );
    }
    for written in [
        "1,5 MB",
        "1.024",
        "-1KB",
        "MB",
        "5 parsecs",
        "8PiB",
        "1e3",
        "",
    ] {
        assert!(
            Allowance::from_json(&json!(written), &Kind::Size).is_err(),
            "{written}"
        );
    }
}

#[test]
fn an_allowance_is_the_same_in_toml_and_json() {
    for (toml, json) in [
        ("0", json!(0)),
        ("9_007_199_254_740_991", json!(MAX_COUNT)),
        ("'unlimited'", json!("unlimited")),
        ("{ per_seat = 2 }", json!({ "per_seat": 2 })),
        (
            "{ per_seat = 2, min = 3, max = 3 }",
            json!({ "per_seat": 2, "min": 3, "max": 3 }),
        ),
    ] {
        let allowance = limit(&format!("kind = 'concurrency', limit = {toml}")).allowance;
        assert_eq!(allowance.to_json(), json);
        assert_eq!(
            Allowance::from_json(&json, &Kind::Concurrency),
            Ok(allowance.default().unwrap())
        );
    }
}

#[test]
fn a_bad_allowance_is_refused_with_its_fix() {
    for (written, why) in [
        ("-1", r#"write "unlimited""#),
        ("'Unlimted'", "did you mean `unlimited`?"),
        ("'100'", "remove the quotes"),
        ("'100/min'", "the time as the `window`"),
        ("1.000", "no point or exponent"),
        ("9007199254740992", "not between 0 and 9007199254740991"),
        ("99999999999999999999", "out of range"),
        ("inf", "out of range"),
        (
            "{ per_seat = 1, min = 5, max = 4 }",
            "`min` (5) is more than `max` (4)",
        ),
        ("{ perseat = 1 }", "did you mean `per_seat`?"),
        ("{ min = 1 }", "`per_seat` is missing"),
    ] {
        refused(
            &with_limit(&format!("kind = 'rate', window = '1s', limit = {written}")),
            why,
        );
    }
    let refusal = Allowance::from_json(&json!({ "per_seat": 1 }), &Kind::Size).unwrap_err();
    assert!(
        refusal.starts_with("a size limit does not grow with seats"),
        "{refusal}"
    );
}

#[test]
fn a_zone_is_found_by_its_iana_name() {
    assert_eq!(
        time_zone("asia/tokyo").unwrap().iana_name(),
        Some("Asia/Tokyo")
    );
    for (written, fix) in [
        ("Asia/Tokio", "`Asia/Tokyo`?"),
        ("Tokyo", "`Asia/Tokyo`?"),
        ("New York", "`America/New_York`?"),
        ("JST", "use an IANA name"),
        ("jst", "use an IANA name"),
        ("GMT+9", "use an IANA name"),
        ("+09:00", "use an IANA name"),
        ("Etc/Unknown", "use an IANA name"),
        ("../../etc/localtime", "use an IANA name"),
    ] {
        let message = time_zone(written).unwrap_err();
        assert!(message.contains(fix), "{message}");
    }
}

#[test]
fn a_name_needs_no_escaping_anywhere() {
    let plan = |name: &str| format!("[plans.'{name}']");
    for name in ["a", "_", "9", "v1.users:read-all", &"n".repeat(128)] {
        assert!(load(&plan(name)).plans.contains_key(name));
    }
    for name in ["", "..", "-a", "a b", "a/b", "a\"", "é", "a%20"] {
        refused(&plan(name), "cannot be a name");
    }
    refused(&plan(&"n".repeat(129)), "longer than 128 bytes");
}

#[test]
fn the_closest_word_does_not_depend_on_the_order_of_the_candidates() {
    assert_eq!(
        closest("rest_reed", ["rest_write", "rest_read"]),
        Some("rest_read")
    );
    assert_eq!(
        closest("REST-READ", ["rest_write", "rest_read"]),
        Some("rest_read")
    );
    assert_eq!(closest("monthly", ["day", "month"]), Some("month"));
    assert_eq!(closest("cat", ["hat", "bat"]), Some("bat"));
    assert_eq!(closest("cat", ["bat", "hat"]), Some("bat"));
    assert_eq!(closest("zebra", ["rest_write", "rest_read"]), None);
    assert_eq!(closest("x", ["a"]), None);
}
