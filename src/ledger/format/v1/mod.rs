//! Format 1, that of version 0.1. Nothing here may change: the order of fields and variants is the
//! encoding, and `tests/format.rs` pins it.
//!
//! Format 1 has no zone rules in its log. It goes by those of the build, which were 2026f.

mod log;
mod state;

pub use self::log::Proposal;
pub(super) use self::log::{decode_batch, encode_batch};
pub(super) use self::state::{append_item, take_item};
