//! `quorate account import`.

use std::fs::File;

use serde_json::json;

use super::{POLICY, command_at, run, run_at, write};
use crate::support::cluster::Cluster;

#[test]
fn good_lines_are_stored_and_each_bad_one_is_named() {
    let cluster = Cluster::start(1, POLICY);
    let lines = [
        ("\u{feff}{\"id\": \"acme\", \"seats\": 3}", ""),
        ("  ", ""),
        (r#"{"id": 42, "plan": "pro"}"#, ""),
        (r#"{"id": "42"}"#, "the id `42` is already on line 3"),
        (r#"{"id": "b", "plan": "gold"}"#, "gold"),
        (r#"{"id": "b2", "seats": 2.5}"#, "`seats`: expected a whole"),
        (r#"{"id": "b3", "seat": 3}"#, "unknown field `seat`"),
        (r#"{"id": "b4", "seats": 1, "seats": 2}"#, "duplicate field"),
        (r#"{"seats": 3}"#, "missing field `id`"),
        (r#"{"id": 1.5}"#, "`id` must be a string"),
        (r#"{"id": ""}"#, "`id` is empty"),
        (r#"{"id": "b5""#, "not valid JSON"),
        (r#"{"id": "b6"} {"id": "b7"}"#, "more follows the object"),
        ("acme,3", "one JSON object on each line"),
        (r#"{"id": "last", "overrides": {"units": 9}}"#, ""),
    ];
    let text = lines.map(|(line, _)| line).join("\r\n");
    let file = write(cluster.dir.path(), "accounts.jsonl", text);
    let import = run_at(&cluster[0], &format!("account import {file}"))
        .exits(1)
        .prints("Imported 3 accounts, and skipped 11 bad lines.");
    let mut complaints = import.stderr.lines();
    for (number, (_, cause)) in (1..).zip(lines).filter(|(_, it)| !it.1.is_empty()) {
        let complaint = complaints.next().unwrap();
        let named = complaint.contains(&format!("line {number}: ")) && complaint.contains(cause);
        assert!(named, "line {number} lacks {cause}: {complaint}");
    }
    for (account, limit) in [("acme", 300), ("42", 5000), ("last", 9)] {
        let usage = cluster[0].usage(&format!("units?account={account}"));
        usage.has(json!({"limit": limit}));
    }
    cluster[0].status().has(json!({"records": {"accounts": 3}}));

    let again = run_at(&cluster[0], &format!("account import {file} --json"));
    let report = again.exits(1).has(json!({"imported": 3})).json();
    assert_eq!(report["bad_lines"][0]["line"], 4);
}

#[test]
fn numbers_are_read_as_exports_write_them() {
    let cluster = Cluster::start(1, POLICY);
    let import = |text: &str| {
        let file = write(cluster.dir.path(), "accounts.jsonl", text);
        run_at(&cluster[0], &format!("account import {file}"))
    };
    import(
        r#"{"id": 7.0, "seats": 12.0, "billing_day": "15", "overrides": {"burst": "9"}}
           {"id": "007", "seats": "12", "overrides": {"units": {"per_seat": 5.0}}}"#,
    )
    .exits(0);
    let account = |id: &str| cluster[0].get(&format!("/v1/accounts/{id}"));
    account("7").has(json!({"seats": 12, "billing_day": 15, "overrides": {"burst": 9}}));
    account("007").has(json!({"seats": 12, "overrides": {"units": {"per_seat": 5}}}));

    import(r#"{"id": 1, "seats": "1.200"}"#).exits(1);
    // As a float, this is no longer the id that was exported.
    import(r#"{"id": 9007199254740993.0}"#).exits(1);
    import(r#"{"id": 7, "usage": {"units": "30", "total": null}, "scheduled": {"at": "2090-01-01T00:00:00Z", "seats": 2.0}}"#).exits(0);
    cluster[0].usage("units?account=7").has(json!({"used": 30}));
    account("7").has(json!({"seats": 12, "scheduled": {"seats": 2}}));
    import(r#"{"id": 1, "usage": {"units": 1.5}}"#)
        .exits(1)
        .complains("`usage.units`: expected a whole");
    import("[\n{\"id\": 1},\n{\"id\": 2},\n]\n")
        .exits(1)
        .complains("is not valid JSON: trailing comma at line 4");
    import("[\n{\"id\": 1},\n{\"id\":")
        .exits(1)
        .complains("is not valid JSON: EOF while parsing");
    cluster[0].status().has(json!({"records": {"accounts": 2}}));
}

#[test]
fn a_line_changes_only_the_fields_that_it_names_unless_it_replaces() {
    let cluster = Cluster::start(1, POLICY);
    let import = |fields: &str, flags: &str| {
        let line = format!(r#"{{"id": "acme", {fields}}}"#);
        let file = write(cluster.dir.path(), "accounts.jsonl", line);
        run_at(&cluster[0], &format!("account import {file} {flags}")).exits(0);
        cluster[0].get("/v1/accounts/acme")
    };
    let overrides = json!({"burst": 9, "units": {"per_seat": 5, "min": 50}});
    import(
        &format!(r#""plan": "pro", "billing_day": 9, "overrides": {overrides}"#),
        "",
    );
    import(r#""seats": 3"#, "")
        .has(json!({"plan": "pro", "seats": 3, "billing_day": 9, "overrides": overrides}));

    let changed = import(
        r#""plan": null, "overrides": {"units": {"per_seat": 7}}"#,
        "",
    );
    assert_eq!(
        changed["overrides"],
        json!({"burst": 9, "units": {"per_seat": 7}})
    );
    changed.has(json!({"plan": null, "seats": 3}));
    let unset = import(r#""seats": null, "overrides": {"units": null}"#, "");
    assert_eq!(unset["overrides"], json!({"burst": 9}));
    unset.has(json!({"seats": 1, "billing_day": 9}));

    let replaced = import(r#""seats": 4"#, "--replace");
    assert_eq!(replaced["overrides"], json!({}));
    replaced.has(json!({"seats": 4, "billing_day": null}));
}

#[test]
fn many_accounts_come_from_stdin() {
    let cluster = Cluster::start(1, POLICY);
    let line = |id: u32| format!("{}\n", json!({"id": id, "seats": id}));
    let text: String = (1..=1000).map(line).collect();
    let file = File::open(write(cluster.dir.path(), "accounts.jsonl", text)).unwrap();
    run(command_at(&cluster[0], "account import -").stdin(file))
        .exits(0)
        .prints("Imported 1000 accounts.");
    let status = cluster[0].status();
    status.has(json!({"records": {"accounts": 1000}}));
    cluster[0]
        .get("/v1/accounts/777")
        .has(json!({"seats": 777}));
}

#[test]
fn a_cluster_that_is_down_is_not_blamed_on_the_lines() {
    let cluster = Cluster::new(1, POLICY);
    let file = write(
        cluster.dir.path(),
        "accounts.jsonl",
        "{\"id\":1}\n{\"id\":2}",
    );
    run_at(&cluster[0], &format!("account import {file}"))
        .exits(1)
        .complains("stopped at line 1")
        .complains("cannot connect")
        .never_says("line 2");
}
