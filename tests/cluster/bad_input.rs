//! Bad input, and each stated limit from both sides.

use serde_json::{Map, Value, json};

use crate::common::{converge, costing, request, with};
use crate::support::cluster::Cluster;
use crate::support::http::Answer;

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = "unlimited", period = "month", per = ["account"] }
capped = { kind = "quota", limit = 9007199254740991, period = "month", per = ["account"] }

[operations]
spend = { limits = ["units"], routes = ["GET /things"] }
capped = { limits = ["capped"] }
"#;

const MAX_COUNT: u64 = (1 << 53) - 1;

#[track_caller]
fn assert_names(answer: Answer, status: u16, word: &str) {
    let answer = answer.is(status);
    assert!(
        answer.string("/error/message").contains(word),
        "no {word:?} in {answer:?}"
    );
}

fn padded(text: &str, length: usize) -> String {
    text.to_owned() + &" ".repeat(length - text.len())
}

#[test]
fn a_bad_decision_names_its_cause_and_changes_nothing() {
    let cluster = Cluster::start(1, POLICY);
    let good = request("spend", "a");
    let changed = |fields| with(&good, fields).to_string();
    let cases = [
        (
            r#"{"operation": "spend""#.to_owned(),
            "invalid_json",
            "line 1",
        ),
        (format!("{good} and more"), "invalid_json", "line 1"),
        ("{}".to_owned(), "invalid_request", "operation"),
        (changed(json!({"cots": 1})), "invalid_request", "cots"),
        (
            changed(json!({"operation": "spned"})),
            "unknown_operation",
            "spned",
        ),
        (changed(json!({"keys": {}})), "missing_key", "account"),
        (
            changed(json!({"keys": {"account": 1.5}})),
            "invalid_request",
            "account",
        ),
        (
            changed(json!({"keys": {"account": ["a"]}})),
            "invalid_request",
            "account",
        ),
        (changed(json!({"keys": ["a"]})), "invalid_request", "keys"),
        (changed(json!({"cost": -1})), "invalid_request", "cost"),
        (changed(json!({"cost": 1.5})), "invalid_request", "cost"),
        (changed(json!({"cost": "3"})), "invalid_request", "cost"),
        (changed(json!({"ttl_ms": 0})), "invalid_request", "ttl_ms"),
        (
            changed(json!({"dry_run": "yes"})),
            "invalid_request",
            "dry_run",
        ),
        (r#"{"method": "GET"}"#.to_owned(), "invalid_request", "path"),
        (
            r#"{"method": "GET", "path": "/other"}"#.to_owned(),
            "no_route",
            "GET",
        ),
        (
            r#"{"operation": "spend", "keys": {"account": "a", "account": "b"}}"#.to_owned(),
            "invalid_request",
            "account",
        ),
        (
            r#"{"operation": "spend", "keys": {"account": "a"}, "cost": 1, "cost": 2}"#.to_owned(),
            "invalid_request",
            "cost",
        ),
    ];
    let before = cluster[0].status()["records"].clone();
    for (body, code, word) in cases {
        for path in ["/v1/check", "/v1/reserve"] {
            assert_names(
                cluster[0].send("POST", path, body.clone()).fails(400, code),
                400,
                word,
            );
        }
    }
    for body in [
        b"\xff\xfe".to_vec(),
        vec![b'['; 60_000],
        b"[]".to_vec(),
        Vec::new(),
    ] {
        cluster[0]
            .send("POST", "/v1/check", body)
            .is(400)
            .string("/error/code");
    }
    assert_eq!(cluster[0].status()["records"], before);
    cluster[0]
        .check(&good)
        .is(200)
        .has(json!({"limits": [{"used": 1}]}));
}

#[test]
fn the_other_routes_refuse_bad_input_in_json() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let reserved = node.reserve(&costing("spend", "a", 3)).is(200);
    assert_names(
        node.settle(&reserved, "confirm", &json!({"unit": 1})),
        400,
        "unit",
    );
    assert_names(
        node.settle(&reserved, "confirm", &json!({"units": -1})),
        400,
        "units",
    );
    assert_names(
        node.settle(&reserved, "release", &json!({"strike": 0})),
        400,
        "strike",
    );
    assert_names(node.settle(&reserved, "extend", &json!({})), 400, "ttl_ms");
    assert_names(
        node.get("/v1/usage/unit?account=a")
            .fails(404, "unknown_limit"),
        404,
        "unit",
    );
    assert_names(
        node.get("/v1/usage/units").fails(400, "missing_key"),
        400,
        "account",
    );
    assert_names(
        node.get("/v1/counters/units?cursor=nonsense"),
        400,
        "cursor",
    );
    assert_names(node.get("/v1/counters/units?spnet=true"), 400, "spnet");
    let missing = node.get("/v1/nothing?key=a").fails(404, "not_found");
    assert_names(missing, 404, "/v1/nothing: there is no such endpoint");
    let unwhole = node.check(&json!({"operation": "spend", "cost": 1.5}));
    assert!(unwhole.string("/error/message").ends_with("0 or more"));
    node.get("/v1/check").is(405).string("/error/code");
    node.usage("units?account=a")
        .has(json!({"confirmed": 0, "reserved": 3}));
}

#[test]
fn a_decisions_fields_are_taken_up_to_their_limits() {
    let cluster = Cluster::start(3, POLICY);
    let node = cluster.roles().1[0];
    let keys = |count: u64| {
        let mut keys: Map<_, _> = (1..count)
            .map(|n| (format!("k{n}"), json!("v".repeat(1024))))
            .collect();
        keys.insert("account".to_owned(), json!("a"));
        json!({"keys": keys})
    };
    let text = |bytes: u64| "é".repeat(512) + &"x".repeat(bytes as usize - 1024);
    let fields: [(_, _, &dyn Fn(u64) -> Value); _] = [
        ("32", 32, &keys),
        (
            "account",
            1024,
            &|bytes| json!({"keys": {"account": text(bytes)}}),
        ),
        (
            "idempotency_key",
            1024,
            &|bytes| json!({"idempotency_key": text(bytes)}),
        ),
        (
            "fingerprint",
            1024,
            &|bytes| json!({"idempotency_key": "k", "fingerprint": text(bytes)}),
        ),
        (
            "cost",
            MAX_COUNT,
            &|cost| json!({"cost": cost, "keys": {"account": "rich"}}),
        ),
        ("size", MAX_COUNT, &|size| json!({"size": size})),
        ("ttl_ms", 86_400_000, &|ttl_ms| json!({"ttl_ms": ttl_ms})),
        ("wait_ms", 60_000, &|wait_ms| json!({"wait_ms": wait_ms})),
    ];
    let good = request("spend", "a");
    for (word, most, field) in fields {
        assert_names(node.reserve(&with(&good, field(most + 1))), 400, word);
        node.reserve(&with(&good, field(most))).is(200);
    }
    let send = |bytes| node.send("POST", "/v1/check", padded(&good.to_string(), bytes));
    assert_names(send((64 << 10) + 1).fails(413, "body_too_large"), 413, "64");
    send(64 << 10).is(200);
    converge(&cluster);
}

#[test]
fn settlements_and_lists_are_taken_up_to_their_limits() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let body = with(&request("capped", "a"), json!({"idempotency_key": "k"}));
    let reserved = node.reserve(&body).is(200);
    let extend = |ttl_ms: u64| node.settle(&reserved, "extend", &json!({"ttl_ms": ttl_ms}));
    assert_names(extend(86_400_001), 400, "ttl_ms");
    extend(86_400_000).is(200);

    // The quotes are two of the result's bytes.
    let confirm = |units: u64, bytes: usize| {
        node.settle(
            &reserved,
            "confirm",
            &json!({"units": units, "result": "r".repeat(bytes - 2)}),
        )
    };
    assert_names(confirm(MAX_COUNT + 1, 4096), 400, "units");
    assert_names(confirm(MAX_COUNT, 4097), 400, "result");
    confirm(MAX_COUNT, 4096).is(200);
    node.reserve(&body).has(json!({"result": "r".repeat(4094)}));
    node.usage("capped?account=a")
        .has(json!({"used": MAX_COUNT, "remaining": 0}));
    node.check(&costing("capped", "a", MAX_COUNT)).is(429);

    assert_names(
        node.put_account("a", &json!({"seats": MAX_COUNT + 1})),
        400,
        "seats",
    );
    node.put_account("a", &json!({"seats": MAX_COUNT})).is(200);
    for list in ["/v1/counters/capped", "/v1/reservations"] {
        assert_names(node.get(&format!("{list}?limit=1001")), 400, "limit");
        node.get(&format!("{list}?limit=1000")).is(200);
    }
}

#[test]
fn a_policy_of_4_mib_is_replicated_and_one_byte_more_is_not() {
    let cluster = Cluster::start_alone(3, POLICY);
    let follower = cluster.roles().1[0];
    let put = |bytes| follower.send("PUT", "/v1/policy", padded(&format!("{POLICY}#"), bytes));
    assert_names(put((4 << 20) + 1).fails(413, "body_too_large"), 413, "4");
    put(4 << 20).is(200);
    cluster.crash_and_restart();
    for node in &cluster.nodes {
        assert_eq!(node.get("/v1/policy").text.len(), 4 << 20);
    }
}

#[test]
fn at_a_cap_new_records_are_refused_and_none_is_evicted() {
    let policy = r#"
        [limits]
        few = { kind = "quota", limit = 5, period = "month", per = ["account"], max_keys = 3 }
        burst = { kind = "rate", limit = 50, window = "60s", per = ["account"], max_keys = 3 }
        many = { kind = "quota", limit = 5, period = "month", per = ["account"] }

        [operations]
        few = { limits = ["few"] }
        burst = { limits = ["burst"] }
        many = { limits = ["many"] }

        [state]
        max_records = 10
    "#;
    let cluster = Cluster::start(3, policy);
    for (operation, room) in [("few", 3), ("burst", 3), ("many", 4)] {
        let send = |turn: usize| cluster[turn].check(&request(operation, &turn.to_string()));
        for turn in 0..room {
            send(turn).is(200);
        }
        send(room)
            .fails(503, "state_full")
            .has(json!({"outcome": "not_applied"}));
        for turn in 0..room {
            send(turn).is(200).has(json!({"limits": [{"used": 2}]}));
        }
    }
    cluster[0]
        .status()
        .has(json!({"records": {"total": 10, "max": 10}}));
    cluster[0].put_account("a", &json!({})).is(200);
}

#[test]
fn a_whole_number_may_be_written_as_a_float() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let account = r#"{"seats": 2.0, "overrides": {"units": {"per_seat": 1e2}}}"#;
    let stored = node.client().send("PUT", "/v1/accounts/a", &[], account);
    let expected = json!({"seats": 2, "overrides": {"units": {"per_seat": 100}}});
    stored.unwrap().is(200).has(expected);
    let costing = |cost: f64| node.check(&with(&request("spend", "a"), json!({"cost": cost})));
    assert_eq!(costing(3.0).is(200)["cost"], 3);
    for cost in [2.5, -1.0, 9_007_199_254_740_992.0] {
        costing(cost).fails(400, "invalid_request");
    }
}
