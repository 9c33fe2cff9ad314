//! One counter's usage, and the list of a limit's counters.

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::response::Response;
use serde::Deserialize;

use super::{Failure, Shared, json, text};
use crate::ledger::Usage;
use crate::wire;

type Name = Result<Path<String>, PathRejection>;

pub async fn usage(
    State(limiter): Shared,
    name: Name,
    keys: Result<Query<Vec<(String, String)>>, QueryRejection>,
) -> Result<Response, Failure> {
    let usage = limiter.reads.usage(&name?, &wire::Keys(keys?.0)).await?;
    let mut usage = describe(&usage);
    limiter.reads.mask([&mut usage.keys])?;
    Ok(json::answer(&usage))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    #[serde(default)]
    spent: bool,
    cursor: Option<String>,
    limit: Option<usize>,
}

pub async fn counters(
    State(limiter): Shared,
    name: Name,
    listing: Result<Query<Listing>, QueryRejection>,
) -> Result<Response, Failure> {
    let Query(listing) = listing?;
    let (cursor, size) = text::parse_page(listing.cursor.as_deref(), listing.limit)?;
    let page = limiter
        .reads
        .counters(&name?, listing.spent, cursor, size)
        .await?;
    let counters = page.items.iter().map(|usage| wire::Usage {
        history: None,
        ..describe(usage)
    });
    let mut counters: Vec<_> = counters.collect();
    limiter
        .reads
        .mask(counters.iter_mut().map(|it| &mut it.keys))?;
    Ok(json::answer(&wire::Counters {
        counters,
        next_cursor: page.next.map(text::cursor),
    }))
}

pub fn describe(usage: &Usage) -> wire::Usage {
    let (limit, level) = (
        &usage.policy.limits[usage.standing.limit],
        usage.standing.level,
    );
    let boundary = |at| text::boundary(at, limit, usage.account.as_deref());
    let history = usage.history.iter().map(|tab| wire::PastPeriod {
        start: boundary(tab.start),
        end: boundary(tab.end),
        limit: tab.last_limit,
        used: tab.used(),
        confirmed: tab.confirmed,
        reserved: tab.used() - tab.confirmed,
    });
    wire::Usage {
        name: limit.name.clone(),
        kind: limit.kind.name().to_owned(),
        keys: text::keys(
            limit
                .per
                .iter()
                .map(String::as_str)
                .zip(usage.standing.key.parts()),
        ),
        limit: level.allowance,
        used: level.used,
        confirmed: level.used - level.reserved,
        reserved: level.reserved,
        remaining: level.remaining,
        top_up: usage.period.map_or(0, |tab| tab.top_up),
        reset_at: level.reset_at.map(boundary),
        history: Some(history.collect()),
        history_from: usage.history_from.map(boundary),
    }
}
