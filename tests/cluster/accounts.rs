//! Accounts: plans, seats and overrides, and how a change to them takes effect.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::common::{costing, instant, request, use_up};
use crate::support::cluster::Cluster;

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 10, period = "month", per = ["account"] }
burst = { kind = "rate", limit = { per_seat = 30 }, window = "60s", per = ["account"] }

[plans]
team = { units = { per_seat = 100, min = 250, max = 1000 } }
closed = { units = 0 }

[operations]
spend = { limits = ["units"] }
burst = { limits = ["burst"] }
"#;

const PATH: &str = "/v1/accounts/a";

#[test]
fn an_override_beats_the_plan_which_beats_the_limit() {
    let cluster = Cluster::start(3, POLICY);
    cluster[0].check(&costing("spend", "a", 7)).is(200);
    for (account, limit, status) in [
        (json!({}), json!(10), 200),
        (json!({"plan": "team"}), json!(250), 200),
        (json!({"plan": "team", "seats": 4}), json!(400), 200),
        (json!({"plan": "team", "seats": 11}), json!(1000), 200),
        (
            json!({"plan": "team", "overrides": {"units": 5}}),
            json!(5),
            429,
        ),
        (
            json!({"seats": 3, "overrides": {"units": {"per_seat": 4}}}),
            json!(12),
            200,
        ),
        (json!({"plan": "closed"}), json!(0), 429),
        (
            json!({"plan": "closed", "overrides": {"units": "unlimited"}}),
            Value::Null,
            200,
        ),
    ] {
        cluster[0].put_account("a", &account).is(200);
        cluster[1]
            .usage("units?account=a")
            .has(json!({"limit": limit, "used": 7}));
        let trial = json!({"operation": "spend", "keys": {"account": "a"}, "dry_run": true});
        cluster[2].check(&trial).is(status);
    }
    cluster[1]
        .usage("units?account=b")
        .has(json!({"limit": 10, "used": 0}));
}

#[test]
fn put_replaces_patch_merges_and_delete_keeps_the_usage() {
    let cluster = Cluster::start(3, POLICY);
    let patch = |change: Value| cluster[1].send("PATCH", PATH, change.to_string()).is(200);
    let stored = || cluster[2].get(PATH).is(200);
    cluster[0].get(PATH).fails(404, "unknown_account");
    cluster[0]
        .send("DELETE", PATH, "")
        .fails(404, "unknown_account");

    patch(json!({"plan": "team", "overrides": {"units": 50, "burst": 9}}));
    patch(json!({"seats": 4, "type": "school", "overrides": {"units": null}}));
    let merged = stored().has(json!({"id": "a", "plan": "team", "seats": 4, "type": "school"}));
    assert_eq!(merged["overrides"], json!({"burst": 9}));
    patch(json!({"type": null})).has(json!({"type": "account", "seats": 4}));
    cluster[0].check(&costing("spend", "a", 300)).is(200);

    // What GET gives can be sent back.
    let before = stored().body;
    cluster[0].put_account("a", &before).is(200);
    assert_eq!(stored().body, before);

    cluster[0].put_account("a", &json!({"seats": 2})).is(200);
    assert_eq!(
        stored().has(json!({"plan": null, "seats": 2}))["overrides"],
        json!({})
    );

    cluster[0]
        .send("DELETE", PATH, "")
        .is(200)
        .has(json!({"seats": 2}));
    cluster[1].get(PATH).fails(404, "unknown_account");
    cluster[2]
        .usage("units?account=a")
        .has(json!({"limit": 10, "used": 300, "remaining": 0}));
}

#[test]
fn a_bad_account_names_its_field_and_changes_nothing() {
    let cluster = Cluster::start(1, POLICY);
    cluster[0]
        .put_account("a", &json!({"plan": "team", "seats": 4}))
        .is(200);
    let before = cluster[0].get(PATH).body;
    for (account, named) in [
        (json!({"plan": "teem"}), "teem"),
        (json!({"seats": -1}), "seats"),
        (json!({"seat": 2}), "seat"),
        (json!({"id": "b"}), "id"),
        (json!({"time_zone": "Mars/Olympus"}), "Mars/Olympus"),
        (json!({"billing_day": 0}), "billing_day"),
        (json!({"billing_day": 32}), "billing_day"),
        (json!({"overrides": {"unit": 5}}), "unit"),
        (json!({"overrides": {"units": "lots"}}), "units"),
    ] {
        for method in ["PUT", "PATCH"] {
            let answer = cluster[0].send(method, PATH, account.to_string()).is(400);
            assert!(
                answer.string("/error/message").contains(named),
                "{answer:?}"
            );
        }
    }
    assert_eq!(cluster[0].get(PATH).body, before);
}

#[test]
fn an_accounts_period_follows_its_zone_and_billing_day() {
    let cluster = Cluster::start(1, POLICY);
    let account = json!({"time_zone": "Asia/Kathmandu", "billing_day": 15});
    cluster[0].put_account("a", &account).is(200).has(account);
    let answer = cluster[0].check(&request("spend", "a")).is(200);
    let today = instant(&answer, "/decided_at")
        .in_tz("Asia/Kathmandu")
        .unwrap()
        .date();
    let mut days = today.series(jiff::Span::new().days(1)).skip(1);
    let reset = format!(
        "{}T00:00:00+05:45",
        days.find(|day| day.day() == 15).unwrap()
    );
    assert_eq!(answer.header("Quota-Reset"), Some(&*reset));
}

#[test]
fn a_change_of_seats_reaches_lent_slices_within_a_second() {
    let cluster = Cluster::start_alone(3, POLICY);
    let everyone: Vec<_> = cluster.running().collect();
    let body = request("burst", "a");
    cluster[0].put_account("a", &json!({"seats": 10})).is(200);
    for node in &everyone {
        node.check(&body).is(200);
    }
    for (seats, more) in [(1, 27), (2, 30)] {
        cluster[0]
            .put_account("a", &json!({"seats": seats}))
            .is(200);
        thread::sleep(Duration::from_secs(1));
        assert_eq!(use_up(&everyone, &body), more);
    }
}
