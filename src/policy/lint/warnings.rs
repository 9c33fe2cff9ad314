//! What loads, but is probably not what the writer meant.
//!
//! These are looked for only in a policy with no errors, where nothing is missing by accident.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use crate::policy::parse::Declarations;
use crate::policy::parse::fields::Entry;
use crate::policy::parse::limit::KINDS;
use crate::policy::problem::{Fault, Report, closest, quote};
use crate::policy::{ACCOUNT_KEY, Allowance, Counts, Kind, Limit, Operation, Policy};

pub fn find_warnings(policy: &Policy, declarations: &Declarations) -> Report {
    let mut report = Report::new();
    check_limits(&mut report, policy, &declarations.limits);
    check_amounts(&mut report, policy, &declarations.amounts);
    check_operations(&mut report, policy, &declarations.operations);
    check_groups(&mut report, policy, &declarations.operations);
    check_keys(&mut report, policy, &declarations.keys);
    check_key_spelling(&mut report, policy, declarations);
    check_errors(&mut report, policy, &declarations.errors);
    check_descriptors(&mut report, policy);
    check_replaces(&mut report, policy, &declarations.operations);
    if declarations.has_gateway {
        check_lockouts(&mut report, policy, &declarations.operations);
    }
    check_routes(&mut report, policy);
    report
}

fn warn(report: &mut Report, noun: &str, entry: &Entry, cause: &str, fix: &str) {
    let fault = Fault::new(format!("{noun} {} {cause}", quote(entry.name))).fix(fix);
    report.add(entry.name_span.clone(), fault);
}

fn check_limits(report: &mut Report, policy: &Policy, limits: &[Entry]) {
    let operations = policy.operations.values();
    let used: HashSet<&usize> = operations.flat_map(|it| &it.limits).collect();
    for (index, entry) in limits.iter().enumerate() {
        if !used.contains(&index) {
            let fix = "add it to an operation's `limits`, or remove it";
            warn(report, "limit", entry, "is unused", fix);
        }
    }
}

fn check_amounts(report: &mut Report, policy: &Policy, amounts: &[Entry]) {
    let counted: HashSet<&str> = policy
        .limits
        .iter()
        .filter_map(|it| it.amount.as_deref())
        .collect();
    for entry in amounts.iter().filter(|it| !counted.contains(it.name)) {
        let fix = "name it in a limit's `counts`; until then it is only written in the journal";
        warn(report, "amount", entry, "is counted by no limit", fix);
    }
}

fn check_operations(report: &mut Report, policy: &Policy, operations: &[Entry]) {
    let in_plans: HashSet<&usize> = policy.plans.values().flat_map(BTreeMap::keys).collect();
    for entry in operations {
        let Operation { limits, cost, .. } = &policy.operations[entry.name];
        if entry.node.get_ref().get("limits").is_none() {
            let fix = "list them in `limits`, or write `limits = []` to admit every request";
            warn(report, "operation", entry, "has no limits", fix);
        }
        for index in limits.iter().filter(|index| !in_plans.contains(index)) {
            let limit = &policy.limits[*index];
            // A limit of 0 is a way to turn an operation off.
            if let Some(most) = most_units(limit).filter(|most| (1..*cost).contains(most)) {
                let name = quote(&limit.name);
                let cause =
                    format!("costs {cost}, and limit {name} never admits more than {most} at once");
                let fix = "lower the cost, or raise the limit";
                warn(report, "operation", entry, &cause, fix);
            }
        }
    }
}

/// The highest cost that could ever fit, for a limit that counts units.
fn most_units(limit: &Limit) -> Option<u64> {
    let is_by_cost =
        limit.amount.is_none() && !limit.from_request && limit.allowance.by_key().is_none();
    match (
        limit.counts(),
        limit.allowance.default().filter(|_| is_by_cost)?,
    ) {
        (Counts::Requests, _) | (_, Allowance::Unlimited) => None,
        (Counts::Units, Allowance::Exactly(count)) => limit.burst().or(Some(count)),
        (Counts::Units, Allowance::PerSeat { max, .. }) => limit.burst().or(max),
    }
}

fn check_routes(report: &mut Report, policy: &Policy) {
    let router = &policy.router;
    for target in router.targets.iter().filter(|it| router.hides(&it.route)) {
        let route = quote(&target.route.to_string());
        let message = format!("the route {route} is unreachable: more specific ones cover it");
        report.add(target.span.clone(), Fault::new(message).fix("remove it"));
    }
}

fn check_lockouts(report: &mut Report, policy: &Policy, operations: &[Entry]) {
    let targets = policy.router.targets.iter();
    let routed: HashSet<&str> = targets.map(|target| &*target.operation).collect();
    for entry in operations.iter().filter(|it| routed.contains(it.name)) {
        let operation = &policy.operations[entry.name];
        let is_lockout = |limit: &&Limit| matches!(limit.kind, Kind::Lockout(_)) && !limit.shadow;
        if let Some(lockout) = policy.limits_at(&operation.limits).find(is_lockout)
            && !operation.gateway_reserves
        {
            let cause = format!(
                "has the lockout {}, which needs a reservation, and a gateway only checks it",
                quote(&lockout.name)
            );
            let fix = "add it to `reserve` under `[gateway]`";
            warn(report, "operation", entry, &cause, fix);
        }
    }
}

fn check_descriptors(report: &mut Report, policy: &Policy) {
    let mut needed: HashMap<&str, BTreeSet<&String>> = HashMap::new();
    for target in &policy.descriptors.targets {
        if let Some(pattern) = policy.descriptors.hidden_entry(&target.descriptor) {
            let entry = quote(&pattern.to_string());
            let message = format!("the entry {entry} never matches: a wildcard takes it first");
            let fix = "write the narrower wildcard first, or remove one";
            report.add(target.span.clone(), Fault::new(message).fix(fix));
        }
        let required = || policy.required_keys(&policy.operations[&target.operation].limits);
        let keys = needed.entry(&target.operation).or_insert_with(required);
        let is_missing = |key: &&&String| policy.depth_of(key, &target.descriptor).is_none();
        if let Some(key) = keys.iter().find(is_missing) {
            let message = format!(
                "this descriptor has no entry for the key {}, which operation {} counts by",
                quote(key),
                quote(&target.operation)
            );
            let fix = "add the entry, or make the limit `optional`";
            report.add(target.span.clone(), Fault::new(message).fix(fix));
        }
    }
}

fn check_replaces(report: &mut Report, policy: &Policy, operations: &[Entry]) {
    for entry in operations {
        let Operation { name, replaces, .. } = &policy.operations[entry.name];
        let is_mutual = |other: &&Arc<str>| {
            name < *other
                && policy.operations[*other]
                    .replaces
                    .binary_search(name)
                    .is_ok()
        };
        if let Some(other) = replaces.iter().find(is_mutual) {
            let cause = format!(
                "and {} replace each other, so neither limits a request that picks both",
                quote(other)
            );
            warn(report, "operation", entry, &cause, "keep one `replaces`");
        }
    }
}

fn check_groups(report: &mut Report, policy: &Policy, operations: &[Entry]) {
    let mut groups: BTreeMap<&str, Vec<(&Entry, &Operation)>> = BTreeMap::new();
    for entry in operations {
        let operation = &policy.operations[entry.name];
        if let Some(group) = &operation.idempotency_group {
            groups.entry(group).or_default().push((entry, operation));
        }
    }
    for (group, members) in groups {
        let (first_entry, first) = members[0];
        if members.len() == 1 {
            let cause = format!("is alone in the idempotency group {}", quote(group));
            let fix = "give the same `idempotency_group` to the operations that it should replay";
            warn(report, "operation", first_entry, &cause, fix);
        }
        for (entry, operation) in members {
            if operation.idempotency_per != first.idempotency_per {
                let other = quote(&first.name);
                let cause = format!("may not replay {other}, which is in its group");
                let fix = "give both the same `idempotency_per`";
                warn(report, "operation", entry, &cause, fix);
            }
        }
    }
}

fn check_keys(report: &mut Report, policy: &Policy, keys: &[Entry]) {
    let counted = policy.limits.iter().flat_map(|limit| &limit.per);
    let replayed = policy
        .operations
        .values()
        .flat_map(|it| it.idempotency_per.iter().flatten());
    let used: HashSet<&str> = counted.chain(replayed).map(String::as_str).collect();
    for entry in keys {
        if entry.name != ACCOUNT_KEY && !used.contains(entry.name) {
            let fix = "add it to a limit's `per`, or remove it";
            warn(report, "key", entry, "is unused", fix);
        }
        let rule = policy.key(entry.name);
        if !rule.secret && entry.name != ACCOUNT_KEY && rule.holds_credentials() {
            let cause = match rule.is_sealed {
                true => {
                    "holds a credential, which would be stored as it is, on disk and in backups"
                }
                false => "holds a credential, which would be stored and listed as it is",
            };
            warn(report, "key", entry, cause, "set `secret = true`");
        }
    }
}

/// Keys need no declaring, so a misspelled one loads, and silently loses its rule or its account.
fn check_key_spelling(report: &mut Report, policy: &Policy, declarations: &Declarations) {
    let declared = declarations
        .keys
        .iter()
        .map(|entry| entry.name)
        .chain([ACCOUNT_KEY]);
    let mut seen: HashSet<&str> = declared.clone().collect();
    for (limit, entry) in policy.limits.iter().zip(&declarations.limits) {
        for key in limit
            .per
            .iter()
            .filter(|key| key.len() > 3 && seen.insert(key))
        {
            let is_slip = |meant: &&str| strsim::osa_distance(&key.to_lowercase(), meant) <= 1;
            if let Some(meant) = report.closest(key, declared.clone()).filter(is_slip) {
                let cause = format!("counts by {}, which is not {}", quote(key), quote(meant));
                let fix = "correct it, or declare it under `[keys]` if it is another key";
                warn(report, "limit", entry, &cause, fix);
            }
        }
    }
}

fn check_errors(report: &mut Report, policy: &Policy, errors: &[Entry]) {
    let kinds = || KINDS.iter().map(|(kind, _)| *kind);
    // One named after a kind is a standing default, even while no limit is of that kind.
    let used: HashSet<&str> = policy
        .limits
        .iter()
        .map(Limit::error_name)
        .chain(kinds())
        .collect();
    for entry in errors.iter().filter(|entry| !used.contains(entry.name)) {
        let fix = match closest(entry.name, kinds()) {
            Some(kind) => format!("name it in a limit's `error`, or call it `{kind}`"),
            None => "name it in a limit's `error`, or remove it".to_owned(),
        };
        warn(report, "error", entry, "is unused", &fix);
    }
}
