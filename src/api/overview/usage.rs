//! `GET /v1/overview/usage?KEY=VALUE`: all the counters of one account, or of any other keys.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::Response;
use serde::Serialize;
use utoipa::ToSchema;

use crate::api::usage::describe;
use crate::api::{Failure, Shared, json};
use crate::wire;

#[derive(Serialize, ToSchema)]
pub struct Usages {
    /// Null unless the keys name a stored account.
    #[schema(required)]
    account: Option<AccountTerms>,
    /// One for each limit that counts by exactly these keys.
    usages: Vec<wire::Usage>,
}

/// What decides an account's limits.
#[derive(Serialize, ToSchema)]
pub struct AccountTerms {
    #[schema(required)]
    plan: Option<String>,
    seats: u64,
    /// The limits for which it has a value of its own.
    overridden: Vec<String>,
}

pub async fn usage(
    State(limiter): Shared,
    keys: Result<Query<Vec<(String, String)>>, QueryRejection>,
) -> Result<Response, Failure> {
    let (account, usages) = limiter.reads.usages(&wire::Keys(keys?.0))?;
    let mut usages: Vec<_> = usages.iter().map(describe).collect();
    limiter
        .reads
        .mask(usages.iter_mut().map(|it| &mut it.keys))?;
    Ok(json::answer(&Usages {
        account: account.map(|account| AccountTerms {
            plan: account.plan.clone(),
            seats: account.seats,
            overridden: account.overrides.keys().cloned().collect(),
        }),
        usages,
    }))
}
