//! The data directory: a node's identity, its vote, its log and a checkpoint of the ledger.
//!
//! Two rules hold throughout. Nothing is reported as stored before a real `fdatasync`, which sled
//! alone never makes. And damage is never taken for absence: sled opens a damaged file as a shorter
//! history, so every record has a checksum, and a [`floor`] outside sled says how much must be
//! there. `docs/storage.md` describes the files.

pub mod backup;
mod checkpoint;
mod directory;
mod floor;
mod log;
mod recovery;
mod restore;
pub mod seal;
mod shelf;
#[cfg(test)]
mod tests;
mod types;
mod volumes;
mod writer;

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

pub use checkpoint::{Checkpoint, Draft};
pub use directory::{Cluster, Directory, Identity, Standing};
pub use log::Store;
pub use restore::Remains;
pub use types::{
    Ballot, Content, EncodedBatch, Entry, Member, NodeId, Position, Record, Roster, Summary, Types,
};

use crate::ledger::Format;

/// What went wrong in a data directory.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("is in use by another process. Stop that process, or choose another --data-dir")]
    Locked,
    #[error(
        "holds {0:?}, but no Quorate data. Give --data-dir a new or empty directory, or check \
         the path"
    )]
    Foreign(String),
    #[error(
        "has format {0}, and this build reads up to format {newest}. Run the version of Quorate \
         that wrote it, or a later one",
        newest = Format::NEWEST
    )]
    Format(u32),
    #[error(
        "is damaged: {0}. This node cannot vouch for what it stored, so it will not run. If files \
         were moved, put them back. Otherwise move the directory away, start the node on an empty \
         one and run `quorate member replace`; a cluster of one needs `quorate restore`"
    )]
    Damaged(String),
    #[error("cannot be used: {}. {}", .0, remedy(.0))]
    Io(#[from] io::Error),
}

fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        // The second is what the system says when it has no room for a thread.
        io::ErrorKind::OutOfMemory | io::ErrorKind::WouldBlock => {
            "The process is out of memory, or may start no more threads. Its data is whole"
        }
        _ => "Check the path, its permissions, the free space and the disk",
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the data directory {} {fault}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub fault: Fault,
}

impl Fault {
    pub fn at(self, path: &Path) -> Error {
        Error {
            path: path.to_owned(),
            fault: self,
        }
    }
}

impl From<sled::Error> for Fault {
    fn from(error: sled::Error) -> Fault {
        use io::ErrorKind::{InvalidData, UnexpectedEof};
        match error {
            sled::Error::Io(error) if !matches!(error.kind(), InvalidData | UnexpectedEof) => {
                Fault::Io(error)
            }
            sled::Error::Corruption { .. } => Fault::Damaged("sled finds a file corrupt".into()),
            other => Fault::Damaged(format!("sled cannot read it ({other})")),
        }
    }
}

/// Ends the process. A node that cannot trust its disk or its own state must not answer anyone.
pub fn halt(reason: impl Display) -> ! {
    use io::Write;
    // Not through the log, whose filter may hide it. A closed stderr must not prevent the exit.
    writeln!(io::stderr(), "error: {reason}").ok();
    std::process::exit(1)
}

/// Makes the contents of a file, or the names in a directory, durable.
fn sync_path(path: &Path) -> io::Result<()> {
    std::fs::File::open(path)?.sync_all()
}
