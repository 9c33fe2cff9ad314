//! One route: who may call it, its handler, and all that it takes and answers.

use std::any::type_name;
use std::collections::BTreeSet;
use std::str::FromStr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::handler::Handler;
use axum::http::Method;
use axum::response::Response;
use axum::routing::{MethodRouter, on};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::headers;
use super::schemas::{self, Derived, fields, named, reference};
use crate::api::access::Role;
use crate::api::failure::Failure;
use crate::api::json::{self, Json};
use crate::limiter::Limiter;
use crate::wire::Code::{self, *};

pub const JSON: &str = "application/json";
pub const JSON_LINES: &str = "application/x-ndjson";
/// The method of a route that takes all, as forward-auth does.
pub const ANY: &str = "ANY";
pub(super) const METHODS: [&str; 8] = [
    "GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "TRACE",
];
const QUORUM: [Code; 3] = [NoQuorum, Overloaded, ShuttingDown];

pub type Shared = State<Arc<Limiter>>;
/// The parameter in a path. Like the next two, it leaves the handler to return its failure.
pub type Segment = Result<Path<String>, PathRejection>;
pub type Params<T> = Result<Query<T>, QueryRejection>;
pub type Body<T> = Result<Json<T>, Failure>;
pub type Reply<T> = Result<Json<T>, Failure>;

#[derive(Default)]
pub struct Route {
    pub(super) method: &'static str,
    pub(super) path: String,
    pub(super) handler: Option<MethodRouter<Arc<Limiter>>>,
    /// A token's role must include one of these. With none, the route needs no token.
    pub(super) roles: Vec<Role>,
    pub(super) is_audited: bool,
    /// In OpenAPI's terms, and as yet without the answers for `codes`.
    pub(super) operation: Value,
    pub(super) codes: BTreeSet<Code>,
    pub(super) schemas: Derived,
}

impl Route {
    /// `line` is a method and a path. The handler's name is the operation's id, and its types give
    /// the query's parameters and the bodies.
    pub fn new<H, T, A>(role: impl Into<Option<Role>>, line: &'static str, handler: H) -> Route
    where
        H: Handler<T, Arc<Limiter>> + Signature<A>,
        T: 'static,
    {
        let (method, path) = line.split_once(' ').expect("a method and a path");
        let (_, id) = type_name::<H>().rsplit_once("::").expect("it is a path");
        let filter = Method::from_str(method).expect("it is a word").try_into();
        let mut route = H::describe(Route::direct(method, path, id));
        route.handler = Some(on(filter.expect("it is a known method"), handler));
        role.into().into_iter().fold(route, Route::needs)
    }

    /// A route that [`crate::api::direct`] serves, and that is therefore only described.
    pub fn direct(method: &'static str, path: &str, id: &str) -> Route {
        let parameters = [reference("parameters", "RequestId")];
        Route {
            method,
            path: path.to_owned(),
            operation: json!({"operationId": id, "security": [], "parameters": parameters}),
            ..Route::default()
        }
    }

    /// A token whose role includes this one and, unless it is told otherwise, a quorum. What an
    /// application may read, whoever reads everything may read too.
    pub fn needs(mut self, role: Role) -> Route {
        let is_read = self.method == "GET";
        self.is_audited = !is_read && role.includes(Role::Billing);
        let route = self.also(role).fails(QUORUM);
        let route = route.fails([Unauthorized, ForeignHost, ForeignOrigin]);
        match role {
            Role::Check if is_read => route.also(Role::Read),
            _ => route.fails([Forbidden]),
        }
    }

    /// Lets another role in.
    pub fn also(mut self, role: Role) -> Route {
        if !self.roles.contains(&role) {
            self.roles.push(role);
        }
        self
    }

    /// An issued token still needs one, to be known as unrevoked.
    pub fn without_quorum(mut self) -> Route {
        // Operators' calls have a bound of their own.
        let is_bounded = !self.roles.contains(&Role::Check);
        (self.codes).retain(|code| !QUORUM.contains(code) || is_bounded && *code == Overloaded);
        self.fails([NoQuorum])
    }

    /// Logs an operator's calls under `audit`. Every change that needs an operator is there already.
    pub fn audited(mut self) -> Route {
        self.is_audited = true;
        self
    }

    /// A field of OpenAPI's operation object.
    pub fn set(mut self, field: &str, value: Value) -> Route {
        self.operation[field] = value;
        self
    }

    pub fn summary(self, text: &str) -> Route {
        self.set("summary", text.into())
    }

    pub fn note(self, text: &str) -> Route {
        self.set("description", text.into())
    }

    pub fn parameter(mut self, parameter: Value) -> Route {
        let parameters = self.operation["parameters"].as_array_mut();
        parameters.expect("it is a list").push(parameter);
        self
    }

    /// Describes the parameter in its path, if it has one.
    pub fn in_path(self, about: &str, schema: Value, example: impl Into<Value>) -> Route {
        let Some(name) = self.path.split(['{', '}']).nth(1).map(str::to_owned) else {
            return self;
        };
        self.parameter(json!({
            "name": name, "in": "path", "required": true, "description": about,
            "schema": schema, "example": example.into(),
        }))
    }

    pub fn takes_json<T: ToSchema>(self, is_required: bool) -> Route {
        let content = json!({JSON: {"schema": named(&T::name())}});
        let route = self.with_schema::<T>().fails([InvalidJson]);
        route.takes_content(content, is_required)
    }

    pub fn takes_content(self, content: Value, is_required: bool) -> Route {
        let body = json!({"required": is_required, "content": content});
        (self.set("requestBody", body)).fails([InvalidRequest, BodyTimeout, BodyTooLarge])
    }

    /// An example of its JSON body.
    pub fn takes(mut self, example: Value) -> Route {
        self.operation["requestBody"]["content"][JSON]["example"] = example;
        self
    }

    /// For a type that several routes share: `variant` is one that [`schemas`] makes of it.
    pub fn takes_as(mut self, variant: &str, example: Value) -> Route {
        self.operation["requestBody"]["content"][JSON]["schema"] = named(variant);
        self.takes(example)
    }

    /// What a 200 with JSON means.
    pub fn gives(self, meaning: &str, example: Value) -> Route {
        self.answers(200, meaning).with_example(200, JSON, example)
    }

    pub fn gives_text(self, media_type: &str, meaning: &str, example: &str) -> Route {
        self.answers(200, meaning)
            .with_body(200, media_type, json!({"type": "string"}))
            .with_example(200, media_type, example.into())
    }

    /// OpenAPI describes JSON Lines as the array of its lines.
    pub fn gives_lines<T: ToSchema>(self, meaning: &str, line: Value) -> Route {
        let lines = json!({"type": "array", "items": named(&T::name())});
        (self.answers(200, meaning).with_schema::<T>())
            .with_body(200, JSON_LINES, lines)
            .with_example(200, JSON_LINES, json!([line]))
    }

    /// Says that each operation in `ids` takes, as its `id`, what a 200 has at `pointer`.
    pub fn leads_to(mut self, ids: &[&str], pointer: &str) -> Route {
        let parameters = json!({"id": format!("$response.body#{pointer}")});
        for id in ids {
            self.answer(200)["links"][id] = json!({"operationId": id, "parameters": parameters});
        }
        self
    }

    /// Adds each status that a policy can give a limit.
    pub fn refuses(mut self, schema: &str, example: Value) -> Route {
        for status in [402, 403, 413, 423, 429] {
            self = (self.answers(status, "A limit with this `status` refused the request."))
                .with_body(status, JSON, named(schema))
                .with_example(status, JSON, example.clone())
                .with_headers(status, &["Retry-After"])
                .with_standing(status);
        }
        self
    }

    pub fn fails(mut self, codes: impl IntoIterator<Item = Code>) -> Route {
        self.codes.extend(codes);
        self
    }

    /// Adds to all that `status` can mean.
    pub fn answers(mut self, status: u16, meaning: &str) -> Route {
        let text = &mut self.answer(status)["description"];
        *text = json!(Vec::from_iter(text.as_str().into_iter().chain([meaning])).join("\n\n"));
        self.with_headers(status, &["X-Request-Id"])
    }

    pub fn with_headers(mut self, status: u16, names: &[&str]) -> Route {
        for name in names {
            self.answer(status)["headers"][name] = reference("headers", name);
        }
        self
    }

    /// Adds the headers that say where the limits stand.
    pub fn with_standing(self, status: u16) -> Route {
        let names = Vec::from_iter(fields(&headers::STANDING).map(|(name, _)| name));
        self.with_headers(status, &names)
    }

    /// A status has at most two schemas: of a limit's refusal, and of a failure.
    pub fn with_body(mut self, status: u16, media_type: &str, schema: Value) -> Route {
        let known = &mut self.answer(status)["content"][media_type]["schema"];
        if known.is_null() {
            *known = schema;
        } else if *known != schema && known.get("anyOf").is_none() {
            *known = json!({"anyOf": [known, schema]});
        }
        self
    }

    fn with_example(mut self, status: u16, media_type: &str, example: Value) -> Route {
        self.answer(status)["content"][media_type]["examples"]["typical"]["value"] = example;
        self
    }

    /// Puts `T`, and all that it holds, among the description's schemas.
    pub fn with_schema<T: ToSchema>(mut self) -> Route {
        schemas::derive::<T>(&mut self.schemas);
        self
    }

    pub(super) fn answer(&mut self, status: u16) -> &mut Value {
        &mut self.operation["responses"][status.to_string()]
    }
}

/// A handler, whose arguments and result each say what they can of its route.
pub trait Signature<Arguments> {
    fn describe(route: Route) -> Route;
}

macro_rules! signatures {
    ($(($($argument:ident),*))*) => {$(
        impl<F, R, $($argument: Taken),*> Signature<($($argument,)*)> for F
        where
            F: FnOnce($($argument),*) -> R,
            R: Future<Output: Given>,
        {
            fn describe(route: Route) -> Route {
                $(let route = $argument::describe(route);)*
                R::Output::describe(route)
            }
        }
    )*};
}

signatures! { () (A) (A, B) (A, B, C) (A, B, C, D) (A, B, C, D, E) }

/// A handler's argument.
pub trait Taken {
    fn describe(route: Route) -> Route {
        route
    }
}

impl Taken for Shared {}
impl<T> Taken for Extension<T> {}
impl Taken for axum::http::HeaderMap {}
impl Taken for axum::body::Body {}

impl Taken for Segment {
    fn describe(route: Route) -> Route {
        route.fails([InvalidRequest])
    }
}

impl<T: ToSchema> Taken for Params<T> {
    fn describe(route: Route) -> Route {
        let parameters = schemas::in_query::<T>().into_iter();
        parameters.fold(route.fails([InvalidRequest]), Route::parameter)
    }
}

impl<T: ToSchema + DeserializeOwned> Taken for Body<T> {
    fn describe(route: Route) -> Route {
        route.takes_json::<T>(json::parse::<T>(b"").is_err())
    }
}

/// A handler's result. One that is not JSON is for the declaration to describe.
pub trait Given {
    fn describe(route: Route) -> Route {
        route
    }
}

impl Given for Result<Response, Failure> {}
impl Given for Response {}

impl<T: ToSchema> Given for Reply<T> {
    fn describe(route: Route) -> Route {
        (route.with_schema::<T>()).with_body(200, JSON, named(&T::name()))
    }
}
