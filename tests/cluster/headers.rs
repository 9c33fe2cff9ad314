//! Headers in each style, and error templates.

use serde_json::{Value, json};

use crate::common::{costing, instant, request, with};
use crate::support::cluster::Cluster;
use crate::support::http::Answer;

const POLICY: &str = r#"
[limits]
wide = { kind = "rate", limit = 100, window = "1h", per = ["account"] }
narrow = { kind = "rate", limit = 2, window = "10m", per = ["account"] }
hidden = { kind = "rate", limit = 1, window = "2h", per = ["account"], advertise = false }
units = { kind = "quota", limit = 10, period = "month", per = ["account"], warn_at = [50, 80] }
paid = { kind = "quota", limit = 5, period = "year", time_zone = "Asia/Kolkata", per = ["account"], status = 402, error = "everything", scope = "{account_type}-units" }
slow = { kind = "rate", limit = 6, window = "1h", per = ["account"], counts = "units", error = "speed" }
slots = { kind = "concurrency", limit = 0, per = ["account"] }

[operations]
two = { limits = ["wide", "narrow"] }
hidden = { limits = ["wide", "hidden"] }
longest = { limits = ["narrow", "hidden", "units"] }
spend = { limits = ["units"] }
paid = { limits = ["paid"] }
slow = { limits = ["slow"] }
run = { limits = ["slots"] }

[errors]
speed = { rate = "{rate}", text = "At most {rate}." }
concurrency = { code = "busy" }

[errors.everything]
id = "{request_id}"
who = ["{scope}", "{account_type}"]
numbers = { limit = "{limit}", remaining = "{remaining}", s = "{retry_after_s}", ms = "{retry_after_ms}" }
text = "{remaining} of {limit} until {reset_at}"
fixed = [1, true, "plain"]
"#;

/// The headers whose names hold `part`, as sorted lines.
fn lines(answer: &Answer, part: &str) -> Vec<String> {
    let mut lines: Vec<_> = (answer.headers.iter())
        .filter(|(name, _)| name.as_str().contains(part))
        .map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()))
        .collect();
    lines.sort();
    lines
}

fn start_with(responses: &str) -> Cluster {
    Cluster::start(1, &format!("{POLICY}\n[responses]\n{responses}"))
}

#[test]
fn each_style_describes_the_rate_with_least_left() {
    let styles: [(&str, &[&str]); 4] = [
        (
            "draft-6",
            &[
                "ratelimit-limit: 2",
                "ratelimit-policy: 2;w=600",
                "ratelimit-remaining: 1",
                "ratelimit-reset: 600",
            ],
        ),
        (
            "draft-10",
            &[
                r#"ratelimit-policy: "narrow";q=2;w=600"#,
                r#"ratelimit: "narrow";r=1;t=600"#,
            ],
        ),
        (
            "x-ratelimit",
            &[
                "x-ratelimit-limit: 2",
                "x-ratelimit-remaining: 1",
                "x-ratelimit-reset: UNIX_TIME",
            ],
        ),
        ("none", &[]),
    ];
    for (style, expected) in styles {
        let cluster = start_with(&format!("rate_headers = {style:?}"));
        let send = || cluster[0].check(&request("two", "a"));
        let first = send().is(200);
        let end_s = (instant(&first, "/decided_at").as_millisecond() as u64).div_ceil(1000) + 600;
        let expected = expected.join("\n").replace("UNIX_TIME", &end_s.to_string());
        assert_eq!(lines(&first, "ratelimit").join("\n"), expected, "{style}");
        send().is(200);
        let refused = send().is(429);
        let wait_s = refused.number("/retry_after_ms").div_ceil(1000);
        assert_eq!(
            refused.header("Retry-After"),
            Some(&*wait_s.to_string()),
            "{style}"
        );
    }
}

#[test]
fn a_limit_that_is_not_advertised_shows_only_when_it_refuses() {
    let cluster = start_with(r#"subject_headers = "Who""#);
    let first = cluster[0].check(&request("hidden", "a")).is(200);
    assert_eq!(first.header("RateLimit-Policy"), Some("100;w=3600"));
    assert_eq!(first.header("Retry-After"), None);
    assert_eq!(lines(&first, "who-"), ["who-scope: wide", "who-subject: a"]);

    let refused = cluster[0].check(&request("hidden", "a")).is(429);
    assert_eq!(refused.header("RateLimit-Policy"), Some("1;w=7200"));
    assert_eq!(refused.header("RateLimit-Remaining"), Some("0"));
    assert_eq!(
        refused.header("RateLimit-Reset"),
        refused.header("Retry-After")
    );
    assert_eq!(
        lines(&refused, "who-"),
        ["who-scope: hidden", "who-subject: a"]
    );

    let quota = cluster[0].check(&request("spend", "b")).is(200);
    assert_eq!(
        lines(&quota, "who-"),
        ["who-scope: units", "who-subject: b"]
    );
}

#[test]
fn quota_headers_count_what_is_reserved_and_warn() {
    let cluster = Cluster::start(1, POLICY);
    let first = cluster[0].check(&costing("spend", "a", 4)).is(200);
    assert_eq!(first.header("Quota-Warning"), None);
    let answer = cluster[0].reserve(&costing("spend", "a", 1)).is(200);
    let today = instant(&answer, "/decided_at").in_tz("UTC").unwrap().date();
    let reset = format!(
        "quota-reset: {}T00:00:00+00:00",
        today.last_of_month().tomorrow().unwrap()
    );
    assert_eq!(
        lines(&answer, "quota"),
        [
            "quota-cost: 1",
            "quota-limit: 10",
            "quota-remaining: 5",
            &reset,
            "quota-used: 5",
            "quota-warning: 50"
        ]
    );
    assert_eq!(lines(&answer, "ratelimit"), [""; 0]);
    assert_eq!(lines(&answer, "-subject"), [""; 0]);
    assert_eq!(answer.header("Content-Type"), Some("application/json"));

    let refused = cluster[0].check(&costing("spend", "a", 6)).is(429);
    assert_eq!(refused.header("Quota-Used"), Some("5"));
    assert_eq!(
        cluster[0]
            .check(&costing("spend", "a", 4))
            .header("Quota-Warning"),
        Some("80")
    );
}

#[test]
fn of_several_refusals_the_longest_wait_is_named() {
    let cluster = Cluster::start(1, POLICY);
    cluster[0].check(&request("two", "a")).is(200);
    cluster[0].check(&request("longest", "a")).is(200);
    let refused = cluster[0].check(&request("longest", "a")).is(429);
    refused.has(json!({"refused_by": "hidden"}));
}

#[test]
fn every_placeholder_is_filled_with_its_own_type() {
    let cluster = Cluster::start(1, POLICY);
    cluster[0]
        .put_account("a", &json!({"type": "team"}))
        .is(200);
    cluster[0].check(&costing("paid", "a", 3)).is(200);
    let refused = cluster[0].check(&costing("paid", "a", 3)).is(402);
    let year = instant(&refused, "/decided_at")
        .in_tz("Asia/Kolkata")
        .unwrap()
        .year();
    let wait_ms = refused.number("/retry_after_ms");
    let error = json!({
        "id": refused["request_id"],
        "who": ["team-units", "team"],
        "numbers": {"limit": 5, "remaining": 2, "s": wait_ms.div_ceil(1000), "ms": wait_ms},
        "text": format!("2 of 5 until {}-01-01T00:00:00+05:30", year + 1),
        "fixed": [1, true, "plain"],
    });
    assert_eq!(refused["error"], error);

    let never = cluster[0].check(&costing("paid", "b", 6)).is(402);
    assert_eq!(
        never["error"]["numbers"],
        json!({"limit": 5, "remaining": 5, "s": null, "ms": null})
    );
    assert_eq!(never["error"]["who"], json!(["account-units", "account"]));
}

#[test]
fn a_limit_uses_its_own_error_then_its_kinds_then_the_built_in() {
    let cluster = Cluster::start(1, POLICY);
    let own = cluster[0].check(&costing("slow", "a", 7)).is(429);
    assert_eq!(own["error"], json!({"rate": "6/h", "text": "At most 6/h."}));
    assert_eq!(own.body.get("retry_after_ms"), Some(&Value::Null));
    assert_eq!(own.header("Retry-After"), None);

    assert_eq!(
        cluster[0].check(&request("run", "a")).is(429)["error"],
        json!({"code": "busy"})
    );

    let built_in = cluster[0].check(&costing("spend", "a", 11)).is(429);
    assert!(!built_in.string("/error/code").is_empty());
    assert!(!built_in.string("/error/message").is_empty());
}

#[test]
fn every_answer_carries_the_callers_request_id_or_a_new_one() {
    let cluster = Cluster::start(1, POLICY);
    let body = request("spend", "a");
    for (body, status) in [
        (&body, 200),
        (&costing("spend", "a", 11), 429),
        (&with(&body, json!({"cost": -1})), 400),
    ] {
        let headers = [("X-Request-Id", "trace-7.a_B")];
        let given = cluster[0]
            .client()
            .send("POST", "/v1/check", &headers, body.to_string());
        let given = given
            .unwrap()
            .is(status)
            .has(json!({"request_id": "trace-7.a_B"}));
        assert_eq!(given.header("X-Request-Id"), Some("trace-7.a_B"));

        let made = cluster[0].check(body).is(status);
        let id = made.string("/request_id");
        assert_eq!(made.header("X-Request-Id"), Some(&*id));
        id.strip_prefix("req_")
            .unwrap()
            .parse::<ulid::Ulid>()
            .unwrap();
    }
}
