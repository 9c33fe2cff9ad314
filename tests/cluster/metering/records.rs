//! Charging for work that is done.

use serde_json::json;

use super::{POLICY, UNITS, assert_holds, completion, in_days, month, record, spend, used};
use crate::common::with;
use crate::support::cluster::Cluster;

#[test]
fn no_limit_refuses_a_record_and_a_repeat_adds_nothing() {
    let cluster = Cluster::start(3, POLICY);
    let over = with(
        &completion(50_000, 60_000_000),
        json!({"idempotency_key": "k"}),
    );
    let first = record(&cluster[0], &over).is(200);
    first.has(json!({"allowed": true, "replayed": null}));
    let repeat = record(&cluster[1], &over).is(200);
    repeat.has(json!({"replayed": true}));
    assert_eq!(used(&cluster[2]), [50_000, 4096, 60_000_000, 60_000_000]);
    cluster[2].check(&completion(1, 1)).is(429);

    let call = json!({"path": "/v1/record", "body": spend(70)});
    let batch = cluster[0].post("/v1/batch", &json!({"calls": [call, call]}));
    batch.has(json!({"answers": [{"status": 200}, {"status": 200}]}));
    let usage = cluster[1].usage(UNITS);
    usage.has(json!({"used": 140, "remaining": 0}));
}

#[test]
fn a_past_record_goes_to_the_period_of_its_time() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let at = format!("{}T00:00:00.000Z", month(-1));
    for body in [spend(30), completion(500, 9)] {
        record(node, &with(&body, json!({"at": at}))).is(200);
    }
    assert_eq!(used(node), [0; 4]);
    let start = format!("{}T00:00:00+00:00", month(-1));
    let closed = json!({"start": start, "limit": 100, "confirmed": 30});
    node.usage(UNITS)
        .has(json!({"used": 0, "history": [closed]}));
    let charge = json!({"type": "record", "at": at});
    assert_holds(&node.charges(""), json!([charge, charge]));

    let keyed = with(&spend(1), json!({"idempotency_key": "k"}));
    record(node, &keyed).is(200);
    record(node, &with(&keyed, json!({"at": at}))).fails(409, "idempotency_conflict");
    node.check(&keyed).fails(409, "idempotency_conflict");
}

#[test]
fn what_a_record_cannot_mean_is_refused() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    for fields in [
        json!({"at": in_days(1)}),
        json!({"at": "yesterday"}),
        json!({"dry_run": true}),
        json!({"wait_ms": 5}),
    ] {
        record(node, &with(&spend(1), fields)).fails(400, "invalid_request");
    }
    node.check(&with(&spend(1), json!({"at": in_days(-1)})))
        .fails(400, "invalid_request");
    assert_holds(&node.charges(""), json!([]));
}
