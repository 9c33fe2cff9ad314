//! Idempotency keys: a caller's retry is charged once.

use serde_json::{Value, json};

use crate::common::{admitted, costing, with};
use crate::support::cluster::Cluster;
use crate::support::{in_parallel, wait_until};

const POLICY: &str = r#"
[keys]
ip = { type = "ip" }

[limits]
units = { kind = "quota", limit = 10, period = "month", per = ["account"] }
slots = { kind = "concurrency", limit = 1, per = ["account"] }
calls = { kind = "rate", limit = 3, window = "1h", per = ["account"] }

[operations]
visit = { limits = [], routes = ["POST /{*rest}"] }
pinned = { limits = ["units"], idempotency_per = ["account", "ip"] }
spend = { limits = ["slots", "units"] }
other = { limits = ["slots", "units"] }
rated = { limits = ["calls", "units"] }
post = { limits = ["units"], idempotency_per = ["account"], idempotency_group = "write" }
put = { limits = ["units"], idempotency_per = ["account"], idempotency_group = "write" }
"#;

fn keyed(operation: &str, account: &str) -> Value {
    with(
        &costing(operation, account, 3),
        json!({"idempotency_key": "k"}),
    )
}

#[test]
fn a_repeat_is_replayed_at_any_node_through_failover_and_restart() {
    let cluster = Cluster::start(3, POLICY);
    let body = keyed("spend", "a");
    let first = cluster[0]
        .reserve(&body)
        .is(200)
        .has(json!({"replayed": null}));
    let assert_replays = |state: &str, result: &Value| {
        for node in cluster.running() {
            let again = node.reserve(&body).is(200).has(json!({
                "replayed": true, "cost": 3, "reservation": first["reservation"], "state": state,
            }));
            assert_eq!(&again["result"], result);
            node.usage("units?account=a").has(json!({"used": 3}));
        }
    };
    assert_replays("open", &Value::Null);

    let result = json!({"status": 201, "body": ["é", null, 1.5]});
    cluster[1]
        .settle(&first, "confirm", &json!({"result": result}))
        .is(200);
    assert_replays("confirmed", &result);
    cluster.leader().kill();
    cluster.leader();
    assert_replays("confirmed", &result);
    cluster.crash_and_restart();
    assert_replays("confirmed", &result);
}

#[test]
fn of_parallel_repeats_exactly_one_does_the_work() {
    let cluster = Cluster::start(3, POLICY);
    let answers = in_parallel(60, 60, |turn| cluster[turn].check(&keyed("spend", "a")));
    assert_eq!(admitted(&answers), 60);
    let replays = answers
        .iter()
        .filter(|answer| answer["replayed"] == true && answer["state"] == "confirmed");
    assert_eq!(replays.count(), 59);
    cluster[0].usage("units?account=a").has(json!({"used": 3}));
}

#[test]
fn another_request_under_the_same_key_conflicts() {
    let cluster = Cluster::start(3, POLICY);
    let body = with(&keyed("spend", "a"), json!({"fingerprint": "f"}));
    cluster[0].check(&body).is(200);
    for change in [
        json!({"operation": "other"}),
        json!({"cost": 4}),
        json!({"fingerprint": "g"}),
    ] {
        cluster[1]
            .check(&with(&body, change))
            .fails(409, "idempotency_conflict")
            .number("/log_index");
    }
    cluster[2]
        .check(&body)
        .is(200)
        .has(json!({"replayed": true}));
    cluster[2].usage("units?account=a").has(json!({"used": 3}));
}

#[test]
fn a_key_belongs_to_its_callers_keys_and_its_group() {
    let cluster = Cluster::start(3, POLICY);
    for (turn, (operation, keys, replayed)) in [
        ("spend", json!({"account": "a", "user": "u"}), None),
        ("spend", json!({"user": "u", "account": "a"}), Some(true)),
        ("spend", json!({"account": "a", "user": "v"}), None),
        ("spend", json!({"account": "b", "user": "u"}), None),
        ("post", json!({"account": "c", "user": "u"}), None),
        ("post", json!({"account": "c", "user": "v"}), Some(true)),
        ("put", json!({"account": "c"}), Some(true)),
        ("put", json!({"account": "d"}), None),
    ]
    .into_iter()
    .enumerate()
    {
        let body = json!({"operation": operation, "keys": keys, "idempotency_key": "k"});
        cluster[turn]
            .check(&body)
            .is(200)
            .has(json!({"replayed": replayed}));
    }
}

#[test]
fn a_retry_from_another_address_is_a_repeat_unless_only_the_address_names_the_caller() {
    let cluster = Cluster::start(3, POLICY);
    let replays = |body: Value, account: Option<&str>| {
        [1, 2, 1].map(|host| {
            let mut keys = json!({"ip": format!("192.0.2.{host}")});
            if let Some(account) = account {
                keys["account"] = account.into();
            }
            let body = with(
                &body,
                json!({"keys": keys, "cost": 3, "idempotency_key": "k"}),
            );
            cluster[host].check(&body).is(200)["replayed"] == true
        })
    };
    let (as_one, apart) = ([false, true, true], [false, false, true]);
    assert_eq!(replays(json!({"operation": "spend"}), Some("a")), as_one);
    cluster[0].usage("units?account=a").has(json!({"used": 3}));
    assert_eq!(replays(json!({"operation": "pinned"}), Some("b")), apart);
    assert_eq!(replays(json!({"operation": "visit"}), None), apart);
    assert_eq!(
        replays(json!({"method": "POST", "path": "/orders"}), None),
        apart
    );
}

#[test]
fn a_key_that_was_used_at_format_1_still_replays_after_the_move() {
    const HOLD: &str = "--hold-format=1";
    let from = |ip: &str| {
        with(
            &keyed("spend", "a"),
            json!({"keys": {"account": "a", "ip": ip}}),
        )
    };
    let cluster = Cluster::new(1, POLICY).with_command(|_, command| command.push(HOLD.to_owned()));
    let cluster = cluster.started();
    // As a node of the last release, which may stand beside this one, would decide them.
    for ip in ["192.0.2.1", "192.0.2.2"] {
        cluster[0]
            .check(&from(ip))
            .is(200)
            .has(json!({"replayed": null}));
    }

    cluster[0].stop();
    let cluster = cluster.with_command(|_, command| command.retain(|flag| flag != HOLD));
    let cluster = cluster.started();
    wait_until("the move", || cluster[0].status()["format"]["active"] == 2);
    cluster[0]
        .check(&from("192.0.2.1"))
        .has(json!({"replayed": true}));
    cluster[0].usage("units?account=a").has(json!({"used": 6}));
}

#[test]
fn a_refusal_release_expiry_or_dry_run_leaves_the_key_free() {
    let cluster = Cluster::start(3, POLICY);
    let body = keyed("spend", "a");
    let fresh = |body: &Value| {
        cluster[1]
            .reserve(body)
            .is(200)
            .has(json!({"replayed": null}))
    };
    cluster[0]
        .reserve(&with(&body, json!({"cost": 11})))
        .is(429);
    fresh(&with(&body, json!({"dry_run": true})));
    cluster[2]
        .settle(&fresh(&body), "release", &json!({}))
        .is(200);
    fresh(&with(&body, json!({"ttl_ms": 50})));
    wait_until("the expiry", || {
        cluster[0].usage("units?account=a")["used"] == 0
    });
    fresh(&body);
}

#[test]
fn rate_limits_count_a_repeat_and_quotas_do_not() {
    let cluster = Cluster::start(3, POLICY);
    let body = with(&keyed("rated", "a"), json!({"cost": 10}));
    for turn in 0..3 {
        cluster[turn].check(&body).is(200);
    }
    cluster[0]
        .check(&body)
        .is(429)
        .has(json!({"refused_by": "calls"}));
    cluster[1].usage("units?account=a").has(json!({"used": 10}));
}
