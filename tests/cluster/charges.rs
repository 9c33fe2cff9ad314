//! Under default settings, work that was done is charged, and no other.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::common::{costing, request, with};
use crate::support::cluster::Cluster;
use crate::support::http::Answer;
use crate::support::node::Node;
use crate::support::wait_until;

const POLICY: &str = r#"
[keys]
ip = { type = "ip" }

[limits]
monthly = { kind = "quota", limit = 100, period = "month", per = ["account"] }
strict = { kind = "quota", limit = 100, period = "month", per = ["account"], overage = "refuse" }
tokens = { kind = "rate", limit = 10_000, window = "1h", per = ["account"], counts = "units" }
own_tokens = { kind = "rate", limit = 5000, window = "1h", per = ["account"], counts = "units", shared = false }
own_calls = { kind = "rate", limit = 1000, window = "1h", per = ["account"], shared = false }
by_address = { kind = "lockout", limit = 3, lock = "15m", per = ["ip"] }

[operations]
spend = { limits = ["monthly"] }
free = { limits = ["monthly"], cost = 0 }
strict = { limits = ["strict"] }
generate = { limits = ["tokens"] }
both = { limits = ["tokens", "own_tokens", "own_calls"] }
guarded = { limits = ["own_calls", "monthly"] }
login = { limits = ["by_address"] }
"#;

fn used(node: &Node, limit: &str, account: &str) -> u64 {
    node.usage(&format!("{limit}?account={account}"))
        .number("/used")
}

fn confirm(node: &Node, reserved: &Answer, units: u64) -> Answer {
    node.settle(reserved, "confirm", &json!({"units": units}))
}

fn shows_metric(node: &Node, line: &str) -> bool {
    node.get("/metrics").text.lines().any(|shown| shown == line)
}

#[test]
fn a_confirm_is_charged_however_large_or_late() {
    let cluster = Cluster::start(3, POLICY);
    let large = cluster[0].reserve(&costing("spend", "a", 10)).is(200);
    confirm(&cluster[1], &large, 150).is(200);
    assert_eq!(used(&cluster[2], "monthly", "a"), 150);
    cluster[2].reserve(&request("spend", "a")).is(429);
    cluster[2].reserve(&costing("spend", "a", 0)).is(429);
    cluster[2].reserve(&request("free", "a")).is(200);

    let brief = with(&costing("spend", "b", 10), json!({"ttl_ms": 1}));
    let late = cluster[0].reserve(&brief).is(200);
    wait_until("the expiry", || {
        shows_metric(&cluster[1], "quorate_reservations_expired_total 1")
    });
    cluster.crash_and_restart();
    confirm(&cluster[1], &late, 30).is(200);
    assert_eq!(used(&cluster[2], "monthly", "b"), 30);

    let tokens = cluster[0].reserve(&costing("generate", "a", 100)).is(200);
    confirm(&cluster[1], &tokens, 60_000).is(200);
    cluster[2].check(&request("generate", "a")).is(429);
}

#[test]
fn a_refused_confirm_is_charged_its_estimate_at_the_expiry() {
    let cluster = Cluster::start(1, POLICY);
    let reserved = cluster[0].reserve(&costing("strict", "a", 60)).is(200);
    confirm(&cluster[0], &reserved, 150).fails(409, "does_not_fit");
    cluster[0]
        .settle(&reserved, "extend", &json!({"ttl_ms": 1}))
        .is(200);
    wait_until("the expiry", || {
        cluster[0].usage("strict?account=a")["reserved"] == 0
    });
    assert_eq!(used(&cluster[0], "strict", "a"), 60);
}

#[test]
fn a_release_and_a_repeat_cost_a_rate_no_units() {
    let cluster = Cluster::start(3, POLICY);
    let reserved = cluster[0].reserve(&costing("generate", "a", 8000)).is(200);
    cluster[1].settle(&reserved, "release", &json!({})).is(200);
    assert_eq!(used(&cluster[2], "tokens", "a"), 0);

    // The repeat would not fit, if it were counted.
    for (operation, account, cost) in [("generate", "b", 6000), ("both", "c", 3000)] {
        let body = with(
            &costing(operation, account, cost),
            json!({"idempotency_key": "k"}),
        );
        cluster[0].check(&body).is(200);
        for turn in 0..3 {
            cluster[turn]
                .check(&body)
                .is(200)
                .has(json!({"replayed": true}));
        }
        assert_eq!(used(&cluster[2], "tokens", account), cost);
    }
    let own = |turn: usize| ["own_tokens", "own_calls"].map(|it| used(&cluster[turn], it, "c"));
    assert_eq!([own(0), own(1)], [[3000, 2], [0, 1]]);
}

#[test]
fn callers_who_hang_up_before_a_refusal_cost_an_unshared_rate_nothing() {
    let cluster = Cluster::start(3, POLICY);
    let (leader, followers) = cluster.roles();
    leader.check(&costing("spend", "a", 100)).is(200);
    let (node, body) = (followers[0], request("guarded", "a").to_string());
    let head = format!(
        "POST /v1/check HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}",
        body.len()
    );
    for _ in 0..120 {
        let mut caller = TcpStream::connect(&node.address).unwrap();
        caller
            .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
            .unwrap();
        // Time for the node to read the request, and too little for the leader to refuse it.
        node.get("/healthz").is(200);
    }
    node.check(&request("guarded", "a")).is(429);
    wait_until("every charge to be taken back", || {
        used(node, "own_calls", "a") == 0
    });
}

#[test]
fn a_quota_that_is_only_reserved_is_worth_asking_again_soon() {
    let cluster = Cluster::start(1, POLICY);
    cluster[0].reserve(&costing("spend", "a", 100)).is(200);
    let refused = cluster[0].check(&request("spend", "a")).is(429);
    assert_eq!(refused.header("Retry-After"), Some("1"));
}

#[test]
fn a_success_does_not_clear_the_strikes_against_an_address() {
    let cluster = Cluster::start(1, POLICY);
    let login: Value = json!({"operation": "login", "keys": {"ip": "192.0.2.1"}});
    for ending in ["release", "release", "confirm", "release"] {
        let attempt = cluster[0].reserve(&login).is(200);
        cluster[0].settle(&attempt, ending, &json!({})).is(200);
    }
    assert!(cluster[0].reserve(&login).is(429).number("/retry_after_ms") > 800_000);
}
