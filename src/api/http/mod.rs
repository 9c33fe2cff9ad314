//! The JSON API. Each file opens with its routes, and their handlers follow.

pub mod accounts;
pub mod audit;
pub mod bans;
pub mod batch;
pub mod billing;
pub mod check;
pub mod counters;
pub mod grants;
pub mod members;
pub mod node;
pub mod policy;
pub mod reservations;
pub mod sandbox;
pub mod tokens;
