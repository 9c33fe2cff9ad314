//! Plain values, which know nothing of commands, counters or the ledger's state.

pub mod access;
pub mod account;
pub mod calendar;
pub mod charge;
pub mod codec;
pub mod format;
pub mod grant;
pub mod id;
pub mod key;
pub mod rules;
pub mod spend;
pub mod tenant;
pub mod terms;
pub mod time;
pub mod usage;
pub mod wallet;
pub mod work;
pub mod zones;
