//! `/openapi.json`.

use std::sync::Arc;

use axum::Router;

use crate::limiter::Limiter;

pub fn routes() -> Router<Arc<Limiter>> {
    Router::new()
}
