//! The envelope of everything stored or sent: a checksum, the format version, then the bytes.
//!
//! The checksum covers the version, so a flipped bit reads as damage and never as another format.
//! The envelope itself is the same in every format. Its number is 1, whose layouts still hold, except
//! on what must turn an older build away: the identity, a backup, and the answer to its hello.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Fault;
use crate::ledger::{Format, codec};

pub fn wrap(bytes: &[u8]) -> Vec<u8> {
    wrap_as(Format::ONE, bytes)
}

pub fn wrap_as(format: Format, bytes: &[u8]) -> Vec<u8> {
    let mut sealed = [&[0; 4], &format.0.to_le_bytes(), bytes].concat();
    let checksum = crc32fast::hash(&sealed[4..]);
    sealed[..4].copy_from_slice(&checksum.to_le_bytes());
    sealed
}

/// `what` names the record in the error.
pub fn unwrap<'a>(sealed: &'a [u8], what: &dyn std::fmt::Display) -> Result<&'a [u8], Fault> {
    open(sealed, what).map(|(_, bytes)| bytes)
}

/// The same, with the format on the envelope.
pub fn open<'a>(
    sealed: &'a [u8],
    what: &dyn std::fmt::Display,
) -> Result<(Format, &'a [u8]), Fault> {
    if sealed.is_empty() {
        return Err(Fault::Damaged(format!("{what} is missing or empty")));
    }
    let (format, bytes) = sealed
        .split_first_chunk()
        .filter(|(checksum, rest)| u32::from_le_bytes(**checksum) == crc32fast::hash(rest))
        .and_then(|(_, rest)| rest.split_first_chunk())
        .ok_or_else(|| Fault::Damaged(format!("{what} fails its checksum")))?;
    match Format(u32::from_le_bytes(*format)) {
        format if format.is_known() => Ok((format, bytes)),
        other => Err(Fault::Format(other.0)),
    }
}

pub fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    wrap(&codec::encode(value))
}

pub fn encode_as<T: Serialize>(format: Format, value: &T) -> Vec<u8> {
    wrap_as(format, &codec::encode(value))
}

pub fn decode<T: DeserializeOwned>(
    sealed: &[u8],
    what: &dyn std::fmt::Display,
) -> Result<T, Fault> {
    codec::decode(unwrap(sealed, what)?)
        .map_err(|error| Fault::Damaged(format!("{what} holds {error}")))
}
