//! Issuing, listing and revoking tokens.

use axum::Extension;
use serde_json::json;

use crate::api::access::Token;
use crate::api::json::{Json, merge};
use crate::api::route::examples::{NOW, placed};
use crate::api::route::{Body, Reply, Route, Segment, Shared, schemas};
use crate::api::text;
use crate::ledger::{IssuedToken, Place};
use crate::wire::Role::{Admin, Read};
use crate::wire::{self, Code::*, TokenBody, Tokens};

pub fn routes() -> Vec<Route> {
    let given = json!({"name": "search-api", "role": "check", "operations": ["search"], "expires_at": "2037-01-01T00:00:00.000Z"});
    let made = json!({"created_at": NOW, "created_by": "flag:1a2b3c4d"});
    let token = merge(given.clone(), made);
    let secret = json!({"token": "qrt_3q2Lw8xYc0mVZr5hT7uKp1sNfB9dGaE4jXoUi6WyHzA"});
    vec![
        Route::new(Admin, "POST /v1/tokens", create_token)
            .summary("Issue a token")
            .note("Only this answer has the secret. If it is lost, revoke the token and issue it again.")
            .takes(given)
            .gives("The token.", placed(merge(token.clone(), secret)))
            .fails([UnknownOperation, TokenExists, TooManyTokens, OpenCluster, UpgradePending]),
        Route::new(Read, "GET /v1/tokens", list_tokens)
            .summary("List the issued tokens")
            .gives("All, by name. Those of the flags are not among them.", json!({"tokens": [token]})),
        Route::new(Admin, "DELETE /v1/tokens/{name}", revoke_token)
            .in_path("As it was given.", schemas::short_text(), "search-api")
            .summary("Revoke a token")
            .note("No node takes it a second later.")
            .gives("As it was.", placed(token))
            .fails([UnknownToken, UpgradePending]),
    ]
}

async fn create_token(
    limiter: Shared,
    token: Extension<Token>,
    body: Body<TokenBody>,
) -> Reply<wire::Token> {
    let Json(body) = body?;
    if token.is_open() {
        return Err(OpenCluster.into());
    }
    let (issued, secret, place) = limiter.admin.issue_token(body, &token.name()).await?;
    Ok(Json(wire::Token {
        token: Some(secret),
        ..describe(&issued, Some(place))
    }))
}

async fn list_tokens(limiter: Shared) -> Reply<Tokens> {
    let tokens = limiter.admin.tokens().await?;
    let tokens = tokens.iter().map(|it| describe(it, None)).collect();
    Ok(Json(Tokens { tokens }))
}

async fn revoke_token(
    limiter: Shared,
    token: Extension<Token>,
    name: Segment,
) -> Reply<wire::Token> {
    let (revoked, place) = limiter.admin.revoke_token(&name?, &token.name()).await?;
    Ok(Json(describe(&revoked, Some(place))))
}

pub fn describe(token: &IssuedToken, place: Option<Place>) -> wire::Token {
    wire::Token {
        name: token.name.clone(),
        role: token.role,
        operations: token.operations.as_deref().map(Vec::from),
        created_at: text::instant(token.created_at),
        created_by: token.created_by.clone(),
        expires_at: text::end(token.expires_at),
        token: None,
        place: place.map(text::place),
    }
}
