//! `GET /v1/overview/highlights`: the counters and reservations that most need a look.

use axum::extract::State;
use axum::response::Response;
use serde::Serialize;
use utoipa::ToSchema;

use crate::api::{Failure, Shared, json, text, usage};
use crate::ledger::{self, Usage};
use crate::limiter::SECRET_PREFIX;
use crate::policy::Policy;
use crate::wire;

/// Each list has up to 50 items.
#[derive(Serialize, ToSchema)]
pub struct Highlights {
    /// When the walk over the ledger began. One walk serves all callers for 2 s or more.
    at: String,
    /// Counters of all quotas, by the share of its own limit that each has used.
    nearest: Vec<wire::Usage>,
    /// Counters with nothing left. The limits take turns, each with its most used first.
    refusing: Vec<wire::Usage>,
    /// The oldest that are open.
    reservations: Vec<wire::Reservation>,
    totals: HighlightTotals,
}

/// Over the whole ledger.
#[derive(Serialize, ToSchema)]
pub struct HighlightTotals {
    /// Counters of quotas that have used 80% of their limit or more.
    from_80: usize,
    from_95: usize,
    refusing: usize,
    reservations: usize,
}

pub async fn highlights(State(limiter): Shared) -> Result<Response, Failure> {
    let found = limiter.highlights().await?;
    let (_, policy) = limiter.own_policy();
    let counter = |usage: &Usage| {
        let usage = usage::describe(usage);
        wire::Usage {
            keys: masked(&policy, usage.keys),
            history: None,
            ..usage
        }
    };
    let reservations = found.reservations.iter();
    let reservations = reservations.map(|(id, held)| wire::Reservation {
        id: text::reservation_id(*id),
        state: ledger::State::Open.name().to_owned(),
        units: held.units,
        expires_at: Some(text::instant(held.expires_at)),
        operation: Some(held.operation.clone()),
        keys: Some(masked(&policy, text::keys(held.keys.iter()))),
        place: None,
    });
    Ok(json::answer(&Highlights {
        at: text::instant(found.at),
        nearest: found.nearest.iter().map(counter).collect(),
        refusing: found.refusing.iter().map(counter).collect(),
        reservations: reservations.collect(),
        totals: HighlightTotals {
            from_80: found.from_80,
            from_95: found.from_95,
            refusing: found.all_refusing,
            reservations: found.all_reservations,
        },
    }))
}

/// A reservation or a walk from before the policy made a key secret has its value unhashed.
fn masked(policy: &Policy, mut keys: wire::Keys) -> wire::Keys {
    for (name, value) in &mut keys.0 {
        if policy.key(name).secret && !value.starts_with(SECRET_PREFIX) {
            SECRET_PREFIX.clone_into(value);
        }
    }
    keys
}
