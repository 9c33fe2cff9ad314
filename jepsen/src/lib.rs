//! Tries to break Quorate's guarantees from outside, after the method of Jepsen.
//!
//! A [`run`] starts a [`cluster`] of real processes, puts [`load`] on it over HTTP while the
//! [`nemesis`] injects faults, and writes all that it saw to a [`history`]. The [`check`] reads
//! nothing but that history. No code is shared with the product.

pub mod check;
pub mod client;
pub mod cluster;
pub mod fault;
pub mod history;
pub mod load;
pub mod membership;
pub mod nemesis;
pub mod planted;
pub mod report;
pub mod run;
pub mod soak;
pub mod watch;
pub mod workload;
