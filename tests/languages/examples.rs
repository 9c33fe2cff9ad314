//! The examples of reserve, confirm and release, against three nodes.

use std::process::Command;

use serde_json::json;

use crate::common::{CHECK_TOKEN, DEV_POLICY, as_admin, guarded, in_repository, python, run};
use crate::support::process::isolated;

fn charges_only_the_work_that_succeeds(mut example: Command, script: &str) {
    let cluster = guarded(3, DEV_POLICY);
    let read = |path| as_admin(&cluster[1], "GET", path, "");
    example
        .arg(in_repository(script))
        .env("QUORATE_URL", format!("http://{}", cluster[0].address))
        .env("QUORATE_TOKEN", CHECK_TOKEN);

    let printed = "confirmed 200 units\nreleased: the disk is full\n";
    assert_eq!(run(&mut example), (true, printed.to_owned()));
    let charged = json!({"confirmed": 200, "reserved": 0});
    read("/v1/usage/monthly?account=acme").has(charged.clone());
    read("/v1/status").has(json!({"records": {"open_reservations": 0, "ended_reservations": 2}}));

    let lowered = r#"{"overrides": {"monthly": 300}}"#;
    as_admin(&cluster[0], "PUT", "/v1/accounts/acme", lowered);
    example.env("QUORATE_URL", format!("{}/", cluster[0].address));
    let (succeeded, printed) = run(&mut example);
    assert!(
        !succeeded && printed.contains("quota_exceeded"),
        "{printed}"
    );
    read("/v1/usage/monthly?account=acme").has(charged);
}

#[test]
fn python_charges_only_the_work_that_succeeds() {
    charges_only_the_work_that_succeeds(python(), "examples/python/reserve.py");
}

#[test]
fn javascript_charges_only_the_work_that_succeeds() {
    charges_only_the_work_that_succeeds(isolated("node"), "examples/javascript/reserve.mjs");
}
