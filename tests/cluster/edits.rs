//! An edit of the policy or of an account takes effect, and undoing it restores what was.

use serde_json::json;

use crate::common::{converge, costing, request, statuses};
use crate::support::cluster::Cluster;
use crate::support::node::Node;
use crate::support::process::quorate;
use crate::support::wait_until;

const POLICY: &str = r#"
[limits]
hourly = { kind = "rate", limit = 100, window = "1h", per = ["account"] }
own = { kind = "rate", limit = 100, window = "1h", per = ["account"], shared = false }
monthly = { kind = "quota", limit = 100, period = "month", per = ["account"] }
by_key = { kind = "quota", limit = 10, period = "day", per = ["key"] }

[plans.pro]
by_key = 500

[operations]
call = { limits = ["hourly", "own"] }
spend = { limits = ["monthly"] }
keyed = { limits = ["by_key"] }
"#;

#[track_caller]
fn apply(node: &Node, policy: &str) {
    node.send("PUT", "/v1/policy", policy).is(200);
}

#[test]
fn a_shorter_window_takes_effect_and_undoing_it_brings_the_use_back() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    assert_eq!(statuses(&cluster, 60, &request("call", "a")), [200; 60]);
    let reset_at = node.usage("hourly?account=a")["reset_at"].clone();
    apply(
        node,
        &POLICY.replace(r#"100, window = "1h""#, r#"10, window = "1s""#),
    );
    wait_until("the new window", || {
        node.check(&request("call", "a")).status == 200
    });
    apply(node, POLICY);
    node.usage("hourly?account=a")
        .has(json!({"used": 61, "reset_at": reset_at}));
    node.usage("own?account=a").has(json!({"used": 61}));
}

#[test]
fn a_quota_by_way_of_other_periods_and_zones_is_as_it_was() {
    let cluster = Cluster::start(3, POLICY);
    cluster[0].check(&costing("spend", "a", 60)).is(200);
    let reset_at = cluster[0].usage("monthly?account=a").string("/reset_at");
    for period in ["year", "forever", "day"] {
        apply(
            &cluster[1],
            &POLICY.replace(r#""month""#, &format!("{period:?}")),
        );
        cluster[2].check(&request("spend", "a")).is(200);
        apply(&cluster[1], POLICY);
    }
    // A zone to the east would be in the next month during the last hours of this one.
    cluster[0]
        .put_account("a", &json!({"time_zone": "America/New_York"}))
        .is(200);
    let in_new_york = cluster[1].usage("monthly?account=a").string("/reset_at");
    assert_eq!(in_new_york[..19], reset_at[..19]);
    cluster[0].send("DELETE", "/v1/accounts/a", "").is(200);
    cluster.crash_and_restart();
    cluster[2]
        .usage("monthly?account=a")
        .has(json!({"used": 63, "reset_at": reset_at, "history": []}));
    converge(&cluster);
}

#[test]
fn a_policy_that_strands_accounts_or_changes_what_is_counted_takes_force() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    node.put_account("a", &json!({"plan": "pro"})).is(200);
    node.check(&request("call", "a")).is(200);
    let by_units = POLICY.replace("hourly = {", r#"hourly = { counts = "units","#);
    node.send("PUT", "/v1/policy", by_units)
        .fails(409, "would_drop_counters");

    let renamed = POLICY.replace("plans.pro", "plans.paid");
    node.send("PUT", "/v1/policy", renamed.clone())
        .fails(409, "would_orphan_accounts");
    let file = cluster.dir.path().join("renamed.toml");
    std::fs::write(&file, renamed).unwrap();
    for (flags, succeeds, says) in [
        (&[][..], false, "the plan \"pro\" of the account \"a\""),
        (&["--dry-run"], true, "takes --force"),
        (&["--force"], true, "now runs"),
    ] {
        let mut apply = quorate();
        apply
            .args(["policy", "apply", "--url", &node.address])
            .args(flags);
        let output = apply.arg(&file).output().unwrap();
        assert_eq!(output.status.success(), succeeds, "{output:?}");
        assert!(
            String::from_utf8_lossy(&output.stdout).contains(says),
            "{output:?}"
        );
    }
}

#[test]
fn usage_and_lists_show_the_value_that_decisions_use() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let body = json!({"operation": "keyed", "keys": {"account": "a", "key": "k"}, "cost": 10});
    node.check(&body).is(200);
    node.put_account("a", &json!({"plan": "pro"})).is(200);
    let counter = json!({"limit": 500, "remaining": 490});
    node.usage("by_key?key=k").has(counter.clone());
    node.get("/v1/counters/by_key")
        .has(json!({"counters": [counter]}));
    node.get("/v1/counters/by_key?spent=true")
        .has(json!({"counters": []}));
    node.get("/v1/overview/highlights")
        .has(json!({"nearest": [counter]}));
}
