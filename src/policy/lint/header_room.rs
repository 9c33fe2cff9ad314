//! Checks that every refusal fits the 4 KiB in which nginx reads an answer's headers.
//!
//! `/v1/auth-request` sends the error object in a header too. Past that size nginx drops the
//! whole answer, so the check takes each value at its longest.

use std::collections::HashMap;

use serde_json::Value;

use crate::policy::model::refusal::built_in;
use crate::policy::model::template::{Placeholder, Template};
use crate::policy::parse::fields::Entry;
use crate::policy::problem::{Fault, Report, quote};
use crate::policy::{Facts, Limit, MAX_ACCOUNT_TYPE_BYTES, MAX_COUNT, Policy, RateHeaders};

/// The most that an answer's status line and headers may come to.
const MAX_HEAD_BYTES: usize = 4096;
/// The most that forward-auth sends as the value of the `-Subject` header.
pub const MAX_SUBJECT_BYTES: usize = 512;

const REQUEST_ID_BYTES: usize = 128;
const NUMBER_BYTES: usize = MAX_COUNT.ilog10() as usize + 1;
/// A time, or a rate such as `10/10min`.
const PHRASE_BYTES: usize = 32;
/// The status line, `Date`, `Content-Length`, `Content-Type`, `Connection` and the empty line.
const FRAMING_BYTES: usize = 160;

/// `limits` are the tables of [`Policy::limits`], in the same order.
pub fn check_header_room(report: &mut Report, policy: &Policy, limits: &[Entry]) {
    // No byte grows more when it is escaped, in JSON or in a header.
    let account_type = "\u{1}".repeat(MAX_ACCOUNT_TYPE_BYTES);
    let others = other_header_bytes(policy, &account_type);
    let mut sizes: HashMap<&str, TemplateSize> = (policy.errors.iter())
        .map(|(name, template)| (name.as_str(), TemplateSize::of(template, &account_type)))
        .collect();
    for (limit, entry) in policy.limits.iter().zip(limits) {
        let name = limit.error_name();
        let size = sizes.get_mut(name);
        let error = match &size {
            Some(size) => size.with_scope(&limit.scope_for(&account_type)),
            None => built_in_bytes(limit),
        };
        let total = others + line("quorate-error", r#"{"error":}"#.len() + error);
        if total <= MAX_HEAD_BYTES {
            continue;
        }
        let fix = match size {
            // Limits that share a template share its fault.
            Some(TemplateSize { reported: true, .. }) => continue,
            Some(size) => {
                size.reported = true;
                format!("shorten error {}, which takes {error}", quote(name))
            }
            None => "shorten the scopes, or the prefixes in `[responses]`".to_owned(),
        };
        let message = format!(
            "a refusal by limit {} can take {total} bytes of headers, and nginx has room for \
             {MAX_HEAD_BYTES}",
            quote(entry.name)
        );
        report.add(entry.name_span.clone(), Fault::new(message).fix(fix));
    }
}

/// Measured once for each template, since thousands of limits may share it.
struct TemplateSize {
    bytes_without_scope: usize,
    scopes: usize,
    reported: bool,
}

impl TemplateSize {
    fn of(template: &Template, account_type: &str) -> TemplateSize {
        let bytes = |scope: &str| {
            ascii_bytes(&template.shape.fill(&|placeholder| match placeholder {
                Placeholder::Scope => scope.into(),
                Placeholder::AccountType => account_type.into(),
                Placeholder::RequestId => "x".repeat(REQUEST_ID_BYTES).into(),
                Placeholder::Rate | Placeholder::ResetAt => "x".repeat(PHRASE_BYTES).into(),
                Placeholder::Limit
                | Placeholder::Remaining
                | Placeholder::RetryAfterSeconds
                | Placeholder::RetryAfterMs => MAX_COUNT.into(),
            }))
        };
        let bytes_without_scope = bytes("");
        TemplateSize {
            bytes_without_scope,
            scopes: bytes("x") - bytes_without_scope,
            reported: false,
        }
    }

    fn with_scope(&self, scope: &str) -> usize {
        self.bytes_without_scope + self.scopes * (ascii_bytes(&scope.into()) - r#""""#.len())
    }
}

fn built_in_bytes(limit: &Limit) -> usize {
    let facts = Facts {
        limit: Some(MAX_COUNT),
        reset_at: Some(&"x".repeat(PHRASE_BYTES)),
        retry_after_ms: Some(MAX_COUNT),
        ..Facts::default()
    };
    ascii_bytes(&built_in(limit, &facts))
}

/// The size as JSON in which all that a header cannot hold is written as `\uXXXX`.
fn ascii_bytes(value: &Value) -> usize {
    let escaped_bytes = |c: char| match c {
        ' '..='~' => 1,
        _ => c.len_utf16() * r"\u0000".len(),
    };
    value.to_string().chars().map(escaped_bytes).sum()
}

/// These may describe another limit than the one that refuses, so the longest of any is taken.
fn other_header_bytes(policy: &Policy, account_type: &str) -> usize {
    let longest = |bytes: &dyn Fn(&Limit) -> usize| policy.limits.iter().map(bytes).max();
    let numbers = |prefix: &str, endings: &[&str]| -> usize {
        let lines = endings.iter().map(|ending| line(ending, NUMBER_BYTES));
        prefix.len() * endings.len() + lines.sum::<usize>()
    };
    let responses = &policy.responses;
    let rate = match responses.rate_headers {
        RateHeaders::Draft6 => {
            numbers("ratelimit", &["-limit", "-remaining", "-reset"])
                + line("ratelimit-policy", ";w=".len() + 2 * NUMBER_BYTES)
        }
        RateHeaders::Draft10 => {
            let name = longest(&|limit| limit.name.len()).unwrap_or(0);
            let value = name + r#""";r=;t="#.len() + 2 * NUMBER_BYTES;
            line("ratelimit", value) + line("ratelimit-policy", value)
        }
        RateHeaders::XRateLimit => numbers("x-ratelimit", &["-limit", "-remaining", "-reset"]),
        RateHeaders::None => 0,
    };
    let quota = numbers(
        &responses.quota_prefix,
        &["-limit", "-remaining", "-used", "-cost", "-warning"],
    ) + responses.quota_prefix.len()
        + line("-reset", PHRASE_BYTES);
    let subject = responses.subject_prefix.as_ref().map_or(0, |prefix| {
        let scope = longest(&|limit| percent_encoded_bytes(&limit.scope_for(account_type)));
        2 * prefix.len() + line("-scope", scope.unwrap_or(0)) + line("-subject", MAX_SUBJECT_BYTES)
    });
    let always = FRAMING_BYTES
        + line("x-request-id", REQUEST_ID_BYTES)
        + line("quorate-status", "429".len())
        + line("retry-after", NUMBER_BYTES);
    always + rate + quota + subject
}

fn percent_encoded_bytes(text: &str) -> usize {
    let encoded_bytes = |byte: u8| match byte {
        b' '..=b'~' if byte != b'%' => 1,
        _ => "%00".len(),
    };
    text.bytes().map(encoded_bytes).sum()
}

fn line(name: &str, value_bytes: usize) -> usize {
    name.len() + ": \r\n".len() + value_bytes
}
