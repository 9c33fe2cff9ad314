//! `GET /v1/overview/highlights`: the counters and reservations that most need a look.

use axum::extract::State;
use axum::response::Response;
use serde::Serialize;
use utoipa::ToSchema;

use crate::api::{Failure, Shared, json, reservations, text, usage};
use crate::ledger::Usage;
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
    let counter = |usage: &Usage| wire::Usage {
        history: None,
        ..usage::describe(usage)
    };
    let mut nearest: Vec<_> = found.nearest.iter().map(counter).collect();
    let mut refusing: Vec<_> = found.refusing.iter().map(counter).collect();
    // The walk may be older than the policy.
    limiter.mask(
        nearest
            .iter_mut()
            .chain(&mut refusing)
            .map(|it| &mut it.keys),
    )?;
    Ok(json::answer(&Highlights {
        at: text::instant(found.at),
        nearest,
        refusing,
        reservations: reservations::describe_open(&limiter, &found.reservations)?,
        totals: HighlightTotals {
            from_80: found.from_80,
            from_95: found.from_95,
            refusing: found.all_refusing,
            reservations: found.all_reservations,
        },
    }))
}
