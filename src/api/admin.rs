//! The policy, and refunds, top-ups and resets.

use axum::Extension;
use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;

use super::access::{self, Detail};
use super::tokens::{Holder, Role};
use super::{Failure, Shared, failure, json, text, usage};
use crate::limiter::{Adjusting, Limiter};
use crate::policy::MAX_POLICY_BYTES;
use crate::wire;

pub async fn policy(State(limiter): Shared) -> Result<Response, Failure> {
    let text = limiter.reads.policy().await?.text.clone();
    Ok(([(CONTENT_TYPE, "application/toml")], text).into_response())
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Applying {
    force: bool,
    dry_run: bool,
}

pub async fn set_policy(
    State(limiter): Shared,
    applying: Result<Query<Applying>, QueryRejection>,
    body: Body,
) -> Result<Response, Failure> {
    let Query(Applying { force, dry_run }) = applying?;
    let text = crate::text::read(&*json::read_bytes(body, MAX_POLICY_BYTES).await?);
    let text =
        text.map_err(|_| Failure::invalid("the policy is not UTF-8 text: save it as UTF-8"))?;
    let change = limiter.admin.set_policy(text, force, dry_run).await?;
    Ok(json::answer(&wire::PolicyChange {
        applied: change.place.is_some(),
        changes: change.changes,
        drops: failure::dropped(change.drops),
        orphans: change.orphans,
        needs_force: change.needs_force,
        warnings: change.warnings,
        place: change.place.map(text::place),
    }))
}

/// An application gives back what its users own; any other refund is an admin's.
pub async fn refund(
    State(limiter): Shared,
    Extension(holder): Extension<Holder>,
    body: Body,
) -> Result<Response, Failure> {
    let body: wire::AdjustBody = json::read(body).await?;
    if holder.role < Role::Admin && !limiter.reads.counts_forever(&body.name).await? {
        return Err(access::forbidden());
    }
    adjust(&limiter, Adjusting::Refund, body).await
}

pub async fn top_up(State(limiter): Shared, body: Body) -> Result<Response, Failure> {
    adjust(&limiter, Adjusting::TopUp, json::read(body).await?).await
}

pub async fn reset(State(limiter): Shared, body: Body) -> Result<Response, Failure> {
    adjust(&limiter, Adjusting::Reset, json::read(body).await?).await
}

async fn adjust(
    limiter: &Limiter,
    adjusting: Adjusting,
    body: wire::AdjustBody,
) -> Result<Response, Failure> {
    let (adjusted, place) = limiter.admin.adjust(adjusting, body).await?;
    let mut usage = usage::describe(&adjusted.usage);
    limiter.reads.mask([&mut usage.keys])?;
    let answer = wire::Adjusted {
        units: adjusted.units,
        replayed: adjusted.replayed,
        usage,
        place: text::place(place),
    };
    let detail =
        json!({"name": answer.usage.name, "keys": answer.usage.keys, "units": answer.units});
    Ok((Extension(Detail(detail.to_string())), json::answer(&answer)).into_response())
}
