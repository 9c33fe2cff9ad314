//! A backup: one frozen view of the ledger, as a file or a stream.
//!
//! After a line that names the kind of file come sealed frames, each behind its length: a head, the
//! journal, the ledger's chunks, and an end that has a hash of all the frames before it.

use std::io::{self, Read};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::env::courtesy::make_way;
use crate::ledger::codec::MAX_BYTES;
use crate::ledger::{Append, Format, Frozen, Ledger, Loader, Time};
use crate::storage::{Fault, envelope};

const MAGIC: &[u8] = b"Quorate backup\n";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// Cluster time. Everything that was decided before it is in the backup.
    pub taken_at: Time,
    /// The last log entry that is in it.
    pub index: u64,
    pub records: u64,
    /// Of the build that wrote it.
    pub version: String,
}

/// The order of fields and variants is the format.
#[derive(Serialize, Deserialize)]
pub enum Frame {
    Head(Head),
    Chunk {
        /// The records in this chunk and those before it.
        records: u64,
        bytes: Bytes,
    },
    End([u8; 32]),
    /// These come before the chunks.
    Journal(Append),
}

#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("is not a Quorate backup")]
    Foreign,
    #[error(
        "has format {0}, and this build reads up to format {newest}. Use the version of Quorate that wrote it, or a later one",
        newest = Format::NEWEST
    )]
    Format(u32),
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
}

impl From<Fault> for Flaw {
    fn from(fault: Fault) -> Flaw {
        match fault {
            Fault::Format(format) => Flaw::Format(format),
            Fault::Damaged(cause) => Flaw::Damaged(cause),
            other => Flaw::Damaged(other.to_string()),
        }
    }
}

fn hash(hasher: &mut blake3::Hasher, bytes: &[u8]) {
    for step in bytes.chunks(128 << 10) {
        make_way();
        hasher.update(step);
    }
}

/// The bytes of a backup, a frame at a time. Each takes a while to make.
pub fn write(
    index: u64,
    taken_at: Time,
    mut ledger: Frozen,
    journal: impl Iterator<Item = Append>,
) -> impl Iterator<Item = Vec<u8>> {
    let (records, format) = (ledger.records_left(), ledger.format());
    let head = Frame::Head(Head {
        taken_at,
        index,
        records,
        version: env!("CARGO_PKG_VERSION").to_owned(),
    });
    let chunks = std::iter::from_fn(move || {
        let bytes = ledger.next()?.into();
        let records = records - ledger.records_left();
        Some(Frame::Chunk { records, bytes })
    });
    let frames = [head]
        .into_iter()
        .chain(journal.map(Frame::Journal))
        .chain(chunks);
    let frames = frames.map(Some).chain([None]);
    let sealed = frames.scan(blake3::Hasher::new(), move |hasher, frame| {
        let frame = frame.unwrap_or_else(|| Frame::End(hasher.finalize().into()));
        make_way();
        let sealed = envelope::encode_as(format, &frame);
        hash(hasher, &sealed);
        Some([&(sealed.len() as u32).to_le_bytes()[..], &sealed].concat())
    });
    [MAGIC.to_vec()].into_iter().chain(sealed)
}

/// Checks a backup's frames as its bytes arrive.
#[derive(Default)]
pub struct Reader {
    pending: Vec<u8>,
    has_begun: bool,
    head: Option<Head>,
    hasher: blake3::Hasher,
    has_ended: bool,
}

impl Reader {
    pub fn push(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
    }

    /// `None` until more has been pushed.
    pub fn next_frame(&mut self) -> Result<Option<Frame>, Flaw> {
        let damaged = |cause: &str| Err(Flaw::Damaged(cause.into()));
        if !self.has_begun {
            match self.pending.get(..MAGIC.len()) {
                None => return Ok(None),
                Some(MAGIC) => drop(self.pending.drain(..MAGIC.len())),
                Some(_) => return Err(Flaw::Foreign),
            }
            self.has_begun = true;
        }
        if self.has_ended && !self.pending.is_empty() {
            return damaged("it goes on after its end");
        }
        let Some((length, rest)) = self.pending.split_first_chunk() else {
            return Ok(None);
        };
        let length = u32::from_le_bytes(*length) as usize;
        if length > MAX_BYTES {
            return damaged("a part has an impossible length");
        }
        let Some(sealed) = rest.get(..length) else {
            return Ok(None);
        };
        let frame = envelope::decode(sealed, &"a part")?;
        match (&frame, &self.head) {
            (Frame::Head(head), None) => self.head = Some(head.clone()),
            (Frame::Chunk { .. } | Frame::Journal(_), Some(_)) => {}
            (Frame::End(hash), Some(_)) if self.hasher.finalize() == *hash => self.has_ended = true,
            _ => return damaged("parts are missing or out of order"),
        }
        hash(&mut self.hasher, sealed);
        self.pending.drain(..size_of::<u32>() + length);
        Ok(Some(frame))
    }

    pub fn finish(self) -> Result<Head, Flaw> {
        match self.head {
            Some(head) if self.has_ended => Ok(head),
            _ if self.has_begun => Err(Flaw::Damaged("it is cut short".into())),
            _ => Err(Flaw::Foreign),
        }
    }
}

/// Hands each frame to `take`. They count only if all of the backup turns out to be sound.
pub fn read<E: From<Flaw>>(
    mut source: impl Read,
    mut take: impl FnMut(Frame) -> Result<(), E>,
) -> Result<Head, E> {
    let (mut reader, mut buffer) = (Reader::default(), vec![0; 64 << 10]);
    loop {
        match source.read(&mut buffer).map_err(Flaw::Io)? {
            0 => return Ok(reader.finish()?),
            length => reader.push(&buffer[..length]),
        }
        while let Some(frame) = reader.next_frame()? {
            take(frame)?;
        }
    }
}

/// Builds the ledger that a backup holds.
pub fn load(source: impl Read) -> Result<(Head, Ledger), Flaw> {
    let damaged = |error| Flaw::Damaged(format!("it holds {error}"));
    let mut loader = Loader::default();
    let head = read(source, |frame| match frame {
        Frame::Chunk { bytes, .. } => loader.push(&bytes).map_err(damaged),
        Frame::Head(_) | Frame::Journal(_) | Frame::End(_) => Ok(()),
    })?;
    Ok((head, loader.finish().map_err(damaged)?))
}
