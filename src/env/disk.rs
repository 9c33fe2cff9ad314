//! The machine's own files, and sled.

use std::fs::{self, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

use super::world::simulated;
pub use super::world::{DATABASE_FILES, Database, DatabaseError, Disk, File};

const CACHE_BYTES: u64 = 1 << 20;

pub fn disk() -> &'static dyn Disk {
    simulated().map_or(&Real, |world| world.disk())
}

struct Real;

impl Disk for Real {
    fn exists(&self, path: &Path) -> io::Result<bool> {
        path.try_exists()
    }

    fn is_file(&self, path: &Path) -> bool {
        path.is_file()
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(folder)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        fs::read(path)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let mut builder = fs::DirBuilder::new();
        builder.recursive(true).mode(0o700).create(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir_all(path)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(fs::File::open(path)?))
    }

    fn open_to_write(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(fs::File::options().write(true).open(path)?))
    }

    fn create(&self, path: &Path, mode: u32) -> io::Result<Box<dyn File>> {
        let mut options = fs::File::options();
        let options = options.write(true).create(true).truncate(true);
        Ok(Box::new(options.mode(mode).open(path)?))
    }

    fn open_database(&self, path: &Path) -> Result<Box<dyn Database>, DatabaseError> {
        // sled writes its index anew as it opens, and takes a draft that was cut short for the
        // newest one. It removes the index before only once the draft has its final name.
        for name in self.list(path).unwrap_or_default() {
            if name.ends_with(".generating") {
                fs::remove_file(path.join(name))?;
            }
        }
        // sled would wait for ever for the threads that it has no room to start.
        std::thread::Builder::new().spawn(|| ())?.join().ok();
        let config = sled::Config::new().path(path).flush_every_ms(None);
        let database = Sled {
            db: config.cache_capacity(CACHE_BYTES).open()?,
            file: fs::File::open(path.join("db"))?,
        };
        // What a killed process wrote is about to be relied on, and sled has just renamed a file.
        database.sync()?;
        self.sync(&path.join("conf"))?;
        self.sync(path)?;
        self.sync(&path.join(".."))?;
        Ok(Box::new(database))
    }
}

impl File for fs::File {
    fn try_lock(&self) -> Result<(), TryLockError> {
        fs::File::try_lock(self)
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, bytes, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync_all(&self) -> io::Result<()> {
        fs::File::sync_all(self)
    }

    fn sync_data(&self) -> io::Result<()> {
        fs::File::sync_data(self)
    }
}

struct Sled {
    db: sled::Db,
    /// sled's own data file, for the sync that `flush` leaves out.
    file: fs::File,
}

impl Database for Sled {
    fn sync(&self) -> Result<(), DatabaseError> {
        self.db.flush()?;
        Ok(self.file.sync_data()?)
    }

    fn flush(&self) -> Result<(), DatabaseError> {
        self.db.flush().map(drop)
    }

    fn insert(&self, key: &[u8], value: &[u8]) -> Result<(), DatabaseError> {
        self.db.insert(key, value).map(drop)
    }

    fn read(&self, key: &[u8], bytes: &mut Vec<u8>) -> Result<(), DatabaseError> {
        bytes.extend_from_slice(&self.db.get(key)?.unwrap_or_default());
        Ok(())
    }

    fn remove_last(&self, keys: Range<&[u8]>) -> Result<bool, DatabaseError> {
        match self.db.range(keys).keys().next_back() {
            Some(key) => Ok(self.db.remove(key?)?.is_some()),
            None => Ok(false),
        }
    }

    fn bytes(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }
}
