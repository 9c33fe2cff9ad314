//! The routes that sit in every request of an application: checks, reserves, batches and forward-auth.
//!
//! They are matched here, ahead of the router, whose boxed layers and extensions would cost a
//! local decision more than deciding it does.

use axum::body::Body;
use axum::http::header::ALLOW;
use axum::http::{HeaderValue, Method, Request};
use axum::response::{IntoResponse, Response};

use super::access::{Caller, Gate, Role, Via};
use super::failure::Failure;
use super::gateway::ForwardAuth;
use super::http::{batch, check};
use super::span;
use crate::wire::Code;

#[derive(Clone, Copy)]
pub enum Direct {
    Decision(check::Verb),
    Batch,
    ForwardAuth(ForwardAuth),
}

impl Direct {
    pub fn of(path: &str) -> Option<Direct> {
        match path {
            _ if let Some(verb) = check::Verb::of(path) => Some(Direct::Decision(verb)),
            batch::BATCH => Some(Direct::Batch),
            _ => ForwardAuth::of(path).map(Direct::ForwardAuth),
        }
    }

    pub async fn answer(
        self,
        (gate, room): &(Gate, batch::Room),
        caller: &Caller,
        request: Request<impl super::json::Source>,
    ) -> Response {
        let (head, body) = request.into_parts();
        span::route(match self {
            Direct::ForwardAuth(ForwardAuth::OwnPath) => "/v1/auth/{path}",
            _ => head.uri.path(),
        });
        if let Direct::ForwardAuth(route) = self {
            // Boxed, since hyper moves this whole future for each request.
            let mut response = Box::pin(route.answer(gate, &head, caller)).await;
            // hyper sees to this in HTTP/1.1 only.
            if head.method == Method::HEAD {
                *response.body_mut() = Body::empty();
            }
            return response;
        }
        if head.method != Method::POST {
            let allow = [(ALLOW, HeaderValue::from_static("POST"))];
            return (allow, Failure::from(Code::MethodNotAllowed)).into_response();
        }
        let roles: &[Role] = match self {
            Direct::Decision(verb) if verb != check::Verb::Record => &[Role::Check, Role::Read],
            _ => &[Role::Check],
        };
        let token = match gate.admit(&head.headers, Via::Api, roles) {
            Ok(token) => token,
            Err(failure) => return failure.into_response(),
        };
        let Direct::Decision(verb) = self else {
            let answer = Box::pin(batch::decide(
                &gate.decisions,
                room,
                &token,
                &caller.request_id,
                body,
            ));
            return answer.await.into_response();
        };
        // hyper reads the next request into the answer's map, so one map serves a connection.
        let mut headers = head.headers;
        headers.clear();
        let id = &caller.request_id;
        let answer = check::decide(&gate.decisions, &token, id, body, verb, headers);
        answer.await.into_response()
    }
}
