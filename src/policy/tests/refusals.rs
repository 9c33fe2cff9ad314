//! The error objects and header prefixes of a policy.

use serde_json::{Value, json};

use super::{ENDPOINTS, SEATS, limit, load, refused, with_limit};
use crate::policy::{Facts, RateHeaders, Responses};

const FACTS: Facts = Facts {
    window_ms: None,
    request_id: "req_1",
    scope: "organization",
    account_type: "team",
    limit: Some(5),
    remaining: Some(0),
    reset_at: Some("2026-07-01T00:00:00+09:00"),
    retry_after_ms: Some(41_250),
};

fn refusal(text: &str, limit: &str, facts: Facts) -> Value {
    let policy = load(text);
    policy.refusal(policy.limit_index(limit).unwrap(), &facts)
}

/// What the TOML value `template` becomes when the limit with these `fields` refuses.
fn filled(fields: &str, template: &str, facts: Facts) -> Value {
    let limit = with_limit(&format!("limit = 5, error = 'e', {fields}"));
    refusal(&format!("{limit}[errors.e]\nit = {template}"), "a", facts)["it"].take()
}

#[test]
fn a_limit_uses_the_error_that_it_names_or_else_that_of_its_kind() {
    assert_eq!(
        refusal(SEATS, "entity_burst", FACTS).to_string(),
        json!({
            "code": "rate_limit_exceeded",
            "message": "Too many requests. Retry after 42 seconds.",
            "requestId": "req_1",
            "details": { "kind": "burst", "scope": "organization", "retryAfterSeconds": 42 },
        })
        .to_string()
    );
    assert_eq!(
        refusal(SEATS, "monthly_units", FACTS)["details"],
        json!({ "kind": "monthly_units", "limit": 5, "remaining": 0, "resetAt": FACTS.reset_at })
    );
    assert_eq!(
        refusal(SEATS, "agent_slots", FACTS)["code"],
        "rate_limit_exceeded"
    );
    assert_eq!(
        refusal(ENDPOINTS, "agents_owned", FACTS)["message"],
        "A user may own 5 agents."
    );
}

#[test]
fn every_kind_has_a_built_in_error() {
    let hopeless = Facts {
        retry_after_ms: None,
        reset_at: None,
        ..FACTS
    };
    for (fields, facts, code, message) in [
        (
            "'rate', window = '1s'",
            FACTS,
            "rate_limited",
            "Over the rate limit of 5/s. Retry in 42 s.",
        ),
        (
            "'quota', period = 'month'",
            FACTS,
            "quota_exceeded",
            "Over the quota of 5/month. It resets at 2026-07-01T00:00:00+09:00.",
        ),
        (
            "'quota', period = 'forever'",
            hopeless,
            "quota_exceeded",
            "Over the quota of 5.",
        ),
        (
            "'concurrency'",
            FACTS,
            "too_many_in_flight",
            "Over the limit of 5 at a time. Retry in 42 s.",
        ),
        (
            "'lockout', lock = '1m'",
            FACTS,
            "locked_out",
            "Too many failed attempts. Retry in 42 s.",
        ),
        (
            "'size'",
            hopeless,
            "too_large",
            "Over the size limit of 5 bytes.",
        ),
    ] {
        let text = with_limit(&format!("limit = 5, kind = {fields}"));
        assert_eq!(
            refusal(&text, "a", facts),
            json!({ "code": code, "message": message })
        );
    }
}

#[test]
fn a_rate_is_written_in_the_largest_unit_that_fits() {
    for (window, rate) in [
        ("1s", "5/s"),
        ("60s", "5/min"),
        ("1h", "5/h"),
        ("10m", "5/10min"),
        ("90s", "5/90s"),
        ("1500ms", "5/1500ms"),
        ("1d", "5/24h"),
        ("7d", "5/7d"),
    ] {
        assert_eq!(
            filled(
                &format!("kind = 'rate', window = '{window}'"),
                "'{rate}'",
                FACTS
            ),
            rate
        );
    }
    assert_eq!(
        filled("kind = 'lockout', lock = '15m'", "'{rate}'", FACTS),
        "5/15min"
    );
    assert_eq!(filled("kind = 'size'", "'{rate}'", FACTS), Value::Null);
}

#[test]
fn a_wait_in_seconds_is_rounded_up_and_never_zero() {
    for (wait_ms, wait_s) in [(0, 1), (1, 1), (1000, 1), (1001, 2)] {
        let facts = Facts {
            retry_after_ms: Some(wait_ms),
            ..FACTS
        };
        assert_eq!(
            filled("kind = 'concurrency'", "'{retry_after_s}'", facts),
            wait_s
        );
    }
}

#[test]
fn only_a_lone_placeholder_takes_the_type_of_its_value() {
    let template =
        "['{limit}', ' {limit}', '{reset_at}', '<{reset_at}>', '{{{limit}}}', '', 1.5, true]";
    assert_eq!(
        filled(
            "kind = 'size'",
            template,
            Facts {
                reset_at: None,
                ..FACTS
            }
        ),
        json!([5, " 5", null, "<>", "{5}", "", 1.5, true])
    );
}

#[test]
fn a_value_is_never_read_as_a_template() {
    let hostile = r#"{limit}", "admin": "{{"#;
    let facts = Facts {
        request_id: hostile,
        ..FACTS
    };
    assert_eq!(
        filled("kind = 'size'", "'id {request_id}'", facts),
        format!("id {hostile}")
    );
    let scoped = limit("kind = 'size', limit = 5, scope = 'per-{account_type}'");
    assert_eq!(scoped.scope_for("{account_type}"), "per-{account_type}");
    assert_eq!(scoped.scope_for("team"), "per-team");
}

#[test]
fn a_bad_template_is_refused() {
    for (value, why) in [
        ("'{retry_after}'", "did you mean `retry_after_s`?"),
        ("{ deep = ['{requestId}'] }", "did you mean `request_id`?"),
        ("'{limit'", "unmatched brace"),
        ("'limit}'", "unmatched brace"),
        ("nan", "out of range"),
        (
            &format!("{}{}", "[".repeat(17), "]".repeat(17)),
            "nested more than 16 deep",
        ),
    ] {
        refused(&format!("[errors.rate]\nit = {value}"), why);
    }
    refused("[errors]\nrate = 'Slow down'", "expected a table");
}

#[test]
fn header_prefixes_are_valid_and_do_not_collide() {
    let text = |fields: &str| format!("responses = {{ {fields} }}");
    assert_eq!(
        load(SEATS).responses,
        Responses {
            rate_headers: RateHeaders::Draft6,
            quota_prefix: "Tascha-Api-Units".into(),
            subject_prefix: Some("Tascha-RateLimit".into()),
        }
    );
    let free = load(&text("rate_headers = 'none', quota_headers = 'RateLimit'")).responses;
    assert_eq!(
        (free.rate_headers, &*free.quota_prefix),
        (RateHeaders::None, "RateLimit")
    );
    for (fields, why) in [
        (
            "quota_headers = 'ratelimit'",
            "already send `RateLimit-Limit`",
        ),
        (
            "rate_headers = 'x-ratelimit', quota_headers = 'X-RateLimit'",
            "already send",
        ),
        ("rate_headers = 'draft6'", "did you mean `draft-6`?"),
        ("quota_headers = 'Acme-'", "remove the last `-`"),
        ("subject_headers = 'none'", "this is a prefix"),
        (r#"subject_headers = "A\r\nB""#, "cannot name a header"),
        ("quota_headers = ''", "cannot name a header"),
    ] {
        refused(&text(fields), why);
    }
}
