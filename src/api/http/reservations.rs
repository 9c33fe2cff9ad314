//! Settling reservations, and looking at them.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Extension;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use utoipa::ToSchema;

use super::check;
use crate::api::access::Role::{Check, Read};
use crate::api::access::{Caller, Token};
use crate::api::failure::Failure;
use crate::api::json::{Json, merge, parse};
use crate::api::route::examples::{EXPIRY, RESERVATION_ID, ended, open_reservation};
use crate::api::route::{Body, JSON, Params, Reply, Route, Segment, Shared, examples, schemas};
use crate::api::text;
use crate::ledger::{self, Amounts, Decision, ReservationId, Settled, Settlement};
use crate::limiter::{Decisions, Limiter, Settling};
use crate::wire::{Code::*, ConfirmBody, ExtendBody, ReleaseBody, Reservation, Reservations};

/// What a call comes to that may be a settlement or a decision.
pub enum Answer {
    Decided { decision: Decision, dry_run: bool },
    Settled(Reservation),
}

pub fn routes() -> Vec<Route> {
    let extended = merge(ended("open", 250), json!({"expires_at": EXPIRY}));
    let page = json!({"reservations": [open_reservation()], "next_cursor": null});
    let routes = [
        Route::new(Check, "GET /v1/reservations/{id}", get_reservation)
            .summary("Read a reservation")
            .gives("Its state.", open_reservation())
            .fails([UnknownReservation]),
        Route::new(Check, "POST /v1/reservations/{id}/confirm", confirm)
            .summary("Charge a reservation")
            .note(
                "Fewer units return the rest, and more are charged too. For 5 minutes a repeat is a 200.",
            )
            .takes(json!({"units": 200, "result": {"rows": 1800}}))
            .gives("Confirmed.", ended("confirmed", 200))
            .fails([UnknownReservation, AlreadyConfirmed, AlreadyReleased])
            .fails([Expired, DoesNotFit, UnknownAmount, CountTooLarge, UpgradePending]),
        Route::new(Check, "POST /v1/reservations/{id}/release", release)
            .summary("Give a reservation back")
            .note(
                "Units and slots return; a rate of requests keeps its count. For 5 minutes a repeat is a 200.",
            )
            .takes(json!({}))
            .gives("Released.", ended("released", 0))
            .fails([UnknownReservation, AlreadyConfirmed, Expired]),
        Route::new(Check, "POST /v1/reservations/{id}/extend", extend)
            .summary("Move a reservation's expiry, or hold another total")
            .note("If the new total does not fit, the answer is the limit's refusal, and the reservation stays as it was.")
            .with_schema::<Reservation>()
            .with_body(200, JSON, schemas::named("Reservation"))
            .refuses("Refusal", examples::refusal())
            .takes(json!({"ttl_ms": 60_000}))
            .gives("Still open.", extended)
            .fails([UnknownReservation, AlreadyConfirmed, AlreadyReleased])
            .fails([Expired, UnknownAmount, CountTooLarge, StateFull, UpgradePending]),
        Route::new(Read, "GET /v1/reservations", list_reservations)
            .summary("List open reservations")
            .gives("A page, oldest first.", page)
            .fails([UnknownOperation]),
    ];
    let (about, id) = ("As a reserve gave it.", json!({"type": "string"}));
    Vec::from(routes.map(|it| it.in_path(about, id.clone(), RESERVATION_ID)))
}

async fn get_reservation(
    limiter: Shared,
    token: Extension<Token>,
    id: Segment,
) -> Reply<Reservation> {
    let id = text::parse_reservation_id(&id?)?;
    token.admit_reservation(&limiter.decisions, id).await?;
    let (settled, open) = limiter.reads.reservation(id).await?;
    let mut reservation = describe(id, settled, open.as_deref());
    limiter.reads.mask(&mut reservation.keys)?;
    Ok(Json(reservation))
}

impl From<ConfirmBody> for Settlement {
    fn from(body: ConfirmBody) -> Settlement {
        Settlement::Confirm {
            units: body.units,
            result: body.result.map(|result| result.get().into()),
            amounts: amounts(body.amounts),
        }
    }
}

impl From<ReleaseBody> for Settlement {
    fn from(body: ReleaseBody) -> Settlement {
        let strike = body.strike.unwrap_or(true);
        Settlement::Release { strike }
    }
}

impl From<ExtendBody> for Settlement {
    fn from(body: ExtendBody) -> Settlement {
        Settlement::Extend {
            ttl_ms: body.ttl_ms,
            units: body.units,
            amounts: amounts(body.amounts),
        }
    }
}

fn amounts(stated: BTreeMap<String, u64>) -> Amounts {
    stated
        .into_iter()
        .map(|(name, count)| (name.into(), count))
        .collect()
}

async fn confirm(
    limiter: Shared,
    token: Extension<Token>,
    id: Segment,
    body: Body<ConfirmBody>,
) -> Reply<Reservation> {
    let settlement = body?.0.into();
    end(&limiter.decisions, &token, &id?, settlement).await
}

async fn release(
    limiter: Shared,
    token: Extension<Token>,
    id: Segment,
    body: Body<ReleaseBody>,
) -> Reply<Reservation> {
    let settlement = body?.0.into();
    end(&limiter.decisions, &token, &id?, settlement).await
}

async fn end(
    decisions: &Decisions,
    token: &Token,
    id: &str,
    settlement: Settlement,
) -> Reply<Reservation> {
    match settle(decisions, token, id, settlement).await? {
        Answer::Settled(reservation) => Ok(Json(reservation)),
        Answer::Decided { .. } => unreachable!("only an extend is refused by a limit"),
    }
}

async fn extend(
    limiter: Shared,
    token: Extension<Token>,
    id: Segment,
    caller: Extension<Caller>,
    body: Body<ExtendBody>,
) -> Result<Response, Failure> {
    let settlement = body?.0.into();
    let answer = settle(&limiter.decisions, &token, &id?, settlement).await?;
    Ok(match answer {
        Answer::Settled(reservation) => Json(reservation).into_response(),
        Answer::Decided { decision, .. } => {
            check::respond(&decision, &caller.request_id, false, HeaderMap::new())
        }
    })
}

/// A call in a batch. `None` if the path is not a settlement's.
pub async fn settle_at(
    decisions: &Decisions,
    token: &Token,
    path: &str,
    body: &[u8],
) -> Option<Result<Answer, Failure>> {
    let (id, verb) = path.strip_prefix("/v1/reservations/")?.split_once('/')?;
    let settlement = match verb {
        "confirm" => parse::<ConfirmBody>(body).map(Settlement::from),
        "release" => parse::<ReleaseBody>(body).map(Settlement::from),
        "extend" => parse::<ExtendBody>(body).map(Settlement::from),
        _ => return None,
    };
    Some(async { settle(decisions, token, id, settlement?).await }.await)
}

async fn settle(
    decisions: &Decisions,
    token: &Token,
    id: &str,
    settlement: Settlement,
) -> Result<Answer, Failure> {
    let id = text::parse_reservation_id(id)?;
    token.admit_reservation(decisions, id).await?;
    Ok(match decisions.settle(id, settlement).await? {
        Settling::Done(settled, place) => Answer::Settled(Reservation {
            place: Some(text::place(place)),
            ..describe(id, settled, None)
        }),
        Settling::Refused(decision) => Answer::Decided {
            decision,
            dry_run: false,
        },
    })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Listing {
    /// Only those of this operation.
    operation: Option<String>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    #[schema(schema_with = text::page_size_schema)]
    limit: Option<usize>,
}

async fn list_reservations(limiter: Shared, listing: Params<Listing>) -> Reply<Reservations> {
    let listing = listing?.0;
    let (cursor, size) = text::parse_page(listing.cursor, listing.limit)?;
    let page = (limiter.reads.reservations(listing.operation, cursor, size)).await?;
    Ok(Json(Reservations {
        reservations: describe_open(&limiter, &page.items)?,
        next_cursor: page.next.map(text::cursor),
    }))
}

pub fn describe_open(
    limiter: &Limiter,
    open: &[(ReservationId, Arc<ledger::Reservation>)],
) -> Result<Vec<Reservation>, Failure> {
    let described = (open.iter()).map(|(id, open)| describe(*id, open.as_settled(), Some(open)));
    let mut described: Vec<_> = described.collect();
    let keys = described.iter_mut().flat_map(|it| &mut it.keys);
    limiter.reads.mask(keys)?;
    Ok(described)
}

pub(super) fn describe(
    id: ReservationId,
    settled: Settled,
    open: Option<&ledger::Reservation>,
) -> Reservation {
    Reservation {
        id: text::reservation_id(id),
        state: settled.state.name().to_owned(),
        units: settled.units,
        amounts: text::counts(&settled.amounts),
        uncharged: text::counts(&settled.uncharged),
        expires_at: settled.expires_at.map(text::instant),
        operation: open.map(|open| open.operation.clone()),
        keys: open.map(|open| text::keys(open.keys.iter())),
        place: None,
    }
}
