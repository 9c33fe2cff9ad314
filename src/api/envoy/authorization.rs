//! `ext_authz` over gRPC: forward-auth, with the request and the answer in messages.

use std::sync::Arc;

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use tonic::{Request as Call, Status};

use super::messages::{
    Allowed, Attributes, CheckRequest, CheckResponse, Denied, HeaderOption, HttpRequest,
    NumericStatus,
};
use crate::api::access::{Gate, RequestId, Token};
use crate::api::gateway::{Answer, Forwarded, QUORATE_RESERVATION, size};
use crate::api::span;
use crate::ledger::Decision;
use crate::limiter::Error;

/// Ten times what Envoy takes by default, and well within what a [`HeaderMap`] holds.
const MAX_HEADERS: usize = 1000;

pub async fn check(gate: Arc<Gate>, call: Call<CheckRequest>) -> Result<CheckResponse, Status> {
    let token: &Token = call.extensions().get().expect("the router adds it");
    let attributes = &call.get_ref().attributes;
    let (id, result) = match read_headers(&attributes.request.http) {
        Ok(headers) => {
            span::join_client(&headers);
            let id = RequestId::of(&headers);
            let result = decide(&gate, token, attributes, &headers, &id).await;
            (id, result)
        }
        Err(error) => (RequestId::of(&HeaderMap::new()), Err(error)),
    };
    let mut answer = Answer::of(result, &id);
    answer.complete_refusal(id);
    let headers = Vec::from_iter(answer.headers.iter().map(HeaderOption::overwriting));
    let mut response = CheckResponse::default();
    if let Some(body) = answer.refusal {
        response.status.code = tonic::Code::PermissionDenied.into();
        let code = answer.status.as_u16().into();
        response.denied_response = Some(Denied {
            status: NumericStatus { code },
            headers,
            body,
        });
    } else {
        response.ok_response = Some(allowed(answer.reservation, headers));
    }
    Ok(response)
}

async fn decide(
    gate: &Gate,
    token: &Token,
    attributes: &Attributes,
    headers: &HeaderMap,
    id: &RequestId,
) -> Result<Decision, Error> {
    let source = attributes.source.address.socket_address.as_ref();
    let forwarded = Forwarded {
        method: &attributes.request.http.method,
        path: &attributes.request.http.path,
        // The message's own `size` counts only the bytes that have arrived so far.
        size: size(headers, "Content-Length")?,
        headers,
        last_hop: source.map(|source| &*source.address),
        has_bans: gate.decisions.has_bans(),
    };
    let decided = gate.decisions.decide_for_gateway(id.as_str(), |policy| {
        let parts = forwarded.parts(policy)?;
        token.admit_parts(&parts)?;
        Ok(parts)
    });
    decided.await
}

fn read_headers(http: &HttpRequest) -> Result<HeaderMap, Error> {
    let (plain, raw) = (&http.headers, &http.header_map.headers);
    if plain.len() + raw.len() > MAX_HEADERS {
        let message = format!("the request has more than {MAX_HEADERS} headers");
        return Err(Error::Invalid(message));
    }
    let plain = plain.iter().map(|(name, value)| (name, value.as_bytes()));
    let mut headers = HeaderMap::new();
    for (name, value) in plain.chain(raw.iter().map(|it| (&it.key, &it.raw_value[..]))) {
        // What cannot name a header, such as `:path`, cannot name a key's.
        if let Ok(name) = HeaderName::try_from(name) {
            let broken = |_| Error::Invalid(format!("the header {name} holds a control character"));
            let value = HeaderValue::from_bytes(value).map_err(broken)?;
            headers.append(name, value);
        }
    }
    Ok(headers)
}

/// The upstream sees no reservation but ours.
fn allowed(reservation: Option<HeaderValue>, for_client: Vec<HeaderOption>) -> Allowed {
    let ours =
        (reservation.as_ref()).map(|id| HeaderOption::overwriting((&QUORATE_RESERVATION, id)));
    let forged = ours.is_none().then(|| QUORATE_RESERVATION.to_string());
    Allowed {
        headers: Vec::from_iter(ours),
        headers_to_remove: Vec::from_iter(forged),
        response_headers_to_add: for_client,
    }
}
