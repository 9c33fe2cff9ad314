//! From TOML to the model: each section in turn, those that are referred to first.
//!
//! `syntax` reads the text as TOML, `fields` walks its tables, and `value` reads single values.
//! The other files each read the part of a policy that they are named for.

mod allowance;
pub mod fields;
mod key;
pub mod limit;
mod operation;
mod settings;
pub mod syntax;
pub mod value;

use std::collections::BTreeMap;

use toml::de::DeTable;

use self::fields::{Entry, Fields, Names, entries};
use self::key::read_key;
use self::limit::read_limit;
use self::operation::read_operation;
use self::settings::{
    read_gateway, read_journal, read_max_bytes, read_notify, read_responses, read_template,
};
use self::value::{count, positive_count};
use super::model::limit::COUNTS;
use super::problem::{Fault, Report};
use super::{Allowance, Counts, Kind, Limit, LimitValue, MAX_AMOUNTS, Policy};

const SECTIONS: [&str; 11] = [
    "limits",
    "operations",
    "plans",
    "keys",
    "responses",
    "errors",
    "state",
    "gateway",
    "notify",
    "amounts",
    "journal",
];

/// Each section's tables, in the order of the text.
pub struct Declarations<'a> {
    pub limits: Vec<Entry<'a>>,
    pub operations: Vec<Entry<'a>>,
    plans: Vec<Entry<'a>>,
    pub keys: Vec<Entry<'a>>,
    pub amounts: Vec<Entry<'a>>,
    pub errors: Vec<Entry<'a>>,
    pub has_gateway: bool,
}

pub fn read_sections<'a>(report: &mut Report, toml: &'a DeTable<'a>) -> (Policy, Declarations<'a>) {
    let title = "the policy".to_owned();
    let root = Fields::new(report, title, 0..0, entries(toml), &SECTIONS);
    let limits = Names::declared_in(&root, "limits", "limit");
    let operations = Names::declared_in(&root, "operations", "operation");
    let errors = Names::declared_in(&root, "errors", "error");
    let mut tables = |section| {
        let entry = root.entry(section);
        let tables = entry.and_then(|entry| entry.named_children(root.report));
        tables.unwrap_or_default()
    };
    let declared = Declarations {
        limits: tables("limits"),
        operations: tables("operations"),
        plans: tables("plans"),
        keys: tables("keys"),
        amounts: tables("amounts"),
        errors: tables("errors"),
        has_gateway: root.entry("gateway").is_some(),
    };

    let names_from_request = |it: &Entry| it.node.get_ref().get("from_request").is_some();
    let mut policy = Policy {
        names_metering: root.entry("amounts").is_some()
            || declared.limits.iter().any(names_from_request),
        ..Policy::default()
    };
    for entry in &declared.keys {
        if let Some(rule) = read_key(root.report, entry) {
            policy.keys.insert(entry.name.to_owned(), rule);
        }
    }
    for entry in &declared.errors {
        if let Some(template) = read_template(root.report, entry) {
            policy.errors.insert(entry.name.to_owned(), template);
        }
    }
    for (number, entry) in declared.amounts.iter().enumerate() {
        let default = read_amount(root.report, entry, number);
        policy.amounts.insert(entry.name.into(), default);
    }
    for entry in &declared.limits {
        if let Some(limit) = read_limit(root.report, entry, &errors, &policy) {
            let index = policy.limits.len();
            policy.limit_indexes.insert(limit.name.clone(), index);
            let rolls_over = limit.quota().is_some_and(|it| it.rollover.is_some());
            policy.rolling.extend(rolls_over.then_some(index));
            let is_seated = matches!(
                limit.allowance,
                LimitValue::ByKey(_) | LimitValue::Plain(Allowance::PerSeat { .. })
            );
            policy.seated.extend(is_seated.then_some(index));
            policy.limits.push(limit);
        }
    }
    for entry in &declared.plans {
        let plan = read_plan(root.report, entry, &limits, &policy);
        policy.plans.insert(entry.name.to_owned(), plan);
    }
    for entry in &declared.operations {
        let operation = read_operation(root.report, entry, &limits, &operations, &mut policy);
        if let Some(operation) = operation {
            policy.operations.insert(operation.name.clone(), operation);
        }
    }
    note_least_costs(&mut policy);
    note_local_allowances(&mut policy);
    if let Some(entry) = root.entry("gateway") {
        read_gateway(root.report, &entry, &operations, &mut policy);
    }
    if let Some(entry) = root.entry("responses") {
        policy.responses = read_responses(root.report, &entry).unwrap_or_default();
    }
    if let Some(entry) = root.entry("notify") {
        policy.notify = read_notify(root.report, &entry);
    }
    if let Some(entry) = root.entry("journal") {
        policy.stated_journal = read_journal(root.report, &entry);
    }
    if let Some(entry) = root.entry("state")
        && let Some(mut fields) =
            Fields::open(root.report, "table", &entry, &["max_records", "max_bytes"])
    {
        policy.max_records = fields.read_or("max_records", policy.max_records, positive_count);
        policy.stated_max_bytes = fields.optional("max_bytes", read_max_bytes);
    }
    (policy, declared)
}

/// Gives its default.
fn read_amount(report: &mut Report, entry: &Entry, number: usize) -> Option<u64> {
    if COUNTS.iter().any(|(word, _)| *word == entry.name) {
        let fault = Fault::new(format!(
            "`{}` already has a meaning in `counts`",
            entry.name
        ));
        report.add(
            entry.name_span.clone(),
            fault.fix("give the amount another name"),
        );
    } else if number == MAX_AMOUNTS {
        let fault = Fault::new(format!("there are more than {MAX_AMOUNTS} amounts"));
        report.add(entry.name_span.clone(), fault);
    }
    Fields::open(report, "amount", entry, &["default"])?.optional("default", count)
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
            .filter(|_| limit.counts() == Counts::Units && limit.amount.is_none())
            .unwrap_or(1);
    }
}

fn note_local_allowances(policy: &mut Policy) {
    let limits = &mut policy.limits;
    let mut is_local = vec![false; limits.len()];
    for operation in policy.operations.values() {
        let may_be_local =
            |it: &Limit| matches!(it.kind, Kind::Rate(_) | Kind::Size) || it.optional || it.shadow;
        if operation.limits.iter().all(|it| may_be_local(&limits[*it])) {
            operation.limits.iter().for_each(|it| is_local[*it] = true);
        }
    }
    let own = limits.iter().map(|limit| &limit.allowance).enumerate();
    let planned = (policy.plans.values().flatten()).map(|(index, it)| (*index, it));
    let all = own
        .chain(planned)
        .flat_map(|(index, it)| it.all().map(move |it| (index, it)));
    for (index, allowance) in Vec::from_iter(all) {
        let limit = &mut limits[index];
        // Nodes agree on shares only where the policy gives the value.
        if is_local[index]
            && !limit.from_request
            && matches!(&limit.kind, Kind::Rate(rate) if rate.shared)
        {
            let (least, largest) = limit.local_allowances.get_or_insert((0, 0));
            if let Some(count @ 1..) = allowance.for_seats(1) {
                *least = if *least == 0 {
                    count
                } else {
                    count.min(*least)
                };
                *largest = count.max(*largest);
            }
        }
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
) -> BTreeMap<usize, LimitValue> {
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
            let Limit { kind, per, .. } = &policy.limits[index];
            let allowance = entry.read(report, |value| LimitValue::read(value, kind, per, policy));
            allowances.extend(allowance.map(|allowance| (index, allowance)));
        }
    }
    allowances
}
