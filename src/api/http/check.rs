//! Checks, reserves and records. [`crate::api::direct`] matches their paths, ahead of the router.

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use serde_json::json;
use serde_json::value::RawValue;
use smallvec::SmallVec;

use crate::api::access::{RequestId, Role, Token};
use crate::api::failure::Failure;
use crate::api::route::{JSON, Route, examples, schemas};
use crate::api::{decision, json, text};
use crate::ledger::{Decision, Recording, Verdict, operation};
use crate::limiter::{
    Charging, Decisions, Error, Metering, Part, Request, Retry, instant, short_text,
};
use crate::policy::{Policy, Reading};
use crate::wire::{self, CheckBody, Code::*, Decider};

pub const CHECK: &str = "/v1/check";
const RESERVE: &str = "/v1/reserve";
const RECORD: &str = "/v1/record";

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Check,
    Reserve,
    Record,
}

impl Verb {
    pub fn of(path: &str) -> Option<Verb> {
        match path {
            CHECK => Some(Verb::Check),
            RESERVE => Some(Verb::Reserve),
            RECORD => Some(Verb::Record),
            _ => None,
        }
    }
}

pub fn routes() -> Vec<Route> {
    let route = |path, id, operation: &str| {
        Route::direct("POST", path, id)
            .needs(Role::Check)
            .takes_json::<CheckBody>(true)
            .takes(json!({"operation": operation, "keys": {"account": "acme"}}))
            .with_schema::<wire::Decision>()
            .with_body(200, JSON, schemas::named("Admission"))
            .with_standing(200)
            .fails([
                UnknownOperation,
                NoRoute,
                MissingKey,
                UnknownAmount,
                MissingAmount,
            ])
            .fails([
                IdempotencyConflict,
                StateFull,
                CountTooLarge,
                UpgradePending,
            ])
    };
    let decision = |path, id, operation| {
        route(path, id, operation)
            .note("With `dry_run`, a `read` or `billing` token may call it too.")
            .refuses("Refusal", examples::refusal())
            .fails([MissingSize, IdempotencyUnsupported, Banned])
    };
    let settlements = ["confirm", "release", "extend", "get_reservation"];
    vec![
        decision(CHECK, "check", "search")
            .summary("Decide a request and charge it")
            .gives("Admitted.", examples::admission("search", 1))
            .fails([ReservationRequired]),
        decision(RESERVE, "reserve", "export")
            .summary("Decide a request and hold the charge")
            .gives("Admitted.", examples::reserved())
            .leads_to(&settlements, "/reservation/id"),
        route(RECORD, "record", "search")
            .summary("Charge work that is done")
            .note("No limit refuses it. It counts in rates and quotas, and takes no `dry_run` or `wait_ms`.")
            .takes_as("RecordBody", json!({"operation": "search", "keys": {"account": "acme"}, "cost": 1}))
            .gives("Charged.", examples::admission("search", 1))
            .fails([BehindHistory]),
    ]
}

/// `headers` is an empty map for the answer.
pub async fn decide(
    decisions: &Decisions,
    token: &Token,
    id: &RequestId,
    body: impl json::Source,
    verb: Verb,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let body = json::read::<CheckBody>(body).await;
    // A dry run is a read.
    if !token.role.includes(Role::Check) && !body.as_ref().is_ok_and(|it| it.dry_run) {
        return Err(token.lacks(&[Role::Check]));
    }
    let body = body?;
    let decided = decisions.decide(|policy| {
        let request = request(policy, &body, verb, id.as_str())?;
        token.admit_parts(&request.parts)?;
        Ok(request)
    });
    let decision = decided.await?;
    Ok(respond(&decision, id, body.dry_run, headers))
}

pub(super) fn request<'p, 'c>(
    policy: &'p Policy,
    body: &'c CheckBody,
    verb: Verb,
    request_id: &'c str,
) -> Result<Request<'p, 'c>, Error> {
    let unsuitable = match verb {
        Verb::Record if body.dry_run => Some("dry_run: a record is always charged"),
        Verb::Record if body.wait_ms > Some(0) => Some("wait_ms: a record never waits"),
        Verb::Check | Verb::Reserve if body.at.is_some() => Some("at: only /v1/record takes it"),
        _ => None,
    };
    unsuitable.map_or(Ok(()), |why| Err(Error::Invalid(why.to_owned())))?;
    let at = body.at.as_ref().map(|at| instant("at", at)).transpose()?;
    let readings = pick_operations(policy, body)?.into_iter().enumerate();
    let parts = readings.map(|(number, (operation, found))| Part {
        operation,
        found,
        cost: body.cost.unwrap_or(operation.cost),
        size: body.size,
        charging: match body.dry_run {
            true => Charging::DryRun,
            false => Charging::Now,
        },
        is_reading: number > 0,
        stated: None,
    });
    Ok(Request {
        parts: parts.collect(),
        keys: &body.keys.0,
        reserves: verb == Verb::Reserve,
        metering: Metering {
            amounts: Some(&body.amounts),
            limits: Some(&body.limits),
            labels: &body.labels.0,
            request_id,
            record: (verb == Verb::Record).then_some(Recording { at }),
        },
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
            let routed = policy.route(short_text("method", method)?, path);
            let readings = routed.map_err(Error::Invalid)?.readings;
            if readings.is_empty() {
                // The path is not quoted, as a part of it may be a secret.
                let message = format!("no operation has a route for {method} and this path");
                return Err(Error::NoRoute(message));
            }
            Ok(readings.into())
        }
        (Some(_), _, _) => invalid("give operation, or method and path, but not both"),
        (None, None, None) => invalid("operation is missing: give it, or method and path"),
        (None, None, Some(_)) => invalid("method is missing: path needs it"),
        (None, Some(_), None) => invalid("path is missing: method needs it"),
    }
}

pub(super) fn respond(
    decision: &Decision,
    id: &RequestId,
    dry_run: bool,
    mut headers: HeaderMap,
) -> Response {
    decision::log(decision, id);
    let (status, answer) = describe(decision, id.as_str(), dry_run);
    headers.insert(CONTENT_TYPE, json::MEDIA_TYPE);
    decision::write_headers(&mut headers, decision, usize::MAX);
    let mut response = Response::new(json::body(&answer));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

pub(super) fn describe(
    decision: &Decision,
    request_id: &str,
    dry_run: bool,
) -> (StatusCode, wire::Decision) {
    let explain = |refusal| decision::explain(decision, refusal, request_id);
    let (status, error) = decision.refusal().map(explain).unzip();
    let (operation, cost) = decision.parts[0].clone();
    let limits = decision.standings.iter().map(|standing| {
        let (limit, level) = (&decision.policy.limits[standing.limit], standing.level);
        let boundary = |at| text::boundary(at, limit, decision.account(standing.part));
        wire::LimitState {
            name: limit.name.clone(),
            kind: Some(limit.kind.name().into()),
            limit: level.allowance,
            remaining: level.remaining,
            used: level.used,
            reset_at: level.reset_at.map(boundary),
            shadow: limit.shadow,
            would_refuse: standing.would_refuse,
        }
    });
    let (admission, refused_by) = match &decision.verdict {
        Verdict::Admitted(admission) => (Some(admission), None),
        Verdict::Refused(refusal) => (None, Some(&decision.policy.limits[refusal.limit])),
    };
    let reservation = admission.and_then(|it| it.reservation);
    let replay = admission.and_then(|it| it.replay.as_ref());
    let result = replay.and_then(|it| it.result.as_deref());
    let answer = wire::Decision {
        allowed: admission.is_some(),
        request_id: request_id.to_owned(),
        decided: decision.place.map_or(Decider::Local, |_| Decider::Leader),
        place: decision.place.map(text::place),
        operation,
        cost,
        dry_run,
        limits: limits.collect(),
        reservation: reservation.map(|(id, expires_at)| wire::ReservationHandle {
            id: text::reservation_id(id),
            expires_at: text::instant(expires_at),
        }),
        delay_ms: admission.map_or(0, |it| it.delay_ms),
        replayed: replay.is_some(),
        state: replay.map(|it| it.state.name().to_owned()),
        result: result.and_then(|json| RawValue::from_string(json.to_owned()).ok()),
        uncharged: admission
            .map(|it| text::counts(&it.uncharged))
            .unwrap_or_default(),
        refused_by: refused_by.map(|limit| limit.name.clone()),
        kind: refused_by.map(|limit| limit.kind.name().to_owned()),
        retry_after_ms: refused_by.map(|_| decision.retry_after_ms()),
        error,
    };
    (status.unwrap_or(StatusCode::OK), answer)
}
