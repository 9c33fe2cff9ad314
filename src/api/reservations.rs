//! Settling reservations, and looking at them.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::response::Response;
use serde::Deserialize;

use super::{Failure, Shared, json, text};
use crate::ledger::{Reservation, ReservationId, Settled, Settlement};
use crate::limiter::Limiter;
use crate::wire::{self, ConfirmBody, ExtendBody, ReleaseBody};

type Id = Result<Path<String>, PathRejection>;

pub async fn confirm(State(limiter): Shared, id: Id, body: Body) -> Result<Response, Failure> {
    let ConfirmBody { units, result } = json::read(body).await?;
    let result = result.map(|result| result.get().into());
    settle(&limiter, id, Settlement::Confirm { units, result }).await
}

pub async fn release(State(limiter): Shared, id: Id, body: Body) -> Result<Response, Failure> {
    let ReleaseBody { strike } = json::read(body).await?;
    settle(
        &limiter,
        id,
        Settlement::Release {
            strike: strike.unwrap_or(true),
        },
    )
    .await
}

pub async fn extend(State(limiter): Shared, id: Id, body: Body) -> Result<Response, Failure> {
    let ExtendBody { ttl_ms } = json::read(body).await?;
    settle(&limiter, id, Settlement::Extend { ttl_ms }).await
}

async fn settle(limiter: &Limiter, id: Id, settlement: Settlement) -> Result<Response, Failure> {
    let id = text::parse_reservation_id(&id?)?;
    let (settled, place) = limiter.decisions.settle(id, settlement).await?;
    let place = Some(text::place(place));
    Ok(json::answer(&wire::Reservation {
        place,
        ..describe(id, settled, None)
    }))
}

pub async fn get(State(limiter): Shared, id: Id) -> Result<Response, Failure> {
    let id = text::parse_reservation_id(&id?)?;
    let (settled, open) = limiter.reads.reservation(id).await?;
    let mut reservation = describe(id, settled, open.as_deref());
    limiter.reads.mask(&mut reservation.keys)?;
    Ok(json::answer(&reservation))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    operation: Option<String>,
    cursor: Option<String>,
    limit: Option<usize>,
}

pub async fn list(
    State(limiter): Shared,
    listing: Result<Query<Listing>, QueryRejection>,
) -> Result<Response, Failure> {
    let Query(listing) = listing?;
    let (cursor, size) = text::parse_page(listing.cursor.as_deref(), listing.limit)?;
    let page = limiter
        .reads
        .reservations(listing.operation, cursor, size)
        .await?;
    Ok(json::answer(&wire::Reservations {
        reservations: describe_open(&limiter, &page.items)?,
        next_cursor: page.next.map(text::cursor),
    }))
}

pub fn describe_open(
    limiter: &Limiter,
    open: &[(ReservationId, Arc<Reservation>)],
) -> Result<Vec<wire::Reservation>, Failure> {
    let described = (open.iter()).map(|(id, open)| describe(*id, open.as_settled(), Some(open)));
    let mut described: Vec<_> = described.collect();
    limiter
        .reads
        .mask(described.iter_mut().flat_map(|it| &mut it.keys))?;
    Ok(described)
}

fn describe(id: ReservationId, settled: Settled, open: Option<&Reservation>) -> wire::Reservation {
    wire::Reservation {
        id: text::reservation_id(id),
        state: settled.state.name().to_owned(),
        units: settled.units,
        expires_at: settled.expires_at.map(text::instant),
        operation: open.map(|open| open.operation.clone()),
        keys: open.map(|open| text::keys(open.keys.iter())),
        place: None,
    }
}
