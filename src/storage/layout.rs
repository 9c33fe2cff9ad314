//! The names in a data directory, which are part of the format, and how one file replaces another.

use std::io;
use std::path::Path;

use crate::env::disk::{DATABASE_FILES, disk};

pub const IDENTITY: &str = "identity";
/// The identity of a directory whose creation has not finished.
pub const CREATING: &str = "identity.creating";
pub const NEXT_IDENTITY: &str = "identity.replacing";
/// The durable mark.
pub const MARK: &str = "floor";
pub const FIRST_SEGMENT: &str = "log";
pub const SEGMENT_PREFIX: &str = "log-";
/// Says which segments hold the log. With none, the first is the only one.
pub const SEGMENTS: &str = "volumes";
pub const NEXT_SEGMENTS: &str = "volumes.replacing";
pub const CHECKPOINT_PREFIX: &str = "checkpoint-";
/// The folder of the journal's segments.
pub const JOURNAL: &str = "journal";
/// The backup that the next start makes a checkpoint of.
pub const RESTORED: &str = "restored";
/// The same while it is written.
pub const RESTORING: &str = ".restoring";
/// The same, whole, while the node's old files are moved out of the way.
pub const RECOVERING: &str = "recovering";

/// Whether `name` in `root` is one of a node's files or folders.
pub fn is_own(root: &Path, name: &str) -> bool {
    [IDENTITY, MARK, SEGMENTS, NEXT_SEGMENTS].contains(&name)
        || name.starts_with(CHECKPOINT_PREFIX)
        || is_segment(root, name)
}

/// Strict, since an operator may well keep a folder of their own under such a name.
pub fn is_segment(root: &Path, name: &str) -> bool {
    let holds = |file| disk().is_file(&root.join(name).join(file));
    match name.strip_prefix(SEGMENT_PREFIX) {
        Some(id) => id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => name == FIRST_SEGMENT && DATABASE_FILES.into_iter().any(holds),
    }
}

/// Replaces the file `name` in `root` durably and in one step, by way of the file `draft`.
pub fn replace(root: &Path, draft: &str, name: &str, bytes: &[u8]) -> io::Result<()> {
    write(&root.join(draft), bytes)?;
    rename(root, draft, name)
}

pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let file = disk().create(path, 0o666)?;
    file.write_at(bytes, 0)?;
    file.sync_all()
}

pub fn rename(root: &Path, from: &str, to: &str) -> io::Result<()> {
    disk().rename(&root.join(from), &root.join(to))?;
    disk().sync(root)
}
