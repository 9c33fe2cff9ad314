//! Numbered records of any size in one sled database, used only in the ways that survive a power cut.
//!
//! sled moves a page of about 128 KiB into a file under `blobs/` that it never syncs, so records
//! are cut into parts small enough that no page gets there. It recovers a prefix of the writes, so
//! no batch or transaction is needed; a record that was cut short fails its checksum.

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Once;

use super::Fault;
use crate::env::disk::{DATABASE_FILES, Database, disk};
use crate::env::landmark;
use crate::env::threads::{Background, halt};

/// A page holds at most 20 values.
const PART_BYTES: usize = 4000;

/// Separates the kinds of record in a store. The values are the format.
#[derive(Clone, Copy)]
pub enum Row {
    Notes = 0,
    Entries = 1,
    Chunks = 2,
}

pub struct RecordStore(Box<dyn Database>);

fn key(row: Row, number: u64, part: u16) -> [u8; 11] {
    let mut key = [row as u8; 11];
    key[1..9].copy_from_slice(&number.to_be_bytes());
    key[9..].copy_from_slice(&part.to_be_bytes());
    key
}

impl RecordStore {
    /// Opens one that must be there: sled would make a new one in its place.
    pub fn open(path: &Path) -> Result<RecordStore, Fault> {
        for name in DATABASE_FILES {
            if !disk().exists(&path.join(name))? {
                let folder = path.file_name().unwrap_or_default().display();
                return Err(Fault::Damaged(format!("{folder}/{name} is missing")));
            }
        }
        RecordStore::create(path)
    }

    pub fn create(path: &Path) -> Result<RecordStore, Fault> {
        Ok(RecordStore(disk().open_database(path)?))
    }

    pub fn sync(&self) -> Result<(), Fault> {
        Ok(self.0.sync()?)
    }

    pub fn flush(&self) -> Result<(), Fault> {
        Ok(self.0.flush()?)
    }

    /// Stores a record, and calls `wrote` with the size of each part. It may replace another only
    /// if both fit in one part.
    pub fn put(
        &self,
        row: Row,
        number: u64,
        bytes: &[u8],
        mut wrote: impl FnMut(usize) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        for (part, bytes) in (0..).zip(bytes.chunks(PART_BYTES)) {
            if part > 0 && matches!(row, Row::Entries) {
                landmark::reached(landmark::ENTRY_IN_PARTS);
            }
            self.0.insert(&key(row, number, part), bytes)?;
            wrote(bytes.len())?;
        }
        Ok(())
    }

    /// A record that is absent comes back empty.
    pub fn get(&self, row: Row, number: u64) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        for part in 0..u16::MAX {
            let before = bytes.len();
            self.0.read(&key(row, number, part), &mut bytes)?;
            if bytes.len() - before < PART_BYTES {
                break;
            }
        }
        Ok(bytes)
    }

    /// Removes the last part in `numbers`, and says whether there was one.
    pub fn remove_last(&self, row: Row, numbers: Range<u64>) -> Result<bool, Fault> {
        let [start, end] = [numbers.start, numbers.end].map(|number| key(row, number, 0));
        Ok(self.0.remove_last(&start[..]..&end[..])?)
    }

    /// The size of its file.
    pub fn bytes(&self) -> Result<u64, Fault> {
        Ok(self.0.bytes()?)
    }

    /// Closes it and removes its folder, on another thread, so that the caller never waits for the
    /// disk. Whatever is left behind, the next start removes.
    pub fn discard(self, folder: PathBuf) {
        let remove = move || {
            drop(self);
            disk().remove_folder(&folder).ok();
        };
        Background::start(remove).ok();
    }
}

/// Runs `read`, and reports it as damage if sled panics, as it does on some damaged files.
pub fn guarded<T>(root: &Path, read: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    let damage = || Fault::Damaged("sled failed on one of its files".into());
    // A build that aborts on a panic can speak only from the hook.
    if cfg!(panic = "abort") {
        static HOOK: Once = Once::new();
        let root = root.to_owned();
        HOOK.call_once(|| {
            let report = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                report(info);
                if info
                    .location()
                    .is_some_and(|at| at.file().contains("sled-"))
                {
                    halt(damage().at(&root));
                }
            }));
        });
    }
    panic::catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(damage()))
}
