//! Numbered records of any size in one sled database, used only in the ways that survive a power cut.
//!
//! sled moves a page of about 128 KiB into a file under `blobs/` that it never syncs, so records
//! are cut into parts small enough that no page gets there. It recovers a prefix of the writes, so
//! no batch or transaction is needed; a record that was cut short fails its checksum.

use std::fs::{self, File};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Once;

use super::{Fault, halt, sync_path};

/// A page holds at most 20 values.
const PART_BYTES: usize = 4000;
const CACHE_BYTES: u64 = 1 << 20;

/// Separates the kinds of record on a shelf. The values are the format.
#[derive(Clone, Copy)]
pub enum Row {
    Notes = 0,
    Entries = 1,
    Chunks = 2,
}

pub struct Shelf {
    db: sled::Db,
    /// sled's own data file, for the sync that `flush` leaves out.
    file: File,
}

fn key(row: Row, number: u64, part: u16) -> [u8; 11] {
    let mut key = [row as u8; 11];
    key[1..9].copy_from_slice(&number.to_be_bytes());
    key[9..].copy_from_slice(&part.to_be_bytes());
    key
}

impl Shelf {
    /// Opens a shelf that must be there: sled would make a new one in its place.
    pub fn open(path: &Path) -> Result<Shelf, Fault> {
        for name in ["conf", "db"] {
            if !path.join(name).try_exists()? {
                let folder = path.file_name().unwrap_or_default().display();
                return Err(Fault::Damaged(format!("{folder}/{name} is missing")));
            }
        }
        // sled writes its index anew as it opens, and takes a draft that was cut short for the
        // newest one. It removes the index before only once the draft has its final name.
        for entry in fs::read_dir(path)? {
            let file = entry?.path();
            if file.extension().is_some_and(|it| it == "generating") {
                fs::remove_file(file)?;
            }
        }
        Shelf::create(path)
    }

    pub fn create(path: &Path) -> Result<Shelf, Fault> {
        // sled would wait for ever for the threads that it has no room to start.
        std::thread::Builder::new().spawn(|| ())?.join().ok();
        let db = sled::Config::new()
            .path(path)
            .cache_capacity(CACHE_BYTES)
            .flush_every_ms(None)
            .open()?;
        let shelf = Shelf {
            db,
            file: File::open(path.join("db"))?,
        };
        // What a killed process wrote is about to be relied on, and sled has just renamed a file.
        shelf.sync()?;
        sync_path(&path.join("conf"))?;
        sync_path(path)?;
        sync_path(&path.join(".."))?;
        Ok(shelf)
    }

    pub fn sync(&self) -> Result<(), Fault> {
        self.db.flush()?;
        Ok(self.file.sync_data()?)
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
            self.db.insert(key(row, number, part), bytes)?;
            wrote(bytes.len())?;
        }
        Ok(())
    }

    /// A record that is absent comes back empty.
    pub fn get(&self, row: Row, number: u64) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        for part in 0..u16::MAX {
            let value = self.db.get(key(row, number, part))?.unwrap_or_default();
            bytes.extend_from_slice(&value);
            if value.len() < PART_BYTES {
                break;
            }
        }
        Ok(bytes)
    }

    /// Removes the last part in `numbers`, and says whether there was one.
    pub fn remove_last(&self, row: Row, numbers: Range<u64>) -> Result<bool, Fault> {
        let parts = (self.db).range(key(row, numbers.start, 0)..key(row, numbers.end, 0));
        match parts.keys().next_back() {
            Some(key) => Ok(self.db.remove(key?)?.is_some()),
            None => Ok(false),
        }
    }

    /// The size of its file.
    pub fn bytes(&self) -> Result<u64, Fault> {
        Ok(self.file.metadata()?.len())
    }

    /// Closes it and removes its folder, on another thread, so that the caller never waits for the
    /// disk. Whatever is left behind, the next start removes.
    pub fn discard(self, folder: PathBuf) {
        let remove = move || {
            drop(self);
            fs::remove_dir_all(folder).ok();
        };
        std::thread::Builder::new().spawn(remove).ok();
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
