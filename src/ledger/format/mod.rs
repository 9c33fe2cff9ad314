//! The ledger as bytes, in each [`Format`]: log entries, and the items of a [`snapshot`].
//!
//! The active format is ledger state. It moves with the first entry that is written in a newer one,
//! which the leader does once every member has a build that knows it. Until then entries, proposals
//! and checkpoints are encoded as the older build encodes them, and applied by its rules, so an old
//! log replays to the state that its callers were told.
//!
//! The live types are those of the newest format. Each earlier one has a folder here with its frozen
//! types, and the ledger asks [`Format`] wherever a rule has changed since.

mod item;
pub mod snapshot;
mod twin;
pub mod v1;

use self::item::Item;
use super::codec::{self, Error};
use super::{Batch, Format};

impl Format {
    /// The format that an entry, or the first chunk of a checkpoint, begins with.
    pub fn of(mut bytes: &[u8]) -> Result<Format, Error> {
        Format::take(&mut bytes)
    }

    fn take(bytes: &mut &[u8]) -> Result<Format, Error> {
        let format: Format = codec::take(bytes)?;
        match format.is_known() {
            true => Ok(format),
            false => Err(Error::Format(format.0)),
        }
    }
}

impl Batch {
    pub fn encode(&self) -> Vec<u8> {
        match self.format {
            Format::ONE => v1::encode_batch(self),
            _ => codec::encode(self),
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Batch, Error> {
        let mut rest = bytes;
        match Format::take(&mut rest)? {
            Format::ONE => v1::decode_batch(rest),
            _ => codec::decode(bytes),
        }
    }
}

impl Item<'_> {
    fn append_to(&self, bytes: &mut Vec<u8>, format: Format) {
        match format {
            Format::ONE => v1::append_item(bytes, self),
            _ => codec::append(bytes, self),
        }
    }

    fn take(bytes: &mut &[u8], format: Format) -> Result<Item<'static>, Error> {
        match format {
            Format::ONE => v1::take_item(bytes),
            _ => codec::take(bytes),
        }
    }
}
