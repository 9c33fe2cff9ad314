//! Reading and replacing the policy, and its earlier versions.

use axum::Extension;
use axum::body::Body;
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_TYPE, ETAG, IF_MATCH};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::api::access::Token;
use crate::api::failure::{self, Failure};
use crate::api::json::{self, Json};
use crate::api::route::examples::{NOW, POLICY, placed};
use crate::api::route::{JSON, Params, Reply, Route, Segment, Shared, schemas};
use crate::api::text;
use crate::limiter::{Error, Expected};
use crate::policy::MAX_POLICY_BYTES;
use crate::wire::Role::{Admin, Read};
use crate::wire::{Code::*, PolicyChange, PolicyVersion, PolicyVersions};

const TOML: &str = "application/toml";

pub fn routes() -> Vec<Route> {
    let text = json!({"type": "string", "minLength": 1, "maxLength": MAX_POLICY_BYTES});
    let change =
        json!({"applied": true, "changes": [], "drops": [], "orphans": [], "warnings": []});
    let if_match = json!({
        "name": "If-Match", "in": "header", "schema": {"type": "string"},
        "description": "An `ETag` of `GET /v1/policy`. The policy is replaced only if it is still that version.",
    });
    let hash = blake3::hash(POLICY.as_bytes()).to_string();
    let version =
        json!({"version": 2, "at": NOW, "token": "ci", "bytes": POLICY.len(), "hash": hash});
    vec![
        Route::new(Read, "GET /v1/policy", get_policy)
            .summary("Read the policy")
            .gives_text(
                TOML,
                "Its text. Only an admin is shown the `url` of `[notify]`.",
                POLICY,
            )
            .with_headers(200, &["ETag"]),
        Route::new(Admin, "PUT /v1/policy", put_policy)
            .summary("Replace the policy")
            .parameter(if_match)
            .takes_content(json!({TOML: {"schema": text, "example": POLICY}}), true)
            .with_schema::<PolicyChange>()
            .with_body(200, JSON, schemas::named("PolicyChange"))
            .gives("What changed.", placed(change))
            .with_headers(200, &["ETag"])
            .fails([InvalidPolicy, WouldDropCounters, WouldOrphanAccounts])
            .fails([WouldBreakBans, PolicyChanged, UpgradePending]),
        Route::new(Read, "GET /v1/policy/versions", list_policy_versions)
            .summary("List the policy's versions")
            .gives(
                "The last 50, or as many as take 32 MiB.",
                json!({"versions": [version]}),
            )
            .fails([UpgradePending]),
        Route::new(
            Read,
            "GET /v1/policy/versions/{version}",
            get_policy_version,
        )
        .in_path(
            "One that is listed.",
            json!({"type": "integer", "minimum": 1}),
            1,
        )
        .summary("Read a version of the policy")
        .note("To roll back, put its text as the policy.")
        .gives_text(
            TOML,
            "Its text. Only an admin is shown the `url` of `[notify]`.",
            POLICY,
        )
        .fails([UnknownVersion, UpgradePending]),
    ]
}

fn tag(version: u64) -> String {
    format!("\"{version}\"")
}

async fn get_policy(limiter: Shared, token: Extension<Token>) -> Result<Response, Failure> {
    let (version, policy) = limiter.reads.policy().await?;
    let headers = [(CONTENT_TYPE, TOML.to_owned()), (ETAG, tag(version))];
    Ok((headers, text::policy_for(token.role, &policy.text)).into_response())
}

async fn list_policy_versions(limiter: Shared) -> Reply<PolicyVersions> {
    let versions = limiter.reads.policy_versions().await?;
    let versions = versions.iter().map(|it| PolicyVersion {
        version: it.version,
        at: it.at.map(text::instant),
        token: it.by.clone(),
        bytes: it.text.len() as u64,
        hash: text::hex(&it.text.hash),
    });
    let versions = versions.collect();
    Ok(Json(PolicyVersions { versions }))
}

async fn get_policy_version(
    limiter: Shared,
    token: Extension<Token>,
    version: Segment,
) -> Result<Response, Failure> {
    let version = version?.parse().ok();
    let versions = limiter.reads.policy_versions().await?;
    let found = versions.iter().find(|it| Some(it.version) == version);
    let text = text::policy_for(token.role, &found.ok_or(Error::UnknownVersion)?.text);
    Ok(([(CONTENT_TYPE, TOML)], text).into_response())
}

/// A tag that is no version matches none. A shell drops the quotes, and a proxy that compresses makes a tag weak.
fn expected(headers: &HeaderMap) -> Expected {
    let values = headers.get_all(IF_MATCH).into_iter();
    let lists = values.map(|it| it.to_str().unwrap_or_default());
    let tags = Vec::from_iter(lists.flat_map(|it| it.split(',')).map(str::trim));
    let version = |tag: &&str| tag.trim_start_matches("W/").trim_matches('"').parse().ok();
    match tags[..] {
        [] => Expected::Nothing,
        ["*"] => Expected::Some,
        _ => Expected::OneOf(tags.iter().filter_map(version).collect()),
    }
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Applying {
    /// Apply it even if it drops live counters, or what accounts name.
    force: bool,
    /// Say what would change, and change nothing.
    dry_run: bool,
}

async fn put_policy(
    limiter: Shared,
    token: Extension<Token>,
    headers: HeaderMap,
    how: Params<Applying>,
    body: Body,
) -> Result<Response, Failure> {
    let Applying { force, dry_run } = how?.0;
    let text = crate::text::read(&*json::read_bytes(body, MAX_POLICY_BYTES).await?)
        .map_err(|_| Failure::invalid("the policy is not UTF-8 text: save it as UTF-8"))?;
    let (expected, by) = (expected(&headers), token.name());
    let change = limiter
        .admin
        .set_policy(text, force, dry_run, expected, &by)
        .await?;
    let answer = PolicyChange {
        applied: change.place.is_some(),
        changes: change.changes,
        drops: failure::dropped(change.drops),
        orphans: change.orphans,
        needs_force: change.needs_force,
        warnings: change.warnings,
        place: change.place.map(text::place),
    };
    Ok(([(ETAG, tag(change.version))], Json(answer)).into_response())
}
