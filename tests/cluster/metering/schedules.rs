//! A change of an account that waits for its time.

use serde_json::json;

use super::{POLICY, UNITS, in_days, in_seconds, spend};
use crate::common::instant;
use crate::support::cluster::Cluster;
use crate::support::wait_until;

#[test]
fn every_decision_from_that_instant_on_has_the_new_plan() {
    let cluster = Cluster::start(3, POLICY);
    let at = in_seconds(2);
    let scheduled = json!({"at": at, "plan": "free", "seats": 3});
    let account = json!({"plan": "pro", "type": "team", "scheduled": scheduled});
    cluster[0].put_account("a", &account).is(200);
    let mut nodes = cluster.nodes.iter().cycle();
    wait_until("the plan to end", || {
        let answer = nodes.next().unwrap().check(&spend(0)).is(200);
        let has_ended = instant(&answer, "/decided_at") >= at.parse().unwrap();
        answer.has(json!({"limits": [{"limit": if has_ended { 10 } else { 1000 }}]}));
        has_ended
    });
    let stored = cluster[1].get("/v1/accounts/a");
    stored.has(json!({"plan": "free", "seats": 3, "type": "team", "scheduled": null}));
}

#[test]
fn it_is_made_with_no_traffic_and_across_a_restart() {
    let cluster = Cluster::start(1, POLICY);
    let account = json!({"plan": "pro", "scheduled": {"at": in_seconds(1), "plan": null}});
    cluster[0].put_account("a", &account).is(200);
    cluster.crash_and_restart();
    wait_until("the plan to end", || {
        cluster[0].usage(UNITS)["limit"] == 100
    });
    let stored = cluster[0].get("/v1/accounts/a");
    stored.has(json!({"plan": null, "scheduled": null}));
}

#[test]
fn it_is_checked_at_once_and_stays_until_it_is_called_off() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let patch = |body: serde_json::Value| node.send("PATCH", "/v1/accounts/a", body.to_string());
    let at = in_days(14);
    for (scheduled, code) in [
        (json!({"at": at, "plan": "gold"}), "unknown_plan"),
        (json!({"at": at, "plna": "free"}), "invalid_request"),
        (json!({"plan": "free"}), "invalid_request"),
        (json!({"at": at}), "invalid_request"),
    ] {
        patch(json!({"scheduled": scheduled})).fails(400, code);
    }
    node.get("/v1/accounts/a").fails(404, "unknown_account");

    let scheduled = json!({"at": at, "plan": "free", "overrides": null});
    patch(json!({"plan": "pro", "scheduled": scheduled})).is(200);
    assert_eq!(patch(json!({"seats": 2})).is(200)["scheduled"], scheduled);
    let without_free = POLICY.replace("free = { units = 10 }", "");
    node.send("PUT", "/v1/policy", without_free)
        .fails(409, "would_orphan_accounts");
    let kept = patch(json!({"scheduled": null})).is(200);
    kept.has(json!({"plan": "pro", "scheduled": null}));
}
