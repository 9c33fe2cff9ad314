//! What replacing one policy with another would do.
//!
//! Each policy is flattened to its settings, by name and with defaults filled in, so that only a
//! change of meaning shows: comments, order and the spelling of a value do not.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::Value;

use crate::policy::model::CONFIRMS_ON_EXPIRY;
use crate::policy::model::key::KEY_TYPES;
use crate::policy::model::limit::{COUNTS, DELAYS, OVERAGES, PERIODS};
use crate::policy::model::settings::{RATE_HEADERS, REFUSES_UNMATCHED};
use crate::policy::model::words::{Choices, show_duration, word_for};
use crate::policy::{Algorithm, KeyRule, Kind, Limit, Operation, Overage, Policy, Rate, Rollover};

/// A policy's tables, by their titles.
#[derive(Default)]
struct Tables(BTreeMap<String, Settings>);

impl Tables {
    fn of(&mut self, title: impl Into<String>) -> &mut Settings {
        self.0.entry(title.into()).or_default()
    }
}

/// One table's fields and their values.
#[derive(Default)]
struct Settings(BTreeMap<String, String>);

impl Settings {
    fn set(&mut self, field: &str, value: impl ToString) {
        self.0.insert(field.to_owned(), value.to_string());
    }

    fn set_some(&mut self, field: &str, value: Option<impl ToString>) {
        value.into_iter().for_each(|value| self.set(field, value));
    }

    fn set_word<T: PartialEq>(&mut self, field: &str, meaning: T, choices: &Choices<T>) {
        self.set(field, word_for(meaning, choices));
    }

    /// A member of a set, such as a route, is a field with an empty value.
    fn add(&mut self, member: String) {
        self.0.insert(member, String::new());
    }
}

type Differences = BTreeMap<String, BTreeMap<String, String>>;

/// An old policy beside a new one.
pub struct Comparison(Tables, Tables);

impl Comparison {
    /// One line for each difference in meaning, sorted by section, name and field.
    pub fn changes(&self) -> Vec<String> {
        let (Comparison(old, new), mut lines) = (self, Vec::new());
        for (title, before, after) in paired(&old.0, &new.0) {
            let (Some(before), Some(after)) = (before, after) else {
                let change = if before.is_some() { "removed" } else { "added" };
                lines.push(format!("{title}: {change}"));
                continue;
            };
            for (field, before, after) in paired(&before.0, &after.0) {
                let setting = |value: &str| format!("{field} {value}").trim_end().to_owned();
                lines.push(match (before, after) {
                    (Some(before), Some(after)) if before != after => {
                        format!("{title}: {field} {before} -> {after}")
                    }
                    (Some(before), None) => format!("{title}: {} removed", setting(before)),
                    (None, Some(after)) => format!("{title}: {} added", setting(after)),
                    _ => continue,
                });
            }
        }
        lines
    }

    /// The same differences as values: by table and field, what the old has and what the new has.
    /// `None` if their text is longer than `max_bytes`.
    pub fn differences(&self, max_bytes: usize) -> Option<[Differences; 2]> {
        let (Comparison(old, new), mut room) = (self, max_bytes);
        let mut both = <[Differences; 2]>::default();
        for (found, (own, other)) in both.iter_mut().zip([(old, new), (new, old)]) {
            for (title, settings) in &own.0 {
                let (mut fields, other) = (settings.0.clone(), other.0.get(title));
                fields.retain(|field, value| other.is_none_or(|it| it.0.get(field) != Some(value)));
                if other.is_none() || !fields.is_empty() {
                    let bytes = fields.iter().map(|it| it.0.len() + it.1.len());
                    room = room.checked_sub(title.len() + bytes.sum::<usize>())?;
                    found.insert(title.clone(), fields);
                }
            }
        }
        Some(both)
    }
}

impl Policy {
    /// The default of `overage` goes by the cluster's format.
    pub fn compare(&self, new: &Policy, records_overage: bool) -> Comparison {
        Comparison(self.tables(records_overage), new.tables(records_overage))
    }

    fn tables(&self, records_overage: bool) -> Tables {
        let mut tables = Tables::default();
        for limit in &self.limits {
            let settings = tables.of(format!("limit {}", limit.name));
            set_limit(settings, limit, records_overage);
        }
        for (name, operation) in &self.operations {
            set_operation(tables.of(format!("operation {name}")), operation, self);
            if operation.gateway_reserves {
                tables.of("gateway").add(format!("reserve {name}"));
            }
        }
        for target in &self.router.targets {
            let operation = tables.of(format!("operation {}", target.operation));
            operation.add(format!("route {}", target.route));
        }
        for target in &self.descriptors.targets {
            let operation = tables.of(format!("operation {}", target.operation));
            operation.add(format!("descriptor {}", target.descriptor));
        }
        let wildcards = tables.of("wildcards");
        for (place, order) in self.descriptors.wildcard_orders() {
            wildcards.set(&format!("order after {place}"), list(order));
        }
        for (name, allowances) in &self.plans {
            let plan = tables.of(format!("plan {name}"));
            for (index, allowance) in allowances {
                plan.set(&self.limits[*index].name, allowance);
            }
        }
        for (name, default) in &self.amounts {
            tables
                .of(format!("amount {name}"))
                .set_some("default", *default);
        }
        let (journal, kept) = (tables.of("journal"), self.journal());
        journal.set("enabled", kept.is_enabled);
        journal.set("keep", show_duration(kept.keep_ms));
        journal.set("max_bytes", kept.max_bytes);
        for (name, rule) in &self.keys {
            set_key(tables.of(format!("key {name}")), rule);
        }
        for (name, template) in &self.errors {
            let error = tables.of(format!("error {name}"));
            let mut source = template.source.clone();
            source.sort_all_objects();
            for (field, value) in source.as_object().into_iter().flatten() {
                error.set(&field.escape_debug().to_string(), value);
            }
        }
        let responses = tables.of("responses");
        responses.set_word("rate_headers", self.responses.rate_headers, RATE_HEADERS);
        responses.set("quota_headers", &self.responses.quota_prefix);
        responses.set_some("subject_headers", self.responses.subject_prefix.as_ref());
        tables.of("state").set("max_records", self.max_records);
        tables.of("state").set("max_bytes", self.max_bytes());
        if let Some(notify) = &self.notify {
            tables.of("notify").set("url", format!("{notify:?}"));
        }
        let gateway = tables.of("gateway");
        gateway.set_word(
            "unmatched",
            self.gateway.refuses_unmatched,
            REFUSES_UNMATCHED,
        );
        for network in self.gateway.trusted_proxies.iter() {
            gateway.add(format!("trusted proxy {network}"));
        }
        tables
    }
}

fn set_operation(settings: &mut Settings, operation: &Operation, policy: &Policy) {
    let limits = policy.limits_at(&operation.limits);
    settings.set("limits", list(limits.map(|limit| &limit.name)));
    settings.set("cost", operation.cost);
    settings.set("ttl", show_duration(operation.ttl_ms));
    settings.set_word("on_expiry", operation.confirm_on_expiry, CONFIRMS_ON_EXPIRY);
    settings.set("wait", show_duration(operation.wait_ms));
    settings.set_some(
        "idempotency_per",
        operation.idempotency_per.as_ref().map(list),
    );
    settings.set_some("idempotency_group", operation.idempotency_group.as_ref());
    for replaced in &operation.replaces {
        settings.add(format!("replaces {replaced}"));
    }
}

fn set_limit(settings: &mut Settings, limit: &Limit, records_overage: bool) {
    settings.set("kind", limit.kind.name());
    settings.set("limit", &limit.allowance);
    settings.set("from_request", limit.from_request);
    settings.set("per", list(&limit.per));
    settings.set("optional", limit.optional);
    settings.set("shadow", limit.shadow);
    settings.set("advertise", limit.advertise);
    settings.set("scope", Value::from(limit.scope.as_str()));
    settings.set("error", limit.error_name());
    settings.set("status", limit.status);
    settings.set("max_keys", limit.max_keys);
    match &limit.kind {
        Kind::Size | Kind::Concurrency => {}
        Kind::Rate(rate) => set_rate(settings, rate),
        Kind::Quota(quota) => {
            settings.set_word("period", quota.period, PERIODS);
            settings.set("time_zone", quota.time_zone.as_deref().unwrap_or("UTC"));
            settings.set_word("counts", quota.counts, COUNTS);
            let default = if records_overage {
                Overage::Record
            } else {
                Overage::Refuse
            };
            settings.set_word("overage", quota.overage.unwrap_or(default), OVERAGES);
            let rollover =
                |it: Rollover| format!("{{ max = {}, periods = {} }}", it.max, it.periods);
            settings.set_some("rollover", quota.rollover.map(rollover));
            settings.set_some("history", quota.history);
            settings.set("warn_at", list(&quota.warn_at));
        }
        Kind::Lockout(lockout) => {
            settings.set("lock", show_duration(lockout.lock_ms));
            settings.set("window", show_duration(lockout.window_ms));
            settings.set_some("clear_on_confirm", lockout.clear_on_confirm);
        }
    }
    settings.set_some("counts", limit.amount.as_ref());
}

fn set_rate(settings: &mut Settings, rate: &Rate) {
    settings.set("window", show_duration(rate.window_ms));
    settings.set("algorithm", rate.algorithm.name());
    match rate.algorithm {
        Algorithm::Fixed { align } => settings.set("align", align),
        Algorithm::Sliding => {}
        Algorithm::TokenBucket { burst } => settings.set_some("burst", burst),
    }
    settings.set_word("counts", rate.counts, COUNTS);
    settings.set("shared", rate.shared);
    settings.set_word("on_exceed", rate.max_delay_ms > 0, DELAYS);
    match rate.max_delay_ms {
        0 => {}
        u64::MAX => settings.set("max_delay", "forever"),
        max_delay_ms => settings.set("max_delay", show_duration(max_delay_ms)),
    }
}

fn set_key(settings: &mut Settings, rule: &KeyRule) {
    settings.set_some("header", rule.header.as_ref());
    settings.set_some("type", rule.key_type.map(|it| word_for(it, KEY_TYPES)));
    match rule.is_sealed {
        true => settings.set("secret", "unset"),
        false => settings.set("secret", rule.secret),
    }
    for value in &rule.exempt_values {
        settings.add(format!("exempt {value:?}"));
    }
    for network in rule.exempt_networks.iter() {
        settings.add(format!("exempt {network}"));
    }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    format!("[{}]", items.join(", "))
}

/// Every name in either map, in order, with its value in each.
fn paired<'a, T>(
    before: &'a BTreeMap<String, T>,
    after: &'a BTreeMap<String, T>,
) -> impl Iterator<Item = (&'a String, Option<&'a T>, Option<&'a T>)> {
    let merged = before.iter().merge_join_by(after, |a, b| a.0.cmp(b.0));
    merged.map(|either| {
        let (name, _) = either.clone().into_left();
        let (before, after) = either.map_any(|it| it.1, |it| it.1).left_and_right();
        (name, before, after)
    })
}
