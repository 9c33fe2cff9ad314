//! `--envoy-listen`: Envoy's rate limit service and `ext_authz`, and gRPC health.

mod authorization;
mod messages;
mod rate_limit;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use axum::routing::{MethodRouter, post};
use futures_util::TryFutureExt;
use prost::Message;
use tonic::Status;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

use self::messages::{Header, HealthRequest, HealthResponse, Serving};
use super::gateway::{Answer, Gate};
use super::server::{RequestId, Routes, X_REQUEST_ID};
use super::{Screen, Tokens, access, json};
use crate::limiter::Decisions;

/// Room for the most headers that Envoy takes, and for a body if it is told to send one.
const MAX_MESSAGE_BYTES: usize = 1 << 20;
const RATE_LIMIT: &str = "envoy.service.ratelimit.v3.RateLimitService";
const AUTHORIZATION: &str = "envoy.service.auth.v3.Authorization";

type Call<T> = tonic::Request<T>;

pub fn router(decisions: Arc<Decisions>, tokens: Arc<Tokens>) -> Routes {
    let screen = Screen::for_grpc(&tokens);
    let router = Router::new()
        .route(
            &format!("/{RATE_LIMIT}/ShouldRateLimit"),
            unary(rate_limit::should_rate_limit, true),
        )
        .route(
            &format!("/{AUTHORIZATION}/Check"),
            unary(authorization::check, true),
        )
        .route("/grpc.health.v1.Health/Check", unary(health, false))
        .fallback(async || {
            refuse(Status::unimplemented(
                "there is no such gRPC method; the HTTP API is at --listen",
            ))
        })
        .with_state(Arc::new(Gate { decisions, tokens }));
    Routes::new(None, router, screen)
}

fn refuse(status: Status) -> Response {
    status.into_http()
}

fn unary<In, Out, Answering>(
    method: fn(Arc<Gate>, Call<In>) -> Answering,
    needs_token: bool,
) -> MethodRouter<Arc<Gate>>
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    Answering: Future<Output = Result<Out, Status>> + Send + 'static,
{
    post(
        async move |State(gate): State<Arc<Gate>>, request: Request| {
            let (head, body) = request.into_parts();
            if needs_token && let Err(failure) = access::admit_gateway(&gate.tokens, &head.headers)
            {
                return refuse(Status::unauthenticated(failure.report().message));
            }
            // Read here, so that the bounds on size and time are those of any other body.
            let body = match json::read_bytes(body, MAX_MESSAGE_BYTES).await {
                Ok(bytes) => Body::from(bytes),
                Err(failure) => {
                    return refuse(Status::resource_exhausted(failure.report().message));
                }
            };
            let service = tower::service_fn(move |call| {
                method(gate.clone(), call).map_ok(tonic::Response::new)
            });
            let mut grpc =
                Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_MESSAGE_BYTES);
            grpc.unary(service, Request::from_parts(head, body))
                .await
                .map(Body::new)
        },
    )
}

async fn health(gate: Arc<Gate>, call: Call<HealthRequest>) -> Result<HealthResponse, Status> {
    if !["", RATE_LIMIT, AUTHORIZATION].contains(&&*call.get_ref().service) {
        return Err(Status::not_found("there is no such service"));
    }
    let status = gate
        .decisions
        .readiness()
        .map_or(Serving::No, |()| Serving::Yes);
    Ok(HealthResponse {
        status: status.into(),
    })
}

/// The headers for the client. A refusal is a whole response, with no upstream to add to it.
fn client_headers(answer: &mut Answer, request_id: RequestId) -> Vec<Header> {
    let mut headers: HeaderMap = std::mem::take(&mut answer.headers);
    if answer.refusal.is_some() {
        headers.insert(CONTENT_TYPE, json::MEDIA_TYPE);
        headers.insert(X_REQUEST_ID, request_id.0);
    }
    headers
        .iter()
        .map(|(name, value)| Header::new(name, value))
        .collect()
}
