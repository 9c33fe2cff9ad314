//! What replacing one policy with another would do.
//!
//! Each policy is flattened to its settings, by name and with defaults filled in, so that only a
//! change of meaning shows: comments, order and the spelling of a value do not.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::gateway::REFUSES_UNMATCHED;
use super::key::KEY_TYPES;
use super::read_limit::{COUNTS, DELAYS, PERIODS, RECORDS_OVERAGE};
use super::read_operation::CONFIRMS_ON_EXPIRY;
use super::responses::RATE_HEADERS;
use super::value::{show_duration, word_for};
use super::{Algorithm, KeyRule, Kind, Limit, Operation, Policy, Rate};

/// One table's fields and their values. A member of a set, such as a route, has an empty value.
#[derive(Default)]
struct Settings(BTreeMap<String, String>);

impl Settings {
    fn set(&mut self, field: &str, value: impl ToString) {
        self.0.insert(field.to_owned(), value.to_string());
    }

    fn set_some(&mut self, field: &str, value: Option<impl ToString>) {
        value.into_iter().for_each(|value| self.set(field, value));
    }
}

impl Policy {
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
                algorithm_name(before.algorithm) == algorithm_name(after.algorithm)
                    && before.shared == after.shared
            }
            (before, after) => before.name() == after.name(),
        };
        let spelling = |rule: &KeyRule| (rule.secret, rule.key_type);
        counts_alike
            && before.per == after.per
            && before
                .per
                .iter()
                .all(|key| spelling(self.key(key)) == spelling(new.key(key)))
    }

    /// One line for each difference in meaning, sorted by section, name and field. The default of
    /// `overage` goes by the cluster's format.
    pub fn changes(&self, new: &Policy, records_overage: bool) -> Vec<String> {
        let mut lines = Vec::new();
        let (old, new) = (self.tables(records_overage), new.tables(records_overage));
        for (title, before, after) in paired(&old, &new) {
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

    fn tables(&self, records_overage: bool) -> BTreeMap<String, Settings> {
        let mut tables = BTreeMap::new();
        for limit in &self.limits {
            tables.insert(
                format!("limit {}", limit.name),
                limit_settings(limit, records_overage),
            );
        }
        for (name, operation) in &self.operations {
            tables.insert(
                format!("operation {name}"),
                self.operation_settings(operation),
            );
        }
        for target in &self.router.targets {
            let operation = tables
                .entry(format!("operation {}", target.operation))
                .or_default();
            operation.set(&format!("route {}", target.route), "");
        }
        for target in &self.descriptors.targets {
            let operation = tables
                .entry(format!("operation {}", target.operation))
                .or_default();
            operation.set(&format!("descriptor {}", target.descriptor), "");
        }
        let wildcards = tables.entry("wildcards".to_owned()).or_default();
        for (place, order) in self.descriptors.wildcard_orders() {
            wildcards.set(&format!("order after {place}"), list(order));
        }
        for (name, allowances) in &self.plans {
            let plan = tables.entry(format!("plan {name}")).or_default();
            for (index, allowance) in allowances {
                plan.set(&self.limits[*index].name, allowance);
            }
        }
        for (name, rule) in &self.keys {
            tables.insert(format!("key {name}"), key_settings(rule));
        }
        for (name, template) in &self.errors {
            let error = tables.entry(format!("error {name}")).or_default();
            let mut source = template.source.clone();
            source.sort_all_objects();
            for (field, value) in source.as_object().into_iter().flatten() {
                error.set(&field.escape_debug().to_string(), value);
            }
        }
        let responses = tables.entry("responses".to_owned()).or_default();
        responses.set(
            "rate_headers",
            word_for(self.responses.rate_headers, RATE_HEADERS),
        );
        responses.set("quota_headers", &self.responses.quota_prefix);
        responses.set_some("subject_headers", self.responses.subject_prefix.as_ref());
        tables
            .entry("state".to_owned())
            .or_default()
            .set("max_records", self.max_records);
        if let Some(notify) = &self.notify {
            let table = tables.entry("notify".to_owned()).or_default();
            table.set("url", format!("{notify:?}"));
        }
        tables.insert("gateway".to_owned(), self.gateway_settings());
        tables
    }

    fn gateway_settings(&self) -> Settings {
        let mut settings = Settings::default();
        settings.set(
            "unmatched",
            word_for(self.gateway.refuses_unmatched, REFUSES_UNMATCHED),
        );
        for network in self.gateway.trusted_proxies.iter() {
            settings.set(&format!("trusted proxy {network}"), "");
        }
        for operation in self.operations.values().filter(|it| it.gateway_reserves) {
            settings.set(&format!("reserve {}", operation.name), "");
        }
        settings
    }

    fn operation_settings(&self, operation: &Operation) -> Settings {
        let mut settings = Settings::default();
        settings.set(
            "limits",
            list(
                operation
                    .limits
                    .iter()
                    .map(|index| &self.limits[*index].name),
            ),
        );
        settings.set("cost", operation.cost);
        settings.set("ttl", show_duration(operation.ttl_ms));
        settings.set(
            "on_expiry",
            word_for(operation.confirm_on_expiry, CONFIRMS_ON_EXPIRY),
        );
        settings.set("wait", show_duration(operation.wait_ms));
        settings.set_some(
            "idempotency_per",
            operation.idempotency_per.as_ref().map(list),
        );
        settings.set_some("idempotency_group", operation.idempotency_group.as_ref());
        for replaced in &operation.replaces {
            settings.set(&format!("replaces {replaced}"), "");
        }
        settings
    }
}

fn limit_settings(limit: &Limit, records_overage: bool) -> Settings {
    let mut settings = Settings::default();
    settings.set("kind", limit.kind.name());
    settings.set("limit", limit.allowance);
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
        Kind::Rate(rate) => set_rate(&mut settings, rate),
        Kind::Quota(quota) => {
            settings.set("period", word_for(quota.period, PERIODS));
            settings.set("time_zone", quota.time_zone.as_deref().unwrap_or("UTC"));
            settings.set("counts", word_for(quota.counts, COUNTS));
            let records = quota.record_overage.unwrap_or(records_overage);
            settings.set("overage", word_for(records, RECORDS_OVERAGE));
            settings.set_some("history", quota.history);
            settings.set("warn_at", list(&quota.warn_at));
        }
        Kind::Lockout(lockout) => {
            settings.set("lock", show_duration(lockout.lock_ms));
            settings.set("window", show_duration(lockout.window_ms));
            settings.set_some("clear_on_confirm", lockout.clear_on_confirm);
        }
    }
    settings
}

fn set_rate(settings: &mut Settings, rate: &Rate) {
    settings.set("window", show_duration(rate.window_ms));
    settings.set("algorithm", algorithm_name(rate.algorithm));
    match rate.algorithm {
        Algorithm::Fixed { align } => settings.set("align", align),
        Algorithm::Sliding => {}
        Algorithm::TokenBucket { burst } => settings.set_some("burst", burst),
    }
    settings.set("counts", word_for(rate.counts, COUNTS));
    settings.set("shared", rate.shared);
    settings.set("on_exceed", word_for(rate.max_delay_ms > 0, DELAYS));
    match rate.max_delay_ms {
        0 => {}
        u64::MAX => settings.set("max_delay", "forever"),
        max_delay_ms => settings.set("max_delay", show_duration(max_delay_ms)),
    }
}

fn key_settings(rule: &KeyRule) -> Settings {
    let mut settings = Settings::default();
    settings.set_some("header", rule.header.as_ref());
    settings.set_some(
        "type",
        rule.key_type.map(|key_type| word_for(key_type, KEY_TYPES)),
    );
    match rule.is_sealed {
        true => settings.set("secret", "unset"),
        false => settings.set("secret", rule.secret),
    }
    for value in &rule.exempt_values {
        settings.set(&format!("exempt {value:?}"), "");
    }
    for network in rule.exempt_networks.iter() {
        settings.set(&format!("exempt {network}"), "");
    }
    settings
}

fn algorithm_name(algorithm: Algorithm) -> &'static str {
    match algorithm {
        Algorithm::Fixed { .. } => "fixed",
        Algorithm::Sliding => "sliding",
        Algorithm::TokenBucket { .. } => "token_bucket",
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
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    names
        .into_iter()
        .map(|name| (name, before.get(name), after.get(name)))
}
