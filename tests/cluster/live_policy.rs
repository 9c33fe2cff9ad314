//! Changing the policy of a running cluster.

use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use crate::common::{Load, admitted, converge, costing, request, statuses, use_up};
use crate::support::cluster::Cluster;

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 10, period = "month", per = ["account"] }
burst = { kind = "rate", limit = 300, window = "60s", per = ["account"] }
metered = { kind = "quota", limit = 1_000_000, period = "month", per = ["account"] }

[operations]
spend = { limits = ["units"] }
burst = { limits = ["burst"] }
meter = { limits = ["metered"] }
"#;

#[test]
fn a_new_value_keeps_what_was_used_and_outlasts_a_restart() {
    let cluster = Cluster::start(3, POLICY);
    cluster[0].check(&costing("spend", "a", 6)).is(200);
    let reserved = cluster[0].reserve(&costing("spend", "a", 4)).is(200);
    let raised =
        POLICY.replace("limit = 10,", "limit = 12,") + "added = { limits = [\"units\"] }\n";
    let change = cluster[1].send("PUT", "/v1/policy", raised.clone()).is(200);
    assert!(
        change["changes"].to_string().contains("units"),
        "{change:?}"
    );
    change.has(json!({"applied": true, "drops": []}));

    assert_eq!(
        statuses(&cluster, 3, &request("spend", "a")),
        [200, 200, 429]
    );
    cluster[2].confirm(&reserved).is(200);
    cluster.crash_and_restart();
    for node in &cluster.nodes {
        assert_eq!(node.get("/v1/policy").is(200).text, raised);
        node.usage("units?account=a")
            .has(json!({"limit": 12, "confirmed": 12}));
        node.check(&request("added", "b")).is(200);
    }
}

#[test]
fn a_new_rate_reaches_lent_slices_within_a_second() {
    let cluster = Cluster::start_alone(3, POLICY);
    let everyone: Vec<_> = cluster.running().collect();
    let body = request("burst", "a");
    assert_eq!(statuses(&cluster, 9, &body), [200; 9]);
    let window_end = cluster[0].usage("burst?account=a").string("/reset_at");
    let longer = window_end.parse::<Timestamp>().unwrap() + Duration::from_secs(30);
    for (value, more) in [(r#"20, window = "60s""#, 11), (r#"50, window = "90s""#, 30)] {
        let policy = POLICY.replace(r#"300, window = "60s""#, value);
        cluster[0].send("PUT", "/v1/policy", policy).is(200);
        thread::sleep(Duration::from_secs(1));
        assert_eq!(use_up(&everyone, &body), more);
    }
    let usage = cluster[1].usage("burst?account=a").has(json!({"used": 50}));
    assert_eq!(usage.string("/reset_at").parse().ok(), Some(longer));
}

#[test]
fn changes_under_load_lose_no_count() {
    let cluster = Cluster::start_alone(3, POLICY);
    let everyone: Vec<_> = cluster.running().collect();
    let answers = Load::during(&everyone, &request("meter", "a"), |load| {
        for turn in 2..7 {
            // A limit that sorts first moves every other limit's position.
            let first = format!("[limits]\na{turn} = {{ kind = \"concurrency\", limit = 1 }}");
            let policy = POLICY
                .replace("1_000_000", &format!("{turn}_000_000"))
                .replace("[limits]", &first);
            cluster[turn].send("PUT", "/v1/policy", policy).is(200);
            load.runs_on();
        }
    });
    let count = answers.len();
    assert_eq!(admitted(&answers), count);
    cluster[0]
        .usage("metered?account=a")
        .has(json!({"limit": 6_000_000, "used": count}));
    converge(&cluster);
}

#[test]
fn dropping_live_counters_needs_force() {
    let cluster = Cluster::start(3, POLICY);
    for account in ["a", "b"] {
        cluster[0].check(&costing("spend", account, 10)).is(200);
    }
    let drops = json!([{"limit": "units", "counters": 2}]);
    let quota = r#"kind = "quota", limit = 10, period = "month", per = ["account"]"#;
    let other_kind = POLICY.replace(
        quota,
        r#"kind = "rate", limit = 10, window = "1h", per = ["account"]"#,
    );
    let other_keys = POLICY.replace(quota, r#"kind = "quota", limit = 10, period = "month""#);
    for policy in [
        POLICY.replace("units", "renamed"),
        other_kind,
        other_keys.clone(),
    ] {
        let refused = cluster[1].send("PUT", "/v1/policy", policy.clone());
        refused
            .fails(409, "would_drop_counters")
            .has(json!({"error": {"drops": drops}}));
        let trial = cluster[1].send("PUT", "/v1/policy?dry_run=true", policy);
        trial.is(200).has(json!({"applied": false, "drops": drops}));
    }
    assert_eq!(cluster[2].get("/v1/policy").text, POLICY);
    cluster[2].check(&request("spend", "a")).is(429);

    let forced = cluster[1].send("PUT", "/v1/policy?force=true", other_keys);
    forced.is(200).has(json!({"applied": true, "drops": drops}));
    cluster[2]
        .check(&request("spend", "a"))
        .is(200)
        .has(json!({"limits": [{"used": 1}]}));
    converge(&cluster);
    cluster[0].status().has(json!({"records": {"counters": 1}}));
}

#[test]
fn a_bad_policy_lists_every_problem_and_the_running_one_stays() {
    let cluster = Cluster::start(3, POLICY);
    let bad = POLICY
        .replace(r#"window = "60s""#, r#"window = "soon""#)
        .replace(r#"["metered"]"#, r#"["meterd"]"#);
    let refused = cluster[0]
        .send("PUT", "/v1/policy", bad)
        .fails(400, "invalid_policy");
    assert!(
        refused.string("/error/problems/1/fix").contains("metered"),
        "{refused:?}"
    );
    refused.has(json!({"error": {"problems": [{"line": 4}, {"line": 10}]}}));
    cluster[0]
        .send("PUT", "/v1/policy", b"\xff".as_slice())
        .is(400);
    for node in &cluster.nodes {
        assert_eq!(node.get("/v1/policy").text, POLICY);
    }
}

#[test]
fn a_policy_that_lost_its_line_breaks_does_not_replace_the_running_one() {
    let cluster = Cluster::start(1, POLICY);
    let one_comment = format!("# Our limits{}", POLICY.replace('\n', ""));
    let refused = cluster[0]
        .send("PUT", "/v1/policy?force=true", one_comment)
        .fails(400, "invalid_request");
    assert!(refused.text.contains("--data-binary"), "{refused:?}");
    assert_eq!(cluster[0].get("/v1/policy").text, POLICY);
}
