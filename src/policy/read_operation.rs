//! Reads one `[operations.NAME]`, and adds its routes and descriptors to their trees.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::descriptors::{Descriptor, Target};
use super::fields::{Entry, Fields};
use super::names::Names;
use super::problem::{Fault, Report, quote};
use super::read_limit::read_key_names;
use super::route::Route;
use super::value::{self, Choices, MINUTE_MS, choice};
use super::{Kind, MAX_KEYS, MAX_TTL_MS, MAX_WAIT_MS, Operation, Policy};

/// One decision is one command, which names each of its limits.
const MAX_OPERATION_LIMITS: usize = 256;

const FIELDS: [&str; 10] = [
    "limits",
    "cost",
    "routes",
    "ttl",
    "on_expiry",
    "wait",
    "idempotency_per",
    "idempotency_group",
    "descriptors",
    "replaces",
];
pub(super) const CONFIRMS_ON_EXPIRY: &Choices<bool> = &[("release", false), ("confirm", true)];

pub(super) fn read_operation(
    report: &mut Report,
    entry: &Entry,
    limit_names: &Names,
    operation_names: &Names,
    policy: &mut Policy,
) -> Option<Operation> {
    let mut fields = Fields::open(report, "operation", entry, &FIELDS)?;
    let name: Arc<str> = entry.name.into();

    let limits = read_limits(&mut fields, limit_names, policy);
    let result = check_size(&limits, policy).map_err(|fault| fault.about(entry.name));
    fields.report.check(entry.name_span.clone(), result);

    let confirm_on_expiry = fields.read_or("on_expiry", false, |value| {
        choice(value, CONFIRMS_ON_EXPIRY)
    });
    let mut applied = limits.iter().map(|index| &policy.limits[*index]);
    if let Some(lockout) = applied.find(|limit| matches!(limit.kind, Kind::Lockout(_))) {
        refuse_beside_lockout(&mut fields, &lockout.name, confirm_on_expiry);
    }

    for (route, span) in fields.list("routes", |value| Route::parse(value::text(value)?)) {
        let result = policy.router.insert(route, name.clone(), span.clone());
        fields.report.check(span, result);
    }

    for (descriptor, span) in fields.list("descriptors", Descriptor::read) {
        let result = policy.descriptors.insert(Target {
            descriptor,
            operation: name.clone(),
            span: span.clone(),
        });
        fields.report.check(span, result);
    }

    let idempotency_per = fields.entry("idempotency_per").map(|_| {
        // Sorted, so that the operations of a group agree however each lists its keys.
        let mut names = read_key_names(&mut fields, "idempotency_per");
        names.sort_unstable();
        names
    });
    Some(Operation {
        name,
        limits,
        cost: fields.read_or("cost", 1, value::count),
        ttl_ms: fields.read_or("ttl", MINUTE_MS, |value| {
            value::positive_duration_ms(value, MAX_TTL_MS)
        }),
        confirm_on_expiry,
        wait_ms: fields.read_or("wait", 0, |value| value::duration_ms(value, MAX_WAIT_MS)),
        idempotency_per,
        idempotency_group: fields.read_or("idempotency_group", None, |value| {
            Ok(Some(value::name(value)?.into()))
        }),
        gateway_reserves: false,
        replaces: read_replaces(&mut fields, entry.name, operation_names),
    })
}

fn read_limits(fields: &mut Fields, limit_names: &Names, policy: &Policy) -> Vec<usize> {
    let mut limits = Vec::new();
    for (name, span) in fields.list("limits", |value| value::text(value).map(str::to_owned)) {
        limit_names.check(fields.report, &name, span);
        limits.extend(policy.limit_index(&name));
    }
    limits.sort_by_key(|index| match policy.limits[*index].kind {
        Kind::Size => 0,
        Kind::Lockout(_) => 1,
        Kind::Rate(_) => 2,
        Kind::Concurrency => 3,
        Kind::Quota(_) => 4,
    });
    limits
}

fn read_replaces(fields: &mut Fields, own_name: &str, operation_names: &Names) -> Vec<Arc<str>> {
    let names = fields.list("replaces", |value| match value::text(value)? {
        name if name == own_name => Err(Fault::new("an operation cannot replace itself")),
        name => Ok(Arc::<str>::from(name)),
    });
    let mut replaced = Vec::new();
    for (name, span) in names {
        operation_names.check(fields.report, &name, span);
        replaced.push(name);
    }
    replaced.sort_unstable();
    replaced
}

fn check_size(limits: &[usize], policy: &Policy) -> Result<(), Fault> {
    if limits.len() > MAX_OPERATION_LIMITS {
        return Err(Fault::new(format!(
            "has more than {MAX_OPERATION_LIMITS} limits"
        )));
    }
    let required = limits
        .iter()
        .map(|index| &policy.limits[*index])
        .filter(|limit| !limit.optional);
    let keys: BTreeSet<&String> = required.flat_map(|limit| &limit.per).collect();
    if keys.len() > MAX_KEYS {
        let message = format!(
            "its limits need {} keys, and a request has at most {MAX_KEYS}",
            keys.len()
        );
        return Err(Fault::new(message));
    }
    Ok(())
}

fn refuse_beside_lockout(fields: &mut Fields, lockout: &str, confirm_on_expiry: bool) {
    let cannot = format!("cannot go with the lockout {}", quote(lockout));
    if confirm_on_expiry {
        let why = format!("= \"confirm\" {cannot}: an abandoned attempt would count as a success");
        fields.refuse("on_expiry", &why, "remove it");
    }
    let why = format!("{cannot}: a replayed attempt would be a guess with no strike");
    fields.refuse("idempotency_per", &why, "remove it");
    fields.refuse("idempotency_group", &why, "remove it");
}
