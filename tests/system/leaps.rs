//! A majority of clocks that is far ahead for a while loses nothing.

use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::http::Answer;
use crate::support::node::Node;
use crate::support::process::quorate;
use crate::support::wait_until;
use crate::travellers::{Travellers, now_at};

const POLICY: &str = r#"
[limits]
monthly = { kind = "quota", limit = 100, period = "month", per = ["account"] }
burst = { kind = "rate", limit = 90, window = "10s", counts = "units", per = ["account"] }

[operations]
spend = { limits = ["monthly"], ttl = "1h" }
burst = { limits = ["burst"] }
"#;

const LAST_MONTH: &str = "2031-05-20T00:00:00Z";
const TODAY: &str = "2031-06-15T00:00:00Z";
const NEXT_YEAR: &str = "2032-06-15T00:00:00Z";

fn call(operation: &str, cost: u64) -> Value {
    json!({"operation": operation, "keys": {"account": "a"}, "cost": cost})
}

fn keyed() -> Value {
    let mut body = call("spend", 60);
    body["idempotency_key"] = json!("k");
    body
}

/// 7 units in last month's history, 60 used, and 30 held.
fn in_use(size: usize) -> (Travellers, Answer) {
    let travellers = Travellers::start_at(size, POLICY, LAST_MONTH);
    travellers.cluster[0].check(&call("spend", 7)).is(200);
    travellers.travel_to(TODAY);
    travellers.cluster[1].check(&keyed()).is(200);
    let hold = travellers.cluster[2].reserve(&call("spend", 30)).is(200);
    (travellers, hold)
}

fn await_time(node: &Node, time: &str) {
    let time: Timestamp = time.parse().unwrap();
    wait_until(&format!("{} to be near {time}", node.name), || {
        now_at(node).duration_since(time).abs() < SignedDuration::from_mins(9)
    });
}

fn status_text(node: &Node) -> String {
    let output = quorate().args(["status", "--url", &node.address]).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

/// 4 more units were admitted during the leap.
fn assert_nothing_is_lost(travellers: &Travellers, hold: &Answer) {
    for node in &travellers.cluster.nodes {
        await_time(node, TODAY);
        node.usage("monthly?account=a").has(json!({
            "used": 94, "reserved": 30, "reset_at": "2031-07-01T00:00:00+00:00", "history": [{"used": 7}],
        }));
        node.check(&keyed()).has(json!({"replayed": true}));
        let burst = node.check(&call("burst", 1)).is(200);
        assert!(burst.string("/limits/0/reset_at").starts_with("2031-06-15"));
        assert!(status_text(node).contains("undone at 2031-06-15"));
    }
    travellers.cluster[1]
        .confirm(hold)
        .is(200)
        .has(json!({"units": 30}));
}

#[test]
fn two_clocks_of_three_or_the_only_one_are_a_year_ahead_for_a_moment() {
    for size in [3, 1] {
        let (travellers, hold) = in_use(size);
        let wrong = || travellers.cluster.nodes.iter().take(2);
        wrong().for_each(|node| travellers.set_clock(node, NEXT_YEAR));
        for node in &travellers.cluster.nodes {
            await_time(node, NEXT_YEAR);
            node.check(&call("burst", 1)).is(200);
            assert!(status_text(node).contains("a leap from 2031-06-15"));
        }
        travellers.cluster[2].check(&call("spend", 4)).is(200);
        wrong().for_each(|node| travellers.set_clock(node, TODAY));
        assert_nothing_is_lost(&travellers, &hold);
    }
}

#[test]
fn a_cluster_starts_once_in_the_wrong_year() {
    for size in [1, 3] {
        let (travellers, hold) = in_use(size);
        let restart_at = |time| {
            for node in &travellers.cluster.nodes {
                node.kill();
                travellers.set_clock(node, time);
            }
            travellers.cluster.start_stopped();
        };
        restart_at(NEXT_YEAR);
        travellers.cluster[0]
            .check(&call("spend", 4))
            .is(200)
            .has(json!({"limits": [{"used": 4}]}));
        restart_at(TODAY);
        assert_nothing_is_lost(&travellers, &hold);
    }
}

#[test]
fn a_cluster_that_was_off_for_a_month_starts_in_the_new_one_and_stays_there() {
    let (travellers, _) = in_use(1);
    let node = &travellers.cluster[0];
    for time in [
        "2031-07-02T00:00:00Z",
        "2031-06-29T00:00:00Z",
        "2021-01-01T00:00:00Z",
    ] {
        node.stop();
        travellers.set_clock(node, time);
        travellers.cluster.start_stopped();
        node.usage("monthly?account=a")
            .has(json!({"used": 0, "reset_at": "2031-08-01T00:00:00+00:00"}));
    }
}

/// The follower is paused, so that it hears of nothing while its proof lives on.
#[test]
fn a_node_that_has_missed_a_jump_does_not_take_the_next_window_over() {
    let _turn = crate::support::machine::Turn::alone();
    let travellers = Travellers::start_at(3, POLICY, TODAY);
    let (leader, followers) = travellers.cluster.roles();
    for _ in 0..2 {
        followers[0].check(&call("burst", 6)).is(200);
    }
    let before = now_at(leader);
    followers[0].signal(Signal::STOP);
    for node in &travellers.cluster.nodes {
        travellers.set_clock(node, "2031-06-15T00:00:40Z");
    }
    wait_until("the jump", || {
        now_at(leader) > before + SignedDuration::from_secs(20)
    });
    let at_leader = (0..7)
        .filter(|_| leader.check(&call("burst", 10)).status == 200)
        .count();
    followers[0].signal(Signal::CONT);
    let at_follower = (0..60).filter(|_| followers[0].check(&call("burst", 1)).status == 200);
    assert!(10 * at_leader + at_follower.count() <= 90);
}
