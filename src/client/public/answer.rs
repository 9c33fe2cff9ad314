//! What the cluster decided, as callers see it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde_json::Value;

/// An admitted request, whose work may be done.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Admission {
    /// The id under which the node logged the decision.
    pub request_id: String,
    /// The operation that was named, or that the route picked.
    pub operation: String,
    /// The units charged, or held.
    pub cost: u64,
    /// Under `on_exceed = "delay"`: wait this long before the work. The client has not waited.
    pub delay: Duration,
    /// Each limit that applied, after the decision.
    pub limits: Vec<Limit>,
    /// The headers to pass on to your own caller: `RateLimit-*`, `Quota-*` and the like.
    pub headers: HeaderMap,
}

/// Work that has been charged afterwards.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Recorded {
    /// The id under which the node logged it.
    pub request_id: String,
    /// The units that it counts as.
    pub cost: u64,
    /// It repeats the caller's own idempotency key, and the first record was the one charged.
    pub replayed: bool,
    /// By quota with `overage = "cap"`: the units that did not fit.
    pub uncharged: BTreeMap<String, u64>,
    /// Each limit that applied, after the charge.
    pub limits: Vec<Limit>,
}

/// Where one limit stands.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Limit {
    /// Its name in the policy.
    pub name: String,
    /// What it allows. `None`, like `remaining`, if it is unlimited.
    pub limit: Option<u64>,
    /// What is left.
    pub remaining: Option<u64>,
    /// What is used, reserved units included.
    pub used: u64,
    /// When its window or period ends, in RFC 3339.
    pub reset_at: Option<String>,
}

/// A limit's refusal.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Refusal {
    /// The id under which the node logged the decision.
    pub request_id: String,
    /// The name of the limit.
    pub refused_by: String,
    /// The limit's status, such as 429.
    pub status: StatusCode,
    /// When the same request will fit. `None` if waiting cannot help.
    pub retry_after: Option<Duration>,
    /// The policy's `error` object.
    pub error: Value,
    /// Each limit that applied.
    pub limits: Vec<Limit>,
    /// The headers to pass on to your own caller, `Retry-After` among them.
    pub headers: HeaderMap,
    /// An earlier attempt of this call had no clear answer, and may have been admitted.
    pub may_have_spent: bool,
}

/// The cluster has already admitted a request with the caller's own idempotency key.
#[derive(Clone)]
#[non_exhaustive]
pub struct Replay {
    /// The first request's reservation is not settled yet. A release or an expiry frees the key.
    pub is_open: bool,
    /// What was [stored](super::Reservation::set_result) when it was confirmed.
    pub result: Option<Value>,
    /// An earlier attempt of this call had no clear answer, so the first request may be that
    /// attempt, for which nobody has done the work. The answer does not say whose it was.
    pub may_be_own: bool,
    /// The headers to pass on to your own caller.
    pub headers: HeaderMap,
}

/// It leaves out the result, which may hold a secret.
impl fmt::Debug for Replay {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Replay")
            .field("is_open", &self.is_open)
            .field("may_be_own", &self.may_be_own)
            .finish_non_exhaustive()
    }
}
