//! Several amounts in one request, each counted by its own limits.

use serde_json::json;

use super::{POLICY, assert_holds, completion, used};
use crate::common::with;
use crate::support::cluster::Cluster;

#[test]
fn each_limit_counts_its_amount_and_all_are_charged_or_none() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    node.check(&completion(1200, 7)).is(200);
    assert_eq!(used(node), [1200, 4096, 7, 7]);

    for (input_tokens, micro_usd, limit) in [(39_000, 1, "input"), (1, 50_000_000, "budget")] {
        let refused = node.check(&completion(input_tokens, micro_usd)).is(429);
        refused.has(json!({"refused_by": limit}));
    }
    node.check(&with(&completion(1, 1), json!({"dry_run": true})))
        .is(200);
    assert_eq!(used(node), [1200, 4096, 7, 7]);

    let mut stated = completion(0, 3);
    stated["amounts"]["output_tokens"] = json!(4.0);
    node.check(&with(&stated, json!({"cost": 999}))).is(200);
    assert_eq!(used(node), [1200, 4100, 10, 10]);
}

#[test]
fn a_confirm_keeps_what_it_leaves_out_and_0_is_0() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let held = node.reserve(&completion(1200, 900)).is(200);
    assert_eq!(used(node), [1200, 4096, 900, 900]);
    let real = json!({"amounts": {"output_tokens": 0, "micro_usd": 950}});
    let amounts = json!({"input_tokens": 1200, "output_tokens": 0, "micro_usd": 950});
    for _ in 0..2 {
        let confirmed = node.settle(&held, "confirm", &real).is(200);
        confirmed.has(json!({"state": "confirmed", "amounts": amounts}));
    }
    node.settle(&held, "confirm", &json!({"amounts": {"micro_usd": 1}}))
        .fails(409, "already_confirmed");

    let unused = node.reserve(&completion(500, 500)).is(200);
    node.settle(&unused, "release", &json!({})).is(200);
    assert_eq!(used(node), [1200, 0, 950, 950]);
    assert_holds(
        &node.charges(""),
        json!([{"type": "confirm", "amounts": amounts, "quotas": {"budget": 950, "ceiling": 950}}]),
    );
}

#[test]
fn a_repeat_with_other_amounts_is_a_conflict() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let keyed = |micro_usd| with(&completion(10, micro_usd), json!({"idempotency_key": "k"}));
    node.check(&keyed(5)).is(200);
    node.check(&keyed(5)).has(json!({"replayed": true}));
    node.check(&keyed(6)).fails(409, "idempotency_conflict");
    assert_eq!(used(node), [10, 4096, 5, 5]);
    assert_eq!(node.charges("").len(), 1);
}
