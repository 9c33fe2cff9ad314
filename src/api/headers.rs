//! The headers that tell a caller where its limits stand.

use std::cell::RefCell;
use std::fmt::{Display, Write};

use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use bytes::BytesMut;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::text;
use crate::ledger::{Account, Decision, Standing};
use crate::policy::{Counts, Kind, Limit, Quota, Rate, RateHeaders};
use crate::wire::HEADER_SUFFIXES;

/// What is percent-encoded in users' text, besides all that is not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// Commas part a subject's values, and spaces at either end would be lost.
const ESCAPED_IN_LIST: &AsciiSet = &ESCAPED.add(b',').add(b' ');

/// Adds headers whose values share one allocation.
struct Headers<'a> {
    map: &'a mut HeaderMap,
    text: BytesMut,
}

impl Headers<'_> {
    fn put(&mut self, name: HeaderName, value: impl Display) {
        write!(self.text, "{value}").expect("a buffer takes any text");
        let value = HeaderValue::from_maybe_shared(self.text.split().freeze());
        let value = value.expect("names are checked, and users' text is percent-encoded");
        self.map.insert(name, value);
    }

    /// Each thread keeps the name that it last made with each suffix.
    fn put_prefixed(&mut self, prefix: &str, suffix: Suffix, value: impl Display) {
        type Made = Option<(String, HeaderName)>;
        thread_local! {
            static NAMES: RefCell<[Made; HEADER_SUFFIXES.len()]> = RefCell::default();
        }
        let name = NAMES.with_borrow_mut(|names| {
            let made = &mut names[suffix as usize];
            made.take_if(|(made_with, _)| made_with != prefix);
            let (_, name) = made.get_or_insert_with(|| {
                let name =
                    HeaderName::try_from(format!("{prefix}-{}", HEADER_SUFFIXES[suffix as usize]));
                (
                    prefix.to_owned(),
                    name.expect("the policy checks its prefixes"),
                )
            });
            name.clone()
        });
        self.put(name, value);
    }
}

/// In the order of [`HEADER_SUFFIXES`].
#[derive(Clone, Copy)]
enum Suffix {
    Limit,
    Remaining,
    Warning,
    Used,
    Cost,
    Reset,
    Scope,
    Subject,
}

/// A header's name, checked when the program is compiled.
macro_rules! name {
    ($name:literal) => {
        const { HeaderName::from_static($name) }
    };
}

pub fn write(map: &mut HeaderMap, decision: &Decision, max_subject_bytes: usize) {
    map.reserve(16);
    let text = BytesMut::with_capacity(128);
    let headers = &mut Headers { map, text };
    if let Some(wait_ms) = decision.retry_after_ms() {
        headers.put(RETRY_AFTER, wait_ms.div_ceil(1000));
    }
    // A client must not slow down for a limit that is only being tried out.
    let rate = decision.shown(|limit, standing| {
        !limit.shadow && matches!(limit.kind, Kind::Rate(_)) && standing.level.allowance.is_some()
    });
    let quota = decision.shown(|limit, _| !limit.shadow && matches!(limit.kind, Kind::Quota(_)));
    for (limit, standing) in rate.into_iter().chain(quota) {
        match &limit.kind {
            Kind::Rate(rate) => write_rate(headers, decision, limit, standing, rate),
            Kind::Quota(quota) => write_quota(headers, decision, limit, standing, quota),
            _ => {}
        }
    }
    let subject = rate.or(quota);
    if let (Some(prefix), Some((limit, standing))) =
        (&decision.policy.responses.subject_prefix, subject)
    {
        let scope = limit.scope_for(Account::type_of(decision.account(standing.part)));
        headers.put_prefixed(prefix, Suffix::Scope, utf8_percent_encode(&scope, ESCAPED));
        let values = standing
            .key
            .parts()
            .map(|part| utf8_percent_encode(part, ESCAPED_IN_LIST).to_string());
        let subject = values.collect::<Vec<_>>().join(",");
        let is_sealed = (limit.per.iter()).any(|key| decision.policy.key(key).is_sealed);
        if !limit.per.is_empty() && !is_sealed && subject.len() <= max_subject_bytes {
            headers.put_prefixed(prefix, Suffix::Subject, subject);
        }
    }
}

fn write_rate(
    headers: &mut Headers,
    decision: &Decision,
    limit: &Limit,
    standing: &Standing,
    rate: &Rate,
) {
    let level = standing.level;
    let (allowance, remaining) = (level.allowance.unwrap_or(0), level.remaining.unwrap_or(0));
    // The limit that refuses points at the same moment as `Retry-After`.
    let retry_at = decision
        .refusal()
        .filter(|refusal| refusal.is_by(standing))
        .and_then(|refusal| refusal.retry_at);
    let reset_at = retry_at.or(level.reset_at).unwrap_or(decision.now);
    let (reset_s, window_s) = (
        reset_at.since(decision.now).div_ceil(1000),
        rate.window_ms.div_ceil(1000),
    );
    match decision.policy.responses.rate_headers {
        RateHeaders::Draft6 => {
            headers.put(name!("ratelimit-limit"), allowance);
            headers.put(name!("ratelimit-remaining"), remaining);
            headers.put(name!("ratelimit-reset"), reset_s);
            headers.put(
                name!("ratelimit-policy"),
                format_args!("{allowance};w={window_s}"),
            );
        }
        RateHeaders::Draft10 => {
            let name = &limit.name;
            headers.put(
                name!("ratelimit"),
                format_args!("\"{name}\";r={remaining};t={reset_s}"),
            );
            headers.put(
                name!("ratelimit-policy"),
                format_args!("\"{name}\";q={allowance};w={window_s}"),
            );
        }
        RateHeaders::XRateLimit => {
            headers.put(name!("x-ratelimit-limit"), allowance);
            headers.put(name!("x-ratelimit-remaining"), remaining);
            headers.put(name!("x-ratelimit-reset"), reset_at.0.div_ceil(1000));
        }
        RateHeaders::None => {}
    }
}

fn write_quota(
    headers: &mut Headers,
    decision: &Decision,
    limit: &Limit,
    standing: &Standing,
    quota: &Quota,
) {
    let (level, prefix) = (standing.level, &decision.policy.responses.quota_prefix);
    if let (Some(allowance), Some(remaining)) = (level.allowance, level.remaining) {
        headers.put_prefixed(prefix, Suffix::Limit, allowance);
        headers.put_prefixed(prefix, Suffix::Remaining, remaining);
        if let Some(percent) = quota.warn_at.iter().rfind(|at| level.has_passed(**at)) {
            headers.put_prefixed(prefix, Suffix::Warning, percent);
        }
    }
    headers.put_prefixed(prefix, Suffix::Used, level.used);
    let cost = match quota.counts {
        Counts::Units => decision.parts[standing.part].1,
        Counts::Requests => 1,
    };
    headers.put_prefixed(prefix, Suffix::Cost, cost);
    if let Some(at) = level.reset_at {
        let at = text::boundary(at, limit, decision.account(standing.part));
        headers.put_prefixed(prefix, Suffix::Reset, at);
    }
}
