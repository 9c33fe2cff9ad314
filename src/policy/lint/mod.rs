//! What the writer of a policy is told about it as a whole, once it has been read without an error.
//!
//! A stored policy is compiled with none of this, so a stricter check cannot stop a node.

mod changes;
pub mod header_room;
pub mod warnings;
