//! The responses that the layer gives in the handler's place. None names a node or an address.

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use super::{Body, stored};
use crate::client::public::{Error, Replay};
use crate::wire::Code;

pub fn not_admitted(id: &HeaderValue, error: Error) -> Response<Body> {
    let mut response = match (&error, error.refusal()) {
        (_, Some(refusal)) => {
            let mut response = with_json(refusal.status, &json!({"error": refusal.error}));
            add_headers(&mut response, &refusal.headers);
            response
        }
        (Error::Replayed(replay), _) => {
            let mut response = replayed(id, replay);
            add_headers(&mut response, &replay.headers);
            response
        }
        (Error::Banned, _) => failure(id, 403, Code::Banned.name(), "the caller is banned"),
        (Error::Conflict, _) => {
            let message = "this idempotency key was used for another request, or by another caller";
            failure(id, 422, Code::IdempotencyConflict.name(), message)
        }
        (Error::Paced { wait }, _) => {
            let response = failure(id, 429, "paced", "too many requests");
            retry_after(response, wait.as_secs() + 1)
        }
        (Error::Invalid { code, message }, _) if error.is_callers_fault() => {
            let is_unmatched = code == Code::NoRoute.name();
            failure(id, if is_unmatched { 403 } else { 400 }, code, message)
        }
        (Error::Unavailable { .. } | Error::StateFull { .. }, _) => {
            let message = "the request's limits cannot be checked now, so it was not run";
            retry_after(failure(id, 503, "unavailable", message), 1)
        }
        _ => {
            let message = "the request's limits are not set up properly, so it was not run";
            failure(id, 500, "misconfigured", message)
        }
    };
    response.extensions_mut().insert(error);
    response
}

fn replayed(id: &HeaderValue, replay: &Replay) -> Response<Body> {
    if replay.is_open {
        let message = "a request with this idempotency key has not ended yet";
        return retry_after(failure(id, 409, "in_progress", message), 1);
    }
    let stored = replay.result.as_ref().and_then(stored::restore);
    let mut response = stored.unwrap_or_else(|| {
        let message = "a request with this idempotency key was done, and its response was not kept";
        failure(id, 409, "already_done", message)
    });
    let mark = HeaderValue::from_static("true");
    response.headers_mut().insert("idempotent-replayed", mark);
    response
}

pub fn not_confirmed(id: &HeaderValue, error: Error) -> Response<Body> {
    let mut response = if let Error::DoesNotFit { .. } = error {
        let message = "the request was run, but took more units than are left";
        failure(id, 429, Code::DoesNotFit.name(), message)
    } else if let Error::Invalid { .. } = error {
        // Not a 503, which invites a retry that would run and be charged again.
        let message = "the request was run, but what it used was not stated properly";
        failure(id, 500, "misconfigured", message)
    } else {
        let message = "the request was run, but its charge was not confirmed";
        failure(id, 503, "not_confirmed", message)
    };
    response.extensions_mut().insert(error);
    response
}

pub fn ambiguous_path(id: &HeaderValue) -> Response<Body> {
    let message = "the path holds an encoded slash, a dot segment or an empty segment";
    failure(id, 400, Code::InvalidRequest.name(), message)
}

pub fn unreadable_request(id: &HeaderValue) -> Response<Body> {
    let message = "the request's body could not be read";
    failure(id, 400, Code::InvalidRequest.name(), message)
}

pub fn unreadable_response(id: &HeaderValue) -> Response<Body> {
    let message = "the response's body could not be read";
    failure(id, 500, "broken_response", message)
}

/// A header that the response already has stays as it is.
pub fn add_headers(response: &mut Response<Body>, headers: &HeaderMap) {
    for (name, value) in headers {
        response
            .headers_mut()
            .entry(name)
            .or_insert_with(|| value.clone());
    }
}

fn failure(id: &HeaderValue, status: u16, code: &str, message: &str) -> Response<Body> {
    let status = StatusCode::from_u16(status).expect("it has three digits");
    let error = json!({"code": code, "message": message});
    let mut response = with_json(
        status,
        &json!({"request_id": id.to_str().ok(), "error": error}),
    );
    response.headers_mut().insert("x-request-id", id.clone());
    response
}

fn with_json(status: StatusCode, body: &Value) -> Response<Body> {
    let mut response = Response::new(Body::whole(body.to_string()));
    *response.status_mut() = status;
    let json = HeaderValue::from_static("application/json");
    response.headers_mut().insert(CONTENT_TYPE, json);
    response
}

fn retry_after(mut response: Response<Body>, seconds: u64) -> Response<Body> {
    response.headers_mut().insert(RETRY_AFTER, seconds.into());
    response
}
