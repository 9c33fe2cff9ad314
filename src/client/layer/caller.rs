//! Ties an idempotency key to who sent it, so that a stored response goes to nobody else.
//!
//! The cluster keeps keys apart by account, and an account may have many users. If the application
//! names the user, each has keys of their own. If not, the layer cannot tell a second user from a
//! retry with a renewed token. It can neither run that request nor replay it, so it makes it a conflict.

use std::net::IpAddr;

use http::HeaderMap;

use super::stored::hash;
use crate::wire::CheckBody;

/// Any header may be a credential, but for these, which tell how one attempt travelled. A `*`
/// stands for any text.
const OF_AN_ATTEMPT: [&str; 41] = [
    "accept*",
    "baggage",
    "b3",
    "cache-control",
    "cf-ray",
    "connection",
    "content-length",
    "date",
    "expect",
    "forwarded",
    "host",
    "idempotency-key",
    "keep-alive",
    "newrelic",
    "origin",
    "pragma",
    "priority",
    "referer",
    "sec-*",
    "te",
    "transfer-encoding",
    "user-agent",
    "via",
    "x-amz-cf-id",
    "x-b3-*",
    "x-datadog-*",
    "x-envoy-external-address",
    "x-forwarded-host",
    "x-forwarded-port",
    "x-forwarded-server",
    "x-request-start",
    "*-ip",
    "*attempt*",
    "*correlation*",
    "*forwarded-for",
    "*request-id",
    "*requestid",
    "*retry*",
    "*timeout*",
    "*timestamp",
    "*trace*",
];

/// `asked` has an idempotency key and a fingerprint.
pub fn bind(asked: &mut CheckBody, user: Option<&str>, headers: &HeaderMap) {
    if let Some(user) = user {
        let key = asked.idempotency_key.as_deref().unwrap_or_default();
        asked.idempotency_key = Some(hash([user, key].map(str::as_bytes)));
        return;
    }
    // `idempotency_per` may leave out the key that names the user. A retry may have a new address.
    let keys = (asked.keys.0.iter()).filter(|(_, value)| value.parse::<IpAddr>().is_err());
    let keys = keys.flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
    let mut headers: Vec<_> = (headers.iter())
        .map(|(name, value)| (name.as_str(), value.as_bytes()))
        .filter(|(name, _)| !is_of_an_attempt(name))
        .collect();
    headers.sort_by_key(|(name, _)| *name);
    let headers = (headers.into_iter()).flat_map(|(name, value)| [name.as_bytes(), value]);
    let content = asked.fingerprint.as_deref().unwrap_or_default();
    asked.fingerprint = Some(hash(
        [content, &hash(keys), &hash(headers)].map(str::as_bytes),
    ));
}

fn is_of_an_attempt(name: &str) -> bool {
    OF_AN_ATTEMPT.iter().any(|pattern| {
        let text = pattern.trim_matches('*');
        match (pattern.starts_with('*'), pattern.ends_with('*')) {
            (true, true) => name.contains(text),
            (true, false) => name.ends_with(text),
            (false, true) => name.starts_with(text),
            (false, false) => name == text,
        }
    })
}
