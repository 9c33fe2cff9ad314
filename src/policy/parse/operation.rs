//! Reads one `[operations.NAME]`, and adds its routes and descriptors to their trees.

use std::sync::Arc;

use serde_json::Value;

use super::fields::{Entry, Fields, Names};
use super::limit::read_key_names;
use super::value::{self, choice, expected};
use crate::policy::model::CONFIRMS_ON_EXPIRY;
use crate::policy::model::descriptors::{Descriptor, MAX_ENTRIES, Target};
use crate::policy::model::route::Route;
use crate::policy::model::words::MINUTE_MS;
use crate::policy::problem::{Fault, Report, quote};
use crate::policy::{
    Kind, Limit, MAX_KEYS, MAX_TTL_MS, MAX_WAIT_MS, Operation, Pattern, Policy, key_names,
};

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
const EXAMPLE: &str = r#"write it like { domain = "edge", entries = ["plan=free", "user"] }"#;

pub fn read_operation(
    report: &mut Report,
    entry: &Entry,
    limit_names: &Names,
    operation_names: &Names,
    policy: &mut Policy,
) -> Option<Operation> {
    let mut fields = Fields::open(report, "operation", entry, &FIELDS)?;
    let name: Arc<str> = entry.name.into();

    let names = fields.references("limits", limit_names, value::string);
    let mut limits = Vec::from_iter(names.iter().filter_map(|name| policy.limit_index(name)));
    limits.sort_by_key(|index| policy.limits[*index].kind.rank());
    let result = check_size(&limits, policy).map_err(|fault| fault.about(entry.name));
    fields.report.check(entry.name_span.clone(), result);

    let confirm_on_expiry = fields.read_or("on_expiry", false, choice(CONFIRMS_ON_EXPIRY));
    let is_lockout = |limit: &&Limit| matches!(limit.kind, Kind::Lockout(_));
    if let Some(lockout) = policy.limits_at(&limits).find(is_lockout) {
        refuse_beside_lockout(&mut fields, &lockout.name, confirm_on_expiry);
    }

    for (route, span) in fields.list("routes", |value| Route::parse(value::text(value)?)) {
        let result = policy.router.insert(route, name.clone(), span.clone());
        fields.report.check(span, result);
    }

    for (descriptor, span) in fields.list("descriptors", read_descriptor) {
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
        idempotency_group: fields
            .optional("idempotency_group", |it| value::name(it).map(Arc::from)),
        gateway_reserves: false,
        replaces: read_replaces(&mut fields, entry.name, operation_names),
    })
}

fn read_descriptor(value: &Value) -> Result<Descriptor, Fault> {
    let fields = (value.as_object()).ok_or_else(|| expected("a table", value).fix(EXAMPLE))?;
    let is_unknown = |field: &&String| !["domain", "entries"].contains(&field.as_str());
    if let Some(unknown) = fields.keys().find(is_unknown) {
        return Err(Fault::new(format!("unknown field {}", quote(unknown))).fix(EXAMPLE));
    }
    let require = |field: &str| {
        let missing = || Fault::new(format!("`{field}` is missing")).fix(EXAMPLE);
        fields.get(field).ok_or_else(missing)
    };
    let domain = value::text(require("domain")?).map_err(|fault| fault.about("domain"))?;
    if domain.is_empty() {
        return Err(Fault::new("`domain` is empty").fix(EXAMPLE));
    }
    let entries = require("entries")?.as_array();
    let Some(entries) = entries.filter(|it| (1..=MAX_ENTRIES).contains(&it.len())) else {
        let message = format!("`entries` must be a list of 1 to {MAX_ENTRIES} patterns");
        return Err(Fault::new(message).fix(EXAMPLE));
    };
    let patterns: Vec<Pattern> = (entries.iter())
        .map(|entry| Pattern::parse(value::text(entry)?))
        .collect::<Result<_, _>>()?;
    Ok(Descriptor {
        domain: domain.to_owned(),
        key_names: key_names(&patterns),
        patterns,
    })
}

fn read_replaces(fields: &mut Fields, own_name: &str, operations: &Names) -> Vec<Arc<str>> {
    let mut names = fields.references("replaces", operations, |value| match value::text(value)? {
        name if name == own_name => Err(Fault::new("an operation cannot replace itself")),
        name => Ok(name.to_owned()),
    });
    names.sort_unstable();
    names.into_iter().map(Arc::from).collect()
}

fn check_size(limits: &[usize], policy: &Policy) -> Result<(), Fault> {
    if limits.len() > MAX_OPERATION_LIMITS {
        return Err(Fault::new(format!(
            "has more than {MAX_OPERATION_LIMITS} limits"
        )));
    }
    let keys = policy.required_keys(limits).len();
    if keys > MAX_KEYS {
        let message = format!("its limits need {keys} keys, and a request has at most {MAX_KEYS}");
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
