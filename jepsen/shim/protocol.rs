//! What the suite and the shim inside a node agree on.

/// Names the node's folder, which holds the three entries below.
pub const HOME_VARIABLE: &str = "JEPSEN_HOME";
/// Only files in here are subject to faults.
pub const DATA: &str = "data";
/// A file of native 64-bit words that both sides change while the node runs.
pub const CONTROL: &str = "control";
/// One journal for each data file with unsynced writes. A record is three native words (the file's
/// length before the write, the offset, a count) and then that many overwritten bytes.
pub const JOURNALS: &str = "journals";

/// Holds the address of every host name that ends in [`DOMAIN`].
pub const ADDRESS_VARIABLE: &str = "JEPSEN_ADDRESS";
pub const DOMAIN: &str = ".jepsen.test";

/// The words of the control file.
#[derive(Clone, Copy)]
pub enum Word {
    /// Added to the wall clock.
    ClockOffsetMs,
    ClockReads,
    /// While it is not 0, no sync returns.
    Stalled,
    /// While it is not 0, every write fails.
    Full,
    /// Calls that were stalled or failed.
    DiskHits,
    /// Counts down with each write or sync in a new checkpoint. The step to 0 kills the node.
    Fuse,
}

pub const CONTROL_BYTES: usize = 8 * (Word::Fuse as usize + 1);

/// Follows a file through renames, and tells it from a later one with the same inode.
pub fn journal_name(file: &std::fs::Metadata) -> String {
    let born = file.created().ok();
    let age = born.and_then(|born| born.duration_since(std::time::UNIX_EPOCH).ok());
    let inode = std::os::unix::fs::MetadataExt::ino(file);
    format!("{inode}-{}", age.unwrap_or_default().as_nanos())
}
