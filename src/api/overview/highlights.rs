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
    /// Counters that refused a request in the last minute, at any node. The limits take turns, each
    /// with its most used first.
    refusing: Vec<RefusingCounter>,
    /// The oldest that are open.
    reservations: Vec<wire::Reservation>,
    totals: HighlightTotals,
}

/// A counter as it stood at its last refusal.
#[derive(Serialize, ToSchema)]
pub struct RefusingCounter {
    #[serde(flatten)]
    usage: wire::Usage,
    refused_at: String,
}

/// Over the whole ledger.
#[derive(Serialize, ToSchema)]
pub struct HighlightTotals {
    /// Counters of quotas that have used 80% of their limit or more.
    from_80: usize,
    from_95: usize,
    /// A node remembers at least the last 256 of each limit.
    refusing: usize,
    reservations: usize,
}

pub async fn highlights(State(limiter): Shared) -> Result<Response, Failure> {
    let found = limiter.overview.highlights().await?;
    let refused = limiter.overview.refusing().await?;
    let counter = |usage: &Usage| wire::Usage {
        history: None,
        ..usage::describe(usage)
    };
    let mut nearest: Vec<_> = found.nearest.iter().map(counter).collect();
    let refusing = refused.counters.iter().map(|(usage, at)| RefusingCounter {
        usage: counter(usage),
        refused_at: text::instant(*at),
    });
    let mut refusing: Vec<_> = refusing.collect();
    // Either list may be older than the policy.
    let usages = refusing.iter_mut().map(|it| &mut it.usage);
    limiter
        .reads
        .mask(usages.chain(&mut nearest).map(|it| &mut it.keys))?;
    Ok(json::answer(&Highlights {
        at: text::instant(found.at),
        nearest,
        refusing,
        reservations: reservations::describe_open(&limiter, &found.reservations)?,
        totals: HighlightTotals {
            from_80: found.from_80,
            from_95: found.from_95,
            refusing: refused.total,
            reservations: found.all_reservations,
        },
    }))
}
