//! The one binary encoding of everything that is stored or sent between nodes.
//!
//! Field and variant order is the encoding, so a released type changes only with a new
//! [`super::format::Format`].

use bincode::config::{self, Config};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The longest input that [`decode`] is sure to take.
pub const MAX_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("undecodable data: {0}")]
    Decode(#[from] bincode::error::DecodeError),
    #[error("data of format {0}, which this version cannot read; run a later one")]
    Format(u32),
    #[error("inconsistent data: {0}")]
    Inconsistent(String),
}

fn settings() -> impl Config {
    // The limit counts an integer at its full width, however short its encoding.
    config::standard().with_limit::<{ 16 * MAX_BYTES }>()
}

pub fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    append(&mut bytes, value);
    bytes
}

pub fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, Error> {
    let value = take(&mut bytes)?;
    match bytes.len() {
        0 => Ok(value),
        left => Err(Error::Inconsistent(format!("{left} bytes left over"))),
    }
}

pub fn append<T: Serialize>(bytes: &mut Vec<u8>, value: &T) {
    bincode::serde::encode_into_std_write(value, bytes, settings())
        .expect("plain data encodes into memory");
}

/// Decodes the value at the front of `bytes`, and moves past it.
pub fn take<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, Error> {
    let (value, length) = bincode::serde::decode_from_slice(bytes, settings())?;
    *bytes = &bytes[length..];
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::{Batch, Loader};

    #[test]
    fn an_entry_or_a_snapshot_of_a_later_format_is_refused() {
        let entry = encode(&(3_u32, Batch::default()));
        assert!(matches!(Batch::decode(&entry), Err(Error::Format(3))));
        assert!(matches!(
            Loader::default().push(&entry),
            Err(Error::Format(3))
        ));
    }

    #[test]
    fn bytes_left_over_are_an_error() {
        let mut bytes = encode(&7_u64);
        assert_eq!(decode::<u64>(&bytes).unwrap(), 7);
        bytes.push(0);
        assert!(decode::<u64>(&bytes).is_err());
    }
}
