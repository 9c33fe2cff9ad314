//! What a policy means, as data: a file for each section's types, with the words that they take.
//!
//! A route, a descriptor's pattern and an error's text are each a small language inside a TOML
//! string. Their files read and write that language too.

pub mod allowance;
pub mod descriptors;
pub mod key;
pub mod limit;
pub mod pattern;
pub mod refusal;
pub mod route;
pub mod router;
pub mod settings;
pub mod source;
pub mod template;
pub mod words;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use self::allowance::LimitValue;
use self::descriptors::Descriptors;
use self::key::KeyRule;
use self::limit::{Kind, Limit};
use self::route::Segment;
use self::router::Router;
use self::settings::{Gateway, Journal, Notify, Responses};
use self::source::Source;
use self::template::Template;
use self::words::Choices;
use super::problem::Problems;

/// The longest that a reservation may be held for at a time.
pub const MAX_TTL_MS: u64 = words::DAY_MS;
/// The longest that a request may queue for.
pub const MAX_WAIT_MS: u64 = words::MINUTE_MS;
/// The longest `type` of an account.
pub const MAX_ACCOUNT_TYPE_BYTES: usize = 64;
/// The most that a policy declares.
pub const MAX_AMOUNTS: usize = 64;
pub const CONFIRMS_ON_EXPIRY: &Choices<bool> = &[("release", false), ("confirm", true)];
const DEFAULT_MAX_RECORDS: u64 = 20_000_000;
const DEFAULT_MAX_BYTES: u64 = 4 << 30;

#[derive(Debug)]
pub struct Policy {
    pub text: Source,
    /// Operations and plans refer to a limit by its position here.
    pub limits: Vec<Limit>,
    /// The positions of the quotas with `rollover`.
    pub rolling: Vec<usize>,
    /// Of the limits whose own value goes by seats or by a key.
    pub seated: Vec<usize>,
    pub operations: HashMap<Arc<str>, Operation>,
    pub plans: BTreeMap<String, BTreeMap<usize, LimitValue>>,
    /// What a request can bring beside its cost, each with its default.
    pub amounts: BTreeMap<Arc<str>, Option<u64>>,
    /// The text has `[amounts]` or a `from_request`, which format 1 cannot read even where they say nothing.
    pub names_metering: bool,
    /// `None` if the text has no such table.
    pub stated_journal: Option<Journal>,
    /// The cap on live records in the ledger.
    pub max_records: u64,
    pub stated_max_bytes: Option<u64>,
    pub responses: Responses,
    pub gateway: Gateway,
    pub notify: Option<Notify>,
    pub warnings: Problems,
    pub(super) limit_indexes: HashMap<Arc<str>, usize>,
    pub(super) keys: BTreeMap<String, KeyRule>,
    pub(super) errors: HashMap<String, Template>,
    pub(super) router: Router,
    pub(super) descriptors: Descriptors,
}

/// The policy of an empty text.
impl Default for Policy {
    fn default() -> Policy {
        Policy {
            text: Source::default(),
            limits: Vec::new(),
            rolling: Vec::new(),
            seated: Vec::new(),
            operations: HashMap::new(),
            plans: BTreeMap::new(),
            amounts: BTreeMap::new(),
            names_metering: false,
            stated_journal: None,
            max_records: DEFAULT_MAX_RECORDS,
            stated_max_bytes: None,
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
    /// The cap on the memory of the ledger's records.
    pub fn max_bytes(&self) -> u64 {
        self.stated_max_bytes.unwrap_or(DEFAULT_MAX_BYTES)
    }

    pub fn journal(&self) -> Journal {
        self.stated_journal.unwrap_or_default()
    }

    /// Such a text loads, but is far more likely a save or an upload that went wrong.
    pub fn is_empty(&self) -> bool {
        self.limits.is_empty() && self.operations.is_empty()
    }

    /// A limit's position in [`Policy::limits`], which holds for this policy alone.
    pub fn limit_index(&self, name: &str) -> Option<usize> {
        self.limit_indexes.get(name).copied()
    }

    /// The limits at these positions, such as an operation's.
    pub fn limits_at(&self, indexes: &[usize]) -> impl Iterator<Item = &Limit> {
        indexes.iter().map(|index| &self.limits[*index])
    }

    /// The keys that a request must have for these limits.
    pub(super) fn required_keys(&self, indexes: &[usize]) -> BTreeSet<&String> {
        let required = self.limits_at(indexes).filter(|limit| !limit.optional);
        required.flat_map(|limit| &limit.per).collect()
    }

    /// Whether the limit `name` has the same kind of counters, under the same keys, in `new`.
    pub fn keeps_counters(&self, name: &str, new: &Policy) -> bool {
        let Some(before) = self.limit_index(name).map(|index| &self.limits[index]) else {
            return true;
        };
        let Some(after) = new.limit_index(name).map(|index| &new.limits[index]) else {
            return false;
        };
        let counts_alike = match (&before.kind, &after.kind) {
            (Kind::Rate(before), Kind::Rate(after)) => {
                before.algorithm.name() == after.algorithm.name() && before.shared == after.shared
            }
            (before, after) => before.name() == after.name(),
        };
        let spelling = |rule: &KeyRule| (rule.secret, rule.key_type);
        let is_spelled_alike = |key: &String| spelling(self.key(key)) == spelling(new.key(key));
        counts_alike && before.per == after.per && before.per.iter().all(is_spelled_alike)
    }

    /// The rule of any key, whether `[keys]` lists it or not.
    pub fn key(&self, name: &str) -> &KeyRule {
        self.keys.get(name).unwrap_or(&key::PLAIN_KEY)
    }

    /// Every key that the text names. A request may bring others.
    pub fn named_keys(&self) -> BTreeSet<&str> {
        let mut names = BTreeSet::from_iter(self.keys.keys());
        names.extend(self.limits.iter().flat_map(|it| &it.per));
        for operation in self.operations.values() {
            names.extend(operation.idempotency_per.iter().flatten());
        }
        for target in &self.descriptors.targets {
            names.extend(&target.descriptor.key_names);
        }
        for segment in self.router.targets.iter().flat_map(|it| &it.route.segments) {
            if let Segment::Parameter(name) | Segment::Rest(name) = segment {
                names.insert(name);
            }
        }
        names.into_iter().map(String::as_str).collect()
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
    pub(super) replaces: Vec<Arc<str>>,
}
