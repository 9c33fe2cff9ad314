//! Forward-auth: a check that is read from headers. [`crate::api::direct`] matches its paths, ahead
//! of the router.

use std::fmt::Write;
use std::sync::Once;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::Response;
use serde_json::json;

use super::answer::GatewayRefusal;
use super::forwarded::{FORWARDED_FOR, required};
use super::{Answer, Forwarded, QUORATE_RESERVATION, size};
use crate::api::access::{Caller, Gate, Role, Token, Via};
use crate::api::json;
use crate::api::route::{ANY, Route, examples, schemas};
use crate::ledger::Decision;
use crate::limiter::Error;
use crate::wire::Code::*;

const AUTH: &str = "/v1/auth";
const FOR_NGINX: &str = "-request";
const METHOD: &str = "X-Forwarded-Method";
const URI: &str = "X-Forwarded-Uri";
const LENGTH: &str = "X-Forwarded-Content-Length";
const QUORATE_STATUS: HeaderName = HeaderName::from_static("quorate-status");
const QUORATE_ERROR: HeaderName = HeaderName::from_static("quorate-error");

pub fn routes() -> Vec<Route> {
    let path = "The client's path without its first slash. It may hold more, or be empty.";
    let refused = "Any refusal or failure but the one below, `no_policy` included.";
    let unready = "The node is not ready and has spent nothing: ask the next.";
    let in_headers = ["Quorate-Status", "Quorate-Error", "Retry-After"];
    vec![
        with_bodies(with_request_line(route("", "auth"))).summary("Decide for a gateway"),
        with_bodies(route("/{path}", "auth_path"))
            .summary("Decide by this method and path")
            .in_path(path, json!({"type": "string"}), "about"),
        with_request_line(route(FOR_NGINX, "auth_request"))
            .summary("Decide for nginx, with no body")
            .with_headers(200, &["Quorate-Status"])
            .answers(403, refused)
            .with_headers(403, &in_headers)
            .with_standing(403)
            .answers(503, unready)
            .with_headers(503, &in_headers),
    ]
}

fn route(rest: &str, id: &str) -> Route {
    Route::direct(ANY, &format!("{AUTH}{rest}"), id)
        .note("Keys come from the path's parameters, and from the headers that the policy's `[keys]` names.")
        .also(Role::Check)
        .parameter(json!({
            "name": FORWARDED_FOR, "in": "header", "schema": {"type": "string"},
            "description": "The client's address is the rightmost that is no trusted proxy's.",
        }))
        .parameter(json!({
            "name": LENGTH, "in": "header", "schema": {"type": "string", "pattern": "^[0-9]*$"},
            "description": "Bytes, for a size limit.",
        }))
        .answers(200, "Admitted, or no route matches and the policy lets such requests pass.")
        .with_standing(200)
        .with_headers(200, &["Quorate-Reservation"])
}

fn with_request_line(route: Route) -> Route {
    let header = |name: &str, what: &str, pattern: &str, example: &str| {
        json!({
            "name": name, "in": "header", "required": true, "description": format!("The client's {what}."),
            "schema": {"type": "string", "pattern": pattern}, "example": example,
        })
    };
    let route = route.parameter(header(METHOD, "method", schemas::METHOD_PATTERN, "GET"));
    route.parameter(header(URI, "path", "^/", "/about"))
}

/// For a route whose refusals and failures have a status and a body of their own.
fn with_bodies(route: Route) -> Route {
    (route.with_schema::<GatewayRefusal>())
        .refuses("GatewayRefusal", json!({"error": examples::rate_error()}))
        .answers(400, "A header may be missing, repeated or malformed.")
        .answers(401, "Only `Quorate-Token` is read.")
        .fails([InvalidRequest, MissingKey, MissingSize, ReservationRequired])
        .fails([Unauthorized, Forbidden, Banned, NoRouteAtGateway])
        .fails([NoQuorum, NoPolicy, Overloaded, StateFull, ShuttingDown])
}

#[derive(Clone, Copy, PartialEq)]
pub enum ForwardAuth {
    /// The client's method and path are in headers.
    Plain,
    /// The same, and so is the refusal.
    ForNginx,
    /// They are the request's own method, and its path after [`AUTH`].
    OwnPath,
}

impl ForwardAuth {
    pub fn of(path: &str) -> Option<ForwardAuth> {
        match path.strip_prefix(AUTH)? {
            "" => Some(ForwardAuth::Plain),
            FOR_NGINX => Some(ForwardAuth::ForNginx),
            rest => rest.starts_with('/').then_some(ForwardAuth::OwnPath),
        }
    }

    pub async fn answer(self, gate: &Gate, request: &Parts, caller: &Caller) -> Response {
        let id = &caller.request_id;
        let admitted = gate.admit(&request.headers, Via::ForwardAuth, &[Role::Check]);
        let mut answer = match admitted {
            Ok(token) => Answer::of(self.decide(gate, &token, request, caller).await, id),
            Err(failure) => Answer {
                is_unready: failure.status == StatusCode::SERVICE_UNAVAILABLE,
                ..failure.into()
            },
        };
        if self == ForwardAuth::ForNginx {
            move_into_headers(&mut answer);
        }
        let reservation = answer.reservation.map(|id| (QUORATE_RESERVATION, id));
        answer.headers.extend(reservation);
        let mut response = Response::new(Body::empty());
        if let Some(refusal) = answer.refusal {
            answer.headers.insert(CONTENT_TYPE, json::MEDIA_TYPE);
            *response.body_mut() = refusal.into();
        }
        (*response.status_mut(), *response.headers_mut()) = (answer.status, answer.headers);
        response
    }

    async fn decide(
        self,
        gate: &Gate,
        token: &Token,
        head: &Parts,
        caller: &Caller,
    ) -> Result<Decision, Error> {
        let headers = &head.headers;
        let (method, path) = match self {
            ForwardAuth::OwnPath => {
                let target = head.uri.path_and_query().map_or(AUTH, |it| it.as_str());
                (head.method.as_str().into(), target[AUTH.len()..].into())
            }
            _ => (required(headers, METHOD)?, required(headers, URI)?),
        };
        // With no client named, all of a gateway's clients would share the gateway's own counter.
        let names_client = (headers.get_all(FORWARDED_FOR).iter()).any(|line| !line.is_empty());
        let gateway = names_client.then(|| caller.address.to_string());
        let forwarded = Forwarded {
            method: &method,
            path: &path,
            size: size(headers, LENGTH)?,
            headers,
            last_hop: gateway.as_deref(),
            has_bans: gate.decisions.has_bans(),
        };
        let decision = gate.decisions.decide_for_gateway(caller.request_id.as_str(), |policy| {
            let parts = forwarded.parts(policy)?;
            token.admit_parts(&parts)?;
            let is_gateway = |(name, value): &(String, String)| {
                policy.key(name).is_address() && Some(value) == gateway.as_ref()
            };
            if !caller.address.is_loopback() && parts[0].found.iter().any(is_gateway) {
                static WARNED: Once = Once::new();
                WARNED.call_once(|| tracing::warn!("{} forwards requests and is counted as their client; if it is a gateway, add it to `trusted_proxies` under [gateway]", caller.address));
            }
            Ok(parts)
        });
        decision.await
    }
}

/// nginx takes only 2xx, 401 and 403 from `auth_request`, and drops the connection after a body.
fn move_into_headers(answer: &mut Answer) {
    let status = answer.status.as_u16().into();
    answer.headers.insert(QUORATE_STATUS, status);
    if let Some(refusal) = answer.refusal.take() {
        answer.headers.insert(QUORATE_ERROR, ascii(&refusal));
        if !answer.is_unready {
            answer.status = StatusCode::FORBIDDEN;
        }
    }
}

/// The same JSON in printable ASCII. Anything else can only stand inside its strings.
fn ascii(json: &str) -> HeaderValue {
    let mut text = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => text.push(byte.into()),
            _ => write!(text, "\\u{unit:04x}").expect("a string takes any text"),
        }
    }
    text.try_into().expect("it is printable ASCII")
}
