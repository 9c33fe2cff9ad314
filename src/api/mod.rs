//! The front ends. They only translate: each makes the limiter's `Request` of what it is sent, and
//! its answer of the `Decision` that comes back. Each module uses only those above it:
//!
//! - `text`, `span`, `failure`, `json`, `access`, `origin`, `decision`: what the front ends share.
//! - `route`: a route's one declaration, from which come the router and `/openapi.json`.
//! - `http`: the JSON API. `page`: `/ui`, and what it polls.
//! - `gateway`: forward-auth. `envoy`: the same and Envoy's rate limit service, over gRPC.
//! - `direct`: checks, reserves, batches and forward-auth, matched ahead of the router.
//! - `connections`: which callers may stay connected. `unread`, `unsent`: how much their answers may take.
//! - `intake`: how fast their requests are read. `server`: the listener. Start reading there.

mod access;
mod connections;
mod decision;
mod direct;
mod envoy;
mod failure;
mod gateway;
mod http;
mod intake;
mod json;
mod origin;
mod page;
mod route;
mod server;
mod span;
mod text;
mod unread;
mod unsent;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use axum::http::Uri;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use metrics_exporter_prometheus::PrometheusHandle;

pub use self::access::Tokens;
use self::access::{Gate, Via};
pub use self::connections::Connections;
pub use self::envoy::messages as envoy_messages;
use self::failure::Failure;
use self::http::{
    accounts, audit, bans, batch, billing, check, counters, grants, members, node, policy,
    reservations, tokens,
};
pub use self::http::{check::Verb, sandbox};
use self::origin::Screen;
use self::route::{Group, JSON, Operators, Route};
pub use self::server::{DRAIN_TIMEOUT, Routes, serve};
use self::unread::Unread;
use crate::limiter::{Decisions, Limiter};
use crate::wire::Code;

/// Every route, in the order in which a reader meets it and a test sends its example.
#[rustfmt::skip]
const GROUPS: [Group; 14] = [
    ("decisions", "Whether a request may go ahead. A policy's `[responses]` can rename the headers.", decision_routes),
    ("reservations", "Units that are held until the work has ended.", reservations::routes),
    ("counters", "What has been used, and corrections to it.", counters::routes),
    ("grants", "What one counter has beside its plan: prepaid units, and a value of its own.", grants::routes),
    ("billing", "The journal of charges, and the export of periods.", billing::routes),
    ("accounts", "Plans, seats and overrides.", accounts::routes),
    ("bans", "Keys that are refused whatever their limits say.", bans::routes),
    ("policy", "The limits and operations, as TOML.", policy::routes),
    ("tokens", "Who may call, and in which role.", tokens::routes),
    ("audit", "Who changed what.", audit::routes),
    ("overview", "The page, and what it reads. These routes answer from the node's own replica, which may be a moment behind.", page::routes),
    ("gateways", "Forward-auth: a check that is read from headers.", gateway::routes),
    ("members", "The cluster's nodes. A change may take 15 s, and is safe to repeat.", members::routes),
    ("node", "The node that answers.", node_routes),
];

fn decision_routes() -> Vec<Route> {
    check::routes()
        .into_iter()
        .chain([batch::route()])
        .collect()
}

fn node_routes() -> Vec<Route> {
    let description = Route::new(None, "GET /openapi.json", get_openapi)
        .summary("Read this description")
        .answers(200, "OpenAPI 3.1.")
        .with_body(200, JSON, serde_json::json!({"type": "object"}));
    node::routes().into_iter().chain([description]).collect()
}

async fn get_openapi() -> Response {
    static TEXT: LazyLock<String> = LazyLock::new(|| format!("{}\n", route::document(&GROUPS)));
    ([(CONTENT_TYPE, JSON)], TEXT.as_str()).into_response()
}

/// It quotes the path, since a client may have made that of a wrong base URL.
async fn not_found(uri: Uri) -> Failure {
    let message = format!("{:.200}: {}", uri.path(), Code::NotFound.meaning());
    Failure::new(Code::NotFound, message)
}

pub async fn router(
    limiter: Arc<Limiter>,
    tokens: Arc<Tokens>,
    metrics: PrometheusHandle,
    listen: SocketAddr,
) -> io::Result<Routes> {
    let operators = Operators::start().await?;
    let routes = GROUPS.iter().flat_map(|(_, _, routes)| routes());
    let (decisions, screen) = (limiter.decisions.clone(), Screen::for_api(&tokens, listen));
    let gate = Gate { decisions, tokens };
    // From zero, so that a monitor sees the first ones as a rise.
    Via::Api.count_unauthorized(0);
    Via::ForwardAuth.count_unauthorized(0);
    metrics::counter!("quorate_answers_cut_total").increment(0);
    let router = route::router(routes.collect(), &gate, metrics, &operators)
        .merge(page::files())
        .fallback(not_found)
        .method_not_allowed_fallback(async || Failure::from(Code::MethodNotAllowed))
        .with_state(limiter);
    let gate = Some((gate, batch::Room::default()));
    Ok(Routes {
        gate,
        router,
        screen,
        unread: Unread::default(),
    })
}

pub fn envoy_router(decisions: Arc<Decisions>, tokens: Arc<Tokens>) -> Routes {
    let is_certified = false;
    Via::Grpc { is_certified }.count_unauthorized(0);
    Routes {
        gate: None,
        screen: Screen::for_grpc(&tokens),
        router: envoy::router(Gate { decisions, tokens }),
        unread: Unread::default(),
    }
}
