//! `wait_ms`: requests that queue until they fit.

use std::io::Write;
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::common::{costing, request, with};
use crate::support::cluster::Cluster;
use crate::support::node::Node;
use crate::support::wait_until;

const POLICY: &str = r#"
[limits]
slot = { kind = "concurrency", limit = 1, per = ["account"] }
second = { kind = "rate", limit = 1, window = "1s", per = ["account"] }
shared_slots = { kind = "concurrency", limit = 2 }
half_minute = { kind = "rate", limit = 1, window = "30s" }
units = { kind = "quota", limit = 10, period = "year", per = ["account"] }

[operations]
run = { limits = ["slot"] }
tick = { limits = ["second"] }
spend = { limits = ["units"] }
share = { limits = ["shared_slots", "slot"] }
paced_spend = { limits = ["half_minute", "units"] }
"#;

fn patient(body: &Value) -> Value {
    with(body, json!({"wait_ms": 20_000}))
}

fn wait_for_queue(node: &Node, length: u64) {
    let gauge = format!("quorate_waiting_requests {length}");
    wait_until(&gauge, || {
        node.get("/metrics").text.lines().any(|line| line == gauge)
    });
}

#[test]
fn waiters_are_served_in_the_order_that_they_came() {
    let cluster = Cluster::start_alone(3, POLICY);
    let (leader, followers) = cluster.roles();
    let body = patient(&request("run", "a"));
    let holder = leader.reserve(&body).is(200);
    let served: Vec<_> = thread::scope(|scope| {
        let join_queue = |length| {
            let waiter = scope.spawn(|| {
                let reserved = followers[0].reserve(&body).is(200);
                followers[1].confirm(&reserved).is(200);
                reserved.number("/log_index")
            });
            wait_for_queue(followers[0], length);
            waiter
        };
        let waiters: Vec<_> = (1..=5).map(join_queue).collect();
        leader.confirm(&holder).is(200);
        waiters
            .into_iter()
            .map(|waiter| waiter.join().unwrap())
            .collect()
    });
    assert!(served.is_sorted(), "{served:?}");
}

#[test]
fn a_small_waiter_does_not_overtake_a_large_one() {
    let cluster = Cluster::start_alone(1, POLICY);
    let node = &cluster[0];
    let holder = node.reserve(&costing("spend", "a", 8)).is(200);
    thread::scope(|scope| {
        let [large, small] = [(9, 1), (1, 2)].map(|(cost, length)| {
            let waiter = scope.spawn(move || node.check(&patient(&costing("spend", "a", cost))));
            wait_for_queue(node, length);
            waiter
        });
        node.settle(&holder, "release", &json!({})).is(200);
        large
            .join()
            .unwrap()
            .is(200)
            .has(json!({"limits": [{"used": 9}]}));
        small
            .join()
            .unwrap()
            .is(200)
            .has(json!({"limits": [{"used": 10}]}));
    });
}

#[test]
fn a_caller_that_hangs_up_leaves_the_queue() {
    let cluster = Cluster::start_alone(3, POLICY);
    let node = cluster.roles().1[0];
    let body = patient(&request("run", "a"));
    let holder = node.reserve(&body).is(200);

    let mut quitter = TcpStream::connect(&node.address).unwrap();
    let length = body.to_string().len();
    let head = format!("POST /v1/reserve HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}");
    quitter
        .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
        .unwrap();
    wait_for_queue(node, 1);
    thread::scope(|scope| {
        let stayer = scope.spawn(|| node.reserve(&body));
        wait_for_queue(node, 2);
        drop(quitter);
        wait_for_queue(node, 1);
        node.confirm(&holder).is(200);
        let id = stayer.join().unwrap().is(200).string("/reservation/id");
        node.get("/v1/reservations")
            .has(json!({"reservations": [{"id": id}]}));
    });
}

#[test]
fn a_wait_ends_with_the_window_or_at_its_own_end() {
    let cluster = Cluster::start_alone(3, POLICY);
    let tick = request("tick", "a");
    cluster[0].check(&tick).is(200);
    let next = cluster[1].check(&patient(&tick)).is(200);
    assert!((500..3000).contains(&next.took.as_millis()), "{next:?}");

    cluster[0].reserve(&request("run", "a")).is(200);
    let brief = with(&request("run", "a"), json!({"wait_ms": 400}));
    let refused = cluster[1]
        .reserve(&brief)
        .is(429)
        .has(json!({"refused_by": "slot"}));
    assert!(
        (400..2400).contains(&refused.took.as_millis()),
        "{refused:?}"
    );

    // Nothing can come back before the year ends.
    cluster[0].check(&costing("spend", "a", 10)).is(200);
    let hopeless = cluster[1].check(&patient(&request("spend", "a"))).is(429);
    assert!(hopeless.took < Duration::from_secs(2), "{hopeless:?}");
}

#[test]
fn a_waiter_is_answered_when_its_node_stops_or_loses_the_quorum() {
    let cluster = Cluster::start_alone(3, POLICY);
    let (leader, followers) = cluster.roles();
    let body = patient(&request("run", "a"));
    leader.reserve(&body).is(200);
    thread::scope(|scope| {
        let stopped = scope.spawn(|| followers[0].reserve(&body));
        let stranded = scope.spawn(|| followers[1].reserve(&body));
        followers.iter().for_each(|node| wait_for_queue(node, 1));
        followers[0].stop();
        stopped.join().unwrap().fails(503, "shutting_down");
        leader.kill();
        stranded.join().unwrap().fails(503, "no_quorum");
    });
}

#[test]
fn a_waiter_that_needs_another_counter_does_not_hold_up_the_line() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    let reserve = |account| node.reserve(&patient(&request("share", account))).is(200);
    let holders = ["x", "y"].map(reserve);
    thread::scope(|scope| {
        let [first, second, other] = [("u", 1), ("u", 2), ("v", 3)].map(|(account, length)| {
            let waiter = scope.spawn(move || reserve(account));
            wait_for_queue(node, length);
            waiter
        });
        holders
            .iter()
            .for_each(|held| drop(node.confirm(held).is(200)));
        let other = other.join().unwrap();
        assert!(!second.is_finished());
        node.confirm(&first.join().unwrap()).is(200);
        assert!(other.number("/log_index") < second.join().unwrap().number("/log_index"));
    });
}

#[test]
fn a_spent_quota_ends_the_wait_for_a_window() {
    let cluster = Cluster::start(1, POLICY);
    let body = with(&costing("paced_spend", "a", 10), json!({"wait_ms": 60_000}));
    cluster[0].check(&body).is(200);
    // Had it waited for the window, the quota would be the one to refuse.
    cluster[0]
        .check(&body)
        .is(429)
        .has(json!({"refused_by": "half_minute"}));
}
