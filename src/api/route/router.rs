//! The router of the declared routes, with each behind its token, and the log of what admins change.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::Method;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::{Extension, Router};
use metrics_exporter_prometheus::PrometheusHandle;

use super::declaration::{Detail, METHODS, Route};
use crate::api::access::{Caller, Role, Tokens};
use crate::api::failure::Failure;
use crate::limiter::Limiter;
use crate::wire::Code;

pub fn router(
    mut routes: Vec<Route>,
    tokens: &Arc<Tokens>,
    metrics: PrometheusHandle,
) -> Router<Arc<Limiter>> {
    // `Allow` lists a path's methods in the order in which they were added.
    routes.sort_by_key(|route| METHODS.iter().position(|it| *it == route.method));
    let mut router = Router::new();
    for route in routes {
        let Some(mut handler) = route.handler else {
            continue;
        };
        if let Some(role) = route.role
            && (route.is_audited || !tokens.is_empty())
        {
            let state = (tokens.clone(), role, route.is_audited);
            handler = handler.route_layer(from_fn_with_state(state, guard));
        }
        // Not for all routes, since a layer costs each request something.
        if route.path == "/metrics" {
            handler = handler.route_layer(Extension(metrics.clone()));
        }
        router = router.route(&route.path, handler);
    }
    router
}

/// The handler of an audited route can count on the caller's token among the extensions.
async fn guard(
    State((tokens, role, is_audited)): State<(Arc<Tokens>, Role, bool)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let token = tokens.admit(request.headers())?;
    if token.role < role {
        return Err(Code::Forbidden.into());
    }
    request.extensions_mut().insert(token);
    if !is_audited || token.role < Role::Admin {
        return Ok(next.run(request).await);
    }
    let caller: Caller = (request.extensions().get().cloned()).expect("the listener adds it");
    // In a task of its own, so that hanging up cannot keep a change out of the log.
    let audited = tokio::spawn(async move {
        // The query of a DELETE has keys, which may be secret.
        let uri = request.uri();
        let path = uri
            .path_and_query()
            .filter(|_| request.method() != Method::DELETE);
        let path = path.map_or(uri.path(), |it| it.as_str());
        let call = format!("{} {path}", request.method());
        let response = next.run(request).await;
        let outcome = match response.extensions().get::<Failure>() {
            None if response.status().is_success() => "done",
            Some(failure) if failure.may_have_applied() => "unknown",
            _ => return response,
        };
        tracing::info!(
            target: "audit",
            call,
            detail = response.extensions().get::<Detail>().map(|detail| detail.0.as_str()),
            outcome,
            token = token.fingerprint(),
            from = %caller.address,
            request_id = caller.request_id.as_str(),
            "admin call",
        );
        response
    });
    Ok(audited.await.expect("a handler does not panic"))
}
