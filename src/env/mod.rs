//! The world outside the process: clocks, randomness, the network, the disk and threads.
//!
//! A node touches these nowhere else, so one place says all that its behaviour can depend on.
//! `clippy.toml` lists the calls that the rest of the server may not make. Each goes to the real
//! machine, unless the simulator has put its own [`world`] on this thread.

pub mod clock;
pub mod courtesy;
pub mod disk;
pub mod landmark;
pub mod net;
pub mod random;
pub mod threads;
pub mod web;
pub mod world;
