//! The ledger's times, ids, keys and pages as callers see them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::TimeZone;
use ulid::Ulid;
use utoipa::openapi::{ObjectBuilder, Type};

use crate::ledger::{
    AUDIT_BASE, Account, Amounts, Bound, Calendar, Place, Rejection, ReservationId, Time, Zones,
};
use crate::limiter::{Cursor, Error};
use crate::policy::{Kind, Limit, Source};
use crate::wire;

const RESERVATION_PREFIX: &str = "rsv_";
const CHARGE_PREFIX: &str = "chg_";
const AUDIT_PREFIX: &str = "aud_";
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

/// `None` for what never ends.
pub fn end(time: Time) -> Option<String> {
    (time != Time::NEVER).then(|| instant(time))
}

pub fn counts(amounts: &Amounts) -> BTreeMap<String, u64> {
    amounts
        .iter()
        .map(|(name, count)| (name.to_string(), count))
        .collect()
}

/// Of a charge, or of an entry of the audit trail. Ids sort as their lines do.
pub fn charge_id(Cursor { number, cluster }: Cursor) -> String {
    match number.checked_sub(AUDIT_BASE) {
        None => format!("{CHARGE_PREFIX}{number:016x}{cluster:016x}"),
        Some(number) => format!("{AUDIT_PREFIX}{number:016x}{cluster:016x}"),
    }
}

pub fn parse_charge_id(text: &str) -> Result<Cursor, Error> {
    parse_line_id(CHARGE_PREFIX, text)
}

pub fn parse_audit_id(text: &str) -> Result<Cursor, Error> {
    let mut cursor = parse_line_id(AUDIT_PREFIX, text)?;
    cursor.number = cursor.number.saturating_add(AUDIT_BASE);
    Ok(cursor)
}

fn parse_line_id(prefix: &str, text: &str) -> Result<Cursor, Error> {
    let digits = text.strip_prefix(prefix).filter(|it| it.len() == 32);
    let id = digits.and_then(|it| u128::from_str_radix(it, 16).ok());
    let id = id.ok_or_else(|| Error::Invalid("after: not a cursor that a page gave".to_owned()))?;
    Ok(Cursor {
        number: (id >> 64) as u64,
        cluster: id as u64,
    })
}

/// A date or a time in a query. One that is empty is not given.
fn parse_bound(field: &str, text: Option<&str>) -> Result<Option<Bound>, Error> {
    let Some(text) = text.filter(|it| !it.is_empty()) else {
        return Ok(None);
    };
    // A `+` that was not encoded arrives as a space.
    let time = match text.rsplit_once(' ').filter(|it| it.0.contains(':')) {
        Some((time, offset)) => format!("{time}+{offset}").parse::<Timestamp>(),
        None => text.parse(),
    };
    let date = || {
        text.parse()
            .ok()
            .filter(|_| !text.contains(':'))
            .map(Bound::Date)
    };
    let bound = time.ok().map(|it| Bound::Instant(it.into())).or_else(date);
    let fault = || {
        Error::Invalid(format!(
            "{field}: expected a date, such as 2027-01-01, or an RFC 3339 time with its offset"
        ))
    };
    bound.map(Some).ok_or_else(fault)
}

/// `from` and `to`, of which the second must be the later.
pub fn parse_range(from: Option<&str>, to: Option<&str>) -> Result<[Option<Bound>; 2], Error> {
    match [parse_bound("from", from)?, parse_bound("to", to)?] {
        [Some(from), Some(to)] if to.time(&TimeZone::UTC) <= from.time(&TimeZone::UTC) => {
            Err(Error::Invalid(
                "to: must be after from, since it is the first that is left out".to_owned(),
            ))
        }
        range => Ok(range),
    }
}

/// Takes a list's own parameters out of a query whose others are keys.
pub fn take_page(query: &mut wire::Keys) -> Result<(Option<u128>, usize), Error> {
    let size = take(query, "limit").map(|it| it.parse().unwrap_or(0));
    parse_page(take(query, "cursor"), size)
}

pub fn take(query: &mut wire::Keys, name: &str) -> Option<String> {
    let position = query.0.iter().position(|pair| pair.0 == name)?;
    Some(query.0.remove(position).1)
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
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

/// A policy's text, as `role` may see it.
pub fn policy_for(role: wire::Role, text: &Source) -> String {
    match role {
        wire::Role::Admin => text.to_string(),
        _ => text.without_secrets(),
    }
}
