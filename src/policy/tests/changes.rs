//! What a new policy changes, and which counters outlive it.

use super::{ENDPOINTS, SEATS, load, with_limit};

#[test]
fn counters_are_kept_unless_their_meaning_changes() {
    let rate = "kind = 'rate', limit = 5, window = '1s', per = ['a', 'b']";
    let bucket = &format!("{rate}, algorithm = 'token_bucket'");
    let monthly = "kind = 'quota', limit = 5, period = 'month'";
    let forever = "kind = 'quota', limit = 5, period = 'forever'";
    for (before, after, kept) in [
        (
            rate,
            "kind = 'rate', limit = 9, window = '1h', per = ['a', 'b'], align = true",
            true,
        ),
        (bucket, &format!("{bucket}, burst = 9"), true),
        (monthly, "kind = 'quota', limit = 5, period = 'day'", true),
        (monthly, forever, true),
        (forever, monthly, true),
        (rate, bucket, false),
        (rate, &format!("{rate}, shared = false"), false),
        (rate, &rate.replace("'a', 'b'", "'b', 'a'"), false),
        (monthly, "kind = 'concurrency', limit = 5", false),
    ] {
        let keeps = load(&with_limit(before)).keeps_counters("a", &load(&with_limit(after)));
        assert_eq!(keeps, kept, "{before} -> {after}");
    }
    let before = load(&with_limit(rate));
    assert!(!before.keeps_counters("a", &load("")));
    for (key, kept) in [
        ("b = { header = 'B', exempt = ['x'] }", true),
        ("other = { secret = true }", true),
        ("b = { secret = true }", false),
        ("b = { type = 'email' }", false),
    ] {
        let after = load(&format!("{}[keys]\n{key}", with_limit(rate)));
        assert_eq!(before.keeps_counters("a", &after), kept, "{key}");
    }
}

#[test]
fn layout_spelling_and_defaults_are_no_change() {
    for text in [SEATS, ENDPOINTS] {
        let sorted_and_reprinted = text.parse::<toml::Table>().unwrap().to_string();
        let respelled = sorted_and_reprinted
            .replace("\"60s\"", "\"1 min\"")
            .replace("\"128KiB\"", "131072")
            .replace("kind = \"rate\"", "kind = \"rate\"\nalgorithm = \"fixed\"");
        assert_eq!(
            load(text).compare(&load(&respelled), true).changes(),
            [""; 0]
        );
    }
}

#[test]
fn every_part_of_a_policy_shows_its_changes() {
    let edited = [
        ("max = 3000", "max = 6000"),
        ("Asia/Tokyo", "Europe/Berlin"),
        ("\"forever\"", "\"90m\""),
        ("\"X-Actor-Id\"", "\"X-User\", exempt = [\"ops\"]"),
        ("monthly_units = \"unlimited\"\n", ""),
        ("POST /v1/files", "PUT /v1/files"),
        ("mcp_read = { cost = 2", "mcp_get = { cost = 2"),
        ("wait = \"30s\"", "wait = \"5s\""),
        (
            "[responses]",
            "[state]\nmax_records = 9\n[responses]\nrate_headers = \"none\"",
        ),
        ("api_units_exceeded", "no_units"),
    ]
    .into_iter()
    .fold(SEATS.to_owned(), |text, (from, to)| text.replace(from, to));
    assert_eq!(
        load(SEATS).compare(&load(&edited), true).changes(),
        [
            r#"error quota: code "api_units_exceeded" -> "no_units""#,
            r#"key actor: exempt "ops" added"#,
            "key actor: header X-Actor-Id -> X-User",
            "limit entity_burst: limit { per_seat = 60, min = 300, max = 3000 } \
             -> { per_seat = 60, min = 300, max = 6000 }",
            "limit monthly_units: time_zone Asia/Tokyo -> Europe/Berlin",
            "limit webhook_deliveries: max_delay forever -> 90min",
            "operation agent_run: wait 30s -> 5s",
            "operation file_upload: route POST /v1/files removed",
            "operation file_upload: route PUT /v1/files added",
            "operation mcp_get: added",
            "operation mcp_read: removed",
            "plan unlimited: monthly_units unlimited removed",
            "responses: rate_headers draft-6 -> none",
            "state: max_records 20000000 -> 9",
        ]
    );
}
