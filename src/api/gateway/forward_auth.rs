//! `/v1/auth`, `/v1/auth/{*path}` and `/v1/auth-request`.

use std::fmt::Write;
use std::sync::Once;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::Response;

use super::forwarded::{FORWARDED_FOR, required};
use super::{Answer, Forwarded, Gate, QUORATE_RESERVATION, size};
use crate::api::server::Caller;
use crate::api::{access, json};
use crate::ledger::Decision;
use crate::limiter::Error;

const AUTH: &str = "/v1/auth";
const QUORATE_STATUS: HeaderName = HeaderName::from_static("quorate-status");
const QUORATE_ERROR: HeaderName = HeaderName::from_static("quorate-error");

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
            "-request" => Some(ForwardAuth::ForNginx),
            rest => rest.starts_with('/').then_some(ForwardAuth::OwnPath),
        }
    }

    pub async fn answer(self, gate: &Gate, request: &Parts, caller: &Caller) -> Response {
        let answer = match access::admit_gateway(&gate.tokens, &request.headers) {
            Ok(()) => Answer::of(
                decide(gate, request, self, caller).await,
                &caller.request_id,
            ),
            Err(failure) => failure.into(),
        };
        match self {
            ForwardAuth::ForNginx => in_headers(answer),
            ForwardAuth::Plain | ForwardAuth::OwnPath => plainly(answer),
        }
    }
}

async fn decide(
    gate: &Gate,
    request: &Parts,
    route: ForwardAuth,
    caller: &Caller,
) -> Result<Decision, Error> {
    let headers = &request.headers;
    let (method, path) = match route {
        ForwardAuth::Plain | ForwardAuth::ForNginx => (
            required(headers, "X-Forwarded-Method")?,
            required(headers, "X-Forwarded-Uri")?,
        ),
        ForwardAuth::OwnPath => {
            let target = request.uri.path_and_query().map_or(AUTH, |it| it.as_str());
            (request.method.as_str().into(), target[AUTH.len()..].into())
        }
    };
    // With no client named, all of a gateway's clients would share the gateway's own counter.
    let names_client = headers
        .get_all(FORWARDED_FOR)
        .iter()
        .any(|line| !line.is_empty());
    let gateway = names_client.then(|| caller.address.to_string());
    let forwarded = Forwarded {
        method: &method,
        path: &path,
        size: size(headers, "X-Forwarded-Content-Length")?,
        headers,
        last_hop: gateway.as_deref(),
    };
    let decision = gate.decisions.decide(|policy| {
        let request = forwarded.request(policy)?;
        let is_gateway = |(name, value): &(String, String)| policy.key(name).is_address() && Some(value) == gateway.as_ref();
        if !caller.address.is_loopback() && request.parts[0].found.iter().any(is_gateway) {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| tracing::warn!("{} forwards requests and is counted as their client; if it is a gateway, add it to `trusted_proxies` under [gateway]", caller.address));
        }
        Ok(request)
    });
    decision.await
}

fn bodiless(status: StatusCode, answer: Answer) -> Response {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = status;
    *response.headers_mut() = answer.headers;
    response
        .headers_mut()
        .extend(answer.reservation.map(|id| (QUORATE_RESERVATION, id)));
    response
}

fn plainly(mut answer: Answer) -> Response {
    let refusal = answer.refusal.take();
    let mut response = bodiless(answer.status, answer);
    if let Some(refusal) = refusal {
        response
            .headers_mut()
            .insert(CONTENT_TYPE, json::MEDIA_TYPE);
        *response.body_mut() = refusal.into();
    }
    response
}

/// nginx takes only 2xx, 401 and 403 from `auth_request`, and drops the connection after a body.
fn in_headers(mut answer: Answer) -> Response {
    answer
        .headers
        .insert(QUORATE_STATUS, answer.status.as_u16().into());
    let status = match answer.refusal.take() {
        None => StatusCode::OK,
        Some(refusal) => {
            answer.headers.insert(QUORATE_ERROR, ascii(&refusal));
            if answer.is_unready {
                answer.status
            } else {
                StatusCode::FORBIDDEN
            }
        }
    };
    bodiless(status, answer)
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
