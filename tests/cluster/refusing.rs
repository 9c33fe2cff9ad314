//! What the page lists as refusing: `refusing` in `GET /v1/overview/highlights`.

use serde_json::{Value, json};

use crate::common::{costing, request, use_up, with};
use crate::support::cluster::Cluster;
use crate::support::http::holds;
use crate::support::node::Node;
use crate::support::{in_parallel, wait_for};

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 100, period = "month", per = ["account"] }
burst = { kind = "rate", limit = 30, window = "1m", per = ["account"] }
own = { kind = "rate", limit = 2, window = "1h", per = ["account"], shared = false }
slots = { kind = "concurrency", limit = 1, per = ["account"] }
trial = { kind = "rate", limit = 1, window = "1h", per = ["account"], shadow = true }
by_key = { kind = "quota", limit = 10, period = "month", per = ["key"] }
[plans.pro]
by_key = 20
[operations]
spend = { limits = ["units"] }
browse = { limits = ["burst", "trial"] }
alone = { limits = ["own"] }
export = { limits = ["slots"] }
keyed = { limits = ["by_key"] }
"#;

/// Waits, since callers share one answer for a moment.
#[track_caller]
fn refusing(node: &Node, total: usize) -> Value {
    wait_for(&format!("{total} counters to be refusing"), || {
        let found = node.get("/v1/overview/highlights").is(200);
        (found["totals"]["refusing"] == total).then(|| found["refusing"].clone())
    })
}

#[test]
fn each_node_lists_what_any_has_refused_and_nothing_else() {
    let cluster = Cluster::start(3, POLICY);
    cluster[0].check(&costing("spend", "full", 100)).is(200);
    let dry_run = with(&request("spend", "full"), json!({"dry_run": true}));
    cluster[0].check(&dry_run).has(json!({"allowed": false}));

    cluster[0].check(&costing("spend", "a", 55)).is(200);
    for node in &cluster.nodes {
        node.check(&costing("spend", "a", 50)).is(429);
    }
    use_up(&[&cluster[1]], &request("browse", "b"));
    use_up(&[&cluster[2]], &request("alone", "c"));
    cluster[0].reserve(&request("export", "d")).is(200);
    cluster[1].reserve(&request("export", "d")).is(429);
    cluster[0].put_account("e", &json!({"plan": "pro"})).is(200);
    let keyed = json!({"operation": "keyed", "keys": {"account": "e", "key": "k"}, "cost": 21});
    cluster[0].check(&keyed).is(429);

    let expected = json!([
        {"name": "burst", "keys": {"account": "b"}, "used": 30},
        {"name": "by_key", "keys": {"key": "k"}, "used": 0, "limit": 20},
        {"name": "own", "keys": {"account": "c"}, "used": 2, "remaining": 0},
        {"name": "slots", "keys": {"account": "d"}, "used": 1},
        {"name": "units", "keys": {"account": "a"}, "used": 55, "limit": 100, "remaining": 45},
    ]);
    for node in &cluster.nodes {
        let listed = refusing(node, 5);
        assert!(holds(&listed, &expected), "{listed}");
    }

    let renamed = POLICY.replace("slots", "places");
    (cluster[0].send("PUT", "/v1/policy?force=true", renamed)).is(200);
    refusing(&cluster[1], 4);
}

#[test]
fn a_flood_against_one_limit_hides_no_other() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    use_up(&[node], &request("alone", "quiet"));
    in_parallel(120, 8, |number| {
        (node.check(&costing("spend", &number.to_string(), 101))).is(429);
    });
    let listed = refusing(node, 121);
    assert_eq!(listed.as_array().unwrap().len(), 50);
    assert_eq!(listed[0]["keys"]["account"], "quiet");
}
