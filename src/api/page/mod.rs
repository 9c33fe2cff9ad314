//! The page at `/ui`. Its files hold no figures, so they need no token.

mod balance;
mod overview;
mod spending;

use std::sync::Arc;

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;

use super::route::Route;
use crate::limiter::Limiter;

/// Only this node's files load, and trusted types leave a script no way to turn text into markup.
const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// The path and the text of each file.
macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$((concat!("/ui/", $name), include_str!($name))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "icon.svg",
    "styles/base.css",
    "styles/panels.css",
    "scripts/api.js",
    "scripts/chart.js",
    "scripts/dom.js",
    "scripts/format.js",
    "scripts/gate.js",
    "scripts/health.js",
    "scripts/history.js",
    "scripts/list.js",
    "scripts/main.js",
    "scripts/poll.js",
    "scripts/widgets.js",
    "panels/account.js",
    "panels/accounts.js",
    "panels/audit.js",
    "panels/bans.js",
    "panels/check.js",
    "panels/highlights.js",
    "panels/members.js",
    "panels/policy.js",
    "panels/spending.js",
    "panels/tokens.js",
    "panels/traffic.js",
    "panels/versions.js",
];

pub fn routes() -> Vec<Route> {
    let meaning = "It asks for a token itself, and loads its other files from under `/ui/`.";
    let page = Route::new(None, "GET /ui", get_page)
        .summary("Open the page")
        .gives_text("text/html", meaning, "<!doctype html>");
    [page].into_iter().chain(overview::routes()).collect()
}

async fn get_page() -> Response {
    file("index.html", include_str!("index.html"))
}

/// What the page loads, which is no part of the API.
pub fn files() -> Router<Arc<Limiter>> {
    // Relative, like the page's own links, so that a proxy may serve it under a prefix.
    let mut router = Router::new().route("/ui/", get(async || Redirect::permanent("../ui")));
    for &(path, text) in FILES {
        router = router.route(path, get(async move || file(path, text)));
    }
    router
}

fn file(path: &str, text: &'static str) -> Response {
    let media_type = match path.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let headers = [
        (CONTENT_TYPE, media_type),
        (CONTENT_SECURITY_POLICY, SECURITY_POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        // An upgraded node must not be run with the last build's scripts.
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}
