//! Units beside the allowance. tests/system has rollover, which takes a month's end.

use serde_json::json;

use super::{POLICY, UNITS, completion, grant, in_days, in_seconds, record, spend};
use crate::support::cluster::Cluster;
use crate::support::{in_parallel, wait_until};

#[test]
fn a_charge_spends_by_priority_then_end_then_age_and_a_refund_undoes_it() {
    let cluster = Cluster::start(3, POLICY);
    let end = in_days(90);
    for (id, fields) in [
        ("old", json!({})),
        ("new", json!({"priority": 0.0})),
        ("ending", json!({"expires_at": end})),
        ("first", json!({"priority": -1})),
        ("later", json!({"starts_at": in_days(1), "priority": -2})),
    ] {
        grant(&cluster[0], id, 10, fields).is(200);
    }
    let balance = |id: &str, remaining: u64| json!({"id": id, "remaining": remaining});
    let left = |first, ending, old, new| {
        let ending = json!({"id": "ending", "remaining": ending, "expires_at": end});
        json!([
            balance("first", first),
            ending,
            balance("old", old),
            balance("new", new)
        ])
    };
    let admitted = cluster[1].check(&spend(105)).is(200);
    admitted.has(json!({"limits": [{"limit": 140, "used": 105, "remaining": 35}]}));
    let usage = cluster[2].usage(UNITS);
    usage.has(json!({"grants": left(0, 10, 10, 10)}));

    cluster[2].check(&spend(36)).is(429);
    cluster[2].check(&spend(22)).is(200);
    cluster.crash_and_restart();
    let usage = cluster[0].usage(UNITS);
    usage.has(json!({"used": 127, "remaining": 13, "grants": left(0, 0, 3, 10)}));
    let refund = json!({"name": "units", "keys": {"account": "a"}, "units": 9});
    let refunded = cluster[1].post("/v1/refund", &refund).is(200);
    refunded.has(json!({"used": 118, "grants": left(0, 2, 10, 10)}));
}

#[test]
fn callers_at_every_node_add_a_grant_once_and_spend_it_exactly() {
    let cluster = Cluster::start(3, POLICY);
    let repeats = in_parallel(9, 9, |turn| {
        grant(&cluster[turn], "pay", 50, json!({})).is(200)
    });
    assert_eq!(
        repeats.iter().filter(|it| it["replayed"] != true).count(),
        1
    );
    let answers = in_parallel(40, 8, |turn| cluster[turn].check(&spend(5)));
    assert_eq!(crate::common::admitted(&answers), 30);

    let repeat = grant(&cluster[0], "pay", 50, json!({})).is(200);
    repeat.has(json!({"replayed": true, "spent": 50, "remaining": 0}));
    for other in [json!({"units": 51}), json!({"keys": {"account": "b"}})] {
        grant(&cluster[1], "pay", 50, other).fails(409, "idempotency_conflict");
    }
}

#[test]
fn a_void_takes_what_is_left_and_what_was_paid_stays_paid() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    grant(node, "pay/1 ü", 50, json!({"priority": -1})).is(200);
    node.check(&spend(20)).is(200);
    let held = node.reserve(&spend(10)).is(200);
    for _ in 0..2 {
        let voided = node
            .send("DELETE", "/v1/grants/pay%2F1%20%C3%BC", "")
            .is(200);
        voided.has(json!({"units": 50, "spent": 20, "reserved": 10, "voided": 20, "remaining": 0}));
    }
    node.settle(&held, "confirm", &json!({"units": 4})).is(200);
    grant(node, "pay/1 ü", 50, json!({})).has(json!({"replayed": true, "spent": 24, "voided": 26}));
    let usage = node.usage(UNITS);
    usage.has(json!({"used": 24, "remaining": 100, "grants": []}));
    node.send("DELETE", "/v1/grants/other", "")
        .fails(404, "unknown_grant");
}

#[test]
fn an_expiry_takes_only_what_its_own_grant_has_left() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    grant(node, "lasting", 7, json!({})).is(200);
    let brief = json!({"expires_at": in_seconds(3), "priority": -1});
    grant(node, "brief", 50, brief).is(200);
    node.check(&spend(20)).is(200);
    wait_until("the grant to end", || node.usage(UNITS)["remaining"] == 107);
    node.get("/v1/grants?name=units&account=a")
        .has(json!({"grants": [
            {"id": "lasting", "remaining": 7},
            {"id": "brief", "spent": 20, "expired": 30, "remaining": 0},
        ]}));
}

#[test]
fn a_refusal_spends_no_grant_and_a_new_one_pays_an_overdraft() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let credit = json!({"name": "budget", "priority": -1});
    grant(node, "credit", 500, credit).is(200);
    node.check(&completion(40_001, 100)).is(429);
    let listed = node.get("/v1/grants?name=budget");
    listed.has(json!({"grants": [{"id": "credit", "remaining": 500}]}));

    record(node, &spend(130)).is(200);
    grant(node, "pay", 50, json!({})).has(json!({"spent": 30, "remaining": 20}));
    node.usage(UNITS).has(json!({"used": 130, "remaining": 20}));
}

#[test]
fn the_list_is_filtered_and_paged_and_holds_no_refused_grant() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    for fields in [
        json!({"units": 0}),
        json!({"id": ""}),
        json!({"id": "rollover:1"}),
        json!({"name": "anything", "keys": {"key": "k"}}),
        json!({"expires_at": in_days(-1)}),
        json!({"starts_at": in_days(2), "expires_at": in_days(1)}),
        json!({"priority": 0.5}),
    ] {
        grant(node, "bad", 1, fields).fails(400, "invalid_request");
    }
    grant(node, "bad", 1, json!({"keys": {}})).fails(400, "missing_key");
    grant(node, "bad", 1, json!({"name": "unit"})).fails(404, "unknown_limit");

    grant(node, "1", 1, json!({"note": "Sorry"})).is(200);
    grant(node, "2", 1, json!({"keys": {"account": "b"}})).is(200);
    grant(node, "3", 1, json!({"name": "budget"})).is(200);
    let ids = |query: &str| {
        let (mut ids, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(from) = cursor {
            let page = node
                .get(&format!("/v1/grants?limit=1&cursor={from}&{query}"))
                .is(200);
            ids.push(page.string("/grants/0/id"));
            cursor = page["next_cursor"].as_str().map(str::to_owned);
        }
        ids.sort();
        ids.concat()
    };
    let queries = ["", "name=units", "account=a", "name=units&account=b"];
    assert_eq!(queries.map(ids), ["123", "12", "13", "2"]);
    node.get("/v1/grants?acount=a")
        .fails(400, "invalid_request");
}
