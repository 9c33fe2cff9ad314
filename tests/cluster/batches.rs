//! `POST /v1/batch`.

use serde_json::{Value, json};

use crate::common::request;
use crate::support::cluster::Cluster;
use crate::support::node::Node;
use crate::support::wait_until;

const POLICY: &str = r#"
[limits]
rate = { kind = "rate", limit = 100, window = "1m", per = ["account"] }
units = { kind = "quota", limit = 10, period = "forever", status = 402, per = ["account"] }
own = { kind = "rate", limit = 1000, window = "1m", per = ["account"], shared = false }
slot = { kind = "concurrency", limit = 1, per = ["account"] }

[operations]
rate = { limits = ["rate"] }
units = { limits = ["units"], cost = 4 }
mixed = { limits = ["own", "units"] }
queued = { limits = ["slot"], wait = "60s" }
"#;

fn call(verb: &str, body: Value) -> Value {
    json!({"path": format!("/v1/{verb}"), "body": body})
}

fn answers(node: &Node, batch: Value) -> Vec<Value> {
    let answer = node.post("/v1/batch", &batch).is(200);
    answer.body["answers"].as_array().unwrap().clone()
}

/// Each status, with its error's code.
fn outcomes(answers: &[Value]) -> Vec<String> {
    let outcome = |it: &Value| {
        let code = it["body"]["error"]["code"].as_str().unwrap_or_default();
        format!("{} {code}", it["status"]).trim().to_owned()
    };
    answers.iter().map(outcome).collect()
}

#[test]
fn each_call_is_decided_alone_and_answered_in_order() {
    let cluster = Cluster::start(3, POLICY);
    let reserves = json!({"calls": vec![call("reserve", request("units", "a")); 3]});
    let reserved = answers(&cluster[1], reserves);
    assert_eq!(outcomes(&reserved), ["200", "200", "402 quota_exceeded"]);
    assert!(reserved[0].get("headers").is_none());

    let settle = |number: usize, verb, body| {
        let id = reserved[number]["body"]["reservation"]["id"]
            .as_str()
            .unwrap();
        call(&format!("reservations/{id}/{verb}"), body)
    };
    let calls = [
        settle(0, "extend", json!({"ttl_ms": 5000})),
        settle(0, "confirm", json!({"units": 1})),
        settle(0, "release", Value::Null),
        settle(1, "release", Value::Null),
        call("check", json!({"operation": "rate", "kyes": {}})),
        call("check", json!([])),
        call("reset", json!({"name": "units"})),
        call("batch", json!({"calls": []})),
        call("check", json!({"operation": "a".repeat(70_000)})),
        json!({"path": "/v1/check", "body": request("rate", "a"), "request_id": "mine"}),
        call("check", request("units", "a")),
    ];
    let all = answers(&cluster[2], json!({"calls": calls, "headers": true}));
    #[rustfmt::skip]
    assert_eq!(outcomes(&all), [
        "200", "200", "409 already_confirmed", "200", "400 invalid_request", "400 invalid_json",
        "404 not_found", "404 not_found", "413 body_too_large", "200", "200",
    ]);
    assert_eq!(all[9]["body"]["request_id"], "mine");
    assert_eq!(all[9]["headers"]["X-Request-Id"], "mine");
    assert_eq!(all[9]["headers"]["RateLimit-Remaining"], "99");
    assert_eq!(all[10]["headers"]["Quota-Used"], "5");
}

#[test]
fn a_full_batch_on_one_key_admits_exactly_the_limit_and_a_larger_one_nothing() {
    let cluster = Cluster::start(3, POLICY);
    let checks = |count| json!({"calls": vec![call("check", request("rate", "a")); count]});
    let long = json!({"calls": [call("check", json!({"operation": "a".repeat(1 << 20)}))]});
    (cluster[0].post("/v1/batch", &checks(1001))).fails(400, "invalid_request");
    (cluster[0].post("/v1/batch", &long)).fails(413, "body_too_large");
    let marked = cluster[0].send("POST", "/v1/batch", "\u{feff}{\"calls\": []}");
    assert_eq!(marked.is(200)["answers"], json!([]));

    let outcomes = outcomes(&answers(&cluster[0], checks(1000)));
    let count = |wanted: &str| outcomes.iter().filter(|it| *it == wanted).count();
    assert_eq!([count("200"), count("429 rate_limited")], [100, 900]);
}

#[test]
fn a_quotas_last_units_go_to_the_first_calls_beside_a_rate_that_is_not_shared() {
    let cluster = Cluster::start(1, POLICY);
    for account in ["a", "b", "c"] {
        let calls = vec![call("check", request("mixed", account)); 100];
        let answers = answers(&cluster[0], json!({ "calls": calls }));
        let admitted = (0..100).filter(|it| answers[*it]["status"] == 200);
        assert_eq!(Vec::from_iter(admitted), Vec::from_iter(0..10));
    }
}

#[test]
fn no_call_waits() {
    let cluster = Cluster::start(1, POLICY);
    cluster[0].reserve(&request("queued", "a")).is(200);
    let waiting = |wait_ms: Option<u64>| {
        let body = json!({"operation": "queued", "keys": {"account": "a"}, "wait_ms": wait_ms});
        call("reserve", body)
    };
    let calls = [None, Some(0), Some(10)].map(waiting);
    let statuses = |return_waits| {
        let all = answers(
            &cluster[0],
            json!({"calls": calls, "return_waits": return_waits}),
        );
        assert_eq!(outcomes(&all)[2], "400 would_wait");
        [0, 1].map(|number| all[number]["status"].clone())
    };
    assert_eq!([statuses(false), statuses(true)], [[429, 429], [400, 429]]);
}

#[test]
fn without_a_quorum_each_call_fails_closed() {
    let cluster = Cluster::start(3, POLICY);
    cluster[1].kill();
    cluster[2].kill();
    wait_until("the node to be unready", || {
        cluster[0].get("/readyz").status == 503
    });
    let all = answers(
        &cluster[0],
        json!({"calls": [call("check", request("rate", "a"))]}),
    );
    assert_eq!(outcomes(&all), ["503 no_quorum"]);
    assert_eq!(all[0]["body"]["allowed"], false);
}
