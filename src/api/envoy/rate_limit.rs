//! Envoy's rate limit service: each descriptor picks an operation, and all are decided together.

use std::sync::Arc;

use axum::http::StatusCode;
use prost_types::{Duration, Struct, Value};
use tonic::Status;

use super::messages::{
    Code, Descriptor, DescriptorStatus, Header, RateLimit, RateLimitRequest, RateLimitResponse,
    Unit,
};
use super::{Call, client_headers};
use crate::api::gateway::{Answer, Gate, QUORATE_RESERVATION};
use crate::api::server::Caller;
use crate::limiter::{Error, Picked, Ruled};
use crate::policy::{Described, Kind, MAX_KEYS, Period, Policy};

const MAX_DESCRIPTORS: usize = 64;

pub async fn should_rate_limit(
    gate: Arc<Gate>,
    call: Call<RateLimitRequest>,
) -> Result<RateLimitResponse, Status> {
    let caller: &Caller = call.extensions().get().expect("the listener adds it");
    let request = call.get_ref();
    // For each part of the decision, the position of its descriptor.
    let mut positions = Vec::new();
    let deciding = gate.limiter.decide_picked(|policy| {
        let picked;
        (positions, picked) = pick(policy, request)?.into_iter().unzip();
        Ok(picked)
    });
    let result = deciding.await;

    let code = match &result {
        Ok(_) | Err(Error::Unmatched { is_refused: false }) => Code::Ok,
        Err(_) => Code::OverLimit,
    };
    let status = DescriptorStatus {
        code: code.into(),
        ..DescriptorStatus::default()
    };
    let mut statuses = vec![status; request.descriptors.len()];
    if let Ok(ruled) = &result {
        for (part, position) in positions.into_iter().enumerate() {
            statuses[position] = describe(ruled, part);
        }
    }

    let mut answer = Answer::of(result, &caller.request_id);
    // Envoy would turn OVER_LIMIT into a 429, and admit on UNKNOWN.
    if answer.status == StatusCode::SERVICE_UNAVAILABLE {
        return Err(Status::unavailable(answer.refusal.unwrap_or_default()));
    }
    let fields = [("status".to_owned(), Value::from(answer.status.as_u16()))].into();
    let reservation = answer
        .reservation
        .iter()
        .map(|id| Header::new(&QUORATE_RESERVATION, id));
    Ok(RateLimitResponse {
        overall_code: if answer.refusal.is_some() {
            Code::OverLimit
        } else {
            Code::Ok
        }
        .into(),
        statuses,
        request_headers_to_add: reservation.collect(),
        response_headers_to_add: client_headers(&mut answer, caller.request_id.clone()),
        raw_body: answer.refusal.unwrap_or_default().into(),
        dynamic_metadata: Some(Struct { fields }),
    })
}

/// The operations, each with the position of its descriptor.
fn pick<'p>(
    policy: &'p Policy,
    request: &RateLimitRequest,
) -> Result<Vec<(usize, Picked<'p>)>, Error> {
    if !(1..=MAX_DESCRIPTORS).contains(&request.descriptors.len()) {
        return Err(Error::Invalid(format!(
            "descriptors: there must be 1 to {MAX_DESCRIPTORS}"
        )));
    }
    let entries = request.descriptors.iter().map(read_entries);
    let entries = entries.collect::<Result<Vec<_>, _>>()?;
    let described = policy
        .describe(&request.domain, &entries)
        .map_err(Error::Invalid)?;

    let mut picked = Vec::new();
    for (position, described) in described.into_iter().enumerate() {
        match described {
            Described::Unmatched if policy.gateway.refuses_unmatched => {
                return Err(Error::Unmatched { is_refused: true });
            }
            Described::Unmatched | Described::Replaced => {}
            Described::Operation {
                operation,
                keys,
                size,
            } => {
                let own = request.descriptors[position].hits_addend;
                let mut stated = own.into_iter().chain([request.hits_addend.into()]);
                let cost = stated.find(|hits| *hits > 0).unwrap_or(operation.cost);
                picked.push((
                    position,
                    Picked {
                        operation,
                        keys,
                        cost,
                        size,
                        dry_run: own == Some(0),
                    },
                ));
            }
        }
    }
    picked.sort_by_key(|(_, picked)| !picked.reserves());
    Ok(picked)
}

fn read_entries(descriptor: &Descriptor) -> Result<Vec<(&str, &str)>, Error> {
    let fault = if descriptor.limit.is_some() {
        "limit: a descriptor cannot override a limit; give the account a plan or an override"
            .to_owned()
    } else if descriptor.is_negative_hits {
        "is_negative_hits: a descriptor cannot give units back; use /v1/refund".to_owned()
    } else if descriptor.entries.len() > MAX_KEYS {
        format!("entries: a descriptor has more than {MAX_KEYS}")
    } else {
        let entries = descriptor.entries.iter();
        return Ok(entries.map(|entry| (&*entry.key, &*entry.value)).collect());
    };
    Err(Error::Invalid(fault))
}

/// A part by the limit that refused it, else by the one with least left.
fn describe(ruled: &Ruled, part: usize) -> DescriptorStatus {
    let limits = &ruled.decision.policy.limits;
    let refusal = ruled.refusal().filter(|refusal| refusal.part == part);
    let standings = ruled.decision.standings.iter();
    let shown = standings.filter(|standing| match refusal {
        Some(refusal) => refusal.is_by(standing),
        None => {
            let limit = &limits[standing.limit];
            standing.part == part
                && limit.advertise
                && limit.kind != Kind::Size
                && standing.level.allowance.is_some()
        }
    });
    let shown = shown.min_by_key(|standing| standing.level.remaining);
    let level = shown.map(|standing| standing.level).unwrap_or_default();
    let saturated = |count: Option<u64>| {
        count
            .and_then(|count| count.try_into().ok())
            .unwrap_or(u32::MAX)
    };
    let reset_at = refusal
        .and_then(|refusal| refusal.retry_at)
        .or(level.reset_at);
    DescriptorStatus {
        code: refusal.map_or(Code::Ok, |_| Code::OverLimit).into(),
        current_limit: shown.map(|standing| RateLimit {
            requests_per_unit: saturated(level.allowance),
            unit: unit(&limits[standing.limit].kind).into(),
            name: limits[standing.limit].name.to_string(),
        }),
        limit_remaining: saturated(level.remaining),
        duration_until_reset: reset_at.map(|at| Duration {
            seconds: at.since(ruled.now).div_ceil(1000).cast_signed(),
            nanos: 0,
        }),
    }
}

fn unit(kind: &Kind) -> Unit {
    const DAY_MS: u64 = 86_400_000;
    match kind {
        Kind::Rate(rate) => match (rate.window_ms / DAY_MS, rate.window_ms % DAY_MS) {
            (0, 1000) => Unit::Second,
            (0, 60_000) => Unit::Minute,
            (0, 3_600_000) => Unit::Hour,
            (1, 0) => Unit::Day,
            (7, 0) => Unit::Week,
            (30, 0) => Unit::Month,
            (365, 0) => Unit::Year,
            _ => Unit::Unknown,
        },
        Kind::Quota(quota) => match quota.period {
            Period::Day => Unit::Day,
            Period::Week => Unit::Week,
            Period::Month => Unit::Month,
            Period::Year => Unit::Year,
            Period::Forever => Unit::Unknown,
        },
        Kind::Size | Kind::Lockout(_) | Kind::Concurrency => Unit::Unknown,
    }
}
