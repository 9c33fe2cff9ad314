//! `ext_authz` over gRPC: forward-auth, with the request and the answer in messages.

use std::sync::Arc;

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use tonic::Status;

use super::messages::{
    Allowed, Attributes, CheckRequest, CheckResponse, Denied, Header, HeaderOption, HttpRequest,
    NumericStatus,
};
use super::{Call, client_headers};
use crate::api::gateway::{Answer, Forwarded, Gate, QUORATE_RESERVATION, size};
use crate::api::server::RequestId;
use crate::ledger::Decision;
use crate::limiter::Error;

/// Ten times what Envoy takes by default, and well within what a [`HeaderMap`] holds.
const MAX_HEADERS: usize = 1000;

pub async fn check(gate: Arc<Gate>, call: Call<CheckRequest>) -> Result<CheckResponse, Status> {
    let attributes = &call.get_ref().attributes;
    let (request_id, result) = match read_headers(&attributes.request.http) {
        Ok(headers) => (
            RequestId::of(&headers),
            decide(&gate, attributes, &headers).await,
        ),
        Err(error) => (RequestId::of(&HeaderMap::new()), Err(error)),
    };
    let mut answer = Answer::of(result, &request_id);
    let headers = client_headers(&mut answer, request_id).into_iter();
    let headers = headers.map(HeaderOption::overwriting).collect();
    Ok(match answer.refusal {
        Some(body) => CheckResponse {
            status: NumericStatus {
                code: tonic::Code::PermissionDenied.into(),
            },
            denied_response: Some(Denied {
                status: NumericStatus {
                    code: answer.status.as_u16().into(),
                },
                headers,
                body,
            }),
            ok_response: None,
        },
        None => CheckResponse {
            ok_response: Some(allowed(answer.reservation, headers)),
            ..CheckResponse::default()
        },
    })
}

async fn decide(
    gate: &Gate,
    attributes: &Attributes,
    headers: &HeaderMap,
) -> Result<Decision, Error> {
    let source = attributes.source.address.socket_address.as_ref();
    let forwarded = Forwarded {
        method: &attributes.request.http.method,
        path: &attributes.request.http.path,
        // The message's own `size` counts only the bytes that have arrived so far.
        size: size(headers, "Content-Length")?,
        headers,
        last_hop: source.map(|source| &*source.address),
    };
    gate.decisions
        .decide(|policy| forwarded.request(policy))
        .await
}

fn read_headers(http: &HttpRequest) -> Result<HeaderMap, Error> {
    if http.headers.len() + http.header_map.headers.len() > MAX_HEADERS {
        return Err(Error::Invalid(format!(
            "the request has more than {MAX_HEADERS} headers"
        )));
    }
    let plain = http
        .headers
        .iter()
        .map(|(name, value)| (name, value.as_bytes()));
    let raw = http
        .header_map
        .headers
        .iter()
        .map(|header| (&header.key, &header.raw_value[..]));
    // What cannot name a header, such as `:path`, cannot name a key's.
    let named = plain
        .chain(raw)
        .filter_map(|(name, value)| Some((HeaderName::try_from(name).ok()?, value)));
    named
        .map(|(name, value)| match HeaderValue::from_bytes(value) {
            Ok(value) => Ok((name, value)),
            Err(_) => Err(Error::Invalid(format!(
                "the header {name} holds a control character"
            ))),
        })
        .collect()
}

/// The upstream sees no reservation but ours.
fn allowed(
    reservation: Option<HeaderValue>,
    response_headers_to_add: Vec<HeaderOption>,
) -> Allowed {
    let mut allowed = Allowed {
        response_headers_to_add,
        ..Allowed::default()
    };
    match reservation {
        Some(id) => allowed.headers.push(HeaderOption::overwriting(Header::new(
            &QUORATE_RESERVATION,
            &id,
        ))),
        None => allowed
            .headers_to_remove
            .push(QUORATE_RESERVATION.to_string()),
    }
    allowed
}
