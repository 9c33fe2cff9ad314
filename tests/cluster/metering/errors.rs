//! Each mistake gets its own code, and loses nothing.

use serde_json::json;

use super::{CEILING, POLICY, UNITS, completion, grant, month, record, spend, used};
use crate::common::with;
use crate::support::cluster::Cluster;
use crate::support::node::total;

const MOST: u64 = (1 << 53) - 1;

#[test]
fn an_unknown_or_missing_amount_charges_nothing_and_leaves_the_hold() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let misspelt = json!({"amounts": {"input_tokens": 1, "micro_usd": 1, "output_token": 1}});
    let held = node.reserve(&completion(10, 20)).is(200);
    let mut refused = Vec::from(["confirm", "extend"].map(|it| node.settle(&held, it, &misspelt)));
    for path in ["/v1/check", "/v1/reserve", "/v1/record"] {
        let post = |fields| node.post(path, &with(&completion(1, 1), fields));
        refused.push(post(misspelt.clone()));
        let missing = post(json!({"amounts": {"input_tokens": 1}})).fails(400, "missing_amount");
        assert!(missing.text.contains("micro_usd"), "{missing:?}");
        for count in [json!(-1), json!(1.5), json!("1"), json!(MOST + 1)] {
            post(json!({"amounts": {"input_tokens": 1, "micro_usd": count}}))
                .fails(400, "invalid_request");
        }
    }
    for answer in refused {
        let answer = answer.fails(400, "unknown_amount");
        assert!(answer.text.contains("output_tokens"), "{answer:?}");
    }
    node.confirm(&held).is(200);
    assert_eq!(used(node), [10, 4096, 20, 20]);
    assert_eq!(node.charges("").len(), 1);
}

#[test]
fn a_sum_past_the_largest_count_is_refused_whole() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    node.put_account("a", &json!({"overrides": {"units": "unlimited"}}))
        .is(200);
    let held = node.reserve(&spend(1)).is(200);
    node.check(&spend(MOST - 3)).is(200);
    for answer in [
        node.check(&spend(3)),
        node.reserve(&spend(3)),
        record(node, &spend(3)),
        node.settle(&held, "extend", &json!({"units": 4})),
        node.settle(&held, "confirm", &json!({"units": 4})),
        grant(node, "pay", MOST, json!({"name": "budget"})),
    ] {
        answer.fails(400, "count_too_large");
    }
    node.settle(&held, "confirm", &json!({"units": 3})).is(200);
    node.usage(UNITS)
        .has(json!({"confirmed": MOST, "reserved": 0}));
    assert_eq!(total(&node.charges(""), "units"), MOST as i64);

    record(node, &completion(1, MOST)).is(200);
    record(node, &completion(1, 1)).fails(400, "count_too_large");
    assert_eq!(used(node), [1, 4096, MOST, MOST]);
    node.usage(CEILING).has(json!({"limit": null}));
}

#[test]
fn another_clusters_cursor_is_refused_and_skips_nothing() {
    let clusters = [(); 2].map(|()| Cluster::start(1, POLICY));
    let cursors = clusters.each_ref().map(|cluster| {
        cluster[0].check(&spend(1)).is(200);
        let cursor = cluster[0].get("/v1/charges").string("/next_cursor");
        cluster[0].check(&spend(2)).is(200);
        cursor
    });
    let after = |cursor: &str| clusters[0][0].get(&format!("/v1/charges?after={cursor}"));
    after(&cursors[1]).fails(400, "foreign_cursor");
    after(&cursors[0]).has(json!({"charges": [{"quotas": {"units": 2}}]}));
}

#[test]
fn a_range_or_a_record_behind_the_history_is_refused_and_never_cut_short() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let at = |months| json!({"at": format!("{}T00:00:00Z", month(months))});
    record(node, &with(&spend(4), at(-13))).is(200);
    record(node, &with(&spend(5), at(-14))).fails(400, "behind_history");
    assert_eq!(
        node.export(&format!("units?from={}", month(-13)))[0]["confirmed"],
        4
    );
    for range in [
        format!("from={}&to={}", month(-14), month(1)),
        format!("from={}&format=csv", month(-14)),
        format!("to={}", month(-13)),
    ] {
        let refused = node.get(&format!("/v1/export/units?{range}"));
        let refused = refused.fails(400, "behind_history");
        assert!(refused.text.contains(&month(-13)), "{refused:?}");
    }

    // The budget keeps 36 periods, and the same request's other quotas fewer.
    record(node, &with(&completion(1, 1), at(-20))).fails(400, "behind_history");
    let kept = node.export(&format!("budget?from={}", month(-36)));
    assert_eq!((kept.len(), node.charges("").len()), (0, 1));
}
