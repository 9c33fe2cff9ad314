//! What a simulated machine must provide for a node to run on it.
//!
//! The simulator also gives the node a tokio runtime whose time it controls, and seeds the process's
//! source of entropy, from which all randomness and every hash order come.

use std::cell::Cell;
use std::fs::TryLockError;
use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode};
pub use sled::Error as DatabaseError;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;

thread_local! {
    static SIMULATED: Cell<Option<&'static dyn World>> = const { Cell::new(None) };
}

/// Until the next call, this thread runs on `world`.
pub fn enter(world: Option<&'static dyn World>) {
    SIMULATED.set(world);
}

pub(super) fn simulated() -> Option<&'static dyn World> {
    SIMULATED.get()
}

pub trait World: Sync {
    /// Counts suspend.
    fn uptime(&self) -> Duration;
    fn wall_ms(&self) -> u64;
    fn connect(&'static self, to: SocketAddr) -> BoxFuture<'static, io::Result<Box<dyn Stream>>>;
    /// The connections that arrive for as long as the receiver lives.
    fn listen(&self) -> mpsc::UnboundedReceiver<Accepted>;
    /// Takes a request to the only server that there is beside the nodes. `None` is a lost connection.
    fn post(
        &'static self,
        headers: HeaderMap,
        body: String,
    ) -> BoxFuture<'static, Option<StatusCode>>;
    fn disk(&self) -> &dyn Disk;
    /// Lets the time pass that some blocking work would take on another thread.
    fn delay(&'static self, is_for_disk: bool) -> BoxFuture<'static, ()>;
    /// Ends the process with status 1. Nothing that it does from then on has any effect.
    fn halt(&self, reason: String);
    fn reached(&self, landmark: &'static str);
}

/// A connection, with TLS or without.
pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

/// A connection, and where it comes from.
pub type Accepted = (Box<dyn Stream>, SocketAddr);

/// Every call blocks. A power cut may undo any write until its file is synced, and any creation,
/// rename or removal until its folder is.
pub trait Disk {
    fn exists(&self, path: &Path) -> io::Result<bool>;
    fn is_file(&self, path: &Path) -> bool;
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    /// With any that are missing above it, and for this user alone.
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    fn remove_folder(&self, path: &Path) -> io::Result<()>;
    /// To read a file, or to lock or sync a file or a folder.
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>>;
    fn open_to_write(&self, path: &Path) -> io::Result<Box<dyn File>>;
    /// Empties one that is there.
    fn create(&self, path: &Path, mode: u32) -> io::Result<Box<dyn File>>;
    /// Makes a new one if there is none. What it holds is durable by the time that it is open.
    fn open_database(&self, path: &Path) -> Result<Box<dyn Database>, DatabaseError>;

    /// Makes the contents of a file, or the names in a folder, durable.
    fn sync(&self, path: &Path) -> io::Result<()> {
        self.open(path)?.sync_all()
    }
}

pub trait File: io::Read + Send + Sync {
    /// Keeps other processes out until it is dropped.
    fn try_lock(&self) -> Result<(), TryLockError>;
    /// Says how many bytes there were. That is fewer than asked for only at the file's end.
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn sync_all(&self) -> io::Result<()>;
    fn sync_data(&self) -> io::Result<()>;
}

/// A folder lacks one of these only if it holds no database, or a damaged one.
pub const DATABASE_FILES: [&str; 2] = ["conf", "db"];

/// An ordered map in a folder. After a crash it holds a prefix of the writes that were not synced.
/// sled keeps to that only if it is synced often: see `MAX_UNSYNCED_BYTES` in the log's writer.
pub trait Database: Send + Sync {
    fn sync(&self) -> Result<(), DatabaseError>;
    /// Writes out what it has gathered, and waits for the disk. That makes nothing durable.
    fn flush(&self) -> Result<(), DatabaseError> {
        Ok(())
    }
    fn insert(&self, key: &[u8], value: &[u8]) -> Result<(), DatabaseError>;
    /// Adds the value of `key` to `bytes`, if there is one.
    fn read(&self, key: &[u8], bytes: &mut Vec<u8>) -> Result<(), DatabaseError>;
    /// Says whether there was one among `keys`.
    fn remove_last(&self, keys: Range<&[u8]>) -> Result<bool, DatabaseError>;
    /// The room that it takes.
    fn bytes(&self) -> io::Result<u64>;
}
