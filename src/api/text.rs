//! The ledger's times, ids, keys and pages as callers see them.

use jiff::fmt::temporal::DateTimePrinter;
use ulid::Ulid;
use utoipa::openapi::{ObjectBuilder, Type};

use crate::ledger::{Account, Calendar, Place, Rejection, ReservationId, Time, Zones};
use crate::limiter::Error;
use crate::policy::{Kind, Limit};
use crate::wire;

const RESERVATION_PREFIX: &str = "rsv_";
const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;

/// In UTC, to the millisecond.
pub fn instant(time: Time) -> String {
    const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
    PRINTER.timestamp_to_string(&time.timestamp())
}

/// A quota's boundary in its own zone, and any other limit's in UTC.
pub fn boundary(time: Time, limit: &Limit, account: Option<&Account>) -> String {
    let Kind::Quota(quota) = &limit.kind else {
        return instant(time);
    };
    let offset = Calendar::new(Zones::bundled(), quota, account)
        .zone
        .to_offset(time.timestamp());
    DateTimePrinter::new().timestamp_with_offset_to_string(&time.timestamp(), offset)
}

pub fn place(place: Place) -> wire::Place {
    wire::Place {
        log_index: place.index,
        log_offset: place.offset,
        decided_at: instant(place.at),
    }
}

pub fn reservation_id(id: ReservationId) -> String {
    format!("{RESERVATION_PREFIX}{}", Ulid::from((id.0, id.1)))
}

pub fn parse_reservation_id(text: &str) -> Result<ReservationId, Rejection> {
    let ulid = text
        .strip_prefix(RESERVATION_PREFIX)
        .and_then(|ulid| ulid.parse::<Ulid>().ok());
    let (high, low) = ulid.ok_or(Rejection::UnknownReservation)?.into();
    Ok(ReservationId(high, low))
}

pub fn keys<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> wire::Keys {
    let owned = pairs.map(|(name, value)| (name.to_owned(), value.to_owned()));
    wire::Keys(owned.collect())
}

pub fn cursor(position: u128) -> String {
    format!("{position:032x}")
}

/// Where a page starts, and how long it is.
pub fn parse_page(
    from: Option<String>,
    size: Option<usize>,
) -> Result<(Option<u128>, usize), Error> {
    let from = from.filter(|cursor| !cursor.is_empty());
    let from = from.map(|it| u128::from_str_radix(&it, 16)).transpose();
    let fault = match (from, size.unwrap_or(DEFAULT_PAGE)) {
        (Ok(from), size @ 1..=MAX_PAGE) => return Ok((from, size)),
        (Ok(_), _) => format!("limit: must be from 1 to {MAX_PAGE}"),
        (Err(_), _) => "cursor: not one that a page gave".to_owned(),
    };
    Err(Error::Invalid(fault))
}

pub fn page_size_schema() -> ObjectBuilder {
    ObjectBuilder::new()
        .schema_type(Type::Integer)
        .description(Some("The most on a page."))
        .minimum(Some(1))
        .maximum(Some(MAX_PAGE))
        .default(Some(DEFAULT_PAGE.into()))
}
