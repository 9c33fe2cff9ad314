//! `quorate account get`, `set` and `delete`.

use serde_json::json;

use super::{METERED, POLICY, command_at, run, run_at};
use crate::support::cluster::Cluster;
use crate::support::wait_until;

#[test]
fn set_changes_only_the_fields_that_it_names() {
    let cluster = Cluster::start(1, POLICY);
    let account = |line: &str| run_at(&cluster[0], &format!("account {line}"));
    account("set acme --plan pro --seats 3 --type team --override burst=unlimited").exits(0);
    account("set acme --time-zone Asia/Tokyo --billing-day 31 --override upload_size=2KiB")
        .prints("Plan pro\nSeats 3\nType team\nTime zone Asia/Tokyo\nBilling day 31")
        .prints("burst=unlimited")
        .prints("upload_size=2048");

    account("set acme --unset plan,billing-day --unset-override burst").exits(0);
    account("get acme --json").exits(0).has(json!({
        "plan": null, "seats": 3, "billing_day": null, "time_zone": "Asia/Tokyo",
        "overrides": {"burst": null, "upload_size": 2048},
    }));
    cluster[0]
        .usage("units?account=acme")
        .has(json!({"limit": 300}));

    account("delete acme").exits(0).prints("Deleted acme");
    account("get acme").exits(1).complains("acme");
    account("get acme --json")
        .exits(1)
        .has(json!({"error": {"code": "unknown_account"}}));
}

#[test]
fn an_override_replaces_the_last_one_whole() {
    let cluster = Cluster::start(1, POLICY);
    let set = |value: &str| {
        let line = format!("account set acme --json --override units={value}");
        run_at(&cluster[0], &line).exits(0).json()["overrides"]["units"].take()
    };
    assert_eq!(set("20_000"), 20_000);
    assert_eq!(
        set("{per_seat=5,min=50}"),
        json!({"per_seat": 5, "min": 50})
    );
    assert_eq!(set(r#"{"per_seat":7}"#), json!({"per_seat": 7}));
}

#[test]
fn a_bad_change_stores_nothing() {
    let cluster = Cluster::start(1, POLICY);
    let set = |flags: &str| run_at(&cluster[0], &format!("account set acme {flags}"));
    set("--plan gold").exits(1).complains("gold");
    set("--override units=lots").exits(1).complains("lots");
    set("--override units").exits(2).complains("LIMIT=VALUE");
    set("--billing-day 32").exits(2);
    set("--seats 2 --unset seats").exits(2).complains("both");
    set("--override units=1 --unset-override units").exits(2);
    cluster[0].get("/v1/accounts/acme").is(404);
}

#[test]
fn an_id_is_only_ever_text() {
    let cluster = Cluster::start(1, POLICY);
    let set = |id: &str| run(command_at(&cluster[0], "account set --seats 2").arg(id));
    for id in ["a/b", "../policy", "50% off?#", "%2e%2e", "é 東京"] {
        set(id).exits(0).prints(&format!("Account {id}\n"));
    }
    set("..").exits(1).complains("cannot be a name");
}

#[test]
fn a_value_by_key_replaces_the_last_one_whole_and_is_taken_as_it_is_shown() {
    let cluster = Cluster::start(1, METERED);
    let set = |value: &str| {
        let mut command = command_at(&cluster[0], "account set acme");
        let shown = run(command.arg(format!("--override=input={value}")))
            .exits(0)
            .stdout;
        shown.split_once("input=").unwrap().1.trim().to_owned()
    };
    let first = set(
        r#"{ by = "model", values = { a = { per_seat = 1, min = 5 }, b = 2_000 }, default = 3 }"#,
    );
    assert_eq!(
        first,
        r#"{"by":"model","values":{"a":{"per_seat":1,"min":5},"b":2000},"default":3}"#
    );
    for value in [
        r#"{"by":"model","values":{"a":{"per_seat":2},"c":"unlimited"}}"#,
        r#"{"by":"account","values":{"acme":1}}"#,
        r#"{"per_seat":7}"#,
        &first,
    ] {
        assert_eq!(set(value), value);
    }
}

#[test]
fn a_change_is_scheduled_shown_and_cleared() {
    let cluster = Cluster::start(1, POLICY);
    let set = |flags: &str| run_at(&cluster[0], &format!("account set acme {flags}"));
    set("--plan pro --seats 3").exits(0).never_says("Scheduled");
    set("--at 2090-01-01 --seats 9").exits(0);
    set("--at 2090-02-01 --unset plan --override units=5")
        .prints("Plan pro\nSeats 3")
        .prints("Scheduled at 2090-02-01T00:00:00.000Z\n unset plan\n overrides={\"units\":5}")
        .never_says("seats=9");
    set("--seats 4").prints("Scheduled at 2090-02-01");
    set("--unset scheduled").exits(0).never_says("Scheduled");
    set("--at 2090-01-01").exits(2).complains("needs a change");

    set("--at 100ms --unset plan").exits(0);
    wait_until("the plan to end", || {
        cluster[0].usage("units?account=acme")["limit"] == 400
    });
}
