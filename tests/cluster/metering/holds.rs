//! A hold that grows, and a confirm that is cut to what fits.

use serde_json::json;

use super::{
    BUDGET, CEILING, POLICY, UNITS, assert_holds, completion, put_override, record, spend, used,
};
use crate::support::cluster::Cluster;

#[test]
fn a_hold_grows_to_a_total_that_fits_or_stays_as_it_was() {
    let cluster = Cluster::start(3, POLICY);
    let held = cluster[0].reserve(&spend(10)).is(200);
    let extend =
        |turn: usize, units: u64| cluster[turn].settle(&held, "extend", &json!({"units": units}));
    let expires_at = held.string("/reservation/expires_at");
    for turn in 1..3 {
        let grown = extend(turn, 60).is(200);
        grown.has(json!({"state": "open", "units": 60, "expires_at": expires_at}));
    }
    cluster[0].check(&spend(30)).is(200);

    let refused = extend(1, 71).is(429);
    assert_eq!(refused.header("Quota-Remaining"), Some("10"));
    refused.has(json!({"allowed": false, "refused_by": "units", "kind": "quota"}));
    let usage = cluster[2].usage(UNITS);
    usage.has(json!({"confirmed": 30, "reserved": 60}));

    extend(2, 70).is(200);
    extend(0, 45).is(200);
    cluster[1].confirm(&held).is(200).has(json!({"units": 45}));
    let usage = cluster[2].usage(UNITS);
    usage.has(json!({"confirmed": 75, "reserved": 0}));
}

#[test]
fn amounts_grow_in_all_their_limits_or_in_none() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let held = node.reserve(&completion(1000, 100)).is(200);
    let extend = |amounts| node.settle(&held, "extend", &json!({"amounts": amounts}));
    extend(json!({"input_tokens": 2000, "micro_usd": 300})).is(200);
    assert_eq!(used(node), [2000, 4096, 300, 300]);

    for (amount, limit) in [("input_tokens", "input"), ("output_tokens", "output")] {
        let refused = extend(json!({amount: 40_001, "micro_usd": 400})).is(429);
        refused.has(json!({"refused_by": limit}));
        assert_eq!(used(node), [2000, 4096, 300, 300]);
    }
    node.settle(&held, "extend", &json!({}))
        .fails(400, "invalid_request");
    node.settle(&held, "release", &json!({})).is(200);
    assert_eq!(used(node), [0; 4]);
}

#[test]
fn a_cap_charges_what_fits_and_answers_the_rest() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let ceiling = json!({"keys": {"account": "a", "team": "t"}, "limit": 1000});
    put_override(node, "ceiling", ceiling).is(200);
    let held = node.reserve(&completion(1, 600)).is(200);
    let fitting = record(node, &completion(1, 100)).is(200);
    fitting.has(json!({"uncharged": null}));

    for _ in 0..2 {
        let confirmed = node.settle(&held, "confirm", &json!({"amounts": {"micro_usd": 1250}}));
        assert_eq!(confirmed.is(200)["uncharged"], json!({"ceiling": 350}));
    }
    let mut late = completion(1, 40);
    late["idempotency_key"] = json!("late");
    for _ in 0..2 {
        let recorded = record(node, &late).is(200);
        assert_eq!(recorded["uncharged"], json!({"ceiling": 40}));
    }
    node.usage(CEILING)
        .has(json!({"used": 1000, "remaining": 0}));
    node.usage(BUDGET).has(json!({"used": 1390}));
    assert_holds(
        &node.charges(""),
        json!([
            {"quotas": {"budget": 100, "ceiling": 100}, "uncharged": null},
            {"quotas": {"budget": 1250, "ceiling": 900}, "uncharged": {"ceiling": 350}},
            {"quotas": {"budget": 40, "ceiling": 0}, "uncharged": {"ceiling": 40}},
        ]),
    );
}
