//! How nodes talk. It knows what the messages are, and nothing of what they mean.
//!
//! A new [`message`] is a variant at the end of `Rpc`, a [`Peer::call`] where it is sent, and an arm
//! in `consensus::server`.

mod connection;
pub mod message;
mod peer;
mod peers;

pub use self::connection::{Connection, Credentials, mismatch};
pub use self::peer::{Local, Peer, allowance};
pub use self::peers::Peers;
