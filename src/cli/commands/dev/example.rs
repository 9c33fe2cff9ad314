//! A first request that any given policy admits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::cli::output::shell_line;
use crate::policy::{ACCOUNT_KEY, Counts, Kind, Limit, Operation, Policy};
use crate::wire::Keys;

pub struct Example {
    operation: String,
    keys: Keys,
    amounts: BTreeMap<String, u64>,
    needs_size: bool,
    needs_reserve: bool,
}

impl Example {
    /// Prefers an operation that is admitted, in one step, and shows both a rate and a quota.
    pub fn pick(policy: &Policy) -> Option<Example> {
        let has = |operation: &Operation, kind: &str| {
            let mut limits = policy.limits_at(&operation.limits);
            limits.any(|limit| limit.kind.name() == kind)
        };
        let operation = policy.operations.values().min_by_key(|operation| {
            let keys = sample_keys(policy, operation);
            let mut limits = policy.limits_at(&operation.limits);
            let fits = limits.all(|limit| has_room(limit, &keys, operation.cost));
            (
                Reverse(fits),
                has(operation, "lockout"),
                Reverse(has(operation, "rate")),
                Reverse(has(operation, "quota")),
                operation.cost,
                &operation.name,
            )
        })?;
        let keys = sample_keys(policy, operation);
        // Even one with a default, which may be too large. A quota that only grants fill admits 0.
        let mut amounts = BTreeMap::new();
        for limit in policy.limits_at(&operation.limits) {
            if let Some(name) = &limit.amount {
                let amount = amounts.entry(name.to_string()).or_insert(1);
                *amount = u64::from(has_room(limit, &keys, operation.cost)).min(*amount);
            }
        }
        Some(Example {
            operation: operation.name.to_string(),
            keys,
            amounts,
            needs_size: has(operation, "size"),
            needs_reserve: has(operation, "lockout"),
        })
    }

    pub fn curl_line(&self, url: &str) -> String {
        let mut body = json!({"operation": self.operation, "keys": self.keys});
        if !self.amounts.is_empty() {
            body["amounts"] = json!(self.amounts);
        }
        if self.needs_size {
            body["size"] = 0.into();
        }
        let route = if self.needs_reserve {
            "reserve"
        } else {
            "check"
        };
        let url = format!("{url}/v1/{route}");
        shell_line(["curl", "-i", &url, "-d", &body.to_string()])
    }

    /// The same request, as the arguments of `quorate`.
    pub fn check_words(&self) -> Vec<String> {
        let mut words = vec!["check".to_owned(), self.operation.clone()];
        let keys = self.keys.0.iter();
        words.extend(keys.map(|(name, value)| format!("{name}={value}")));
        let amounts = self.amounts.iter();
        words.extend(amounts.map(|(name, count)| format!("--amount={name}={count}")));
        words.extend(self.needs_size.then(|| "--size=0".to_owned()));
        words.extend(self.needs_reserve.then(|| "--reserve".to_owned()));
        words
    }
}

/// Whether an unused counter, of an account that was never stored, admits a request.
fn has_room(limit: &Limit, keys: &Keys, cost: u64) -> bool {
    let needed = match limit.counts() {
        _ if limit.kind == Kind::Size => 0,
        _ if limit.amount.is_some() => 1,
        Counts::Requests => 1,
        Counts::Units => cost,
    };
    let value_of = |name: &str| keys.0.iter().find(|it| it.0 == name).map(|it| &*it.1);
    let allowance = limit.allowance.pick(value_of);
    let room = limit.burst().or(allowance.and_then(|it| it.for_seats(1)));
    limit.shadow || room.is_none_or(|room| needed <= room)
}

/// Where a limit has values by key and no room for the sample, it takes a value that has room.
fn sample_keys(policy: &Policy, operation: &Operation) -> Keys {
    let limits = || policy.limits_at(&operation.limits);
    let names: BTreeSet<&String> = limits().flat_map(|limit| &limit.per).collect();
    let key = |name: &String| (name.clone(), sample_value(policy, name).to_owned());
    let mut keys = Keys(names.into_iter().map(key).collect());
    let refusals = |keys: &Keys| {
        limits()
            .filter(|it| !has_room(it, keys, operation.cost))
            .count()
    };
    for table in limits().filter_map(|limit| limit.allowance.by_key()) {
        for value in table.values.keys() {
            let mut other = keys.clone();
            for pair in other.0.iter_mut().filter(|pair| pair.0 == table.by) {
                pair.1.clone_from(value);
            }
            if refusals(&other) < refusals(&keys) {
                keys = other;
            }
        }
    }
    keys
}

fn sample_value(policy: &Policy, key: &str) -> &'static str {
    let wanted = match key {
        ACCOUNT_KEY => "acme",
        _ if key.contains("email") => "demo@example.com",
        _ => "demo",
    };
    // Only an address can fail to be any of those.
    match policy.key(key).canonical(wanted) {
        Ok(_) => wanted,
        Err(_) => "192.0.2.1",
    }
}
