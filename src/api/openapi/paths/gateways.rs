//! Forward-auth.

use serde_json::{Value, json};

use super::{Operation, REFUSALS, REFUSED};
use crate::api::openapi::examples;
use crate::api::openapi::headers::{self, STANDING};
use crate::api::openapi::schemas::{METHOD_PATTERN, named};

pub fn operations() -> Vec<Operation> {
    let header = |name: &str, about: &str, schema: Value| json!({"name": name, "in": "header", "description": about, "schema": schema});
    let gateway = |route, id, summary| {
        let addresses = "The client's address is the rightmost that is no trusted proxy's.";
        Operation::new(route, id, summary)
            .about("Keys come from the path's parameters, and from the headers that the policy's `[keys]` names.")
            .for_gateways()
            .parameter(header("X-Forwarded-For", addresses, json!({"type": "string"})))
            .parameter(header("X-Forwarded-Content-Length", "Bytes, for a size limit.", json!({"type": "string", "pattern": "^[0-9]*$"})))
            .answers(200, "Admitted, or no route matches and the policy lets such requests pass.")
            .with_headers(200, STANDING)
            .with_headers(200, &["Quorate-Reservation"])
    };
    let forwarded = |operation: Operation| {
        let required = |name, about, pattern: &str, example: &str| {
            let mut header = header(name, about, json!({"type": "string", "pattern": pattern}));
            (header["required"], header["example"]) = (true.into(), example.into());
            header
        };
        operation
            .parameter(required(
                "X-Forwarded-Method",
                "The client's method.",
                METHOD_PATTERN,
                "GET",
            ))
            .parameter(required(
                "X-Forwarded-Uri",
                "The client's path.",
                "^/",
                "/about",
            ))
    };
    vec![
        with_bodies(forwarded(gateway("ANY /v1/auth", "auth", "Decide for a gateway"))),
        with_bodies(gateway("ANY /v1/auth/{path}", "auth_path", "Decide by this method and path"))
            .parameter(json!({
                "name": "path", "in": "path", "required": true, "schema": {"type": "string"}, "example": "about",
                "description": "The client's path without its first slash. It may hold more, or be empty.",
            })),
        forwarded(gateway("ANY /v1/auth-request", "auth_request", "Decide for nginx, with no body"))
            .with_headers(200, &["Quorate-Status"])
            .answers(403, "Any refusal or failure but the one below, `no_policy` included.")
            .with_headers(403, &["Quorate-Status", "Quorate-Error", "Retry-After"])
            .with_headers(403, STANDING)
            .answers(503, "The node is not ready and has spent nothing: ask the next.")
            .with_headers(503, &["Quorate-Status", "Quorate-Error", "Retry-After"]),
    ]
}

/// Forward-auth's refusals and failures, where they have a status and a body of their own.
fn with_bodies(mut operation: Operation) -> Operation {
    let body = |operation: Operation, status, example| {
        operation.with_body(status, "application/json", named("GatewayRefusal"), example)
    };
    for status in REFUSALS {
        let example = json!({"error": examples::rate_error()});
        operation = body(operation.answers(status, REFUSED), status, Some(example))
            .with_headers(status, &["Retry-After"])
            .with_headers(status, STANDING);
    }
    for (status, meaning) in [
        (
            400,
            "A header is missing, repeated or malformed, or the operation needs a reserve.",
        ),
        (401, "`Quorate-Token` is missing or unknown."),
        (
            403,
            "`no_route`: no route matches, and the policy refuses such requests.",
        ),
        (
            503,
            "`no_quorum`, `overloaded`, `state_full` or `shutting_down`.",
        ),
    ] {
        operation = body(operation.answers(status, meaning), status, None)
            .with_headers(status, headers::of_failure(status));
    }
    operation.explains("no_policy")
}
