//! The span of the call that is being answered. The front ends note what they learn, and with no
//! tracer a note costs one look at a thread-local.
//!
//! A span has names from the policy and the API, and never a path, a query, a key's value or a message.

use std::cell::RefCell;
use std::sync::Arc;

use axum::http::{HeaderMap, Method, Request, StatusCode};
use axum::response::Response;

use crate::env::clock::{Instant, wall_ns};
use crate::ledger::Decision;
use crate::trace::{Attribute, Parent, Span, Tracer};

tokio::task_local! {
    static CALL: RefCell<Call>;
}

/// It is recorded when it is dropped, so a call whose caller hangs up has a span too.
pub struct Call {
    tracer: Arc<Tracer>,
    parent: Option<Parent>,
    began: (u64, Instant),
    method: Method,
    /// A call that names none, such as a probe or a scrape, has no span.
    route: Option<Route>,
    request_id: Option<String>,
    /// The status, and gRPC's.
    answered: Option<(StatusCode, u64)>,
    error: Option<String>,
    decided: Option<Decided>,
    /// The decisions of a batch, and the refusals among them.
    counts: (u64, u64),
}

enum Route {
    Http(String),
    /// A service and a method.
    Grpc(&'static str, &'static str),
}

struct Decided {
    operation: Arc<str>,
    cost: u64,
    is_local: bool,
    refused_by: Option<Arc<str>>,
}

impl Call {
    pub fn begin<B>(tracer: &Arc<Tracer>, request: &Request<B>) -> Call {
        Call {
            tracer: tracer.clone(),
            parent: Parent::of(request.headers()),
            began: (wall_ns(), Instant::now()),
            method: request.method().clone(),
            route: None,
            request_id: None,
            answered: None,
            error: None,
            decided: None,
            counts: (0, 0),
        }
    }

    pub async fn around<E>(
        self,
        answer: impl Future<Output = Result<Response, E>>,
    ) -> Result<Response, E> {
        let noted = async {
            let response = answer.await?;
            let header = |name| response.headers().get(name)?.to_str().ok();
            // A gRPC call that succeeds says so only in its trailers.
            let code = header("grpc-status").and_then(|it| it.parse().ok());
            note(|call| {
                call.answered = Some((response.status(), code.unwrap_or(0)));
                call.request_id = header("x-request-id").map(str::to_owned);
            });
            Ok(response)
        };
        CALL.scope(RefCell::new(self), noted).await
    }

    fn describe(&self, route: Route, span: &mut Span) {
        let text = |key: &str, text: &str| Attribute::text(key, text);
        let number = Attribute::number;
        span.start_time_unix_nano = self.began.0;
        span.end_time_unix_nano = self.began.0 + self.began.1.elapsed().as_nanos() as u64;
        let (all, answered) = (&mut span.attributes, self.answered);
        let is_batch = matches!(&route, Route::Http(path) if path == "/v1/batch");
        let has_failed = match route {
            Route::Http(path) => {
                let known = [
                    "GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "TRACE",
                ];
                let method = known.into_iter().find(|it| self.method == *it);
                span.name = format!("{} {path}", method.unwrap_or("HTTP"));
                all.push(text("http.request.method", method.unwrap_or("_OTHER")));
                all.push(Attribute::text("http.route", path));
                all.extend(
                    answered.map(|it| number("http.response.status_code", it.0.as_u16().into())),
                );
                answered.is_some_and(|it| it.0.is_server_error())
            }
            Route::Grpc(service, method) => {
                span.name = format!("{service}/{method}");
                all.extend([
                    text("rpc.system", "grpc"),
                    text("rpc.service", service),
                    text("rpc.method", method),
                ]);
                all.extend(answered.map(|it| number("rpc.grpc.status_code", it.1)));
                answered.is_some_and(|it| it.1 == tonic::Code::Unavailable as u64)
            }
        };
        all.extend(
            self.request_id
                .iter()
                .map(|it| text("quorate.request_id", it)),
        );
        if is_batch {
            all.push(number("quorate.decisions", self.counts.0));
            all.push(number("quorate.refusals", self.counts.1));
        } else if let Some(decided) = &self.decided {
            all.extend([
                text("quorate.operation", &decided.operation),
                number("quorate.cost", decided.cost),
                Attribute::flag("quorate.allowed", decided.refused_by.is_none()),
                text(
                    "quorate.decided",
                    if decided.is_local { "local" } else { "leader" },
                ),
            ]);
            all.extend(
                decided
                    .refused_by
                    .iter()
                    .map(|it| text("quorate.refused_by", it)),
            );
        }
        all.extend(self.error.iter().map(|it| text("quorate.error", it)));
        if answered.is_none() {
            span.fail("cancelled".to_owned());
        } else if has_failed {
            span.fail(self.error.clone().unwrap_or_else(|| "_OTHER".to_owned()));
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some(route) = self.route.take() {
            let parent = self.parent.take();
            self.tracer
                .record(parent, |span| self.describe(route, span));
        }
    }
}

fn note(change: impl FnOnce(&mut Call)) {
    CALL.try_with(|call| change(&mut call.borrow_mut())).ok();
}

/// `path` is as it was declared.
pub fn route(path: &str) {
    note(|call| call.route = Some(Route::Http(path.to_owned())));
}

pub fn grpc(service: &'static str, method: &'static str) {
    note(|call| call.route = Some(Route::Grpc(service, method)));
}

/// For a gateway that does not trace, and passes the headers of a client that does.
pub fn join_client(headers: &HeaderMap) {
    note(|call| call.parent = call.parent.take().or_else(|| Parent::of(headers)));
}

pub fn decided(decision: &Decision) {
    note(|call| {
        let limit = decision
            .refusal()
            .map(|it| &decision.policy.limits[it.limit]);
        call.counts = (
            call.counts.0 + 1,
            call.counts.1 + u64::from(limit.is_some()),
        );
        call.decided = Some(Decided {
            operation: decision.parts[0].0.clone(),
            cost: decision.parts[0].1,
            is_local: decision.place.is_none(),
            refused_by: limit.map(|it| it.name.clone()),
        });
    });
}

pub fn failed(code: &str) {
    note(|call| call.error = Some(code.to_owned()));
}
