//! What limits, operations and plans mean, and which of them are refused.

use super::{ENDPOINTS, SEATS, limit, load, refused, with_limit};
use crate::policy::{
    Algorithm, Allowance, Counts, Kind, Lockout, Operation, Period, Policy, Quota, Rate,
};

const RATE: &str = r#"kind = "rate", limit = 5, window = "1s""#;
const QUOTA: &str = r#"kind = "quota", limit = 5, period = "month""#;
const FOREVER: &str = r#"kind = "quota", limit = 5, period = "forever""#;
const LOCKOUT: &str = r#"kind = "lockout", limit = 5, lock = "15m""#;
const SIZE: &str = r#"kind = "size", limit = 5"#;
const SLOTS: &str = r#"kind = "concurrency", limit = 5"#;

#[test]
fn the_example_policies_load_with_no_warning() {
    for text in [SEATS, ENDPOINTS] {
        let policy = load(text);
        assert_eq!(policy.warnings.to_string(), "");
        assert_eq!(*policy.text, *text);
    }
}

#[test]
fn seats_and_plans_set_a_limit() {
    let policy = load(SEATS);
    let burst = policy.limit_index("entity_burst").unwrap();
    let for_seats = [5, 6, 51].map(|seats| {
        policy.limits[burst]
            .allowance
            .default()
            .unwrap()
            .for_seats(seats)
    });
    assert_eq!(for_seats, [Some(300), Some(360), Some(3000)]);
    assert_eq!(
        policy.plans["unlimited"][&burst],
        Allowance::Unlimited.into()
    );
    assert_eq!(policy.limit_index("nothing"), None);
}

#[test]
fn an_empty_text_is_the_default_policy() {
    assert_eq!(
        Policy::default()
            .compare(&load("# Nothing yet."), true)
            .changes(),
        [""; 0]
    );
    assert_eq!(Policy::default().max_records, 20_000_000);
    assert_eq!(load("[state]\nmax_records = 9").max_records, 9);
}

#[test]
fn a_rate_has_defaults_and_takes_every_field() {
    let plain = limit(RATE);
    let rate = Rate {
        window_ms: 1000,
        algorithm: Algorithm::Fixed { align: false },
        counts: Counts::Requests,
        shared: true,
        max_delay_ms: 0,
    };
    assert_eq!(plain.kind, Kind::Rate(rate));
    assert_eq!(
        (plain.optional, plain.shadow, plain.advertise),
        (false, false, true)
    );
    assert_eq!(
        (plain.scope.as_str(), plain.max_keys, plain.per.len()),
        ("a", 5_000_000, 0)
    );

    let with = |algorithm| Rate { algorithm, ..rate };
    for (fields, expected) in [
        ("align = true", with(Algorithm::Fixed { align: true })),
        (r#"algorithm = "sliding""#, with(Algorithm::Sliding)),
        (
            r#"algorithm = "token_bucket""#,
            with(Algorithm::TokenBucket { burst: None }),
        ),
        (
            r#"algorithm = "token_bucket", burst = 9"#,
            with(Algorithm::TokenBucket { burst: Some(9) }),
        ),
        (
            r#"counts = "units""#,
            Rate {
                counts: Counts::Units,
                ..rate
            },
        ),
        (
            "shared = false",
            Rate {
                shared: false,
                ..rate
            },
        ),
        (
            r#"on_exceed = "delay""#,
            Rate {
                max_delay_ms: 3_600_000,
                ..rate
            },
        ),
        (
            r#"on_exceed = "delay", max_delay = "2s""#,
            Rate {
                max_delay_ms: 2000,
                ..rate
            },
        ),
        (
            r#"on_exceed = "delay", max_delay = "forever""#,
            Rate {
                max_delay_ms: u64::MAX,
                ..rate
            },
        ),
    ] {
        assert_eq!(
            limit(&format!("{RATE}, {fields}")).kind,
            Kind::Rate(expected)
        );
    }
}

#[test]
fn a_quota_has_defaults_and_takes_every_field() {
    let quota = Quota {
        period: Period::Month,
        time_zone: None,
        counts: Counts::Units,
        overage: None,
        rollover: None,
        history: None,
        warn_at: Vec::new(),
    };
    assert_eq!(limit(QUOTA).kind, Kind::Quota(quota.clone()));
    let fields = r#"time_zone = "Asia/Tokyo", counts = "requests", overage = "record", history = 36, warn_at = [95, 80]"#;
    let expected = Quota {
        time_zone: Some("Asia/Tokyo".into()),
        counts: Counts::Requests,
        overage: Some(crate::policy::Overage::Record),
        rollover: None,
        history: Some(36),
        warn_at: vec![80, 95],
        ..quota
    };
    assert_eq!(
        limit(&format!("{QUOTA}, {fields}")).kind,
        Kind::Quota(expected)
    );
}

#[test]
fn a_lockout_remembers_failures_for_as_long_as_it_locks() {
    let lockout = Lockout {
        lock_ms: 900_000,
        window_ms: 900_000,
        clear_on_confirm: None,
    };
    assert_eq!(limit(LOCKOUT).kind, Kind::Lockout(lockout.clone()));
    assert_eq!(
        limit(&format!(
            r#"{LOCKOUT}, window = "1m", clear_on_confirm = false"#
        ))
        .kind,
        Kind::Lockout(Lockout {
            window_ms: 60_000,
            clear_on_confirm: Some(false),
            ..lockout
        })
    );
}

#[test]
fn the_status_follows_the_kind_unless_it_is_set() {
    let statuses = [RATE, QUOTA, LOCKOUT, SLOTS, FOREVER, SIZE].map(|it| limit(it).status);
    assert_eq!(statuses, [429, 429, 429, 429, 403, 413]);
    assert_eq!(limit(&format!("{QUOTA}, status = 402")).status, 402);
}

#[test]
fn a_field_that_is_wrong_or_would_do_nothing_is_refused_with_the_reason() {
    for (base, fields, why) in [
        (RATE, "burst = 9", "`burst` is the size of a token bucket"),
        (
            RATE,
            r#"algorithm = "token_bucket", burst = 0"#,
            "0 is not between 1 and",
        ),
        (
            RATE,
            r#"algorithm = "sliding", align = true"#,
            "only a fixed window",
        ),
        (RATE, r#"max_delay = "1m""#, "never delays"),
        (
            RATE,
            r#"on_exceed = "delay", max_delay = "0s""#,
            "longer than zero",
        ),
        (
            RATE,
            r#"on_exceed = "delay", max_delay = "never""#,
            r#"or "forever""#,
        ),
        (
            RATE,
            r#"time_zone = "UTC""#,
            "belongs to a quota limit, and this is a rate limit",
        ),
        (RATE, "optional = true", "no key can be absent"),
        (RATE, "max_keys = 9", "there is one counter"),
        (RATE, "status = 500", "expected 402, 403, 413, 423 or 429"),
        (RATE, r#"shadow = "true""#, "without quotes"),
        (RATE, r#"per = "ip""#, "square brackets"),
        (RATE, r#"per = ["ip", "ip"]"#, "`ip` is listed twice"),
        (RATE, r#"per = ["user id"]"#, "`user id` cannot be a name"),
        (RATE, r#"scope = "{account}""#, "only `{account_type}`"),
        (
            RATE,
            r#"scope = "a\r\nSet-Cookie: b""#,
            r"`a\r\nSet-Cookie: b` has a control character",
        ),
        (RATE, r#"error = "slow""#, "unknown error `slow`"),
        (QUOTA, "warn_at = [0.8]", "write 80 for 80%"),
        (QUOTA, "shared = false", "belongs to a rate limit"),
        (FOREVER, r#"time_zone = "UTC""#, "never resets"),
        (
            SLOTS,
            r#"window = "1s""#,
            "belongs to a rate or lockout limit",
        ),
        (SIZE, "max_keys = 9", "keeps no counters"),
    ] {
        refused(&with_limit(&format!("{base}, {fields}")), why);
    }
}

#[test]
fn a_missing_field_is_named_with_an_example() {
    for (fields, why) in [
        (
            r#"limit = 5, period = "day""#,
            r#"has no `kind` (add one, as in `kind = "quota"`)"#,
        ),
        (r#"kind = "size""#, "limit `a` has no `limit`"),
        (r#"kind = "rate", limit = 5"#, "has no `window`"),
        (r#"kind = "quota", limit = 5"#, "has no `period`"),
        (r#"kind = "lockout", limit = 5"#, "has no `lock`"),
    ] {
        refused(&with_limit(fields), why);
    }
}

#[test]
fn an_operation_has_defaults_and_decides_its_limits_by_kind() {
    let policy = load(&format!(
        r#"
        [limits]
        quota = {{ {QUOTA} }}
        slots = {{ {SLOTS} }}
        rate_a = {{ {RATE} }}
        rate_b = {{ {RATE} }}
        lockout = {{ {LOCKOUT} }}
        size = {{ {SIZE} }}
        [operations.plain]
        limits = ["quota", "rate_b", "slots", "rate_a", "lockout", "size"]
        [operations.full]
        limits = []
        cost = 0
        ttl = "24h"
        on_expiry = "confirm"
        wait = "60s"
        idempotency_per = ["user", "account"]
        idempotency_group = "send"
        "#
    ));
    let plain = Operation {
        name: "plain".into(),
        limits: vec![5, 4, 3, 2, 1, 0],
        cost: 1,
        ttl_ms: 60_000,
        confirm_on_expiry: false,
        wait_ms: 0,
        idempotency_per: None,
        idempotency_group: None,
        gateway_reserves: false,
        replaces: Vec::new(),
    };
    let full = Operation {
        name: "full".into(),
        limits: Vec::new(),
        cost: 0,
        ttl_ms: 86_400_000,
        confirm_on_expiry: true,
        wait_ms: 60_000,
        idempotency_per: Some(vec!["account".into(), "user".into()]),
        idempotency_group: Some("send".into()),
        gateway_reserves: false,
        replaces: Vec::new(),
    };
    assert_eq!(
        [&policy.operations["plain"], &policy.operations["full"]],
        [&plain, &full]
    );
}

#[test]
fn an_operation_that_could_not_work_is_refused() {
    for (fields, why) in [
        (r#"limits = ["a", "a"]"#, "`a` is listed twice"),
        (
            r#"limits = ["a"], on_expiry = "confirm""#,
            "would count as a success",
        ),
        (
            r#"limits = ["a"], idempotency_per = ["user"]"#,
            "cannot go with the lockout `a`",
        ),
        (
            r#"limits = ["a"], idempotency_group = "g""#,
            "cannot go with the lockout `a`",
        ),
        (r#"ttl = "24h 1ms""#, "longer than 24h"),
        (r#"ttl = "0s""#, "longer than zero"),
        (r#"wait = "60001ms""#, "longer than 1min"),
        ("cost = -1", "-1 is not between 0 and"),
    ] {
        refused(
            &format!("{}[operations]\nop = {{ {fields} }}", with_limit(LOCKOUT)),
            why,
        );
    }
}

#[test]
fn an_operation_needs_no_more_keys_than_a_request_can_have() {
    let per = |prefix: &str, count: usize| {
        let names: Vec<String> = (0..count).map(|n| format!("{prefix}{n}")).collect();
        format!("{RATE}, per = {names:?}")
    };
    assert_eq!(limit(&per("k", 32)).per.len(), 32);
    refused(&with_limit(&per("k", 33)), "more than 32 keys");
    let limits = format!("{}b = {{ {} }}", with_limit(&per("j", 16)), per("k", 17));
    refused(
        &format!("{limits}\n[operations.op]\nlimits = ['a', 'b']"),
        "need 33 keys",
    );
}

#[test]
fn an_operation_has_at_most_256_limits() {
    let policy = |count: usize| {
        let names: Vec<String> = (0..count).map(|n| format!("l{n}")).collect();
        let limits: String = names
            .iter()
            .map(|name| format!("{name} = {{ {RATE} }}\n"))
            .collect();
        format!("[limits]\n{limits}[operations.op]\nlimits = {names:?}")
    };
    assert_eq!(load(&policy(256)).operations["op"].limits.len(), 256);
    refused(&policy(257), "more than 256 limits");
}

#[test]
fn a_plan_is_read_by_the_kind_of_each_limit() {
    let plan = |base: &str, line: &str| format!("{}[plans.pro]\n{line}", with_limit(base));
    assert_eq!(
        load(&plan(SIZE, r#"a = "1KiB""#)).plans["pro"][&0],
        Allowance::Exactly(1024).into()
    );
    refused(&plan(RATE, r#"a = "1KiB""#), "expected a number");
    refused(&plan(RATE, "other = 5"), "unknown limit `other`");
}

#[test]
fn a_receiver_is_a_web_address_that_no_change_repeats() {
    let notify = |url: &str| format!("[notify]\nurl = '{url}'");
    for url in ["http://[::1]:81", "HTTPS://u:s3cret@example.com/a?b=s3cret"] {
        let policy = load(&notify(&format!(" {url} ")));
        assert_eq!(policy.notify.as_ref().unwrap().url, url);
        let changes = load(&notify("http://example.com"))
            .compare(&policy, true)
            .changes();
        assert!(changes[0].starts_with("notify: url example.com (#"));
        assert!(!changes[0].contains("s3cret"));
    }
    refused("[notify]", "url");
    refused(&notify("example.com/hooks"), "begin it with https://");
    refused(&notify("ftp://example.com"), "begin it with https://");
    refused(&notify("http://"), "not a valid URL");
    refused(&notify("http://example.com/a b"), "percent-encode");
    refused(&notify("http://example.com:70000"), "port");
}
