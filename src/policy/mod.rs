//! The policy: TOML text in, validated limits, operations, plans and response shapes out.
//!
//! The text is what the cluster stores, so a text that loaded once must load, with the same
//! meaning, in every later build. Nothing here does I/O.

mod limit;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub use limit::{
    Algorithm, Allowance, Counts, Kind, Limit, Lockout, MAX_COUNT, Period, Quota, Rate,
};

/// The key whose value picks the account.
pub const ACCOUNT_KEY: &str = "account";

#[derive(Debug)]
pub struct Policy {
    pub text: String,
    /// Operations and plans refer to a limit by its position here.
    pub limits: Vec<Limit>,
    pub operations: HashMap<Arc<str>, Operation>,
    pub plans: BTreeMap<String, BTreeMap<usize, Allowance>>,
    /// The cap on live records in the ledger.
    pub max_records: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Operation {
    pub name: Arc<str>,
    /// Positions in [`Policy::limits`], in the order of deciding: size, lockout, rate,
    /// concurrency, quota, and as written within a kind.
    pub limits: Vec<usize>,
    pub cost: u64,
    pub ttl_ms: u64,
    pub confirm_on_expiry: bool,
    pub wait_ms: u64,
    /// `None` stands for all of the request's keys.
    pub idempotency_per: Option<Vec<String>>,
    pub idempotency_group: Option<Arc<str>>,
}
