//! What an account has used elsewhere.

use serde_json::json;

use super::{BUDGET, POLICY, UNITS, assert_holds, spend};
use crate::support::cluster::Cluster;

#[test]
fn a_second_import_replaces_the_first_and_nothing_else() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let import = |units: u64| {
        let account = json!({"plan": "pro", "usage": {"units": units}});
        node.put_account("a", &account).is(200);
        node.usage(UNITS).number("/used")
    };
    assert_eq!(import(400), 400);
    node.check(&spend(5)).is(200);
    assert_eq!([400, 250, 1200, 0].map(import), [405, 255, 1205, 5]);
    let charge = |kind: &str, units: i64| json!({"type": kind, "keys": {"account": "a"}, "quotas": {"units": units}});
    assert_holds(
        &node.charges(""),
        json!([
            charge("import", 400),
            charge("check", 5),
            charge("import", -150),
            charge("import", 950),
            charge("import", -1200),
        ]),
    );

    node.send("PATCH", "/v1/accounts/a", r#"{"usage": {"budget": 9}}"#)
        .has(json!({"plan": "pro"}));
    node.put_account("a", &json!({})).is(200);
    node.usage(BUDGET).has(json!({"used": 9}));
}

#[test]
fn usage_that_cannot_be_put_in_stores_no_account() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    for (name, units) in [("unit", 1), ("input", 1), ("ceiling", 1), ("units", -1)] {
        node.put_account("a", &json!({"usage": {"budget": 1, name: units}}))
            .fails(400, "invalid_request");
    }
    node.check(&spend(1)).is(200);
    let too_much = json!({"usage": {"budget": 1, "units": (1_u64 << 53) - 1}});
    node.put_account("a", &too_much)
        .fails(400, "count_too_large");
    node.get("/v1/accounts/a").fails(404, "unknown_account");
    node.usage(BUDGET).has(json!({"used": 0}));
}
