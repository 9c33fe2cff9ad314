//! `--envoy-listen`: Envoy's rate limit service and `ext_authz`, and gRPC health.

mod authorization;
pub mod messages;
mod rate_limit;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, post};
use futures_util::TryFutureExt;
use prost::Message;
use tonic::server::Grpc;
use tonic::{Code, Request as Call, Status};
use tonic_prost::ProstCodec;

use self::messages::{HealthRequest, HealthResponse, Serving};
use super::access::{Certified, Gate, Role, Via};
use super::failure::Failure;
use super::{json, span};

/// Room for the most headers that Envoy takes, and for a body if it is told to send one.
const MAX_MESSAGE_BYTES: usize = 1 << 20;
const RATE_LIMIT: &str = "envoy.service.ratelimit.v3.RateLimitService";
const AUTHORIZATION: &str = "envoy.service.auth.v3.Authorization";

pub fn router(gate: Gate) -> Router {
    let rate_limit = unary(
        rate_limit::should_rate_limit,
        Some((RATE_LIMIT, "ShouldRateLimit")),
    );
    let authorization = unary(authorization::check, Some((AUTHORIZATION, "Check")));
    let unknown = "there is no such gRPC method; the HTTP API is at --listen";
    Router::new()
        .route(&format!("/{RATE_LIMIT}/ShouldRateLimit"), rate_limit)
        .route(&format!("/{AUTHORIZATION}/Check"), authorization)
        .route("/grpc.health.v1.Health/Check", unary(health, None))
        .fallback(async move || Status::unimplemented(unknown).into_http::<Body>())
        .with_state(Arc::new(gate))
}

/// A method that decides has its service and name in `deciding`. It needs a token, and has a span.
fn unary<In, Out, Answering>(
    method: fn(Arc<Gate>, Call<In>) -> Answering,
    deciding: Option<(&'static str, &'static str)>,
) -> MethodRouter<Arc<Gate>>
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    Answering: Future<Output = Result<Out, Status>> + Send + 'static,
{
    post(async move |gate: State<Arc<Gate>>, request: Request| {
        let (mut head, body) = request.into_parts();
        let why = |failure: Failure| {
            let error = failure.report().error;
            span::failed(&error.code);
            error.message
        };
        if let Some((service, name)) = deciding {
            span::grpc(service, name);
            let is_certified = head.extensions.get::<Certified>().is_some();
            let via = Via::Grpc { is_certified };
            match gate.admit(&head.headers, via, &[Role::Check]) {
                Ok(token) => head.extensions.insert(token),
                Err(failure) => {
                    let code = match failure.status {
                        StatusCode::UNAUTHORIZED => Code::Unauthenticated,
                        StatusCode::FORBIDDEN => Code::PermissionDenied,
                        _ => Code::Unavailable,
                    };
                    return Status::new(code, why(failure)).into_http();
                }
            };
        }
        // Read here, so that the bounds on size and time are those of any other body.
        let request = match json::read_bytes(body, MAX_MESSAGE_BYTES).await {
            Ok(bytes) => Request::from_parts(head, Body::from(bytes)),
            Err(failure) => {
                return Status::resource_exhausted(why(failure)).into_http();
            }
        };
        let answer = move |call| method(gate.0.clone(), call).map_ok(tonic::Response::new);
        let mut grpc =
            Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        (grpc.unary(tower::service_fn(answer), request).await).map(Body::new)
    })
}

async fn health(gate: Arc<Gate>, call: Call<HealthRequest>) -> Result<HealthResponse, Status> {
    if !["", RATE_LIMIT, AUTHORIZATION].contains(&&*call.get_ref().service) {
        return Err(Status::not_found("there is no such service"));
    }
    let readiness = gate.decisions.readiness();
    let status = readiness.map_or(Serving::No, |()| Serving::Yes).into();
    Ok(HealthResponse { status })
}
