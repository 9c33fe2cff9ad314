//! How problems are reported: all at once, each once, in its place, with its fix.

use super::{assert_only, errors, load, refused, with_limit};
use crate::policy::{MAX_POLICY_BYTES, Policy};

#[test]
fn all_errors_come_at_once_in_the_order_of_the_text() {
    let text = r#"[operations.read]
limits = ["burst", "montly", "broken"]
[limits.burst]
kind = "rate"
limit = 5
windw = "1s"
[limits.monthly]
kind = "quota"
limit = 5
period = "monthly"
time_zone = "Asia/Tokio"
[limits.broken]
kind = "ratelimit"
limit = "1KiB"
[plans.pro]
broken = 9
"#;
    assert_eq!(
        Policy::parse(text).unwrap_err().to_string(),
        "\
line 2: unknown limit `montly` (did you mean `monthly`?)
line 6: unknown field `windw` in limit `burst` (did you mean `window`?)
line 10: `period`: expected `day`, `week`, `month`, `year` or `forever`, found the text `monthly` \
(did you mean `month`?)
line 11: `time_zone`: unknown time zone `Asia/Tokio` (did you mean `Asia/Tokyo`?)
line 13: `kind`: expected `rate`, `quota`, `concurrency`, `lockout` or `size`, found the text \
`ratelimit` (did you mean `rate`?)"
    );
}

#[test]
fn one_mistake_is_one_error() {
    for (fields, part) in [
        (
            "type = 'rate', limit = 5, window = '1s'",
            "did you mean `kind`?",
        ),
        (
            "kind = 'rate', max = 5, window = '1s'",
            "did you mean `limit`?",
        ),
        (
            "kind = 'rate', limit = 5, period = 'day'",
            "a rate has a `window`",
        ),
        (
            "kind = 'quota', limit = 5, window = '1d'",
            "a quota has a `period`",
        ),
        (
            "kind = 'quota', limit = 5, period = 'daily'",
            "did you mean `day`?",
        ),
        (
            "kind = 'rate', limit = 5, window = '1s', algorithm = 'bucket', burst = 9",
            "token_bucket`?",
        ),
        (
            "kind = 'rate', limit = 5, window = '1s', algoritm = 'token_bucket', burst = 9",
            "algorithm`?",
        ),
        (
            "kind = 'rate', limit = 5, window = '1s', on_exceed = 'dely', max_delay = '1s'",
            "`delay`?",
        ),
        (
            "kind = 'concurrency', limit = 5, by = ['ip'], optional = true",
            "did you mean `per`?",
        ),
    ] {
        refused(
            &format!("{}[operations.op]\nlimits = ['a']", with_limit(fields)),
            part,
        );
    }
    let user = "\n[operations.op]\nlimits = ['a']";
    refused(
        &format!("[limit.a]\nkind = 'size'\nlimit = 5{user}"),
        "did you mean `limits`?",
    );
    refused(&format!("[[limits]]\nname = 'a'{user}"), "single brackets");
    refused(
        &format!("[limits]\na = 5{user}"),
        "expected a table, found `5`",
    );
}

#[test]
fn a_problem_is_shown_under_its_line() {
    let text = "# Größen\n[limits]\na = { scope = 'é', kind = 'sise', limit = 5 }\n";
    let problems = Policy::parse(text).unwrap_err();
    assert_eq!((problems.0[0].line, problems.0[0].column), (3, 27));
    assert_eq!(
        problems.render("policy.toml", text, false),
        "\
error: `kind`: expected `rate`, `quota`, `concurrency`, `lockout` or `size`, found the text `sise`
 --> policy.toml:3:27
  |
3 | a = { scope = 'é', kind = 'sise', limit = 5 }
  |                           ^^^^^^
  |
  = help: did you mean `size`?"
    );
    assert!(
        problems
            .render("policy.toml", text, true)
            .contains('\u{1b}')
    );
}

#[test]
fn the_text_cannot_reach_the_terminal_as_control_codes() {
    for text in [
        r#""\u001b[2J\n" = 1"#,
        "\u{1b}[2J = 1",
        "'\u{9b}2J\u{202e}' = 1",
    ] {
        let problems = Policy::parse(text).unwrap_err();
        assert!(
            !problems.to_string().contains(char::is_control),
            "{problems}"
        );
        let shown = problems.render("policy.toml", text, false);
        assert!(
            !shown.contains(['\u{1b}', '\u{9b}', '\u{202e}']),
            "{shown:?}"
        );
    }
}

#[test]
fn what_is_probably_a_mistake_gets_a_warning() {
    let used = "[limits]\na = { kind = 'quota', limit = 5, period = 'day', per = ['user'] }\n\
                [operations]\nop = { limits = ['a'], cost = 5 }\n";
    assert_eq!(load(used).warnings.0, []);
    for (more, part) in [
        (
            "[limits.b]\nkind = 'size'\nlimit = 5",
            "line 5: limit `b` is unused",
        ),
        ("[keys.device]", "key `device` is unused"),
        (
            "b = { limits = ['b'] }\n[limits.b]\nkind = 'concurrency'\nlimit = 5\nper = ['acount']",
            "limit `b` counts by `acount`, which is not `account`",
        ),
        (
            "[keys.user]\nheader = 'Authorization'",
            "set `secret = true`",
        ),
        ("[errors.rates]", "or call it `rate`"),
        ("free = { cost = 2 }", "operation `free` has no limits"),
        (
            "big = { limits = ['a'], cost = 6 }",
            "never admits more than 5",
        ),
        (
            "x = { limits = [], idempotency_group = 'g' }",
            "alone in the idempotency group `g`",
        ),
        (
            "x = { limits = [], idempotency_group = 'g' }\n\
             y = { limits = [], idempotency_group = 'g', idempotency_per = ['user'] }",
            "`y` may not replay `x`",
        ),
    ] {
        let text = format!("{used}{more}");
        let warnings = load(&text).warnings;
        assert_only(&warnings.0, part);
        assert!(
            warnings
                .render("policy.toml", &text, false)
                .starts_with("warning: ")
        );
    }
}

#[test]
fn a_policy_has_at_most_4_mib() {
    let largest = "#".repeat(MAX_POLICY_BYTES);
    assert!(load(&largest).limits.is_empty());
    let larger = largest + "#";
    refused(&larger, "the most is 4 MiB");
    assert!(
        Policy::parse(&larger)
            .unwrap_err()
            .render("policy.toml", &larger, false)
            .len()
            < 200
    );
}

#[test]
fn thousands_of_limits_load_and_thousands_of_errors_are_cut_short() {
    let policy = |used: &str| -> String {
        let tables = |n| {
            format!(
                "limits.limit_{n} = {{ kind = 'size', limit = 5 }}\n\
                 operations.op_{n} = {{ limits = ['{used}_{n}'], routes = ['GET /{n}/{{id}}'] }}\n"
            )
        };
        (0..5000).map(tables).collect()
    };
    let loaded = load(&policy("limit"));
    assert_eq!(
        loaded.route("GET", "/4999/x").unwrap().readings[0].0.limits,
        [4999]
    );

    let problems = errors(&policy("limt"));
    assert_eq!(problems.len(), 501);
    assert_eq!(problems[0].fix.as_deref(), Some("did you mean `limit_0`?"));
    assert_eq!(
        problems[499].fix.as_deref(),
        Some("declare it under `[limits]`")
    );
    assert_eq!(
        problems[500].message,
        "stopped after 500 problems; there may be more"
    );
}
