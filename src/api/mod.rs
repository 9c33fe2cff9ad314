//! HTTP and gRPC. It only translates: every decision is the limiter's.

mod access;
mod accounts;
mod admin;
mod backup;
mod decision;
mod direct;
mod envoy;
mod failure;
mod gateway;
mod gauges;
mod headers;
mod json;
mod members;
mod observe;
mod openapi;
mod origin;
mod overview;
mod page;
mod reservations;
mod server;
mod text;
mod tokens;
mod usage;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::{delete, get, post};
use metrics_exporter_prometheus::PrometheusHandle;

pub use self::envoy::router as envoy_router;
use self::failure::Failure;
use self::gateway::Gate;
use self::origin::Screen;
use self::server::Routes;
pub use self::server::serve;
use self::tokens::Role;
pub use self::tokens::Tokens;
use crate::limiter::Limiter;

type Shared = axum::extract::State<Arc<Limiter>>;

pub fn router(
    limiter: Arc<Limiter>,
    tokens: Arc<Tokens>,
    metrics: PrometheusHandle,
    listen: SocketAddr,
) -> Routes {
    let mut checks = Router::new()
        .route("/v1/reservations/{id}", get(reservations::get))
        .route("/v1/reservations/{id}/confirm", post(reservations::confirm))
        .route("/v1/reservations/{id}/release", post(reservations::release))
        .route("/v1/reservations/{id}/extend", post(reservations::extend))
        .route("/v1/usage/{name}", get(usage::usage))
        .route("/v1/status", get(observe::status));
    if !tokens.is_empty() {
        checks = checks.route_layer(from_fn_with_state(tokens.clone(), access::guard));
    }
    let audited = |role| from_fn_with_state((tokens.clone(), role), access::guard_and_audit);
    let account = get(accounts::get)
        .put(accounts::put)
        .patch(accounts::patch)
        .delete(accounts::delete);
    let admin = Router::new()
        .route("/v1/reservations", get(reservations::list))
        .route("/v1/counters/{name}", get(usage::counters))
        .route("/v1/accounts/{id}", account)
        .route("/v1/policy", get(admin::policy).put(admin::set_policy))
        .route("/v1/top-up", post(admin::top_up))
        .route("/v1/reset", post(admin::reset))
        .route("/v1/digest", get(observe::digest))
        .route("/v1/overview", get(overview::cluster))
        .route("/v1/overview/highlights", get(overview::highlights))
        .route("/v1/overview/policy", get(overview::policy))
        .route("/v1/overview/usage", get(overview::usage))
        .route("/v1/members", get(members::list).post(members::add))
        .route("/v1/members/{name}", delete(members::remove))
        .route("/v1/members/{name}/replace", post(members::replace))
        .route("/v1/leader", post(members::transfer))
        .route("/v1/backup", get(backup::backup))
        .route_layer(audited(Role::Admin));
    let gate = Gate {
        decisions: limiter.decisions.clone(),
        tokens: tokens.clone(),
    };
    let router = checks
        .merge(admin)
        .merge(openapi::routes())
        .merge(page::routes())
        .route(
            "/v1/refund",
            post(admin::refund).route_layer(audited(Role::Check)),
        )
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(observe::ready))
        .route(
            "/metrics",
            get(async move |limiter: Shared| gauges::metrics(&limiter, &metrics)),
        )
        .fallback(async || {
            Failure::new(
                StatusCode::NOT_FOUND,
                "not_found",
                "there is no such endpoint; decisions are at POST /v1/check",
            )
        })
        .method_not_allowed_fallback(async || Failure::wrong_method())
        .with_state(limiter);
    Routes::new(Some(gate), router, Screen::for_api(&tokens, listen))
}
