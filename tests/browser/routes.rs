//! What `/v1/overview` and the routes under it promise, beyond what the page shows.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::scene::{POLICY, spend, three_nodes};
use crate::support::cluster::Cluster;
use crate::support::in_parallel;

#[test]
fn a_member_that_stalls_is_just_missing() {
    let cluster = three_nodes();
    let (leader, followers) = cluster.roles();
    followers[0].signal(Signal::STOP);
    let overview = leader.get("/v1/overview").is(200);
    assert!(overview.took < Duration::from_secs(2), "{overview:?}");
    for member in overview["members"].as_array().unwrap() {
        let is_stalled = member["name"] == followers[0].name;
        assert_eq!(member["report"].is_null(), is_stalled, "{member}");
    }
}

#[test]
fn lists_are_bounded_and_totals_are_not() {
    let cluster = Cluster::start(1, POLICY);
    let node = &cluster[0];
    in_parallel(120, 8, |number| {
        let units = 1000 - (number as u64).saturating_sub(59);
        spend(node, &format!("a{number:03}"), units);
    });

    let totals = json!({"from_80": 120, "from_95": 110, "refusing": 0, "reservations": 0});
    let found = node.get("/v1/overview/highlights");
    let found = found.is(200).has(json!({"totals": totals}));
    let accounts = found["nearest"].as_array().unwrap().iter();
    let accounts: Vec<_> = accounts.map(|it| it["keys"]["account"].clone()).collect();
    let expected: Vec<Value> = (0..50).map(|it| format!("a{it:03}").into()).collect();
    assert_eq!(accounts, expected);
}

#[test]
fn callers_at_one_time_share_one_walk() {
    let cluster = Cluster::start(1, POLICY);
    let mut walks = in_parallel(20, 20, |_| {
        cluster[0].get("/v1/overview/highlights").string("/at")
    });
    walks.sort();
    walks.dedup();
    // On a busy machine, the last may come after the first walk's time is up.
    assert!(walks.len() <= 2, "{walks:?}");
}
