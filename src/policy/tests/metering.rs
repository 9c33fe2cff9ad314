//! Amounts, values by key, rollover, a cap, `from_request` and `[journal]`.

use super::{assert_only, load, refused};
use crate::ledger::Format;
use crate::policy::{Allowance, MAX_COUNT, Overage, Policy, Rollover};

const AI_API: &str = include_str!("../../../cluster/policies/ai-api.toml");
const QUOTA: &str = "kind = 'quota', period = 'month', per = ['account', 'model', 'pin', 'email']";

/// The text of a policy whose one limit, `a`, is a quota with these fields too.
fn quota(fields: &str) -> String {
    format!(
        "amounts = {{ tokens = {{ default = 4_096 }} }}
        keys = {{ pin = {{ secret = true }}, email = {{ type = 'email' }} }}
        limits.a = {{ {QUOTA}, {fields} }}
        operations.op.limits = ['a']\n"
    )
}

fn by_model(more: &str) -> String {
    quota(&format!("limit = {{ by = 'model', {more} }}"))
}

#[test]
fn a_quota_takes_an_amount_a_cap_and_rollover() {
    let policy = load(&quota(
        "limit = 5, counts = 'tokens', overage = 'cap', from_request = true, rollover = { max = 3, periods = 2 }",
    ));
    assert_eq!(policy.warnings.0, []);
    assert_eq!(policy.amounts["tokens"], Some(4096));
    let limit = &policy.limits[0];
    assert_eq!(
        (limit.amount.as_deref(), limit.from_request),
        (Some("tokens"), true)
    );
    assert_eq!(limit.quota().unwrap().overage, Some(Overage::Cap));

    let rollover = |policy: &Policy| policy.limits[0].quota().unwrap().rollover;
    assert_eq!(rollover(&policy), Some(Rollover { max: 3, periods: 2 }));
    let (max, periods) = (MAX_COUNT, 1);
    let plain = load(&quota("limit = 5, rollover = {}"));
    assert_eq!(rollover(&plain), Some(Rollover { max, periods }));
}

#[test]
fn a_value_by_key_is_found_however_the_key_is_spelled() {
    let text = quota(
        "limit = { by = 'email', values = { 'Ann@Example.com' = 'unlimited' }, default = 2 }",
    );
    let policy = load(&format!(
        "{text}plans.pro.a = {{ by = 'model', values = {{ large = 9 }} }}"
    ));
    let (own, planned) = (&policy.limits[0].allowance, &policy.plans["pro"][&0]);
    assert_eq!(
        own.pick(|_| Some("ann@example.com")),
        Some(Allowance::Unlimited)
    );
    assert_eq!(
        own.pick(|_| Some("bo@example.com")),
        Some(Allowance::Exactly(2))
    );
    assert_eq!(planned.pick(|_| Some("large")), Some(Allowance::Exactly(9)));
    assert_eq!(planned.pick(|_| Some("small")), None);
}

#[test]
fn a_mistake_in_a_value_by_key_is_named() {
    let many = Vec::from_iter((0..1001).map(|it| format!("m{it} = 1"))).join(", ");
    for (fields, why) in [
        ("values = { large = 1 }", "`default` is missing"),
        ("default = 1", "`values` is missing"),
        ("values = 5, default = 1", "`values`: expected a table"),
        (
            "values = { large = -5 }, default = 1",
            "`values`: `large`: ",
        ),
        ("values = {}, defualt = 1", "did you mean `default`"),
        (
            &format!("values = {{ {many} }}, default = 1"),
            "more than 1000",
        ),
    ] {
        refused(&by_model(fields), why);
    }
    for (value, why) in [
        ("values = {}", "`by` is missing"),
        ("by = 'modle', values = {}", "did you mean `model`"),
        ("by = 'team', values = {}", "add it to the limit's `per`"),
        ("by = 'pin', values = {}", "`pin` is a secret"),
        (
            "by = 'email', values = { 'a@b.c' = 1, 'A@B.c' = 2 }",
            "another spelling",
        ),
    ] {
        refused(&quota(&format!("limit = {{ {value}, default = 1 }}")), why);
    }
}

#[test]
fn a_mistake_in_a_limit_is_named() {
    for (fields, why) in [
        ("counts = 'token'", "did you mean `tokens`"),
        ("counts = 'dollars'", "declare it under `[amounts]`"),
        ("overage = 'caps'", "did you mean `cap`"),
        (
            "rollover = true",
            "write it like { max = 1_000, periods = 2 }",
        ),
        ("rollover = { period = 2 }", "did you mean `periods`"),
        ("rollover = { periods = 63 }", "62"),
        ("rollover = { max = 0 }", "`max`"),
    ] {
        refused(&quota(&format!("limit = 5, {fields}")), why);
    }
    for (fields, why) in [
        (
            "kind = 'quota', period = 'forever', rollover = {}",
            "never resets",
        ),
        (
            "kind = 'rate', window = '1s', rollover = {}",
            "belongs to a quota",
        ),
        ("kind = 'size', from_request = true", "this is a size limit"),
    ] {
        refused(&super::with_limit(&format!("limit = 5, {fields}")), why);
    }
}

#[test]
fn a_mistake_in_the_amounts_or_the_journal_is_named() {
    let many = String::from_iter((0..65).map(|it| format!("amounts.a{it} = {{}}\n")));
    for (text, why) in [
        ("amounts.units = {}", "already has a meaning"),
        ("amounts.a = { defualt = 1 }", "did you mean `default`"),
        ("amounts.a = { default = -2 }", "-2 is not between 0 and"),
        ("amounts.a = 5", "table"),
        (&many, "more than 64 amounts"),
        ("journal.keep = 40", "has no unit"),
        ("journal.max_bytes = 4", "next to nothing"),
        ("journal.max_bytes = '2TiB'", "more than 1 TiB"),
        ("journal.max_byte = '1GiB'", "did you mean `max_bytes`"),
    ] {
        refused(text, why);
    }
    let uncounted = load(&quota("limit = 5")).warnings;
    assert_only(&uncounted.0, "amount `tokens` is counted by no limit");
}

#[test]
fn the_journal_is_on_for_40_days_and_4_gib() {
    let settings = |text| {
        let journal = load(text).journal();
        (
            journal.is_enabled,
            journal.keep_ms / 86_400_000,
            journal.max_bytes >> 30,
        )
    };
    assert_eq!(settings(""), (true, 40, 4));
    let stated = "journal = { enabled = false, keep = '90d', max_bytes = '16GiB' }";
    assert_eq!(settings(stated), (false, 90, 16));
}

#[test]
fn the_example_has_no_warning_and_each_edit_of_it_is_described() {
    assert_eq!(load(AI_API).warnings.0, []);
    let edited = AI_API
        .replace("default = 4_096", "default = 1_024")
        .replace("large = 50 ", "large = 60 ")
        .replace(
            "warn_at =",
            "overage = 'cap'\nrollover = { max = 9 }\nwarn_at =",
        );
    assert_eq!(
        load(AI_API)
            .compare(&load(&format!("{edited}[journal]\nkeep = '90d'")), true)
            .changes(),
        [
            "amount output_tokens: default 4096 -> 1024",
            "journal: keep 40d -> 90d",
            "limit budget: overage record -> cap",
            "limit budget: rollover { max = 9, periods = 1 } added",
            r#"limit requests_per_minute: limit { by = model, values = { "large" = 50 }, default = 200 } -> { by = model, values = { "large" = 60 }, default = 200 }"#,
        ]
    );
}

#[test]
fn a_new_field_needs_format_2_even_where_it_says_nothing() {
    let plain = "[limits.a]\nkind = 'concurrency'\nlimit = 5\n";
    assert_eq!(Format::needed_by(&load(plain)), Format::ONE);
    for more in ["from_request = false", "[amounts]", "[journal]"] {
        assert_eq!(
            Format::needed_by(&load(&format!("{plain}{more}"))),
            Format::TWO,
            "{more}"
        );
    }
}
