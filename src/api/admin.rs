//! The policy, and refunds, top-ups and resets.

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;

use super::{Failure, Shared, failure, json, text, usage};
use crate::limiter::{Adjusting, Limiter};
use crate::policy::MAX_POLICY_BYTES;
use crate::wire;

pub async fn policy(State(limiter): Shared) -> Result<Response, Failure> {
    let text = limiter.policy().await?.text.clone();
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
    let text = String::from_utf8(json::read_bytes(body, MAX_POLICY_BYTES).await?.into());
    let text =
        text.map_err(|_| Failure::invalid("the policy is not UTF-8 text: save it as UTF-8"))?;
    let change = limiter.set_policy(text, force, dry_run).await?;
    Ok(json::answer(&wire::PolicyChange {
        applied: change.place.is_some(),
        changes: change.changes,
        drops: failure::dropped(change.drops),
        orphans: change.orphans,
        warnings: change.warnings,
        place: change.place.map(text::place),
    }))
}

pub async fn refund(State(limiter): Shared, body: Body) -> Result<Response, Failure> {
    adjust(&limiter, Adjusting::Refund, body).await
}

pub async fn top_up(State(limiter): Shared, body: Body) -> Result<Response, Failure> {
    adjust(&limiter, Adjusting::TopUp, body).await
}

pub async fn reset(State(limiter): Shared, body: Body) -> Result<Response, Failure> {
    adjust(&limiter, Adjusting::Reset, body).await
}

async fn adjust(limiter: &Limiter, adjusting: Adjusting, body: Body) -> Result<Response, Failure> {
    let (adjusted, place) = limiter.adjust(adjusting, json::read(body).await?).await?;
    Ok(json::answer(&wire::Adjusted {
        units: adjusted.units,
        replayed: adjusted.replayed,
        usage: usage::describe(&adjusted.usage),
        place: text::place(place),
    }))
}
