//! A counter as the page shows it. It may have thousands of grants, and a poll carries only a few.

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use crate::api::failure::Failure;
use crate::api::http::counters;
use crate::api::text;
use crate::ledger::{self, Grant};
use crate::limiter::Limiter;
use crate::wire;

const MOST_GRANTS: usize = 50;

/// A counter, less its `grants`.
#[derive(Serialize, ToSchema)]
pub struct ShownCounter {
    #[serde(flatten)]
    pub usage: wire::Usage,
    /// The part of both `used` and `limit` that is of earlier grants. Warnings leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    past: Option<u64>,
    /// Of a quota that has grants, and not in a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    balance: Option<Sources>,
}

/// Where a quota's units come from.
#[derive(Serialize, ToSchema)]
struct Sources {
    /// What the open period has used that no grant pays for.
    allowance_used: u64,
    /// With its top-ups. Null when unlimited.
    #[schema(required)]
    allowance_remaining: Option<u64>,
    /// Up to 50: first in the order of spending, and then those that have yet to start.
    grants: Vec<ShownGrant>,
    /// How many there are in all.
    total: usize,
}

#[derive(Serialize, ToSchema)]
struct ShownGrant {
    id: Arc<str>,
    units: u64,
    remaining: u64,
    /// Null once it has started.
    #[schema(required)]
    starts_at: Option<String>,
    #[schema(required)]
    expires_at: Option<String>,
    #[schema(required)]
    note: Option<Arc<str>>,
}

/// `in_full` adds their histories and balances.
pub fn describe<'a>(
    limiter: &Limiter,
    usages: impl IntoIterator<Item = &'a ledger::Usage> + Clone,
    in_full: bool,
) -> Result<Vec<ShownCounter>, Failure> {
    let described = counters::describe(limiter, usages.clone(), in_full)?;
    let shown = |(usage, source): (wire::Usage, &ledger::Usage)| ShownCounter {
        usage: wire::Usage {
            grants: None,
            ..usage
        },
        past: Some(source.standing.level.past).filter(|units| *units > 0),
        balance: in_full.then(|| sources(source)).flatten(),
    };
    Ok(described.into_iter().zip(usages).map(shown).collect())
}

fn sources(usage: &ledger::Usage) -> Option<Sources> {
    let (wallet, now) = (usage.wallet.as_ref()?, usage.now);
    let mut grants = wallet.present(now);
    let granted = (grants.iter()).fold(0, |sum: u64, it| sum.saturating_add(it.remaining(now)));
    let is_later = |it: &&Grant| now < it.start() && it.remaining(now) > 0;
    let mut later = Vec::from_iter(wallet.grants.iter().filter(is_later));
    later.sort_by_key(|it| it.start());
    grants.append(&mut later);
    let shown = grants.iter().take(MOST_GRANTS).map(|it| ShownGrant {
        id: it.terms.id.clone(),
        units: it.terms.units,
        remaining: it.remaining(now),
        starts_at: (now < it.start()).then(|| text::instant(it.start())),
        expires_at: text::end(it.terms.expires_at),
        note: it.terms.note.clone(),
    });
    let remaining = usage.standing.level.remaining;
    (!grants.is_empty()).then(|| Sources {
        allowance_used: usage.period.map_or(0, |it| wallet.own_use(&it)),
        allowance_remaining: remaining.map(|all| all.saturating_sub(granted)),
        grants: shown.collect(),
        total: grants.len(),
    })
}
