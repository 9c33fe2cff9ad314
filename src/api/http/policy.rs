//! Reading and replacing the policy.

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::api::access::Role::Admin;
use crate::api::failure::{self, Failure};
use crate::api::json::{self, Json};
use crate::api::route::examples::{POLICY, placed};
use crate::api::route::{Params, Reply, Route, Shared};
use crate::api::text;
use crate::policy::MAX_POLICY_BYTES;
use crate::wire::{Code::*, PolicyChange};

const TOML: &str = "application/toml";

pub fn routes() -> Vec<Route> {
    let text = json!({"type": "string", "minLength": 1, "maxLength": MAX_POLICY_BYTES});
    let change =
        json!({"applied": true, "changes": [], "drops": [], "orphans": [], "warnings": []});
    vec![
        Route::new(Admin, "GET /v1/policy", get_policy)
            .summary("Read the policy")
            .gives_text(TOML, "Its text.", POLICY),
        Route::new(Admin, "PUT /v1/policy", put_policy)
            .summary("Replace the policy")
            .takes_content(json!({TOML: {"schema": text, "example": POLICY}}), true)
            .gives("What changed.", placed(change))
            .fails([InvalidPolicy, WouldDropCounters, WouldOrphanAccounts])
            .fails([UpgradePending]),
    ]
}

async fn get_policy(limiter: Shared) -> Result<Response, Failure> {
    let text = limiter.reads.policy().await?.text.clone();
    Ok(([(CONTENT_TYPE, TOML)], text).into_response())
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Applying {
    /// Apply it even if it drops live counters, or what accounts name.
    force: bool,
    /// Say what would change, and change nothing.
    dry_run: bool,
}

async fn put_policy(limiter: Shared, how: Params<Applying>, body: Body) -> Reply<PolicyChange> {
    let Applying { force, dry_run } = how?.0;
    let text = crate::text::read(&*json::read_bytes(body, MAX_POLICY_BYTES).await?)
        .map_err(|_| Failure::invalid("the policy is not UTF-8 text: save it as UTF-8"))?;
    let change = limiter.admin.set_policy(text, force, dry_run).await?;
    Ok(Json(PolicyChange {
        applied: change.place.is_some(),
        changes: change.changes,
        drops: failure::dropped(change.drops),
        orphans: change.orphans,
        needs_force: change.needs_force,
        warnings: change.warnings,
        place: change.place.map(text::place),
    }))
}
