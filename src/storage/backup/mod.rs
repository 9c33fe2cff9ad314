//! Backups: the [`file`], and how a new cluster starts from one.

mod file;
mod restore;

pub use self::file::{Frame, Head, Reader, load, write};
pub use self::restore::Remains;
