//! A first request that any given policy admits.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde_json::json;

use crate::cli::output::shell_line;
use crate::policy::{ACCOUNT_KEY, Counts, Kind, Limit, Operation, Policy};
use crate::wire::Keys;

pub struct Example {
    operation: String,
    keys: Keys,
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
            let mut limits = policy.limits_at(&operation.limits);
            let fits = limits.all(|limit| has_room(limit, operation.cost));
            (
                Reverse(fits),
                has(operation, "lockout"),
                Reverse(has(operation, "rate")),
                Reverse(has(operation, "quota")),
                operation.cost,
                &operation.name,
            )
        })?;
        let limits = policy.limits_at(&operation.limits);
        let names: BTreeSet<&String> = limits.flat_map(|limit| &limit.per).collect();
        let key = |name: &String| (name.clone(), sample_value(policy, name).to_owned());
        Some(Example {
            operation: operation.name.to_string(),
            keys: Keys(names.into_iter().map(key).collect()),
            needs_size: has(operation, "size"),
            needs_reserve: has(operation, "lockout"),
        })
    }

    pub fn curl_line(&self, url: &str) -> String {
        let mut body = json!({"operation": self.operation, "keys": self.keys});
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
        words.extend(self.needs_size.then(|| "--size=0".to_owned()));
        words.extend(self.needs_reserve.then(|| "--reserve".to_owned()));
        words
    }
}

/// Whether an unused counter, of an account that was never stored, admits a request.
fn has_room(limit: &Limit, cost: u64) -> bool {
    let needed = match limit.counts() {
        _ if limit.kind == Kind::Size => 0,
        Counts::Requests => 1,
        Counts::Units => cost,
    };
    let room = limit
        .burst()
        .or(limit.allowance.default().and_then(|it| it.for_seats(1)));
    limit.shadow || room.is_none_or(|room| needed <= room)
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
