//! Where a limit's value comes from: a key, a plan, an account, one counter's override, or the request.

use serde_json::{Value, json};

use super::{INPUT, POLICY, UNITS, in_seconds, put_override, spend};
use crate::common::use_up;
use crate::grpc::messages::{Descriptor, RateLimitOverride, Unit};
use crate::grpc::{Served, descriptor, status};
use crate::support::cluster::Cluster;
use crate::support::wait_until;

fn stating(limit: Value) -> Value {
    json!({"operation": "custom", "keys": {"key": "k"}, "limits": {"anything": limit}})
}

#[test]
fn a_counter_beats_its_account_which_beats_its_plan_key_by_key() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let limits = || {
        let usage = |model| node.usage(&format!("input?account=a&model={model}"));
        ["large", "small", "other"].map(|model| usage(model).number("/limit"))
    };
    let patch = |input: Value| {
        let body = json!({"overrides": {"input": input}});
        node.send("PATCH", "/v1/accounts/a", body.to_string())
    };
    assert_eq!(limits(), [40_000, 200_000, 200_000]);
    node.put_account("a", &json!({"plan": "pro", "seats": 2}))
        .is(200);
    assert_eq!(limits(), [400_000, 200_000, 200_000]);

    let own = json!({"by": "model", "values": {"small": {"per_seat": 7}}});
    let stored = patch(own.clone()).is(200);
    assert_eq!(stored["overrides"]["input"], own);
    assert_eq!(limits(), [400_000, 14, 200_000]);
    patch(json!({"default": 9})).is(200);
    assert_eq!(limits(), [9, 14, 9]);
    patch(json!({"by": "team", "values": {}})).fails(400, "invalid_request");

    let small = json!({"account": "a", "model": "small"});
    put_override(node, "input", json!({"keys": small, "limit": 3})).is(200);
    assert_eq!(limits(), [9, 3, 9]);
    patch(json!({"per_seat": 4})).is(200);
    assert_eq!(limits(), [8, 3, 8]);
}

#[test]
fn an_override_is_enforced_listed_and_taken_away() {
    let cluster = Cluster::start(3, POLICY);
    let own = json!({"keys": {"account": "a"}, "limit": 150, "expires_at": null});
    let stored = put_override(&cluster[0], "units", own.clone()).is(200);
    stored.has(own.clone());
    let other = json!({"keys": {"account": "b"}, "limit": "unlimited"});
    put_override(&cluster[1], "units", other.clone()).is(200);
    cluster[1].check(&spend(150)).is(200);
    cluster[2].check(&spend(1)).is(429);

    cluster.crash_and_restart();
    let list = |query: &str| cluster[2].get(&format!("/v1/overrides/units?{query}"));
    list("account=a").has(json!({"overrides": [own], "next_cursor": null}));
    let first = list("limit=1");
    let second = list(&format!("cursor={}", first.string("/next_cursor")));
    let mut accounts = [first, second].map(|page| page.string("/overrides/0/keys/account"));
    accounts.sort();
    assert_eq!(accounts, ["a", "b"]);

    let delete = || cluster[0].send("DELETE", "/v1/overrides/units?account=a", "");
    delete().is(200).has(own);
    delete().fails(404, "unknown_override");
    list("").has(json!({"overrides": [other]}));
    let usage = cluster[1].usage(UNITS);
    usage.has(json!({"limit": 100, "used": 150}));
}

#[test]
fn an_override_ends_at_its_time_and_names_just_one_counter() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let keys = json!({"account": "a", "model": "large"});
    for (body, code) in [
        (json!({"keys": {"account": "a"}, "limit": 1}), "missing_key"),
        (json!({"keys": keys, "limit": -1}), "invalid_request"),
        (
            json!({"keys": {"account": "a", "model": "large", "team": "t"}, "limit": 1}),
            "invalid_request",
        ),
        (
            json!({"keys": keys, "limit": 1, "expires_at": in_seconds(-60)}),
            "invalid_request",
        ),
    ] {
        put_override(node, "input", body).fails(400, code);
    }
    let brief = json!({"keys": keys, "limit": 5, "expires_at": in_seconds(2)});
    put_override(node, "input", brief.clone())
        .is(200)
        .has(brief);
    wait_until("the override to end", || {
        node.usage(INPUT)["limit"] == 40_000
    });
    node.get("/v1/overrides/input")
        .has(json!({"overrides": []}));
}

#[test]
fn a_request_states_a_value_and_each_window_has_its_own_counter() {
    let cluster = Cluster::start(3, POLICY);
    let nodes = Vec::from_iter(cluster.running());
    let hourly = |limit: u64| stating(json!({"limit": limit, "window_ms": 3_600_000}));
    assert_eq!(use_up(&nodes, &hourly(3)), 3);
    assert_eq!(use_up(&nodes, &hourly(5)), 2);
    let daily = stating(json!({"limit": 4, "window_ms": 86_400_000}));
    assert_eq!(use_up(&nodes, &daily), 4);
    assert_eq!(use_up(&nodes, &stating(json!({"limit": 2}))), 2);
    let plain = cluster[0].check(&json!({"operation": "custom", "keys": {"key": "k"}}));
    plain.has(json!({"limits": [{"limit": 60, "used": 3}]}));
    let usage = cluster[1].usage("anything?key=k&window_ms=3600000");
    usage.has(json!({"keys": {"key": "k"}, "window_ms": 3_600_000, "used": 5}));

    let mut closed = spend(1);
    closed["limits"] = json!({"units": {"limit": 500}});
    let refused = cluster[0].check(&closed).fails(400, "invalid_request");
    assert!(refused.text.contains("from_request"), "{refused:?}");
    let empty = stating(json!({"window_ms": 0}));
    cluster[0].check(&empty).fails(400, "invalid_request");
}

#[test]
fn envoys_override_is_a_value_in_the_request() {
    let served = Served::start(1, POLICY);
    let ask = |entries| {
        let limit = Some(RateLimitOverride {
            requests_per_unit: 2,
            unit: Unit::Hour.into(),
        });
        let descriptor = Descriptor {
            limit,
            ..descriptor(entries)
        };
        served.limit_by(0, vec![descriptor]).unwrap()
    };
    let answers = ["operation=custom key=k"; 3].map(ask);
    assert_eq!(answers.each_ref().map(status), [200, 200, 429]);
    let shown = answers[0].statuses[0].current_limit.as_ref().unwrap();
    assert_eq!(
        (shown.requests_per_unit, shown.unit),
        (2, Unit::Hour.into())
    );
    assert_eq!(served.usage("anything?key=k&window_ms=3600000"), (2, 0));
    assert_eq!(served.usage("anything?key=k"), (0, 0));
    assert_eq!(status(&ask("operation=spend account=a")), 400);
}
