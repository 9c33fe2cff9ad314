//! The bounds on what a caller sends. A message names the field, and never quotes its value.

use super::Error;
use crate::policy::{MAX_COUNT, MAX_KEY_BYTES, MAX_TTL_MS};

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
