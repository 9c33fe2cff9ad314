//! The world outside the process: clocks, randomness, the peer network and the disk.
//!
//! A node touches these nowhere else, so one place says all that its behaviour can depend on.
//! `clippy.toml` lists the calls that the rest of the server may not make.

pub mod clock;
pub mod disk;
pub mod net;
pub mod random;
