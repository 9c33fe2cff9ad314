//! From text to a [`Policy`]: each section in turn, those that are referred to first.

use std::collections::BTreeMap;

use toml::de::DeTable;

use super::fields::{Entry, Fields, entries};
use super::gateway::read_gateway;
use super::header_room::check_header_room;
use super::names::Names;
use super::problem::{Fault, Report, Severity};
use super::read_limit::read_limit;
use super::read_operation::read_operation;
use super::syntax::read_toml;
use super::template::Template;
use super::value::positive_count;
use super::warnings::{Declarations, find_warnings};
use super::{Allowance, Counts, KeyRule, MAX_POLICY_BYTES, Notify, Policy, Problems, Responses};

const SECTIONS: [&str; 9] = [
    "limits",
    "operations",
    "plans",
    "keys",
    "responses",
    "errors",
    "state",
    "gateway",
    "notify",
];

impl Policy {
    /// Reads a policy, or finds all that is wrong with it.
    pub fn parse(text: &str) -> Result<Policy, Problems> {
        let mut report = Report::new();
        if text.len() > MAX_POLICY_BYTES {
            let message = format!("the policy has {} bytes, and the most is 4 MiB", text.len());
            report.add(0..0, Fault::new(message));
        } else if let Some(document) = read_toml(&mut report, text) {
            let (mut policy, declarations) = read_sections(&mut report, &document);
            if report.is_empty() {
                check_header_room(&mut report, &policy, &declarations.limits);
            }
            if report.is_empty() {
                policy.text = text.to_owned();
                policy.warnings =
                    find_warnings(&policy, &declarations).finish(text, Severity::Warning);
                return Ok(policy);
            }
        }
        Err(report.finish(text, Severity::Error))
    }

    /// Reads a text that the cluster has accepted. It checks nothing, so a check that a later build
    /// adds can stop neither a node's apply nor the loading of its checkpoint.
    pub fn compile(text: &str) -> Policy {
        let (document, _) = DeTable::parse_recoverable(text);
        let (mut policy, _) = read_sections(&mut Report::ignored(), document.get_ref());
        policy.text = text.to_owned();
        policy
    }
}

fn read_sections<'a>(report: &mut Report, document: &'a DeTable<'a>) -> (Policy, Declarations<'a>) {
    let root = Fields::new(
        report,
        "the policy".to_owned(),
        0..0,
        entries(document),
        &SECTIONS,
    );
    let limit_names = Names::declared_in(&root, "limits", "limit");
    let operation_names = Names::declared_in(&root, "operations", "operation");
    let error_names = Names::declared_in(&root, "errors", "error");
    let [limits, operations, plans, keys, errors] =
        ["limits", "operations", "plans", "keys", "errors"].map(|section| {
            let tables = root
                .entry(section)
                .and_then(|entry| entry.named_children(root.report));
            tables.unwrap_or_default()
        });

    let mut policy = Policy::default();
    for entry in &keys {
        let rule = KeyRule::read(root.report, entry);
        policy
            .keys
            .extend(rule.map(|rule| (entry.name.to_owned(), rule)));
    }
    for entry in &errors {
        let template = Template::read(root.report, entry);
        policy
            .errors
            .extend(template.map(|template| (entry.name.to_owned(), template)));
    }
    for entry in &limits {
        if let Some(limit) = read_limit(root.report, entry, &error_names) {
            policy
                .limit_indexes
                .insert(limit.name.clone(), policy.limits.len());
            policy.limits.push(limit);
        }
    }
    for entry in &plans {
        let plan = read_plan(root.report, entry, &limit_names, &policy);
        policy.plans.insert(entry.name.to_owned(), plan);
    }
    for entry in &operations {
        if let Some(operation) = read_operation(
            root.report,
            entry,
            &limit_names,
            &operation_names,
            &mut policy,
        ) {
            policy.operations.insert(operation.name.clone(), operation);
        }
    }
    note_least_costs(&mut policy);
    let gateway = root.entry("gateway");
    if let Some(entry) = &gateway {
        read_gateway(root.report, entry, &operation_names, &mut policy);
    }
    if let Some(entry) = root.entry("responses") {
        policy.responses = Responses::read(root.report, &entry).unwrap_or_default();
    }
    if let Some(entry) = root.entry("notify") {
        policy.notify = Notify::read(root.report, &entry);
    }
    if let Some(entry) = root.entry("state")
        && let Some(mut fields) = Fields::open(root.report, "table", &entry, &["max_records"])
    {
        policy.max_records = fields.read_or("max_records", policy.max_records, positive_count);
    }
    (
        policy,
        Declarations {
            limits,
            operations,
            keys,
            errors,
            has_gateway: gateway.is_some(),
        },
    )
}

fn note_least_costs(policy: &mut Policy) {
    let mut least = vec![None; policy.limits.len()];
    for operation in policy.operations.values().filter(|it| it.cost > 0) {
        for &index in &operation.limits {
            least[index] = Some(operation.cost.min(least[index].unwrap_or(u64::MAX)));
        }
    }
    for (limit, cost) in policy.limits.iter_mut().zip(least) {
        limit.least_cost = cost
            .filter(|_| limit.counts() == Counts::Units)
            .unwrap_or(1);
    }
}

/// What people put in a plan, for which the nearest limit's name would be a harmful hint.
const MISPLACED_IN_PLAN: [(&str, &str); 2] = [
    (
        "seats",
        "seats belong to an account: `quorate account set ID --seats N`",
    ),
    (
        "limits",
        "put the limits' values directly under `[plans.NAME]`",
    ),
];

fn read_plan(
    report: &mut Report,
    plan: &Entry,
    limit_names: &Names,
    policy: &Policy,
) -> BTreeMap<usize, Allowance> {
    let mut allowances = BTreeMap::new();
    for entry in plan.children(report).unwrap_or_default() {
        let index = policy.limit_index(entry.name);
        match MISPLACED_IN_PLAN
            .iter()
            .find(|(name, _)| index.is_none() && *name == entry.name)
        {
            Some((name, fix)) => report.add(
                entry.name_span.clone(),
                Fault::new(format!("unknown limit `{name}`")).fix(*fix),
            ),
            None => drop(limit_names.check(report, entry.name, entry.name_span.clone())),
        }
        if let Some(index) = index {
            let kind = &policy.limits[index].kind;
            let allowance = entry.read(report, |value| Allowance::read(value, kind));
            allowances.extend(allowance.map(|allowance| (index, allowance)));
        }
    }
    allowances
}
