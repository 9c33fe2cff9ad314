//! What every front end makes of a decision: the headers that say where the limits stand, a
//! refusal's status and error, a line in the log, and a note in the span.

use std::cell::RefCell;
use std::fmt::{Display, Write};

use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use bytes::BytesMut;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

use super::access::RequestId;
use super::{span, text};
use crate::ledger::{Account, Decision, Refusal, Standing, stated_window_ms};
use crate::policy::{Counts, Facts, Kind, Limit, Quota, Rate, RateHeaders};
use crate::wire::HEADER_SUFFIXES;

/// What is percent-encoded in users' text, besides all that is not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// Commas part a subject's values, and spaces at either end would be lost.
const ESCAPED_IN_LIST: &AsciiSet = &ESCAPED.add(b',').add(b' ');

/// It holds no key's value.
pub fn log(decision: &Decision, request_id: &RequestId) {
    span::decided(decision);
    tracing::debug!(
        target: "decision",
        request_id = request_id.as_str(),
        operation = &*decision.parts[0].0,
        cost = decision.parts[0].1,
        refused_by = decision.refusal().map(|it| &*decision.policy.limits[it.limit].name),
        log_index = decision.place.map(|place| place.index),
        "decided",
    );
}

/// The status and the `error` object of a refusal.
pub fn explain(decision: &Decision, refusal: Refusal, request_id: &str) -> (StatusCode, Value) {
    let limit = &decision.policy.limits[refusal.limit];
    let account = decision.account(refusal.part);
    let standing = decision.standings.iter().find(|it| refusal.is_by(it));
    let level = standing.map(|standing| standing.level).unwrap_or_default();
    let reset_at = level.reset_at.map(|at| text::boundary(at, limit, account));
    let account_type = Account::type_of(account);
    let facts = Facts {
        request_id,
        scope: &limit.scope_for(account_type),
        account_type,
        limit: level.allowance,
        remaining: level.remaining,
        reset_at: reset_at.as_deref(),
        retry_after_ms: decision.retry_after_ms(),
        window_ms: standing.and_then(|it| stated_window_ms(limit, &it.key)),
    };
    let status = StatusCode::from_u16(limit.status).expect("the policy allows only real statuses");
    (status, decision.policy.refusal(refusal.limit, &facts))
}

/// Adds a decision's headers, whose values share one allocation.
struct Headers<'a> {
    decision: &'a Decision,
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
    fn put_prefixed(&mut self, prefix: &str, suffix: usize, value: impl Display) {
        type Made = Option<(String, HeaderName)>;
        thread_local! {
            static NAMES: RefCell<[Made; HEADER_SUFFIXES.len()]> = RefCell::default();
        }
        let name = NAMES.with_borrow_mut(|names| {
            let made = &mut names[suffix];
            made.take_if(|(made_with, _)| made_with != prefix);
            let (_, name) = made.get_or_insert_with(|| {
                let name = HeaderName::try_from(format!("{prefix}-{}", HEADER_SUFFIXES[suffix]));
                let name = name.expect("the policy checks its prefixes");
                (prefix.to_owned(), name)
            });
            name.clone()
        });
        self.put(name, value);
    }
}

/// A word's place in [`HEADER_SUFFIXES`]. In a `const` block, any other word fails to compile.
const fn suffix(word: &str) -> usize {
    let mut place = 0;
    while !HEADER_SUFFIXES[place].eq_ignore_ascii_case(word) {
        place += 1;
    }
    place
}

/// A header's name, checked when the program is compiled.
macro_rules! name {
    ($name:literal) => {
        const { HeaderName::from_static($name) }
    };
}

pub fn write_headers(map: &mut HeaderMap, decision: &Decision, max_subject_bytes: usize) {
    map.reserve(16);
    let headers = &mut Headers {
        decision,
        map,
        text: BytesMut::with_capacity(128),
    };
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
            Kind::Rate(rate) => write_rate(headers, limit, standing, rate),
            Kind::Quota(quota) => write_quota(headers, limit, standing, quota),
            _ => {}
        }
    }
    let subject = rate.or(quota);
    if let (Some(prefix), Some((limit, standing))) =
        (&decision.policy.responses.subject_prefix, subject)
    {
        let scope = limit.scope_for(Account::type_of(decision.account(standing.part)));
        let scope = utf8_percent_encode(&scope, ESCAPED);
        headers.put_prefixed(prefix, const { suffix("scope") }, scope);
        let escaped = |part| utf8_percent_encode(part, ESCAPED_IN_LIST).to_string();
        let subject =
            Vec::from_iter(standing.key.parts().take(limit.per.len()).map(escaped)).join(",");
        let is_sealed = (limit.per.iter()).any(|key| decision.policy.key(key).is_sealed);
        if !limit.per.is_empty() && !is_sealed && subject.len() <= max_subject_bytes {
            headers.put_prefixed(prefix, const { suffix("subject") }, subject);
        }
    }
}

fn write_rate(headers: &mut Headers, limit: &Limit, standing: &Standing, rate: &Rate) {
    let (decision, level) = (headers.decision, standing.level);
    let (allowance, remaining) = (level.allowance.unwrap_or(0), level.remaining.unwrap_or(0));
    // The limit that refuses points at the same moment as `Retry-After`.
    let refusal = decision.refusal().filter(|it| it.is_by(standing));
    let reset_at = refusal.and_then(|it| it.retry_at).or(level.reset_at);
    let reset_at = reset_at.unwrap_or(decision.now);
    let reset_s = reset_at.since(decision.now).div_ceil(1000);
    let window_ms = stated_window_ms(limit, &standing.key).unwrap_or(rate.window_ms);
    let window_s = window_ms.div_ceil(1000);
    match decision.policy.responses.rate_headers {
        RateHeaders::Draft6 => {
            headers.put(name!("ratelimit-limit"), allowance);
            headers.put(name!("ratelimit-remaining"), remaining);
            headers.put(name!("ratelimit-reset"), reset_s);
            let policy = format_args!("{allowance};w={window_s}");
            headers.put(name!("ratelimit-policy"), policy);
        }
        RateHeaders::Draft10 => {
            let state = format_args!("\"{}\";r={remaining};t={reset_s}", limit.name);
            let policy = format_args!("\"{}\";q={allowance};w={window_s}", limit.name);
            headers.put(name!("ratelimit"), state);
            headers.put(name!("ratelimit-policy"), policy);
        }
        RateHeaders::XRateLimit => {
            headers.put(name!("x-ratelimit-limit"), allowance);
            headers.put(name!("x-ratelimit-remaining"), remaining);
            headers.put(name!("x-ratelimit-reset"), reset_at.0.div_ceil(1000));
        }
        RateHeaders::None => {}
    }
}

fn write_quota(headers: &mut Headers, limit: &Limit, standing: &Standing, quota: &Quota) {
    let (decision, level) = (headers.decision, standing.level);
    let prefix = &decision.policy.responses.quota_prefix;
    if let (Some(allowance), Some(remaining)) = (level.allowance, level.remaining) {
        headers.put_prefixed(prefix, const { suffix("limit") }, allowance);
        headers.put_prefixed(prefix, const { suffix("remaining") }, remaining);
        if let Some(percent) = quota.warn_at.iter().rfind(|at| level.has_passed(**at)) {
            headers.put_prefixed(prefix, const { suffix("warning") }, percent);
        }
    }
    headers.put_prefixed(prefix, const { suffix("used") }, level.used);
    let cost = match quota.counts {
        Counts::Units if limit.amount.is_some() => standing.amount,
        Counts::Units => decision.parts[standing.part].1,
        Counts::Requests => 1,
    };
    headers.put_prefixed(prefix, const { suffix("cost") }, cost);
    if let Some(at) = level.reset_at {
        let at = text::boundary(at, limit, decision.account(standing.part));
        headers.put_prefixed(prefix, const { suffix("reset") }, at);
    }
}
