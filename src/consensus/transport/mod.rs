//! How nodes talk. It knows what the messages are, and nothing of what they mean.

mod connection;
pub mod message;
mod peer;
mod peers;

pub use self::connection::{Connection, Credentials, mismatch};
pub use self::peer::{Local, Peer, allowance};
pub use self::peers::Peers;
