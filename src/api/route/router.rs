//! The router of the declared routes, with each behind its token, and the log of what operators change.
//!
//! A route that no application may call runs on one of the [`Operators`]' threads. So however long its
//! answer, or however many such calls come at once, they hold up no thread that decides.

use std::io;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::Method;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::{Extension, Router};
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::{JoinError, JoinSet};

use super::declaration::{METHODS, Route};
use crate::api::access::{Caller, Gate, Role, Via};
use crate::api::failure::Failure;
use crate::api::{json, span};
use crate::consensus::Unavailable;
use crate::env::threads::Thread;
use crate::limiter::{Error, Limiter};
use crate::wire::Code;

/// Under way at each thread.
const MAX_CALLS: usize = 4096;

#[derive(Clone)]
struct Worker {
    thread: Arc<Thread>,
    room: Arc<Semaphore>,
}

impl From<Thread> for Worker {
    fn from(thread: Thread) -> Worker {
        let (thread, room) = (thread.into(), Semaphore::new(MAX_CALLS).into());
        Worker { thread, room }
    }
}

/// Apart, so that no reader holds up a change, such as the revoking of its token.
pub struct Operators {
    reads: Worker,
    changes: Worker,
}

impl Operators {
    pub async fn start() -> io::Result<Operators> {
        Ok(Operators {
            reads: Thread::spawn("reads", "scans").await?.into(),
            changes: Thread::spawn("changes", "policies").await?.into(),
        })
    }

    fn worker_for(&self, roles: &[Role]) -> Option<Worker> {
        let worker = match roles.contains(&Role::Read) {
            true => &self.reads,
            false => &self.changes,
        };
        (!roles.contains(&Role::Check)).then(|| worker.clone())
    }
}

pub fn router(
    mut routes: Vec<Route>,
    gate: &Gate,
    metrics: PrometheusHandle,
    operators: &Operators,
) -> Router<Arc<Limiter>> {
    // `Allow` lists a path's methods in the order in which they were added.
    routes.sort_by_key(|route| METHODS.iter().position(|it| *it == route.method));
    let mut router = Router::new();
    for route in routes {
        let Some(mut handler) = route.handler else {
            continue;
        };
        if !route.roles.is_empty() {
            let state = Arc::new(Guard {
                gate: gate.clone(),
                path: route.path.clone(),
                worker: operators.worker_for(&route.roles),
                roles: route.roles,
                is_audited: route.is_audited,
            });
            handler = handler.route_layer(from_fn_with_state(state, guard));
        }
        // Not for all routes, since a layer costs each request something.
        if route.path == "/metrics" {
            handler = handler.route_layer(Extension(metrics.clone()));
        }
        router = router.route(&route.path, handler);
    }
    router
}

struct Guard {
    gate: Gate,
    /// As it was declared.
    path: String,
    roles: Vec<Role>,
    worker: Option<Worker>,
    is_audited: bool,
}

/// Puts the caller's token among the extensions.
async fn guard(
    State(guard): State<Arc<Guard>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    span::route(&guard.path);
    let token = (guard.gate).admit(request.headers(), Via::Api, &guard.roles)?;
    let name = (guard.is_audited && token.role != Role::Check).then(|| token.name());
    request.extensions_mut().insert(token);
    let (runtime, place) = match &guard.worker {
        Some(Worker { thread, room }) => {
            let Ok(place) = room.clone().try_acquire_owned() else {
                json::discard(request.into_body());
                return Err(Code::Overloaded.into());
            };
            (thread.runtime.clone(), Some(place))
        }
        None if name.is_some() => (Handle::current(), None),
        None => return Ok(next.run(request).await),
    };
    let Some(token) = name else {
        // It ends when its caller hangs up.
        let mut call = JoinSet::new();
        call.spawn_on(async move { (next.run(request).await, place).0 }, &runtime);
        return answer(call.join_next().await.expect("it has one task"));
    };
    let caller: Caller = (request.extensions().get().cloned()).expect("the listener adds it");
    // In a task of its own, so that hanging up cannot keep a change out of the log.
    let audited = runtime.spawn(async move {
        let (uri, _place) = (request.uri(), place);
        // The query of a DELETE has keys, which may be secret. An account's has `erase`, and then its id must go too.
        let path = match uri.path_and_query().filter(|it| it.query().is_some()) {
            Some(target) if request.method() != Method::DELETE => target.as_str(),
            Some(_) if guard.path.starts_with("/v1/accounts/") => &guard.path,
            _ => uri.path(),
        };
        let call = format!("{} {path}", request.method());
        let response = next.run(request).await;
        let outcome = match response.extensions().get::<Failure>() {
            None if response.status().is_success() => "done",
            Some(failure) if failure.may_have_applied() => "unknown",
            _ => return response,
        };
        tracing::info!(
            target: "audit",
            call,
            outcome,
            token,
            from = %caller.address,
            request_id = caller.request_id.as_str(),
            "admin call",
        );
        response
    });
    answer(audited.await)
}

fn answer(ended: Result<Response, JoinError>) -> Result<Response, Failure> {
    ended.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Error::from(Unavailable::Unknown).into(),
    })
}
