//! A line of the journal, and the blocks of them that every node stores byte for byte alike.
//!
//! A block is a mark, its length, a checksum, the format and then its charges. A reader that meets
//! anything else looks for the next mark, so a hole or a flipped bit costs only the blocks that it touches.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::codec;
use super::format::Format;
use super::id::ReservationId;
use super::key::Keys;
use super::time::Time;
use super::work::{Amounts, Reference};
use crate::policy::Policy;

/// No text has this byte, so none can pass for a block.
const MARK: u8 = 0xff;
const HEAD_BYTES: usize = 9;

/// One change of what quotas have confirmed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub kind: ChargeKind,
    /// It lies in the periods that were charged, and so may be before the entry that made it.
    pub at: Time,
    pub operation: Option<Arc<str>>,
    pub keys: Keys,
    pub reference: Option<Arc<Reference>>,
    pub reservation: Option<ReservationId>,
    pub amounts: Amounts,
    pub quotas: SmallVec<[(Arc<str>, i64); 2]>,
    /// What quotas with `overage = "cap"` had no room for.
    pub uncharged: Amounts,
    /// The names of the keys that were sealed when it was made.
    pub credentials: Box<[Box<str>]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ChargeKind {
    Check,
    Confirm,
    /// A reservation that nobody settled was confirmed or, if a leap is undone, opened again.
    Expiry,
    Record,
    Refund,
    Reset,
    Import,
}

impl ChargeKind {
    pub const NAMES: [&str; 7] = [
        "check", "confirm", "expiry", "record", "refund", "reset", "import",
    ];

    pub fn name(self) -> &'static str {
        ChargeKind::NAMES[self as usize]
    }
}

impl Charge {
    /// Of nothing, as yet.
    pub fn new(
        kind: ChargeKind,
        at: Time,
        keys: &Keys,
        reference: &Option<Arc<Reference>>,
    ) -> Charge {
        Charge {
            kind,
            at,
            operation: None,
            keys: keys.clone(),
            reference: reference.clone(),
            reservation: None,
            amounts: Amounts::default(),
            quotas: SmallVec::new(),
            uncharged: Amounts::default(),
            credentials: Box::default(),
        }
    }

    /// Its keys, without the credentials that `policy` would no longer hide.
    pub fn keys_under(&self, policy: &Policy) -> Keys {
        self.keys.clone().only(|name| {
            let rule = policy.key(name);
            rule.is_sealed || rule.secret || !self.credentials.iter().any(|it| **it == *name)
        })
    }
}

/// Charges of one log entry.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Block {
    /// The number of the first. They are numbered from 1, with no gaps.
    pub first: u64,
    pub log_index: u64,
    pub decided_at: Time,
}

impl Block {
    /// Adds a block of as many of the charges as take about `most` bytes, and says how many that is.
    pub fn write(self, bytes: &mut Vec<u8>, charges: &[Charge], most: usize) -> usize {
        let start = bytes.len();
        bytes.extend([MARK; HEAD_BYTES]);
        codec::append(bytes, &(Format::TWO, self));
        let mut count = 0;
        while count < charges.len() && (count == 0 || bytes.len() - start < most) {
            codec::append(bytes, &charges[count]);
            count += 1;
        }
        let (head, body) = bytes[start..].split_at_mut(HEAD_BYTES);
        head[1..5].copy_from_slice(&(body.len() as u32).to_le_bytes());
        head[5..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
        count
    }

    /// Where the sound blocks among these bytes are.
    pub fn find(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let length_at = |start: usize| {
            let (head, rest) = bytes[start..].split_first_chunk::<HEAD_BYTES>()?;
            let word = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|it| head[at + it]));
            let body = rest.get(..word(1) as usize).filter(|it| !it.is_empty())?;
            (crc32fast::hash(body) == word(5)).then_some(HEAD_BYTES + body.len())
        };
        let mut next = 0;
        std::iter::from_fn(move || {
            let mut marks = (next..bytes.len()).filter(|start| bytes[*start] == MARK);
            let block = marks.find_map(|start| Some(start..start + length_at(start)?))?;
            next = block.end;
            Some(block)
        })
    }

    /// Decodes one that [`Block::find`] has found.
    pub fn read(bytes: &[u8]) -> Result<(Block, Vec<Charge>), codec::Error> {
        let (mut rest, mut charges) = (&bytes[HEAD_BYTES..], Vec::new());
        let (format, block): (Format, Block) = codec::take(&mut rest)?;
        if !format.is_known() {
            return Err(codec::Error::Format(format.0));
        }
        while !rest.is_empty() {
            charges.push(codec::take(&mut rest)?);
        }
        Ok((block, charges))
    }
}
