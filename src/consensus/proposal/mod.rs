//! From a caller's command to the leader.
//!
//! A command waits in this node's [`queue`], unless [`shedding`] turns it away. The [`proposer`]
//! numbers it into a proposal, which is sent [`forward`] to the leader's [`inbox`].

mod forward;
mod inbox;
mod proposer;
mod queue;
mod shedding;

pub use self::forward::{Forwarder, Submissions};
pub use self::inbox::Inbox;
pub use self::shedding::{Asker, LIGHT_BYTES, Strain};
