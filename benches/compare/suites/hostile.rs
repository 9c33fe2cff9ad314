//! The policy and the requests with which one account tries to harm the rest.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::load::{KEY, Keys, Load, Protocol, get, post};
use crate::systems::quorate::{Cluster, POLICY};

/// An operation has this many limits of its kind, so that one check makes as many counters.
const LIMITS: usize = 8;
const KINDS: [(&str, &str); 6] = [
    ("quotas", "kind = 'quota', period = 'month'"),
    ("windows", "kind = 'rate', window = '1h'"),
    (
        "logs",
        "kind = 'rate', window = '1h', algorithm = 'sliding'",
    ),
    (
        "buckets",
        "kind = 'rate', window = '3650d', algorithm = 'token_bucket'",
    ),
    ("slots", "kind = 'concurrency'"),
    ("lockouts", "kind = 'lockout', lock = '1h'"),
];

static RESULT: LazyLock<String> = LazyLock::new(|| json!({"result": "x".repeat(4000)}).to_string());

/// Each kind's operation counts by `account` and `device`.
pub fn policy(max_bytes: &str) -> String {
    let (mut limits, mut operations) = (String::new(), String::new());
    for (name, fields) in KINDS {
        let names = Vec::from_iter((0..LIMITS).map(|number| format!("{name}{number}")));
        // A bucket's counter lasts until it is full again.
        let limit = if name == "buckets" { 1000 } else { 200_000 };
        for name in &names {
            limits +=
                &format!("{name} = {{ {fields}, limit = {limit}, per = ['account', 'device'] }}\n");
        }
        operations += &format!("[operations.{name}]\nlimits = {names:?}\nttl = '24h'\n");
    }
    let slot = "[operations.slot]\nlimits = ['slots0']\nttl = '24h'\n";
    limits += "paced = { kind = 'rate', window = '1s', limit = 100, per = ['account'] }\n";
    limits += "trail = { kind = 'rate', window = '1h', algorithm = 'sliding', counts = 'units', limit = 1_000_000_000, per = ['account'] }\n";
    operations +=
        "[operations.paced]\nlimits = ['paced']\n[operations.trail]\nlimits = ['trail']\n";
    format!("{POLICY}{limits}{operations}{slot}[state]\nmax_bytes = '{max_bytes}'\n")
}

/// One kind of request of the account `hog`.
#[derive(Clone)]
pub struct Abuse {
    request: String,
    confirm: Option<&'static str>,
    is_batched: bool,
}

impl Abuse {
    pub fn raw(request: String) -> Abuse {
        Abuse {
            request,
            confirm: None,
            is_batched: false,
        }
    }

    pub fn usage() -> Abuse {
        Abuse::raw(get("/v1/usage/quota?account=hog", ""))
    }

    /// With more than one call, it is a batch. [`KEY`] in `fields` or `device` is new each time.
    pub fn of(calls: usize, verb: &str, operation: &str, device: &str, mut fields: Value) -> Abuse {
        fields["operation"] = operation.into();
        fields["keys"] = json!({"account": "hog", "device": device});
        let path = format!("/v1/{verb}");
        let batch = json!({"calls": vec![json!({"path": path, "body": fields}); calls]});
        Abuse {
            is_batched: calls > 1,
            ..Abuse::raw(match calls {
                1 => post(&path, &fields.to_string()),
                _ => post("/v1/batch", &batch.to_string()),
            })
        }
    }

    /// Reserves under new idempotency keys, each confirmed with a result of 4 kB.
    pub fn results() -> Abuse {
        Abuse {
            confirm: Some(&RESULT),
            ..Abuse::of(1, "reserve", "quota", "", json!({"idempotency_key": KEY}))
        }
    }

    /// [`KEY`] takes so many values.
    pub fn load(&self, cluster: &Cluster, node: usize, keys: u64) -> Load {
        let (protocol, address) = (Protocol::Flood(self.confirm), cluster.addresses[node]);
        let mut load = Load::new(protocol, &[address], [&*self.request], Keys::fresh(keys));
        if self.is_batched && self.request.contains(KEY) {
            load.requests = (*load.requests).clone().batched().into();
        }
        load
    }
}

/// More than a flood gets through.
pub const ENDLESS: u64 = 1_000_000_007;

pub fn long_key() -> String {
    format!("{KEY}{}", "x".repeat(975))
}
