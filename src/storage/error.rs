//! What can be wrong with a data directory, in words that tell the operator what to do.

use std::io;
use std::path::{Path, PathBuf};

use crate::env::disk::DatabaseError;
use crate::env::threads::{blocking, disk_ready, halt};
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

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        error.fault
    }
}

impl From<DatabaseError> for Fault {
    fn from(error: DatabaseError) -> Fault {
        use io::ErrorKind::{InvalidData, UnexpectedEof};
        match error {
            DatabaseError::Io(error) if !matches!(error.kind(), InvalidData | UnexpectedEof) => {
                Fault::Io(error)
            }
            DatabaseError::Corruption { .. } => Fault::Damaged("sled finds a file corrupt".into()),
            other => Fault::Damaged(format!("sled cannot read it ({other})")),
        }
    }
}

/// Does disk work off the async threads. If it fails, the process ends.
pub async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> io::Result<T> {
    disk_ready().await;
    blocking(work).await?.map_err(|error| {
        halt(&error);
        io::Error::other(error)
    })
}
