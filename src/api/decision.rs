//! `POST /v1/check` and `POST /v1/reserve`.

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use hyper::body::Incoming;
use serde_json::Value;
use serde_json::value::RawValue;
use smallvec::SmallVec;

use super::server::RequestId;
use super::{Failure, headers, json, text};
use crate::ledger::{Account, Admission, Decision, Refusal, Verdict, operation};
use crate::limiter::{Charging, Decisions, Error, Part, Request, Retry, short_text};
use crate::policy::{Facts, Policy, Reading};
use crate::wire::{self, CheckBody, Decider};

/// `headers` is an empty map for the answer.
pub async fn decide(
    decisions: &Decisions,
    id: &RequestId,
    body: Incoming,
    reserves: bool,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let body: CheckBody = json::read(body).await?;
    let decision = decisions
        .decide(|policy| request(policy, &body, reserves))
        .await?;
    Ok(respond(&decision, id, body.dry_run, headers))
}

fn request<'p, 'c>(
    policy: &'p Policy,
    body: &'c CheckBody,
    reserves: bool,
) -> Result<Request<'p, 'c>, Error> {
    let readings = pick_operations(policy, body)?.into_iter().enumerate();
    let parts = readings.map(|(number, (operation, found))| Part {
        operation,
        found,
        cost: body.cost.unwrap_or(operation.cost),
        size: body.size,
        charging: if body.dry_run {
            Charging::DryRun
        } else {
            Charging::Now
        },
        is_reading: number > 0,
    });
    Ok(Request {
        parts: parts.collect(),
        keys: &body.keys.0,
        reserves,
        ttl_ms: body.ttl_ms,
        wait_ms: body.wait_ms,
        retry: Retry {
            key: body.idempotency_key.as_deref(),
            fingerprint: body.fingerprint.as_deref(),
            is_cost_stated: body.cost.is_some(),
        },
        is_immediate: false,
    })
}

/// At least one.
fn pick_operations<'a>(
    policy: &'a Policy,
    body: &CheckBody,
) -> Result<SmallVec<[Reading<'a>; 1]>, Error> {
    let invalid = |message: &str| Err(Error::Invalid(message.to_owned()));
    match (&body.operation, &body.method, &body.path) {
        (Some(name), None, None) => {
            let operation = operation(policy, short_text("operation", name)?)?;
            Ok([(operation, Vec::new())].into())
        }
        (None, Some(method), Some(path)) => {
            let routed = policy
                .route(short_text("method", method)?, path)
                .map_err(Error::Invalid)?;
            match routed.readings.is_empty() {
                // The path is not quoted, as a part of it may be a secret.
                true => Err(Error::NoRoute(format!(
                    "no operation has a route for {method} and this path"
                ))),
                false => Ok(routed.readings.into()),
            }
        }
        (Some(_), _, _) => invalid("give operation, or method and path, but not both"),
        (None, None, None) => invalid("operation is missing: give it, or method and path"),
        (None, None, Some(_)) => invalid("method is missing: path needs it"),
        (None, Some(_), None) => invalid("path is missing: method needs it"),
    }
}

fn respond(decision: &Decision, id: &RequestId, dry_run: bool, mut headers: HeaderMap) -> Response {
    log(decision, id);
    let mut answer = describe(decision, id.as_str(), dry_run);
    let status = match &decision.verdict {
        Verdict::Admitted(admission) => {
            describe_admission(&mut answer, admission);
            StatusCode::OK
        }
        Verdict::Refused(refusal) => describe_refusal(&mut answer, decision, *refusal),
    };
    headers.insert(CONTENT_TYPE, json::MEDIA_TYPE);
    headers::write(&mut headers, decision, usize::MAX);
    let mut response = Response::new(json::body(&answer));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

/// It holds no key's value.
pub fn log(decision: &Decision, request_id: &RequestId) {
    tracing::debug!(
        target: "decision",
        request_id = request_id.as_str(),
        operation = &*decision.parts[0].0,
        cost = decision.parts[0].1,
        refused_by = decision.refusal().map(|it| &*decision.policy.limits[it.limit].name),
        log_index = decision.place.map(|place| place.index),
        "decided",
    );
}

fn describe(decision: &Decision, request_id: &str, dry_run: bool) -> wire::Decision {
    let (operation, cost) = decision.parts[0].clone();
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
        decided: decision.place.map_or(Decider::Local, |_| Decider::Leader),
        place: decision.place.map(text::place),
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

fn describe_refusal(
    answer: &mut wire::Decision,
    decision: &Decision,
    refusal: Refusal,
) -> StatusCode {
    let limit = &decision.policy.limits[refusal.limit];
    let (status, error) = explain(decision, refusal, &answer.request_id);
    answer.error = Some(error);
    answer.refused_by = Some(limit.name.clone());
    answer.kind = Some(limit.kind.name().to_owned());
    answer.retry_after_ms = Some(decision.retry_after_ms());
    status
}

/// The status and the `error` object of a refusal.
pub fn explain(decision: &Decision, refusal: Refusal, request_id: &str) -> (StatusCode, Value) {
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
        retry_after_ms: decision.retry_after_ms(),
    };
    let status = StatusCode::from_u16(limit.status).expect("the policy allows only real statuses");
    (status, decision.policy.refusal(refusal.limit, &facts))
}
