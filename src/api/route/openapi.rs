//! `/openapi.json`: the declared routes, their failures, and the webhooks.

use std::mem::take;

use serde_json::{Map, Value, json};

use super::declaration::{ANY, JSON, METHODS, Route};
use super::schemas::{self, Derived, fields, named, reference};
use super::{examples, headers};
use crate::api::access::including;
use crate::wire::{self, Code, EventKind};

const DESCRIPTION: &str = "\
Every node serves the whole API. The examples work against `quorate dev`.

A route's `x-roles` lists the roles whose tokens may call it: `billing` includes `read`, and `admin` \
includes all. A `check` token that was issued with `operations` gets 403 `forbidden` for any other. \
An issued token gets 503 `no_quorum` on every route of a node that has no quorum. A \
node with no token lets anyone do anything, except a web page: it answers 403 `foreign_origin` to \
another site's `Origin` and, on loopback, 403 `foreign_host` to a `Host` that is not its machine. \
Forward-auth, `/healthz` and `/readyz` take any.

A request with an unknown field is refused; an answer may gain fields. A 4xx has changed nothing. \
A `maxLength` is counted in bytes of UTF-8, and a key's integer value is written with no point or exponent.

Before any route is reached, an unknown path is a 404 `not_found`, a wrong method a 405 \
`method_not_allowed`, and a request line or headers that are too long a 414 or 431 with no body.";

/// A tag, what it is about, and its routes.
pub type Group = (&'static str, &'static str, fn() -> Vec<Route>);

pub fn document(groups: &[Group]) -> Value {
    let tags = groups.iter();
    let tags = tags.map(|(name, about, _)| json!({"name": name, "description": about}));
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
        "tags": Vec::from_iter(tags),
        "paths": {},
        "webhooks": webhooks(),
        "components": {
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "header": {"type": "apiKey", "in": "header", "name": "Quorate-Token"},
            },
            "parameters": {"RequestId": {
                "name": "X-Request-Id", "in": "header", "schema": {"type": "string"},
                "description": "Echoed if it has up to 128 letters, digits and `-_.:/+=@`, and replaced if not.",
            }},
            "headers": headers::all(),
        },
    });
    let mut derived = Derived::new();
    schemas::derive::<wire::Event>(&mut derived);
    schemas::derive::<wire::Failure>(&mut derived);
    for (tag, _, routes) in groups {
        for mut route in routes() {
            derived.append(&mut route.schemas);
            for code in take(&mut route.codes) {
                route = with_failure(route, code, &mut document["components"]["examples"]);
            }
            add(with_roles(route).set("tags", json!([tag])), &mut document);
        }
    }
    document["components"]["schemas"] = schemas::components(derived);
    document
}

/// Each requirement is an alternative. Forward-auth reads no bearer token.
fn with_roles(route: Route) -> Route {
    let schemes = ["bearer", "header"];
    let schemes = &schemes[usize::from(route.method == ANY)..];
    let ways = |role| schemes.iter().map(move |scheme| json!({*scheme: [role]}));
    let security = Value::from_iter(route.roles.iter().flat_map(ways));
    let all = Vec::from_iter(including(&route.roles));
    match all.is_empty() {
        true => route,
        false => route.set("security", security).set("x-roles", json!(all)),
    }
}

/// `shared` holds the examples that routes refer to.
fn with_failure(mut route: Route, code: Code, shared: &mut Value) -> Route {
    let (status, name, body) = (code.status().as_u16(), code.name(), examples::failure(code));
    let (mut schema, header) = match status {
        401 => ("Failure", Some("WWW-Authenticate")),
        503 => ("Unavailable", Some("Retry-After")),
        _ => ("Failure", None),
    };
    let is_for_gateways = route.method == ANY;
    let example = &mut route.answer(status)["content"][JSON]["examples"][name];
    if is_for_gateways {
        (schema, example["value"]["error"]) = ("GatewayRefusal", body["error"].clone());
    } else {
        (shared[name]["value"], *example) = (body, reference("examples", name));
    }
    (route.answers(status, &format!("`{name}`: {}.", code.meaning())))
        .with_headers(status, header.as_slice())
        .with_body(status, JSON, named(schema))
}

fn add(route: Route, document: &mut Value) {
    let (path, mut operation) = (&route.path, route.operation);
    (operation["responses"].as_object_mut()).map(Map::sort_keys);
    if route.method != ANY {
        document["paths"][path][route.method.to_lowercase()] = operation;
        return;
    }
    // OpenAPI has no word for any method, so each is listed, and they share their answers.
    let shared = operation.clone();
    let id = shared["operationId"].as_str().expect("it is text");
    for (status, answer) in fields(&shared["responses"]) {
        let name = format!("{id}_{status}");
        operation["responses"][status] = reference("responses", &name);
        document["components"]["responses"][name] = answer.clone();
    }
    for method in METHODS.map(str::to_lowercase) {
        operation["operationId"] = format!("{id}_{method}").into();
        document["paths"][path][method] = operation.clone();
    }
}

/// The requests that the cluster sends to the policy's `[notify]` url.
fn webhooks() -> Value {
    let header = |name: &str, about: &str, schema: Value| json!({"name": name, "in": "header", "required": true, "description": about, "schema": schema});
    let id = "The same in every delivery of one event.";
    let timestamp = "When this delivery was sent, in seconds since 1970.";
    let signature =
        "`v1,` and the base64 HMAC-SHA256 of `ID.TIMESTAMP.BODY` under the webhook secret.";
    let signed = json!({"type": "string", "pattern": "^v1,"});
    let headers = [
        header("webhook-id", id, json!({"type": "string"})),
        header("webhook-timestamp", timestamp, json!({"type": "integer"})),
        header("webhook-signature", signature, signed),
    ];
    let mut webhooks = Value::Null;
    for kind in [
        EventKind::Warning,
        EventKind::Exhausted,
        EventKind::Locked,
        EventKind::Expiring,
    ] {
        let example = examples::event(&kind);
        let name = example["type"].as_str().expect("it is text");
        let summary = match kind {
            EventKind::Warning => "A quota has reached one of its `warn_at` percentages",
            EventKind::Exhausted => "A quota has nothing left",
            EventKind::Expiring => "A grant that has units left expires within 3 days",
            EventKind::Locked => "A lockout has locked",
        };
        webhooks[name]["post"] = json!({
            "operationId": name.replace('.', "_"),
            "summary": summary,
            "description": "Signed as Standard Webhooks specifies, and delivered at least once.",
            "parameters": headers,
            "requestBody": {"required": true, "content": {JSON: {"schema": named("Event"), "example": example}}},
            "responses": {
                "2XX": {"description": "The event is accepted."},
                "410": {"description": "The receiver is marked unreachable at once, and the event waits."},
                "default": {"description": "The event will be sent again, no sooner than a `Retry-After` of up to an hour says."},
            },
        });
    }
    webhooks
}
