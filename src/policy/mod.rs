//! The policy: TOML text in, validated limits, operations, plans and response shapes out.
//!
//! The text is what the cluster stores, so a text that loaded once must load, with the same
//! meaning, in every later build. Nothing here does I/O.

mod address;
mod allowance;
mod changes;
mod describe;
mod descriptors;
mod envoy;
mod fields;
mod gateway;
mod header_room;
mod key;
mod limit;
mod names;
mod notify;
mod parse;
mod path;
mod pattern;
mod problem;
mod read_limit;
mod read_operation;
mod readings;
mod refusal;
mod responses;
mod route;
mod router;
mod spelling;
mod suggest;
mod syntax;
mod template;
#[cfg(test)]
mod tests;
mod value;
mod warnings;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub use describe::{Described, Match};
pub use envoy::{ImportError, Imported, MAX_YAML_BYTES, YamlFile, import_envoy};
pub use gateway::Gateway;
pub use header_room::MAX_SUBJECT_BYTES;
pub use key::{KeyRule, shortened};
pub use limit::{
    Algorithm, Allowance, Counts, Kind, Limit, Lockout, MAX_COUNT, Period, Quota, Rate,
};
pub use notify::Notify;
pub use problem::Problems;
pub use readings::{Reading, Routed};
pub use refusal::Facts;
pub use responses::{RateHeaders, Responses};
pub use suggest::closest;
pub use value::time_zone;

use descriptors::Descriptors;
use router::Router;
use template::Template;

pub const MAX_POLICY_BYTES: usize = 4 << 20;
/// The longest that a reservation may be held for at a time.
pub const MAX_TTL_MS: u64 = value::DAY_MS;
/// The longest that a request may queue for.
pub const MAX_WAIT_MS: u64 = value::MINUTE_MS;
/// The most keys in one request.
pub const MAX_KEYS: usize = 32;
/// The longest value of a key.
pub const MAX_KEY_BYTES: usize = 1024;
/// The longest value of a `secret` key, of which only a hash is kept.
pub const MAX_SECRET_BYTES: usize = 16 << 10;
/// The longest `type` of an account.
pub const MAX_ACCOUNT_TYPE_BYTES: usize = 64;
const DEFAULT_MAX_RECORDS: u64 = 20_000_000;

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
    pub responses: Responses,
    pub gateway: Gateway,
    pub notify: Option<Notify>,
    pub warnings: Problems,
    limit_indexes: HashMap<Arc<str>, usize>,
    keys: BTreeMap<String, KeyRule>,
    errors: HashMap<String, Template>,
    router: Router,
    descriptors: Descriptors,
}

/// The policy of an empty text.
impl Default for Policy {
    fn default() -> Policy {
        Policy {
            text: String::new(),
            limits: Vec::new(),
            operations: HashMap::new(),
            plans: BTreeMap::new(),
            max_records: DEFAULT_MAX_RECORDS,
            responses: Responses::default(),
            gateway: Gateway::default(),
            notify: None,
            warnings: Problems::default(),
            limit_indexes: HashMap::new(),
            keys: BTreeMap::new(),
            errors: HashMap::new(),
            router: Router::default(),
            descriptors: Descriptors::default(),
        }
    }
}

impl Policy {
    /// Such a text loads, but is far more likely a save or an upload that went wrong.
    pub fn is_empty(&self) -> bool {
        self.limits.is_empty() && self.operations.is_empty()
    }

    /// A limit's position in [`Policy::limits`], which holds for this policy alone.
    pub fn limit_index(&self, name: &str) -> Option<usize> {
        self.limit_indexes.get(name).copied()
    }

    /// The rule of any key, whether `[keys]` lists it or not.
    pub fn key(&self, name: &str) -> &KeyRule {
        self.keys.get(name).unwrap_or(&key::PLAIN_KEY)
    }

    /// The keys that `[keys]` lists, in the order of their names.
    pub fn key_rules(&self) -> impl Iterator<Item = (&str, &KeyRule)> {
        self.keys.iter().map(|(name, rule)| (name.as_str(), rule))
    }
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
    /// Sorted. `None` stands for the request's keys other than its addresses.
    pub idempotency_per: Option<Vec<String>>,
    pub idempotency_group: Option<Arc<str>>,
    /// Whether a gateway's request reserves, for the upstream to settle.
    pub gateway_reserves: bool,
    /// The operations that do not apply to a request of Envoy's that also picks this one. Sorted.
    replaces: Vec<Arc<str>>,
}
