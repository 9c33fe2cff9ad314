//! The bounds on what a caller sends. A message names the field, and never quotes its value.

use super::Error;
use crate::ledger::{Amounts, Rejection, Time};
use crate::policy::{MAX_COUNT, MAX_KEY_BYTES, MAX_TTL_MS, Policy, closest};
use crate::wire::MAX_LABEL_BYTES;

pub fn in_range(field: &str, value: u64, least: u64, most: u64) -> Result<u64, Error> {
    match (least..=most).contains(&value) {
        true => Ok(value),
        false => Err(Error::Invalid(format!(
            "{field}: must be from {least} to {most}"
        ))),
    }
}

pub fn count(field: &str, value: u64) -> Result<u64, Error> {
    in_range(field, value, 0, MAX_COUNT)
}

pub fn ttl_ms(value: u64) -> Result<u64, Error> {
    in_range("ttl_ms", value, 1, MAX_TTL_MS)
}

pub fn short_text<'a>(field: &str, text: &'a str) -> Result<&'a str, Error> {
    match text.len() <= MAX_KEY_BYTES {
        true => Ok(text),
        false => Err(too_long(field, MAX_KEY_BYTES)),
    }
}

pub fn too_long(field: &str, most: usize) -> Error {
    let kib = most >> 10;
    Error::Invalid(format!("{field}: longer than {most} bytes ({kib} KiB)"))
}

pub fn idempotency_key(key: &str) -> Result<&str, Error> {
    match key.is_empty() {
        true => Err(Error::Invalid(
            "idempotency_key: must not be empty".to_owned(),
        )),
        false => short_text("idempotency_key", key),
    }
}

pub fn label<'a>(field: &str, text: &'a str) -> Result<&'a str, Error> {
    match text.len() <= MAX_LABEL_BYTES {
        true => Ok(text),
        false => Err(Error::Invalid(format!(
            "{field}: longer than {MAX_LABEL_BYTES} bytes"
        ))),
    }
}

pub fn instant(field: &str, text: &str) -> Result<Time, Error> {
    let fault = |_| {
        Error::Invalid(format!(
            "{field}: expected an RFC 3339 time, such as 2027-01-31T12:00:00Z"
        ))
    };
    text.parse::<jiff::Timestamp>()
        .map(Time::from)
        .map_err(fault)
}

/// Each must be one of the policy's.
pub fn amounts<'a>(
    policy: &Policy,
    stated: impl Iterator<Item = (&'a str, u64)>,
) -> Result<Amounts, Error> {
    let read = |(name, value)| match policy
        .amounts
        .get_key_value(short_text("amounts: a name", name)?)
    {
        Some((name, _)) if value <= MAX_COUNT => Ok((name.clone(), value)),
        Some(_) => Err(Error::Invalid(format!(
            "amounts.{name}: must be from 0 to {MAX_COUNT}"
        ))),
        None => Err(Error::from(Rejection::UnknownAmount {
            name: name.to_owned(),
            closest: closest(name, policy.amounts.keys().map(|it| &**it)).map(str::to_owned),
        })),
    };
    stated.map(read).collect()
}
