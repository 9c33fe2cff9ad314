//! Reads one `[limits.NAME]`. A field that would have no effect is refused, with the reason.
//!
//! A limit whose kind is known is returned even if it has faults, with stand-ins for the wrong
//! values, so that the plans and operations that name it can be checked too.

use std::sync::Arc;

use serde_json::Value;

use super::allowance::check_fields;
use super::fields::{Entry, Fields, Names, unplaced};
use super::value::{self, boolean, choice, positive_count};
use crate::policy::model::limit::{
    ACCOUNT_TYPE, ALGORITHMS, COUNTS, DELAYS, MAX_WINDOW_MS, OVERAGES, PERIODS,
};
use crate::policy::model::words::{Choices, HOUR_MS, MAX_NAME_BYTES};
use crate::policy::problem::{Fault, Report, closest, quote};
use crate::policy::{
    Algorithm, Allowance, Counts, Kind, Limit, LimitValue, Lockout, MAX_COUNT, MAX_KEYS, Period,
    Policy, Quota, Rate, Rollover,
};

const DEFAULT_MAX_KEYS: u64 = 5_000_000;
const STATUSES: [u16; 5] = [402, 403, 413, 423, 429];
/// A quota that records overage can be used past 100%.
const MAX_WARN_PERCENT: u64 = 1000;
const MAX_HISTORY: u64 = 1000;
const MAX_ROLLOVER_PERIODS: u64 = 62;

const COMMON_FIELDS: [&str; 10] = [
    "kind",
    "limit",
    "per",
    "optional",
    "shadow",
    "advertise",
    "scope",
    "error",
    "status",
    "max_keys",
];

/// The other fields, each with the kinds that have it.
const KIND_FIELDS: [(&str, &[&str]); 17] = [
    ("window", &["rate", "lockout"]),
    ("algorithm", &["rate"]),
    ("burst", &["rate"]),
    ("align", &["rate"]),
    ("counts", &["rate", "quota"]),
    ("shared", &["rate"]),
    ("on_exceed", &["rate"]),
    ("max_delay", &["rate"]),
    ("period", &["quota"]),
    ("time_zone", &["quota"]),
    ("overage", &["quota"]),
    ("warn_at", &["quota"]),
    ("history", &["quota"]),
    ("rollover", &["quota"]),
    ("from_request", &["rate", "quota", "concurrency"]),
    ("lock", &["lockout"]),
    ("clear_on_confirm", &["lockout"]),
];

pub const KINDS: &Choices<fn(&mut Fields) -> Kind> = &[
    ("rate", read_rate),
    ("quota", read_quota),
    ("concurrency", |_| Kind::Concurrency),
    ("lockout", read_lockout),
    ("size", |_| Kind::Size),
];

/// The policy's keys and amounts must have been read already.
pub fn read_limit(
    report: &mut Report,
    entry: &Entry,
    errors: &Names,
    policy: &Policy,
) -> Option<Limit> {
    let known: Vec<&str> = COMMON_FIELDS
        .into_iter()
        .chain(KIND_FIELDS.map(|(field, _)| field))
        .collect();
    let mut fields = Fields::open(report, "limit", entry, &known)?;
    let mut kind = read_kind(&mut fields);
    let mut amount = None;
    if let Some(Kind::Rate(Rate { counts, .. }) | Kind::Quota(Quota { counts, .. })) = &mut kind {
        (*counts, amount) = fields.read_or("counts", (*counts, None), |it| read_counts(it, policy));
    }
    let per = read_key_names(&mut fields, "per");
    let allowance = fields.require("limit", "100", |value| {
        let Some(kind) = &kind else {
            return Ok(Allowance::Unlimited.into());
        };
        let value = LimitValue::read(value, kind, &per, policy)?;
        let missing = || {
            Fault::new("`default` is missing")
                .fix(r#"add one for all other values: a number, or "unlimited""#)
        };
        value.default().ok_or_else(missing).and(Ok(value))
    });
    let optional = fields.read_or("optional", false, boolean);
    if kind == Some(Kind::Size) {
        fields.needless("max_keys", "a size limit keeps no counters", "remove it");
    } else if kind.is_some() && fields.lacks("per") {
        let fix = "add `per`, or remove this";
        fields.needless("max_keys", "with no `per` there is one counter", fix);
        if optional {
            fields.needless("optional", "with no `per` no key can be absent", fix);
        }
    }
    let shadow = fields.read_or("shadow", false, boolean);
    let advertise = fields.read_or("advertise", true, boolean);
    let scope = fields.read_or("scope", entry.name.to_owned(), read_scope);
    let error = fields.entry("error").and_then(|entry| {
        let name = entry.read(fields.report, value::string)?;
        errors
            .check(fields.report, &name, entry.node.span())
            .then_some(name)
    });
    let default_status = kind.as_ref().map_or(429, Kind::default_status);
    let status = fields.read_or("status", default_status, read_status);
    let max_keys = fields.read_or("max_keys", DEFAULT_MAX_KEYS, positive_count);
    Some(Limit {
        name: entry.name.into(),
        kind: kind?,
        allowance: allowance.unwrap_or(Allowance::Unlimited.into()),
        amount,
        from_request: fields.read_or("from_request", false, boolean),
        per,
        optional,
        shadow,
        advertise,
        scope,
        status,
        max_keys,
        least_cost: 1,
        local_allowances: None,
        error,
    })
}

fn read_counts(value: &Value, policy: &Policy) -> Result<(Counts, Option<Arc<str>>), Fault> {
    let word = value.as_str().unwrap_or_default();
    if let Some((name, _)) = policy.amounts.get_key_value(word) {
        return Ok((Counts::Units, Some(name.clone())));
    }
    let counts = choice(COUNTS)(value).map_err(|fault| match fault.fix {
        Some(_) => fault,
        None => fault
            .fix("to count an amount of that name, declare it under `[amounts]`")
            .suggest(closest(word, policy.amounts.keys().map(|name| &**name))),
    });
    Ok((counts?, None))
}

fn read_rollover(value: &Value) -> Result<Rollover, Fault> {
    let fix = "write it like { max = 1_000, periods = 2 }";
    let fields = (value.as_object()).ok_or_else(|| value::expected("a table", value).fix(fix))?;
    check_fields(fields, &["max", "periods"])?;
    let read = |field: &str, default, most| {
        let given = fields
            .get(field)
            .map(|it| value::count_between(it, 1, most));
        given
            .unwrap_or(Ok(default))
            .map_err(|fault| fault.about(field))
    };
    Ok(Rollover {
        max: read("max", MAX_COUNT, MAX_COUNT)?,
        periods: read("periods", 1, MAX_ROLLOVER_PERIODS)? as u32,
    })
}

pub fn read_key_names(fields: &mut Fields, field: &str) -> Vec<String> {
    let mut names = fields.list(field, value::name);
    if let Some((_, span)) = names.get(MAX_KEYS) {
        let message = format!("`{field}` has more than {MAX_KEYS} keys, the most in a request");
        fields.report.add(span.clone(), Fault::new(message));
        names.clear();
    }
    unplaced(names)
}

fn read_kind(fields: &mut Fields) -> Option<Kind> {
    let likely = [("period", "quota"), ("lock", "lockout")]
        .into_iter()
        .find(|(field, _)| !fields.lacks(field))
        .map_or("rate", |(_, kind)| kind);
    let (kind, read) = fields.require("kind", &format!("\"{likely}\""), |value| {
        let read = choice(KINDS)(value)?;
        Ok((value::text(value)?.to_owned(), read))
    })?;
    for (field, kinds) in KIND_FIELDS {
        if fields.entry(field).is_none() || kinds.contains(&kind.as_str()) {
            continue;
        }
        let (meant, fix) = match (field, kind.as_str()) {
            ("period", "rate") => (Some("window"), r#"a rate has a `window`, such as "60s""#),
            ("window", "quota") => (Some("period"), r#"a quota has a `period`, such as "month""#),
            _ => (None, "remove it, or change `kind`"),
        };
        if let Some(meant) = meant {
            fields.mistake(field, meant);
        }
        let why = format!(
            "belongs to a {} limit, and this is a {kind} limit",
            kinds.join(" or ")
        );
        fields.refuse(field, &why, fix);
    }
    Some(read(fields))
}

fn read_window_ms(value: &Value) -> Result<u64, Fault> {
    value::positive_duration_ms(value, MAX_WINDOW_MS)
}

fn read_rate(fields: &mut Fields) -> Kind {
    Kind::Rate(Rate {
        window_ms: fields
            .require("window", r#""60s""#, read_window_ms)
            .unwrap_or(1),
        algorithm: read_algorithm(fields).unwrap_or(Algorithm::Sliding),
        counts: Counts::Requests,
        shared: fields.read_or("shared", true, boolean),
        max_delay_ms: read_max_delay_ms(fields),
    })
}

fn read_algorithm(fields: &mut Fields) -> Option<Algorithm> {
    let algorithm = fields.read("algorithm", ALGORITHMS[0].1, choice(ALGORITHMS));
    if let Some(Algorithm::Fixed { .. } | Algorithm::Sliding) = algorithm {
        let fix = r#"set `algorithm = "token_bucket"`, or remove `burst`"#;
        fields.refuse(
            "burst",
            "is the size of a token bucket, and this limit has none",
            fix,
        );
    }
    if let Some(Algorithm::Sliding | Algorithm::TokenBucket { .. }) = algorithm {
        let fix = r#"set `algorithm = "fixed"`, or remove `align`"#;
        fields.needless("align", "only a fixed window has a start to align", fix);
    }
    let align = fields.read_or("align", false, boolean);
    let burst = fields.optional("burst", positive_count);
    Some(match algorithm? {
        Algorithm::Fixed { .. } => Algorithm::Fixed { align },
        Algorithm::Sliding => Algorithm::Sliding,
        Algorithm::TokenBucket { .. } => Algorithm::TokenBucket { burst },
    })
}

fn read_max_delay_ms(fields: &mut Fields) -> u64 {
    if fields.read("on_exceed", false, choice(DELAYS)) == Some(false) {
        let fix = r#"set `on_exceed = "delay"`, or remove `max_delay`"#;
        fields.needless("max_delay", "this limit refuses, and never delays", fix);
        return 0;
    }
    fields.read_or("max_delay", HOUR_MS, |value| match value.as_str() {
        Some("forever") => Ok(u64::MAX),
        Some(word) if !word.contains(|c: char| c.is_ascii_digit()) => Err(value::expected(
            r#"a duration such as "1h", or "forever""#,
            value,
        )),
        _ => read_window_ms(value),
    })
}

fn read_quota(fields: &mut Fields) -> Kind {
    let period = fields.require("period", r#""month""#, read_period);
    if period == Some(Period::Forever) {
        let why = "a `forever` quota never resets";
        fields.needless("time_zone", why, "remove it");
        fields.needless("history", why, "remove it");
        fields.needless("rollover", why, "remove it");
    }
    let mut warn_at = unplaced(fields.list("warn_at", read_percentage));
    warn_at.sort_unstable();
    Kind::Quota(Quota {
        period: period.unwrap_or(Period::Month),
        time_zone: read_time_zone(fields),
        counts: Counts::Units,
        overage: fields.optional("overage", choice(OVERAGES)),
        rollover: fields.optional("rollover", read_rollover),
        history: fields.optional("history", |value| {
            value::count_between(value, 1, MAX_HISTORY).map(|periods| periods as u32)
        }),
        warn_at,
    })
}

/// A name that this build does not know is a fault, and is kept: the cluster's rules may have it.
fn read_time_zone(fields: &mut Fields) -> Option<Arc<str>> {
    let entry = fields.entry("time_zone")?;
    let written = entry.read(fields.report, value::string)?;
    let zone = entry.read(fields.report, |_| value::find_time_zone(&written));
    let name = zone.as_ref().and_then(|zone| zone.iana_name());
    Some(name.unwrap_or(&written))
        .filter(|name| *name != "UTC")
        .map(Arc::from)
}

fn read_period(value: &Value) -> Result<Period, Fault> {
    choice(PERIODS)(value).map_err(|fault| match value.as_str() {
        Some("daily") => fault.suggest(Some("day")),
        _ if fault.fix.is_some() => fault,
        _ => fault.fix(r#"for another length of time, use a rate limit with `counts = "units"`"#),
    })
}

fn read_percentage(value: &Value) -> Result<u32, Fault> {
    let percent = value::count_between(value, 1, MAX_WARN_PERCENT);
    percent
        .map(|percent| percent as u32)
        .map_err(|fault| fault.fix("write 80 for 80%"))
}

fn read_lockout(fields: &mut Fields) -> Kind {
    let lock_ms = fields
        .require("lock", r#""15m""#, read_window_ms)
        .unwrap_or(1);
    Kind::Lockout(Lockout {
        lock_ms,
        window_ms: fields.read_or("window", lock_ms, read_window_ms),
        clear_on_confirm: fields.optional("clear_on_confirm", boolean),
    })
}

fn read_scope(value: &Value) -> Result<String, Fault> {
    let scope = value::text(value)?;
    let quoted = quote(scope);
    if scope.is_empty() || scope.len() > MAX_NAME_BYTES {
        return Err(Fault::new(format!("must have 1 to {MAX_NAME_BYTES} bytes")));
    }
    if scope.contains(char::is_control) {
        let message = format!("{quoted} has a control character, which no header can hold");
        return Err(Fault::new(message));
    }
    // A scope has one placeholder, and no other use for braces.
    if scope.split(ACCOUNT_TYPE).any(|it| it.contains(['{', '}'])) {
        return Err(Fault::new(format!("unknown placeholder in {quoted}"))
            .fix(format!("a scope may hold only `{ACCOUNT_TYPE}`")));
    }
    Ok(scope.to_owned())
}

fn read_status(value: &Value) -> Result<u16, Fault> {
    let status = STATUSES.into_iter().find(|status| value == status);
    status.ok_or_else(|| value::expected("402, 403, 413, 423 or 429", value))
}
