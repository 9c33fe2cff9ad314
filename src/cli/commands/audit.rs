//! `quorate audit`: who changed what, from what to what.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::Context;
use clap::value_parser;
use serde_json::Value;
use serde_json::value::RawValue;

use super::feed::{self, Feed, Page, Place};
use crate::cli::flags::connection::Connection;
use crate::cli::output::{BLANK, shorten, show_value};
use crate::client::{self, Transport};
use crate::wire::{Audit, AuditEntry};

const ENTRIES_IN_PAGE: u16 = 1000;
/// On one line of the table.
const MOST_CHANGES: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Start with the last so many entries, up to 999
    #[arg(long, value_name = "N", conflicts_with_all = ["after", "cursor_file"], value_parser = value_parser!(u16).range(0..1000))]
    last: Option<u16>,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (client, mut place) = (args.connection.client()?, args.place.clone());
    if let Some(last) = args.last {
        let newest: Audit = client.audit("newest", None, last + 1).await?;
        place.after = newest.entries.into_iter().nth(last.into()).map(|it| it.id);
    }
    feed::print(&Trail, &client, &place, !args.connection.json).await
}

struct Trail;

impl Feed for Trail {
    const NOUNS: [&str; 2] = ["entry", "entries"];
    const HEADER: &[&str] = &["ID", "AT", "TOKEN", "ACTION", "TARGET", "CHANGE"];
    const IF_TRIMMED: &str = "remove the file to go on from the oldest entry that is kept";

    async fn page(&self, client: &Transport, after: Option<&str>) -> Result<Page, client::Error> {
        client.audit("oldest", after, ENTRIES_IN_PAGE).await
    }

    fn row(json: &RawValue) -> anyhow::Result<Vec<String>> {
        let entry: AuditEntry = serde_json::from_str(json.get())
            .context("the node sent something that is no audit entry")?;
        let (target, change) = (target(&entry), change(&entry));
        let AuditEntry {
            id,
            at,
            token,
            action,
            ..
        } = entry;
        Ok(vec![id, at, token, action, target, change])
    }
}

/// A grant's own target is its id, which does not say whose it is.
fn target(entry: &AuditEntry) -> String {
    let mut target = entry.target.clone();
    if entry.action.starts_with("grant.") {
        let keys = entry.after.get("keys").or(entry.before.get("keys"));
        let keys = keys.and_then(Value::as_object).into_iter().flatten();
        target.extend(keys.map(|(name, value)| format!(" {name}={}", show_value(value))));
    }
    target
}

/// The fields that differ, on one line.
fn change(entry: &AuditEntry) -> String {
    let [before, after] = [&entry.before, &entry.after].map(|value| {
        let mut all = BTreeMap::new();
        flatten(String::new(), value, &mut all);
        all.retain(|field, _| !is_told_elsewhere(field));
        all
    });
    let show = |value: Option<&&Value>| {
        let mut text = value.map_or(BLANK.to_owned(), |it| {
            names(it).unwrap_or_else(|| show_value(it))
        });
        // A member of one of a policy's sets, such as a route, is a field with no value.
        if text.is_empty() && entry.action == "policy.set" {
            text += "present";
        }
        shorten(text)
    };
    let fields = BTreeSet::from_iter(before.keys().chain(after.keys())).into_iter();
    let changed = fields.filter(|field| before.get(*field) != after.get(*field));
    let changed = changed.map(|field| {
        let (old, new) = (show(before.get(field)), show(after.get(field)));
        let label = match field.trim_start_matches("settings.") {
            "" => "value",
            name => name,
        };
        match (&entry.before, &entry.after) {
            (Value::Null, _) => format!("{label}={new}"),
            (_, Value::Null) => format!("{label}={old}"),
            _ => format!("{label}: {old} -> {new}"),
        }
    });
    let mut changed = Vec::from_iter(changed);
    if changed.len() > MOST_CHANGES {
        let more = changed.len() - MOST_CHANGES;
        changed.splice(
            MOST_CHANGES..,
            [format!("and {more} more, which --json shows")],
        );
    }
    if entry.after["too_large"] == true && entry.action == "policy.set" {
        changed.push("and too many settings to list".to_owned());
    }
    match changed.join(", ") {
        none if none.is_empty() => BLANK.to_owned(),
        old if entry.after.is_null() => format!("was {old}"),
        changes => changes,
    }
}

/// Of a list of members, which in full would be cut off ahead of what has changed.
fn names(list: &Value) -> Option<String> {
    let members = list.as_array().filter(|it| !it.is_empty())?;
    let names: Option<Vec<_>> = members.iter().map(|it| it["name"].as_str()).collect();
    Some(names?.join(" "))
}

/// The entry's time, token and target say these, and a policy's version stands for its hash.
fn is_told_elsewhere(field: &str) -> bool {
    ["created_at", "created_by", "hash"].contains(&field) || field.starts_with("keys.")
}

/// Each value that is set, by a path such as `overrides.monthly`.
fn flatten<'a>(path: String, value: &'a Value, all: &mut BTreeMap<String, &'a Value>) {
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            let dot = if path.is_empty() { "" } else { "." };
            for (name, value) in fields {
                flatten(format!("{path}{dot}{name}"), value, all);
            }
        }
        _ => all.extend([(path, value)]),
    }
}
