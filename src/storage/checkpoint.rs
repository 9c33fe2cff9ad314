//! A checkpoint: one frozen view of the ledger, as chunks in a sled database of its own.
//!
//! Apart from the log, writing one never holds up a log sync, and dropping one is the removal of a
//! folder. It counts once the log holds its [`Manifest`]. The folder lasts while it is current or
//! anyone still reads it, so a slow transfer outlives newer checkpoints.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::layout::CHECKPOINT_PREFIX;
use super::records::{RecordStore, Row, guarded};
use super::{Error, Fault, SnapshotMeta, envelope};
use crate::env::clock::Instant;
use crate::env::courtesy::{Throttle, make_way};
use crate::env::landmark;
use crate::env::random;
use crate::ledger::{Format, Ledger, Loader};

/// Left alone, sled writes out the larger of these at once, on a thread that does not make way.
const FLUSH_BYTES: [usize; 2] = [32 << 10, 512 << 10];
/// A disk that takes longer is flushed less often.
const QUICK_FLUSH: Duration = Duration::from_millis(2);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// Names the folder.
    id: u64,
    pub meta: SnapshotMeta,
    chunks: u64,
    bytes: u64,
    /// Over all chunks in order. Each also has its own.
    checksum: u32,
}

impl Manifest {
    pub fn folder(&self) -> String {
        format!("{CHECKPOINT_PREFIX}{:016x}", self.id)
    }
}

pub struct Checkpoint {
    root: PathBuf,
    pub(super) manifest: Manifest,
    /// `None` only while it is dropped.
    records: Option<RecordStore>,
    current: AtomicBool,
}

/// Keeps the writing of a checkpoint to short steps.
pub struct Pace {
    throttle: Option<Throttle>,
    gathered: usize,
    flush_at: usize,
}

impl Pace {
    /// For one that a node is waiting for.
    pub fn brisk() -> Pace {
        Pace {
            throttle: None,
            gathered: 0,
            flush_at: FLUSH_BYTES[0],
        }
    }

    pub fn resting() -> Pace {
        Pace {
            throttle: Some(Throttle::start()),
            ..Pace::brisk()
        }
    }

    fn wrote(&mut self, records: &RecordStore, bytes: usize) -> Result<(), Fault> {
        self.throttle.as_mut().map_or_else(make_way, Throttle::step);
        self.gathered += bytes;
        if self.gathered >= self.flush_at {
            let started = Instant::now();
            records.flush()?;
            let next = match started.elapsed() < QUICK_FLUSH {
                true => self.flush_at / 2,
                false => self.flush_at * 2,
            };
            (self.gathered, self.flush_at) = (0, next.clamp(FLUSH_BYTES[0], FLUSH_BYTES[1]));
        }
        Ok(())
    }
}

/// A checkpoint that is still being written. Its methods block.
pub struct Draft {
    checkpoint: Checkpoint,
    pace: Option<Pace>,
}

impl Draft {
    pub fn begin(root: &Path, meta: SnapshotMeta) -> Result<Draft, Error> {
        landmark::reached(landmark::CHECKPOINT_BEGUN);
        let manifest = Manifest {
            id: random::draw(),
            meta,
            chunks: 0,
            bytes: 0,
            checksum: 0,
        };
        let records =
            RecordStore::create(&root.join(manifest.folder())).map_err(|fault| fault.at(root))?;
        let checkpoint = Checkpoint {
            root: root.to_owned(),
            manifest,
            records: Some(records),
            current: AtomicBool::new(false),
        };
        Ok(Draft {
            checkpoint,
            pace: None,
        })
    }

    /// For a machine that serves meanwhile.
    pub fn at_pace(self, pace: Option<Pace>) -> Draft {
        Draft { pace, ..self }
    }

    pub fn chunks(&self) -> u64 {
        self.checkpoint.chunks()
    }

    pub fn push(&mut self, chunk: &[u8]) -> Result<(), Error> {
        let (records, sealed) = (self.checkpoint.records(), envelope::wrap(chunk));
        records
            .put(Row::Chunks, self.checkpoint.chunks(), &sealed, |bytes| {
                (self.pace.as_mut()).map_or(Ok(()), |pace| pace.wrote(records, bytes))
            })
            .map_err(|fault| fault.at(&self.checkpoint.root))?;
        let manifest = &mut self.checkpoint.manifest;
        manifest.chunks += 1;
        manifest.bytes += chunk.len() as u64;
        manifest.checksum = extend(manifest.checksum, chunk);
        Ok(())
    }

    pub fn finish(self) -> Result<Checkpoint, Error> {
        match self.checkpoint.records().sync() {
            Ok(()) => Ok(self.checkpoint),
            Err(fault) => Err(fault.at(&self.checkpoint.root)),
        }
    }
}

fn extend(checksum: u32, chunk: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(checksum);
    hasher.update(chunk);
    hasher.finalize()
}

impl Checkpoint {
    pub(super) fn open(root: &Path, manifest: Manifest) -> Result<Checkpoint, Fault> {
        Ok(Checkpoint {
            root: root.to_owned(),
            records: Some(RecordStore::open(&root.join(manifest.folder()))?),
            manifest,
            current: AtomicBool::new(true),
        })
    }

    pub fn meta(&self) -> &SnapshotMeta {
        &self.manifest.meta
    }

    pub fn chunks(&self) -> u64 {
        self.manifest.chunks
    }

    pub fn bytes(&self) -> u64 {
        self.manifest.bytes
    }

    /// Blocks on the disk.
    pub fn chunk(&self, number: u64) -> Result<Bytes, Error> {
        guarded(&self.root, || self.read(number)).map_err(|fault| fault.at(&self.root))
    }

    /// Blocks on the disk.
    pub fn format(&self) -> Result<Format, Error> {
        let damage = |error| Fault::Damaged(format!("{} holds {error}", self.manifest.folder()));
        Format::of(&self.chunk(0)?).map_err(|error| damage(error).at(&self.root))
    }

    /// Builds the ledger that the checkpoint holds. Blocks on the disk.
    pub fn load(&self) -> Result<Ledger, Error> {
        let folder = self.manifest.folder();
        let damage = |error| Fault::Damaged(format!("{folder} holds {error}"));
        let load = || {
            let mut loader = Loader::default();
            let mut checksum = 0;
            for number in 0..self.chunks() {
                let chunk = self.read(number)?;
                checksum = extend(checksum, &chunk);
                loader.push(&chunk).map_err(damage)?;
            }
            if checksum != self.manifest.checksum {
                return Err(Fault::Damaged(format!("{folder} fails its checksum")));
            }
            loader.finish().map_err(damage)
        };
        guarded(&self.root, load).map_err(|fault| fault.at(&self.root))
    }

    fn read(&self, number: u64) -> Result<Bytes, Fault> {
        let sealed = Bytes::from(self.records().get(Row::Chunks, number)?);
        let folder = self.manifest.folder();
        let chunk = envelope::unwrap(&sealed, &format_args!("chunk {number} of {folder}"))?;
        Ok(sealed.slice_ref(chunk))
    }

    /// The folder of a checkpoint that is not current goes when the value does.
    pub(super) fn set_current(&self, current: bool) {
        self.current.store(current, Ordering::Relaxed);
    }

    fn records(&self) -> &RecordStore {
        self.records.as_ref().expect("it is open until the drop")
    }
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        if !*self.current.get_mut()
            && let Some(records) = self.records.take()
        {
            records.discard(self.root.join(self.manifest.folder()));
        }
    }
}
