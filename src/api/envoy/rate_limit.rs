//! Envoy's rate limit service: each descriptor picks an operation, and all are decided together.
//!
//! With `apply_on_stream_done`, Envoy calls twice. Before the work it sends a probe, whose
//! `hits_addend` is 0. Afterwards it sends the real cost, and ignores the answer. Nothing in that
//! second call says that it comes late, so the ledger remembers which limits are probed.

use std::sync::Arc;

use axum::http::StatusCode;
use prost_types::{Duration, Struct, Value};
use tonic::{Request as Call, Status};

use super::messages::{
    Code, Descriptor, DescriptorStatus, Header, RateLimit, RateLimitOverride, RateLimitRequest,
    RateLimitResponse, Unit,
};
use crate::api::access::{Caller, Gate, Token};
use crate::api::gateway::{Answer, QUORATE_RESERVATION};
use crate::ledger::{Decision, Key, Stated, stated_window_ms};
use crate::limiter::{Charging, Error, Part, is_counted_by};
use crate::policy::{Described, Kind, Limit, MAX_KEYS, Match, Operation, Period, Policy};

const MAX_DESCRIPTORS: usize = 64;
const DAY_MS: u64 = 86_400_000;
/// As envoyproxy/ratelimit has them.
const WINDOWS: [(Unit, u64); 7] = [
    (Unit::Second, 1000),
    (Unit::Minute, 60_000),
    (Unit::Hour, 3_600_000),
    (Unit::Day, DAY_MS),
    (Unit::Week, 7 * DAY_MS),
    (Unit::Month, 30 * DAY_MS),
    (Unit::Year, 365 * DAY_MS),
];

pub async fn should_rate_limit(
    gate: Arc<Gate>,
    call: Call<RateLimitRequest>,
) -> Result<RateLimitResponse, Status> {
    let caller: &Caller = call.extensions().get().expect("the listener adds it");
    let token: &Token = call.extensions().get().expect("the router adds it");
    let request = call.get_ref();
    // For each part of the decision, the position of its descriptor.
    let mut positions = Vec::new();
    let has_bans = gate.decisions.has_bans();
    let deciding = gate
        .decisions
        .decide_for_gateway(caller.request_id.as_str(), |policy| {
            let parts: Vec<_>;
            (positions, parts) = pick(policy, request, has_bans)?.into_iter().unzip();
            token.admit_parts(&parts)?;
            Ok(parts)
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
    if let Ok(decision) = &result {
        for (position, status) in statuses.iter_mut().enumerate() {
            if positions.contains(&position) {
                *status = describe(decision, |part| positions[part] == position);
            }
        }
    }

    let mut answer = Answer::of(result, &caller.request_id);
    // Envoy would turn OVER_LIMIT into a 429, and admit on UNKNOWN.
    if answer.status == StatusCode::SERVICE_UNAVAILABLE {
        return Err(Status::unavailable(answer.refusal.unwrap_or_default()));
    }
    let fields = [("status".to_owned(), Value::from(answer.status.as_u16()))].into();
    answer.complete_refusal(caller.request_id.clone());
    let code = (answer.refusal.as_ref()).map_or(Code::Ok, |_| Code::OverLimit);
    let reservation = (answer.reservation).map(|id| Header::new((&QUORATE_RESERVATION, &id)));
    Ok(RateLimitResponse {
        overall_code: code.into(),
        statuses,
        request_headers_to_add: Vec::from_iter(reservation),
        response_headers_to_add: answer.headers.iter().map(Header::new).collect(),
        raw_body: answer.refusal.unwrap_or_default().into(),
        dynamic_metadata: Some(Struct { fields }),
    })
}

/// The operations, each with the position of its descriptor.
fn pick<'p>(
    policy: &'p Policy,
    request: &RateLimitRequest,
    has_bans: bool,
) -> Result<Vec<(usize, Part<'p>)>, Error> {
    if !(1..=MAX_DESCRIPTORS).contains(&request.descriptors.len()) {
        let message = format!("descriptors: there must be 1 to {MAX_DESCRIPTORS}");
        return Err(Error::Invalid(message));
    }
    let entries = request.descriptors.iter().map(read_entries);
    let entries = entries.collect::<Result<Vec<_>, _>>()?;
    let described = (policy.describe(&request.domain, &entries)).map_err(Error::Invalid)?;

    let mut picked = Vec::new();
    for (position, described) in described.into_iter().enumerate() {
        match described {
            Described::Unmatched if policy.gateway.refuses_unmatched => {
                return Err(Error::Unmatched { is_refused: true });
            }
            Described::Unmatched | Described::Replaced => {}
            Described::Operations(all) => {
                let own = request.descriptors[position].hits_addend;
                let mut stated = own.into_iter().chain([request.hits_addend.into()]);
                let stated = stated.find(|hits| *hits > 0);
                let readings = all.into_iter().enumerate();
                let readings = readings.map(|(number, it)| read(policy, it, number, own, stated));
                let mut readings = readings.collect::<Result<Vec<_>, _>>()?;
                if let Some(limit) = &request.descriptors[position].limit {
                    state_limit(policy, limit, &mut readings)?;
                }
                if has_bans {
                    add_uncounted_keys(policy, &entries[position], &mut readings);
                }
                picked.push((position, readings));
            }
        }
    }
    picked.sort_by_key(|(_, readings)| !readings[0].reserves_at_gateway());
    let parts = |(position, readings): (_, Vec<_>)| std::iter::repeat(position).zip(readings);
    Ok(picked.into_iter().flat_map(parts).collect())
}

/// `own` is the descriptor's `hits_addend`, and `stated` the first above 0 of it and the request's.
fn read<'p>(
    policy: &Policy,
    matched: Match<'p>,
    number: usize,
    own: Option<u64>,
    stated: Option<u64>,
) -> Result<Part<'p>, Error> {
    let operation = matched.operation;
    let cost = stated.unwrap_or(operation.cost);
    let (charging, cost) = match (own, stated) {
        (Some(0), _) => {
            check_probe(policy, operation)?;
            // The work will cost something, even if the operation's own cost is 0.
            (Charging::Probe, cost.max(1))
        }
        (_, Some(_)) => (Charging::NowOrLate, cost),
        (_, None) => (Charging::Now, cost),
    };
    Ok(Part {
        operation,
        found: matched.keys,
        cost,
        size: matched.size,
        charging,
        is_reading: number > 0,
        stated: None,
    })
}

/// A ban may go by a key that none of the operation's limits counts by: an entry, or a part of the path.
fn add_uncounted_keys(policy: &Policy, entries: &[(&str, &str)], readings: &mut [Part]) {
    let entry = |name| entries.iter().find(|it| it.0 == name).map(|it| it.1);
    let addresses = policy.key_rules().filter(|(_, rule)| rule.is_address());
    let addresses = addresses.filter_map(|(name, _)| Some((name, entry("remote_address")?)));
    let line = entry("method").zip(entry("path"));
    let routed = line.and_then(|(method, path)| policy.route(method, path).ok());
    let of_path = routed
        .iter()
        .flat_map(|it| &it.readings)
        .flat_map(|it| &it.1);
    let of_path = of_path.map(|(name, value)| (&**name, &**value));
    let all = Vec::from_iter(entries.iter().copied().chain(addresses).chain(of_path));
    for part in readings {
        for &(name, value) in &all {
            let is_known = part.found.iter().any(|it| it.0 == name);
            if !is_known && !is_counted_by(policy, &part.operation.limits, name) {
                part.found.push((name.to_owned(), value.to_owned()));
            }
        }
    }
}

/// Gives a descriptor's own limit to the rates that take one. There must be such a rate.
fn state_limit(
    policy: &Policy,
    limit: &RateLimitOverride,
    readings: &mut [Part],
) -> Result<(), Error> {
    let window_ms = WINDOWS
        .iter()
        .find(|it| it.0 as i32 == limit.unit)
        .map(|it| it.1);
    let mut limits = readings
        .iter()
        .flat_map(|it| policy.limits_at(&it.operation.limits));
    if !limits.any(|it| it.from_request && matches!(it.kind, Kind::Rate(_))) {
        let why = "limit: the descriptor's operation has no rate with `from_request = true`";
        return Err(Error::Invalid(why.to_owned()));
    }
    let stated = Stated {
        allowance: Some(limit.requests_per_unit.into()),
        window_ms: Some(
            window_ms.ok_or_else(|| Error::Invalid("limit: its unit is unknown".to_owned()))?,
        ),
    };
    readings
        .iter_mut()
        .for_each(|part| part.stated = Some(stated));
    Ok(())
}

/// Refuses to probe an operation that a charge after the work cannot enforce.
fn check_probe(policy: &Policy, operation: &Operation) -> Result<(), Error> {
    let mut limits = policy.limits_at(&operation.limits);
    let why = if operation.gateway_reserves {
        "it is in `[gateway] reserve`, so its late charge could not be told from a new reservation; \
         take it off that list, or remove `hits_addend` and `apply_on_stream_done` and have the \
         application confirm the real cost"
    } else if limits.any(|limit| matches!(limit.kind, Kind::Lockout(_)) && !limit.shadow) {
        "it has a lockout, and a late charge does not say whether the attempt failed; remove \
         `hits_addend` and `apply_on_stream_done`, and list it in `[gateway] reserve`"
    } else {
        return Ok(());
    };
    Err(Error::Invalid(format!(
        "hits_addend: the operation {:?} cannot be checked with 0 and charged afterwards: {why}",
        operation.name
    )))
}

fn read_entries(descriptor: &Descriptor) -> Result<Vec<(&str, &str)>, Error> {
    let fault = if descriptor.is_negative_hits {
        "is_negative_hits: a descriptor cannot give units back; use /v1/refund".to_owned()
    } else if descriptor.entries.len() > MAX_KEYS {
        format!("entries: a descriptor has more than {MAX_KEYS}")
    } else {
        let entries = descriptor.entries.iter();
        return Ok(entries.map(|entry| (&*entry.key, &*entry.value)).collect());
    };
    Err(Error::Invalid(fault))
}

/// A descriptor's parts by the limit that refused them, else by the one with least left.
fn describe(decision: &Decision, has_part: impl Fn(usize) -> bool) -> DescriptorStatus {
    let refusal = decision.refusal().filter(|refusal| has_part(refusal.part));
    let shown = decision.shown(|limit, standing| {
        let is_bounded = limit.kind != Kind::Size && standing.level.allowance.is_some();
        has_part(standing.part) && refusal.map_or(is_bounded, |it| it.is_by(standing))
    });
    let level = shown.map(|(_, it)| it.level).unwrap_or_default();
    let saturated =
        |count: Option<u64>| count.and_then(|it| it.try_into().ok()).unwrap_or(u32::MAX);
    let reset_at = refusal.and_then(|it| it.retry_at).or(level.reset_at);
    DescriptorStatus {
        code: refusal.map_or(Code::Ok, |_| Code::OverLimit).into(),
        current_limit: shown.map(|(limit, standing)| RateLimit {
            requests_per_unit: saturated(level.allowance),
            unit: unit(limit, &standing.key).into(),
            name: limit.name.to_string(),
        }),
        limit_remaining: saturated(level.remaining),
        duration_until_reset: reset_at.map(|at| Duration {
            seconds: at.since(decision.now).div_ceil(1000).cast_signed(),
            nanos: 0,
        }),
    }
}

fn unit(limit: &Limit, key: &Key) -> Unit {
    match &limit.kind {
        Kind::Rate(rate) => {
            let window_ms = stated_window_ms(limit, key).unwrap_or(rate.window_ms);
            WINDOWS
                .iter()
                .find(|it| it.1 == window_ms)
                .map_or(Unit::Unknown, |it| it.0)
        }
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
