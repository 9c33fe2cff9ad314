//! `GET /v1/overview/policy`: the policy in outline, for a reader that does not parse TOML.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::api::{Shared, json};
use crate::policy::{Kind, Limit, Period};

/// The policy that the answering node has, with or without a quorum.
#[derive(Serialize, ToSchema)]
pub struct Outline {
    /// The `policy_version` of the status.
    version: u64,
    limits: Vec<OutlinedLimit>,
    /// In the order of their names.
    operations: Vec<OutlinedOperation>,
    /// The names of the keys that are secret, or sealed as credentials.
    secret_keys: Vec<String>,
    /// The TOML.
    text: String,
}

#[derive(Serialize, ToSchema)]
pub struct OutlinedLimit {
    name: Arc<str>,
    #[schema(example = "quota")]
    kind: &'static str,
    /// As in the policy: a number, `"unlimited"`, or `{"per_seat", "min", "max"}`.
    limit: Value,
    per: Vec<String>,
    /// A rate's or a lockout's.
    #[schema(required)]
    window_ms: Option<u64>,
    /// A quota's.
    #[schema(required, example = "month")]
    period: Option<&'static str>,
    optional: bool,
    shadow: bool,
    /// Whether it puts a request off before it would refuse one.
    delays: bool,
    /// Whether each node counts it alone.
    unshared: bool,
}

#[derive(Serialize, ToSchema)]
pub struct OutlinedOperation {
    name: Arc<str>,
    cost: u64,
    /// In the order of deciding.
    limits: Vec<Arc<str>>,
}

pub async fn policy(State(limiter): Shared) -> Response {
    let (version, policy) = limiter.overview.own_policy();
    let name = |index: &usize| policy.limits[*index].name.clone();
    let operations = policy.operations.values().map(|it| OutlinedOperation {
        name: it.name.clone(),
        cost: it.cost,
        limits: it.limits.iter().map(name).collect(),
    });
    let mut operations: Vec<_> = operations.collect();
    operations.sort_by(|a, b| a.name.cmp(&b.name));
    let secrets = policy
        .key_rules()
        .filter(|(_, rule)| rule.secret || rule.is_sealed);
    json::answer(&Outline {
        version,
        limits: policy.limits.iter().map(outline).collect(),
        operations,
        secret_keys: secrets.map(|(name, _)| name.to_owned()).collect(),
        text: policy.text.clone(),
    })
}

fn outline(limit: &Limit) -> OutlinedLimit {
    let (window_ms, period) = match &limit.kind {
        Kind::Rate(rate) => (Some(rate.window_ms), None),
        Kind::Lockout(lockout) => (Some(lockout.window_ms), None),
        Kind::Quota(quota) => (None, Some(period_name(quota.period))),
        Kind::Size | Kind::Concurrency => (None, None),
    };
    OutlinedLimit {
        name: limit.name.clone(),
        kind: limit.kind.name(),
        limit: limit.allowance.to_json(),
        per: limit.per.clone(),
        window_ms,
        period,
        optional: limit.optional,
        shadow: limit.shadow,
        delays: matches!(&limit.kind, Kind::Rate(rate) if rate.max_delay_ms > 0),
        unshared: matches!(&limit.kind, Kind::Rate(rate) if !rate.shared),
    }
}

fn period_name(period: Period) -> &'static str {
    match period {
        Period::Day => "day",
        Period::Week => "week",
        Period::Month => "month",
        Period::Year => "year",
        Period::Forever => "forever",
    }
}
