//! cluster/policies/ai-api.toml, as its comments say to call it.

use serde_json::{Value, json};

use super::put_override;
use crate::support::cluster::Cluster;
use crate::support::node::total;

const POLICY: &str = include_str!("../../../cluster/policies/ai-api.toml");

fn estimate(model: &str, team: &str, api_key: &str) -> Value {
    json!({
        "operation": "completion",
        "keys": {"account": "acme", "team": team, "api_key": api_key, "model": model},
        "amounts": {"input_tokens": 1200, "micro_usd": 65_000},
    })
}

#[test]
fn a_completion_takes_two_calls_and_the_invoice_equals_the_journal() {
    let cluster = Cluster::start(3, POLICY);
    let applied = cluster[0].send("PUT", "/v1/policy?dry_run=true", POLICY);
    applied.is(200).has(json!({"warnings": []}));
    cluster[0]
        .put_account("acme", &json!({"plan": "pro"}))
        .is(200);
    for turn in 0..6 {
        let body = estimate(["large", "small"][turn % 2], ["a", "b", "c"][turn % 3], "k");
        let held = cluster[turn].reserve(&body).is(200);
        let real = json!({"amounts": {"output_tokens": 300, "micro_usd": 8100}});
        cluster[turn + 1].settle(&held, "confirm", &real).is(200);
    }
    let charges = cluster[0].charges("account=acme");
    for (quota, counters, each) in [
        ("requests", 2, 3),
        ("input", 2, 3600),
        ("output", 2, 900),
        ("budget", 1, 48_600),
        ("team_budget", 3, 16_200),
        ("key_budget", 1, 48_600),
    ] {
        let rows = cluster[1].export(quota);
        assert_eq!(rows.len(), counters, "{quota}");
        assert!(rows.iter().all(|row| row["confirmed"] == each), "{rows:?}");
        assert_eq!(total(&charges, quota), each * counters as i64);
    }
}

#[test]
fn a_team_or_a_key_that_has_spent_its_budget_stops_no_other() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    for (name, keys) in [
        ("team_budget", json!({"account": "acme", "team": "a"})),
        ("key_budget", json!({"account": "acme", "api_key": "k"})),
    ] {
        put_override(node, name, json!({"keys": keys, "limit": 64_999})).is(200);
    }
    for (team, api_key, limit) in [("a", "other", "team_budget"), ("b", "k", "key_budget")] {
        let refused = node.reserve(&estimate("small", team, api_key)).is(402);
        refused.has(json!({"refused_by": limit}));
    }
    node.reserve(&estimate("small", "b", "other")).is(200);
    let mut teamless = estimate("large", "", "other");
    teamless["keys"].as_object_mut().unwrap().remove("team");
    node.reserve(&teamless).is(200);
}
