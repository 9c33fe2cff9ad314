//! Tries to break Quorate's guarantees from outside, after the method of Jepsen.
//!
//! A [`run`] starts a [`cluster`] of real processes, puts [`load`] on it over HTTP while the
//! [`nemesis`] injects faults, and writes all that it saw to a [`history`]. The [`check`] reads
//! nothing but that history. None of those shares any code with the product.
//!
//! A [`simulation`] does the same to the product's own nodes inside this process, in a world that one
//! seed controls. The [`testbed`] is what the two have in common.

pub mod books;
pub mod check;
pub mod client;
pub mod cluster;
pub mod fault;
pub mod history;
pub mod load;
pub mod membership;
pub mod nemesis;
pub mod operator;
pub mod planted;
pub mod receiver;
pub mod report;
pub mod run;
pub mod simulation;
pub mod soak;
pub mod testbed;
pub mod watch;
pub mod workload;
