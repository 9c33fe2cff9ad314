//! `POST /v1/check` and `POST /v1/reserve`.

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use hyper::body::Incoming;
use serde_json::Value;
use serde_json::value::RawValue;

use super::server::RequestId;
use super::{Failure, headers, json, text};
use crate::ledger::{Account, Admission, Refusal, Verdict};
use crate::limiter::{Limiter, Ruled};
use crate::policy::Facts;
use crate::wire::{self, CheckBody, Decider};

/// `headers` is an empty map for the answer.
pub async fn decide(
    limiter: &Limiter,
    id: &RequestId,
    body: Incoming,
    reserves: bool,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let body: CheckBody = json::read(body).await?;
    let ruled = limiter.decide(&body, reserves).await?;
    Ok(respond(&ruled, id, body.dry_run, headers))
}

fn respond(ruled: &Ruled, id: &RequestId, dry_run: bool, mut headers: HeaderMap) -> Response {
    log(ruled, id);
    let mut answer = describe(ruled, id.as_str(), dry_run);
    let status = match &ruled.decision.verdict {
        Verdict::Admitted(admission) => {
            describe_admission(&mut answer, admission);
            StatusCode::OK
        }
        Verdict::Refused(refusal) => describe_refusal(&mut answer, ruled, *refusal),
    };
    headers.insert(CONTENT_TYPE, json::MEDIA_TYPE);
    headers::write(&mut headers, ruled, usize::MAX);
    let mut response = Response::new(json::body(&answer));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

/// It holds no key's value.
pub fn log(ruled: &Ruled, request_id: &RequestId) {
    tracing::debug!(
        target: "decision",
        request_id = request_id.as_str(),
        operation = &*ruled.parts[0].0,
        cost = ruled.parts[0].1,
        refused_by = ruled.refusal().map(|it| &*ruled.decision.policy.limits[it.limit].name),
        log_index = ruled.place.map(|place| place.index),
        "decided",
    );
}

fn describe(ruled: &Ruled, request_id: &str, dry_run: bool) -> wire::Decision {
    let decision = &ruled.decision;
    let (operation, cost) = ruled.parts[0].clone();
    let limits = decision.standings.iter().map(|standing| {
        let (limit, level) = (&decision.policy.limits[standing.limit], standing.level);
        wire::LimitState {
            name: limit.name.clone(),
            kind: Some(limit.kind.name().into()),
            limit: level.allowance,
            remaining: level.remaining,
            used: level.used,
            reset_at: level
                .reset_at
                .map(|at| text::boundary(at, limit, decision.account(standing.part))),
            shadow: limit.shadow,
            would_refuse: standing.would_refuse,
        }
    });
    wire::Decision {
        allowed: matches!(decision.verdict, Verdict::Admitted(_)),
        request_id: request_id.to_owned(),
        decided: ruled.place.map_or(Decider::Local, |_| Decider::Leader),
        place: ruled.place.map(text::place),
        operation,
        cost,
        dry_run,
        limits: limits.collect(),
        reservation: None,
        delay_ms: 0,
        replayed: false,
        state: None,
        result: None,
        refused_by: None,
        kind: None,
        retry_after_ms: None,
        error: None,
    }
}

fn describe_admission(answer: &mut wire::Decision, admission: &Admission) {
    answer.delay_ms = admission.delay_ms;
    answer.reservation = admission
        .reservation
        .map(|(id, expires_at)| wire::ReservationHandle {
            id: text::reservation_id(id),
            expires_at: text::instant(expires_at),
        });
    if let Some(replay) = &admission.replay {
        answer.replayed = true;
        answer.state = Some(replay.state.name().to_owned());
        answer.result = replay
            .result
            .as_deref()
            .and_then(|json| RawValue::from_string(json.to_owned()).ok());
    }
}

fn describe_refusal(answer: &mut wire::Decision, ruled: &Ruled, refusal: Refusal) -> StatusCode {
    let limit = &ruled.decision.policy.limits[refusal.limit];
    let (status, error) = explain(ruled, refusal, &answer.request_id);
    answer.error = Some(error);
    answer.refused_by = Some(limit.name.clone());
    answer.kind = Some(limit.kind.name().to_owned());
    answer.retry_after_ms = Some(ruled.retry_after_ms());
    status
}

/// The status and the `error` object of a refusal.
pub fn explain(ruled: &Ruled, refusal: Refusal, request_id: &str) -> (StatusCode, Value) {
    let decision = &ruled.decision;
    let (limit, account) = (
        &decision.policy.limits[refusal.limit],
        decision.account(refusal.part),
    );
    let standing = decision
        .standings
        .iter()
        .find(|standing| refusal.is_by(standing));
    let level = standing.map(|standing| standing.level).unwrap_or_default();
    let reset_at = level.reset_at.map(|at| text::boundary(at, limit, account));
    let account_type = Account::type_of(account);
    let facts = Facts {
        request_id,
        scope: &limit.scope_for(account_type),
        account_type,
        limit: level.allowance,
        remaining: level.remaining,
        reset_at: reset_at.as_deref(),
        retry_after_ms: ruled.retry_after_ms(),
    };
    let status = StatusCode::from_u16(limit.status).expect("the policy allows only real statuses");
    (status, decision.policy.refusal(refusal.limit, &facts))
}
