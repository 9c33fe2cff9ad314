//! A line of the journal, and the blocks of them that every node stores byte for byte alike.
//!
//! A block is a mark, its length, a checksum, the format and then its lines. A reader that meets
//! anything else looks for the next mark, so a hole or a flipped bit costs only the blocks that it touches.
//!
//! An erasure empties lines and pads their block to its old length, so every number and offset stays.

use std::ops::Range;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::codec;
use super::format::Format;
use super::id::ReservationId;
use super::key::Keys;
use super::time::Time;
use super::work::{Amounts, Reference};
use crate::policy::{ACCOUNT_KEY, Policy};

/// No text has this byte, so none can pass for a block.
const MARK: u8 = 0xff;
const HEAD_BYTES: usize = 9;
/// No line begins with this byte.
const PADDING: u8 = 0xfe;

/// The numbers of the audit trail's lines come after this one, and those of charges before it. So
/// a number, or the segment that it names, says which of the two it belongs to.
pub const AUDIT_BASE: u64 = 1 << 62;

/// What a block holds: charges, or the changes of the audit trail.
pub trait Line: Serialize + DeserializeOwned {
    fn at(&self) -> Time;

    fn account(&self) -> Option<&str>;

    /// Takes out all that it says of its account. It must not grow by that.
    fn erase(&mut self);
}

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

    /// Any other has moved something.
    pub fn is_erased(&self) -> bool {
        self.quotas.is_empty() && self.uncharged.is_empty()
    }

    /// Its keys, without the credentials that `policy` would no longer hide.
    pub fn keys_under(&self, policy: &Policy) -> Keys {
        self.keys.under(policy, &self.credentials)
    }
}

impl Line for Charge {
    fn at(&self) -> Time {
        self.at
    }

    fn account(&self) -> Option<&str> {
        self.keys.get(ACCOUNT_KEY)
    }

    fn erase(&mut self) {
        *self = Charge::new(ChargeKind::Check, self.at, &Keys::default(), &None);
    }
}

/// Lines of one log entry.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Block {
    /// The number of the first. They are numbered from 1, with no gaps.
    pub first: u64,
    pub log_index: u64,
    pub decided_at: Time,
}

impl Block {
    /// Adds a block of as many of the lines as take about `most` bytes, and says how many that is.
    pub fn write(self, bytes: &mut Vec<u8>, lines: &[impl Line], most: usize) -> usize {
        let start = bytes.len();
        bytes.extend([MARK; HEAD_BYTES]);
        codec::append(bytes, &(Format::TWO, self));
        let mut count = 0;
        while count < lines.len() && (count == 0 || bytes.len() - start < most) {
            codec::append(bytes, &lines[count]);
            count += 1;
        }
        Block::finish(&mut bytes[start..]);
        count
    }

    fn finish(bytes: &mut [u8]) {
        let (head, body) = bytes.split_at_mut(HEAD_BYTES);
        head[1..5].copy_from_slice(&(body.len() as u32).to_le_bytes());
        head[5..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
    }

    /// A block of the same length without the lines that `is_erased`, by number and account. `None` if it has none.
    pub fn erase<L: Line>(bytes: &[u8], is_erased: impl Fn(u64, &str) -> bool) -> Option<Vec<u8>> {
        let (block, mut lines) = Block::read::<L>(bytes).ok()?;
        let mut erased = 0;
        for (number, line) in (block.first..).zip(&mut lines) {
            if line.account().is_some_and(|id| is_erased(number, id)) {
                line.erase();
                erased += 1;
            }
        }
        (erased > 0).then(|| {
            let mut new = Vec::new();
            block.write(&mut new, &lines, usize::MAX);
            debug_assert!(new.len() <= bytes.len(), "an erased line is no longer");
            new.resize(bytes.len(), PADDING);
            Block::finish(&mut new);
            new
        })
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
    pub fn read<L: Line>(bytes: &[u8]) -> Result<(Block, Vec<L>), codec::Error> {
        let ((block, mut rest), mut lines) = (Block::open(bytes)?, Vec::new());
        while rest.first().is_some_and(|it| *it != PADDING) {
            lines.push(codec::take(&mut rest)?);
        }
        Ok((block, lines))
    }

    /// The same with its lines left encoded.
    pub fn open(bytes: &[u8]) -> Result<(Block, &[u8]), codec::Error> {
        let mut rest = &bytes[HEAD_BYTES..];
        let (format, block): (Format, Block) = codec::take(&mut rest)?;
        match format.is_known() {
            true => Ok((block, rest)),
            false => Err(codec::Error::Format(format.0)),
        }
    }
}
