//! Files, folders and sled databases. Every call blocks.
//!
//! A power cut may undo any write until its file is synced, and any creation, rename or removal
//! until its folder is.

use std::fs::{self, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

pub use sled::Error as DatabaseError;

const CACHE_BYTES: u64 = 1 << 20;

pub fn exists(path: &Path) -> io::Result<bool> {
    path.try_exists()
}

pub fn is_file(path: &Path) -> bool {
    path.is_file()
}

pub fn list(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
        .collect()
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    fs::read(path)
}

/// With any that are missing above it, and for this user alone.
pub fn create_folder(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    builder.recursive(true).mode(0o700).create(path)
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)
}

pub fn remove_file(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
}

pub fn remove_folder(path: &Path) -> io::Result<()> {
    fs::remove_dir_all(path)
}

/// Makes the contents of a file, or the names in a folder, durable.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub struct File(fs::File);

impl File {
    /// To read a file, or to lock or sync a file or a folder.
    pub fn open(path: &Path) -> io::Result<File> {
        fs::File::open(path).map(File)
    }

    pub fn open_to_write(path: &Path) -> io::Result<File> {
        fs::File::options().write(true).open(path).map(File)
    }

    /// Empties one that is there.
    pub fn create(path: &Path, mode: u32) -> io::Result<File> {
        let mut options = fs::File::options();
        let options = options.write(true).create(true).truncate(true);
        options.mode(mode).open(path).map(File)
    }

    /// Keeps other processes out until it is dropped.
    pub fn try_lock(&self) -> Result<(), TryLockError> {
        self.0.try_lock()
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.0.write_all_at(bytes, offset)
    }

    pub fn sync_all(&self) -> io::Result<()> {
        self.0.sync_all()
    }

    pub fn sync_data(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}

impl io::Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

/// An ordered map in a folder. After a crash it holds a prefix of the writes that were not synced.
pub struct Database {
    db: sled::Db,
    /// sled's own data file, for the sync that `flush` leaves out.
    file: fs::File,
}

impl Database {
    /// Those that a folder lacks only if it holds no database, or a damaged one.
    pub const FILES: [&str; 2] = ["conf", "db"];

    /// Makes a new one if there is none. What it holds is durable by the time that it is open.
    pub fn open(path: &Path) -> Result<Database, DatabaseError> {
        // sled writes its index anew as it opens, and takes a draft that was cut short for the
        // newest one. It removes the index before only once the draft has its final name.
        for name in list(path).unwrap_or_default() {
            if name.ends_with(".generating") {
                remove_file(&path.join(name))?;
            }
        }
        // sled would wait for ever for the threads that it has no room to start.
        std::thread::Builder::new().spawn(|| ())?.join().ok();
        let config = sled::Config::new().path(path).flush_every_ms(None);
        let database = Database {
            db: config.cache_capacity(CACHE_BYTES).open()?,
            file: fs::File::open(path.join("db"))?,
        };
        // What a killed process wrote is about to be relied on, and sled has just renamed a file.
        database.sync()?;
        sync(&path.join("conf"))?;
        sync(path)?;
        sync(&path.join(".."))?;
        Ok(database)
    }

    pub fn sync(&self) -> Result<(), DatabaseError> {
        self.db.flush()?;
        Ok(self.file.sync_data()?)
    }

    pub fn insert(&self, key: &[u8], value: &[u8]) -> Result<(), DatabaseError> {
        self.db.insert(key, value).map(drop)
    }

    /// Empty if there is none.
    pub fn get(&self, key: &[u8]) -> Result<impl AsRef<[u8]> + use<>, DatabaseError> {
        Ok(self.db.get(key)?.unwrap_or_default())
    }

    /// Says whether there was one among `keys`.
    pub fn remove_last(&self, keys: Range<&[u8]>) -> Result<bool, DatabaseError> {
        match self.db.range(keys).keys().next_back() {
            Some(key) => Ok(self.db.remove(key?)?.is_some()),
            None => Ok(false),
        }
    }

    /// The size of its file.
    pub fn bytes(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }
}
