//! HTTP. It only translates: every decision is the limiter's.

mod accounts;
mod admin;
mod decision;
mod failure;
mod headers;
mod json;
mod observe;
mod reservations;
mod server;
mod text;
mod usage;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use metrics_exporter_prometheus::PrometheusHandle;

use self::failure::Failure;
pub use self::server::serve;
use crate::limiter::Limiter;

type Shared = axum::extract::State<Arc<Limiter>>;

pub fn router(limiter: Arc<Limiter>, metrics: PrometheusHandle) -> Router {
    let account = get(accounts::get)
        .put(accounts::put)
        .patch(accounts::patch)
        .delete(accounts::delete);
    Router::new()
        .route("/v1/check", post(decision::check))
        .route("/v1/reserve", post(decision::reserve))
        .route("/v1/reservations", get(reservations::list))
        .route("/v1/reservations/{id}", get(reservations::get))
        .route("/v1/reservations/{id}/confirm", post(reservations::confirm))
        .route("/v1/reservations/{id}/release", post(reservations::release))
        .route("/v1/reservations/{id}/extend", post(reservations::extend))
        .route("/v1/usage/{name}", get(usage::usage))
        .route("/v1/counters/{name}", get(usage::counters))
        .route("/v1/accounts/{id}", account)
        .route("/v1/policy", get(admin::policy).put(admin::set_policy))
        .route("/v1/refund", post(admin::refund))
        .route("/v1/top-up", post(admin::top_up))
        .route("/v1/reset", post(admin::reset))
        .route("/v1/status", get(observe::status))
        .route("/v1/digest", get(observe::digest))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(observe::ready))
        .route(
            "/metrics",
            get(async move |limiter: Shared| observe::metrics(&limiter, &metrics)),
        )
        .fallback(async || {
            Failure::new(
                StatusCode::NOT_FOUND,
                "not_found",
                "there is no such endpoint; decisions are at POST /v1/check",
            )
        })
        .method_not_allowed_fallback(async || {
            let message =
                "this route does not take this method; the Allow header lists those it does";
            Failure::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "method_not_allowed",
                message,
            )
        })
        .with_state(limiter)
}
