//! `/openapi.json`: the API in OpenAPI 3.1.
//!
//! The schemas are derived from the types in [`crate::wire`]. [`paths`] lists the routes, and a test
//! fails if that list and the router differ.

mod examples;
mod failures;
mod headers;
mod operation;
mod paths;
mod schemas;
mod webhooks;

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use serde_json::{Value, json};

use super::json;
use crate::limiter::Limiter;

const DESCRIPTION: &str = "\
Every node serves the whole API. The examples work against `quorate dev`.

A route needs the token of the role that it names, and an admin token serves for `check` too. A \
node with no token lets anyone do anything, except a web page: it answers 403 `foreign_origin` to \
another site's `Origin` and, on loopback, 403 `foreign_host` to a `Host` that is not its machine. \
Forward-auth, `/healthz` and `/readyz` take any.

A request with an unknown field is refused; an answer may gain fields. A 4xx has changed nothing. \
A `maxLength` is counted in bytes of UTF-8, and a key's integer value is written with no point or exponent.

Before any route is reached, an unknown path is a 404 `not_found`, a wrong method a 405 \
`method_not_allowed`, and a request line or headers that are too long a 414 or 431 with no body.";

pub fn routes() -> Router<Arc<Limiter>> {
    static TEXT: LazyLock<String> = LazyLock::new(|| format!("{}\n", document()));
    let answer = async || ([(CONTENT_TYPE, json::MEDIA_TYPE)], TEXT.as_str());
    Router::new().route("/openapi.json", get(answer))
}

fn document() -> Value {
    let mut document = json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Quorate",
            "version": env!("CARGO_PKG_VERSION"),
            "summary": env!("CARGO_PKG_DESCRIPTION"),
            "description": DESCRIPTION,
            "license": {"name": env!("CARGO_PKG_LICENSE"), "identifier": env!("CARGO_PKG_LICENSE")},
        },
        "servers": [{"url": "/", "description": "This node"}],
        "tags": paths::GROUPS.map(|(name, about, _)| json!({"name": name, "description": about})),
        "paths": {},
        "webhooks": webhooks::describe(),
        "components": {
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "header": {"type": "apiKey", "in": "header", "name": "Quorate-Token"},
            },
            "parameters": {"RequestId": headers::request_id()},
            "headers": headers::components(),
            "examples": failures::examples(),
        },
    });
    let mut types = schemas::Types::default();
    types.add::<crate::wire::Event>();
    types.add::<crate::wire::Failure>();
    for (tag, _, operations) in paths::GROUPS {
        for operation in operations() {
            operation.write(tag, &mut document, &mut types);
        }
    }
    document["components"]["schemas"] = schemas::components(types);
    document
}
