//! The `error` object of a refusal: the policy's own template, or the built-in one.

use serde_json::Value;

use super::Policy;
use super::limit::{Kind, Limit, Lockout, PERIODS, Period, Quota, Rate};
use super::template::Placeholder;
use super::words::{SECOND_MS, show_duration, word_for};

/// What is known of one refusal.
#[derive(Debug, Clone, Copy, Default)]
pub struct Facts<'a> {
    pub request_id: &'a str,
    pub scope: &'a str,
    pub account_type: &'a str,
    pub limit: Option<u64>,
    pub remaining: Option<u64>,
    pub reset_at: Option<&'a str>,
    /// `None` when waiting cannot help.
    pub retry_after_ms: Option<u64>,
    /// The window that the request stated, if it is not the limit's.
    pub window_ms: Option<u64>,
}

impl Facts<'_> {
    fn retry_after_s(&self) -> Option<u64> {
        self.retry_after_ms
            .map(|wait_ms| wait_ms.div_ceil(SECOND_MS).max(1))
    }
}

impl Policy {
    pub fn refusal(&self, limit_index: usize, facts: &Facts) -> Value {
        let limit = &self.limits[limit_index];
        let Some(template) = self.errors.get(limit.error_name()) else {
            return built_in(limit, facts);
        };
        template.shape.fill(&|placeholder| match placeholder {
            Placeholder::RequestId => facts.request_id.into(),
            Placeholder::Scope => facts.scope.into(),
            Placeholder::AccountType => facts.account_type.into(),
            Placeholder::Limit => facts.limit.into(),
            Placeholder::Remaining => facts.remaining.into(),
            Placeholder::Rate => rate(&limit.kind, facts).into(),
            Placeholder::ResetAt => facts.reset_at.into(),
            Placeholder::RetryAfterSeconds => facts.retry_after_s().into(),
            Placeholder::RetryAfterMs => facts.retry_after_ms.into(),
        })
    }
}

/// The limit over its span of time, as in `5/s`, `10/10min` or `1000/month`.
fn rate(kind: &Kind, facts: &Facts) -> Option<String> {
    let limit = facts.limit?;
    match kind {
        Kind::Rate(Rate { window_ms, .. }) | Kind::Lockout(Lockout { window_ms, .. }) => {
            let window = show_duration(facts.window_ms.unwrap_or(*window_ms));
            let lone_unit = window
                .strip_prefix('1')
                .filter(|it| it.starts_with(char::is_alphabetic));
            Some(format!("{limit}/{}", lone_unit.unwrap_or(&window)))
        }
        Kind::Quota(Quota { period, .. }) if *period != Period::Forever => {
            Some(format!("{limit}/{}", word_for(*period, PERIODS)))
        }
        Kind::Size | Kind::Concurrency | Kind::Quota(_) => None,
    }
}

pub fn built_in(limit: &Limit, facts: &Facts) -> Value {
    let amount = rate(&limit.kind, facts).or_else(|| facts.limit.map(|count| count.to_string()));
    let (code, words, unit) = match limit.kind {
        Kind::Rate(_) => ("rate_limited", "Over the rate limit", Some("")),
        Kind::Quota(_) => ("quota_exceeded", "Over the quota", Some("")),
        Kind::Concurrency => ("too_many_in_flight", "Over the limit", Some(" at a time")),
        Kind::Lockout(_) => ("locked_out", "Too many failed attempts", None),
        Kind::Size => ("too_large", "Over the size limit", Some(" bytes")),
    };
    let mut message = String::with_capacity(96) + words;
    if let Some((amount, unit)) = amount.as_deref().zip(unit) {
        message.extend([" of ", amount, unit]);
    }
    message.push('.');
    match (&limit.kind, facts.reset_at, facts.retry_after_s()) {
        // A quota that only reservations fill is worth a retry long before it resets.
        (Kind::Quota(_), Some(reset_at), Some(2..)) => {
            message.extend([" It resets at ", reset_at, "."]);
        }
        (.., Some(wait_s)) => message.extend([" Retry in ", &wait_s.to_string(), " s."]),
        (.., None) => {}
    }
    Value::from_iter([("code", code.to_owned()), ("message", message)])
}
