//! Who may call a route, and the log of what admins change.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;

use super::Failure;
use super::server::Caller;
use super::tokens::{Holder, Role, Tokens};

const QUORATE_TOKEN: HeaderName = HeaderName::from_static("quorate-token");

/// What a change was, where its method and path do not say. It holds no secret.
#[derive(Clone)]
pub struct Detail(pub String);

/// A gateway passes the client's own `Authorization` along, so only `Quorate-Token` counts.
pub fn admit_gateway(tokens: &Tokens, headers: &HeaderMap) -> Result<(), Failure> {
    let holder = tokens.identify(own_token(headers));
    holder
        .map(drop)
        .ok_or_else(|| unauthorized("`Quorate-Token`"))
}

pub fn admit(tokens: &Tokens, headers: &HeaderMap) -> Result<Holder, Failure> {
    let bearer = headers.get(AUTHORIZATION).and_then(|value| {
        let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
        scheme
            .eq_ignore_ascii_case(b"bearer ")
            .then(|| token.trim_ascii())
    });
    let holder = tokens.identify(bearer.into_iter().chain(own_token(headers)));
    holder.ok_or_else(|| {
        unauthorized("`Authorization: Bearer` or `Quorate-Token` (for a command, --token)")
    })
}

fn own_token(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get(QUORATE_TOKEN).map(HeaderValue::as_bytes)
}

fn unauthorized(header: &str) -> Failure {
    let message = format!("the token is missing or unknown; send one as {header}");
    Failure::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
}

pub fn forbidden() -> Failure {
    Failure::new(
        StatusCode::FORBIDDEN,
        "forbidden",
        "this needs an admin token, not a check token",
    )
}

pub async fn guard(
    State(tokens): State<Arc<Tokens>>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    admit(&tokens, request.headers())?;
    Ok(next.run(request).await)
}

pub async fn guard_and_audit(
    State((tokens, role)): State<(Arc<Tokens>, Role)>,
    Extension(caller): Extension<Caller>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let holder = admit(&tokens, request.headers())?;
    if holder.role < role {
        return Err(forbidden());
    }
    request.extensions_mut().insert(holder);
    // A backup changes nothing, but it takes everything away.
    let is_read = request.method().is_safe() && request.uri().path() != "/v1/backup";
    if is_read || holder.role < Role::Admin {
        return Ok(next.run(request).await);
    }
    // In a task of its own, so that hanging up cannot keep a change out of the log.
    let audited = tokio::spawn(async move {
        let path = request.uri().path_and_query().map_or("", |it| it.as_str());
        let call = format!("{} {path}", request.method());
        let response = next.run(request).await;
        let outcome = match response.extensions().get::<Failure>() {
            None if response.status().is_success() => "done",
            Some(failure) if failure.may_have_applied => "unknown",
            _ => return response,
        };
        tracing::info!(
            target: "audit",
            call,
            detail = response.extensions().get::<Detail>().map(|detail| detail.0.as_str()),
            outcome,
            token = holder.fingerprint(),
            from = %caller.address,
            request_id = caller.request_id.as_str(),
            "admin call",
        );
        response
    });
    Ok(audited.await.expect("a handler does not panic"))
}
