//! The audit trail.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa::openapi::ObjectBuilder;

use super::{accounts, bans, billing, grants, tokens};
use crate::api::json::{Json, merge};
use crate::api::route::examples::NOW;
use crate::api::route::{Params, Reply, Route, Shared};
use crate::api::text;
use crate::env::courtesy::make_way;
use crate::ledger::{self, Change};
use crate::limiter::Audited;
use crate::policy::ACCOUNT_KEY;
use crate::wire::Role::Read;
use crate::wire::{Audit, AuditEntry, Code::*, Keys};

pub fn routes() -> Vec<Route> {
    let id = "aud_00000000000000015f0c1d9be2a47386";
    let counter = |used: u64| json!({"name": "monthly", "keys": {"account": "acme"}, "limit": 1000, "used": used});
    let entry = json!({
        "id": id, "at": NOW, "token": "support", "action": "counter.refund", "target": "monthly account=acme",
        "before": counter(251), "after": merge(counter(201), json!({"units": 50})), "log_index": 812,
    });
    vec![
        Route::new(Read, "GET /v1/audit", list_audit)
            .summary("Read the audit trail")
            .note("It has each change that is not a decision, once. Every node gives the same.")
            .gives(
                "A page.",
                json!({"entries": [entry], "next_cursor": id, "has_more": false}),
            )
            .fails([
                ForeignCursor,
                JournalTrimmed,
                ChargesLost,
                JournalUnavailable,
                UpgradePending,
            ]),
    ]
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Order {
    #[default]
    Oldest,
    Newest,
}

fn orders() -> ObjectBuilder {
    let about = "Which come first. With `newest`, the pages run from the end to the start.";
    billing::formats(&["oldest", "newest"], about)
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Reading {
    /// A page's `next_cursor`, or an entry's `id`.
    after: Option<String>,
    #[schema(schema_with = text::page_size_schema)]
    limit: Option<usize>,
    #[schema(schema_with = orders)]
    order: Order,
}

async fn list_audit(limiter: Shared, query: Params<Reading>) -> Reply<Audit> {
    let query = query?.0;
    let (_, size) = text::parse_page(None, query.limit)?;
    let after = query.after.filter(|it| !it.is_empty());
    let after = after.map(|it| text::parse_audit_id(&it)).transpose()?;
    let backwards = query.order == Order::Newest;
    let page = limiter.audit.page(after, backwards, size).await?;
    Ok(Json(Audit {
        entries: page
            .entries
            .into_iter()
            .inspect(|_| make_way())
            .map(describe)
            .collect(),
        next_cursor: text::charge_id(page.next),
        has_more: page.has_more,
    }))
}

fn describe(Audited { id, keys, entry }: Audited) -> AuditEntry {
    let change = &entry.change;
    let values = change.values.each_ref();
    let [before, after] = values.map(|it| json!(it.as_ref().map(|it| value(change, &keys, it))));
    AuditEntry {
        id: text::charge_id(id),
        at: text::instant(change.at),
        token: change.by.to_string(),
        action: change.action.name().to_owned(),
        target: target(change, &keys),
        before,
        after,
        log_index: entry.log_index,
    }
}

fn target(change: &Change, keys: &Keys) -> String {
    match (change.subject, change.values.iter().flatten().next()) {
        (Some(subject), _) if change.is_erased() => accounts::erased(&subject),
        (_, Some(ledger::Value::Grant(grant))) => grant.terms.id.to_string(),
        _ if change.action.name().starts_with("account.") => account(change).to_owned(),
        _ => {
            let name = Some(change.name.to_string()).filter(|it| !it.is_empty());
            let keys = keys.0.iter().map(|(name, value)| format!("{name}={value}"));
            Vec::from_iter(name.into_iter().chain(keys)).join(" ")
        }
    }
}

fn account(change: &Change) -> &str {
    change.keys.get(ACCOUNT_KEY).unwrap_or_default()
}

/// Where the API has a shape for the thing, it is that one.
fn value(change: &Change, keys: &Keys, value: &ledger::Value) -> Value {
    let (name, keys) = (change.name.clone(), keys.clone());
    match value {
        ledger::Value::Policy {
            version,
            hash,
            settings,
        } => {
            let rest = match settings {
                Some(settings) => json!({"settings": settings}),
                None => json!({"settings": {}, "too_large": true}),
            };
            merge(json!({"version": version, "hash": text::hex(hash)}), rest)
        }
        ledger::Value::Account(it) => json!(accounts::describe(account(change), it, None)),
        ledger::Value::Counter { limit, used, moved } => {
            let moved =
                moved.map(|(units, at)| json!({"units": units, "at": at.map(text::instant)}));
            let counter = json!({"name": name, "keys": keys, "limit": limit, "used": used});
            moved.into_iter().fold(counter, merge)
        }
        ledger::Value::Override(it) => json!(grants::describe_override(name, keys, it)),
        ledger::Value::Grant(it) => json!(grants::describe_grant(name, keys, it, change.at)),
        ledger::Value::Token(it) => json!(tokens::describe(it, None)),
        ledger::Value::Ban(it) => json!(bans::describe(keys, it, None)),
        ledger::Value::Members(it) => {
            let member = |(name, (id, address)): (_, &(u64, _))| json!({"name": name, "id": format!("{id:016x}"), "address": address});
            json!({"leader": it.leader, "members": Value::from_iter(it.nodes.iter().map(member))})
        }
        ledger::Value::TooLarge => json!({"too_large": true}),
    }
}
