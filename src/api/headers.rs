//! The headers that tell a caller where its limits stand.

use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::text;
use crate::ledger::{Account, Standing};
use crate::limiter::Ruled;
use crate::policy::{Counts, Kind, Limit, Quota, Rate, RateHeaders};

/// What is percent-encoded in users' text, besides all that is not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// Commas part a subject's values, and spaces at either end would be lost.
const ESCAPED_IN_LIST: &AsciiSet = &ESCAPED.add(b',').add(b' ');

pub fn write(headers: &mut HeaderMap, ruled: &Ruled, max_subject_bytes: usize) {
    headers.reserve(16);
    if let Some(wait_ms) = ruled.retry_after_ms() {
        headers.insert(RETRY_AFTER, wait_ms.div_ceil(1000).into());
    }
    let rate = shown(ruled, |limit, standing| match &limit.kind {
        Kind::Rate(rate) if standing.level.allowance.is_some() => Some(rate),
        _ => None,
    });
    let quota = shown(ruled, |limit, _| match &limit.kind {
        Kind::Quota(quota) => Some(quota),
        _ => None,
    });
    if let Some((limit, standing, rate)) = rate {
        write_rate(headers, ruled, limit, standing, rate);
    }
    if let Some((limit, standing, quota)) = quota {
        write_quota(headers, ruled, limit, standing, quota);
    }
    let subject = rate.map(|it| (it.0, it.1)).or(quota.map(|it| (it.0, it.1)));
    if let (Some(prefix), Some((limit, standing))) =
        (&ruled.decision.policy.responses.subject_prefix, subject)
    {
        let scope = limit.scope_for(Account::type_of(ruled.decision.account(standing.part)));
        put(
            headers,
            prefix,
            "scope",
            value(utf8_percent_encode(&scope, ESCAPED).to_string()),
        );
        let values = standing
            .key
            .parts()
            .map(|part| utf8_percent_encode(part, ESCAPED_IN_LIST).to_string());
        let subject = values.collect::<Vec<_>>().join(",");
        if !limit.per.is_empty() && subject.len() <= max_subject_bytes {
            put(headers, prefix, "subject", value(subject));
        }
    }
}

/// Of the limits that `pick` takes: the one that refused, else the advertised one with least left.
fn shown<'a, T>(
    ruled: &'a Ruled,
    pick: impl Fn(&'a Limit, &Standing) -> Option<&'a T>,
) -> Option<(&'a Limit, &'a Standing, &'a T)> {
    let refuses = |standing: &Standing| {
        ruled
            .refusal()
            .is_some_and(|refusal| refusal.is_by(standing))
    };
    let picked = ruled.decision.standings.iter().filter_map(|standing| {
        let limit = &ruled.decision.policy.limits[standing.limit];
        let is_shown = refuses(standing) || limit.advertise && !limit.shadow;
        Some((limit, standing, pick(limit, standing).filter(|_| is_shown)?))
    });
    picked.min_by_key(|(_, standing, _)| {
        (
            !refuses(standing),
            standing.level.remaining.unwrap_or(u64::MAX),
        )
    })
}

fn write_rate(
    headers: &mut HeaderMap,
    ruled: &Ruled,
    limit: &Limit,
    standing: &Standing,
    rate: &Rate,
) {
    let level = standing.level;
    let (allowance, remaining) = (level.allowance.unwrap_or(0), level.remaining.unwrap_or(0));
    // The limit that refuses points at the same moment as `Retry-After`.
    let retry_at = ruled
        .refusal()
        .filter(|refusal| refusal.is_by(standing))
        .and_then(|refusal| refusal.retry_at);
    let reset_at = retry_at.or(level.reset_at).unwrap_or(ruled.now);
    let (reset_s, window_s) = (
        reset_at.since(ruled.now).div_ceil(1000),
        rate.window_ms.div_ceil(1000),
    );
    let mut set = |name, value| headers.insert(HeaderName::from_static(name), value);
    match ruled.decision.policy.responses.rate_headers {
        RateHeaders::Draft6 => {
            set("ratelimit-limit", allowance.into());
            set("ratelimit-remaining", remaining.into());
            set("ratelimit-reset", reset_s.into());
            set(
                "ratelimit-policy",
                value(format!("{allowance};w={window_s}")),
            );
        }
        RateHeaders::Draft10 => {
            let name = &limit.name;
            set(
                "ratelimit",
                value(format!("\"{name}\";r={remaining};t={reset_s}")),
            );
            set(
                "ratelimit-policy",
                value(format!("\"{name}\";q={allowance};w={window_s}")),
            );
        }
        RateHeaders::XRateLimit => {
            set("x-ratelimit-limit", allowance.into());
            set("x-ratelimit-remaining", remaining.into());
            set("x-ratelimit-reset", reset_at.0.div_ceil(1000).into());
        }
        RateHeaders::None => {}
    }
}

fn write_quota(
    headers: &mut HeaderMap,
    ruled: &Ruled,
    limit: &Limit,
    standing: &Standing,
    quota: &Quota,
) {
    let level = standing.level;
    let mut set = |suffix, value| {
        put(
            headers,
            &ruled.decision.policy.responses.quota_prefix,
            suffix,
            value,
        )
    };
    if let (Some(allowance), Some(remaining)) = (level.allowance, level.remaining) {
        set("limit", allowance.into());
        set("remaining", remaining.into());
        let is_passed = |percent: &&u32| {
            u128::from(level.used) * 100 >= u128::from(**percent) * u128::from(allowance)
        };
        if let Some(percent) = quota
            .warn_at
            .iter()
            .rfind(is_passed)
            .filter(|_| level.used > 0)
        {
            set("warning", (*percent).into());
        }
    }
    set("used", level.used.into());
    set(
        "cost",
        if quota.counts == Counts::Units {
            ruled.parts[standing.part].1
        } else {
            1
        }
        .into(),
    );
    if let Some(at) = level.reset_at {
        set(
            "reset",
            value(text::boundary(
                at,
                limit,
                ruled.decision.account(standing.part),
            )),
        );
    }
}

fn put(headers: &mut HeaderMap, prefix: &str, suffix: &str, value: HeaderValue) {
    let name = HeaderName::try_from([prefix, "-", suffix].concat());
    headers.insert(name.expect("the policy checks its prefixes"), value);
}

fn value(text: String) -> HeaderValue {
    HeaderValue::try_from(text).expect("names are checked, and users' text is percent-encoded")
}
