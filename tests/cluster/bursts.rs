//! Short windows, decided at each node out of its shares.

use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::common::{admitted, request, statuses, use_up};
use crate::support::cluster::Cluster;
use crate::support::{in_parallel, wait_until};

const POLICY: &str = r#"
[limits]
burst = { kind = "rate", limit = 120, window = "60s", per = ["account"] }
fifty = { kind = "rate", limit = 50, window = "60s", per = ["account"] }
hundred = { kind = "rate", limit = 100, window = "60s", per = ["account"] }
short = { kind = "rate", limit = 30, window = "3s", per = ["account"] }
each_node = { kind = "rate", limit = 4, window = "60s", per = ["account"], shared = false }

[operations]
burst = { limits = ["burst"] }
fifty = { limits = ["fifty"] }
hundred = { limits = ["hundred"] }
both = { limits = ["burst", "fifty"] }
short = { limits = ["short"] }
each_node = { limits = ["each_node"] }
"#;

#[test]
fn three_nodes_in_turn_admit_the_limit_mostly_alone() {
    let cluster = Cluster::start_alone(3, POLICY);
    let body = request("burst", "a");
    let answers: Vec<_> = (0..150).map(|turn| cluster[turn].check(&body)).collect();
    let statuses: Vec<_> = answers.iter().map(|answer| answer.status).collect();
    assert_eq!(statuses, [[200; 120].as_slice(), &[429; 30]].concat());
    let local = answers[..120]
        .iter()
        .filter(|answer| answer["decided"] == "local");
    let local = local.count();
    assert!(local >= 90, "only {local} admissions were local");
}

#[test]
fn parallel_checks_admit_exactly_the_limit() {
    let cluster = Cluster::start_alone(3, POLICY);
    for (operation, count, width, limit) in [("burst", 600, 600, 120), ("fifty", 1000, 100, 50)] {
        let body = request(operation, "a");
        let answers = in_parallel(count, width, |turn| cluster[turn].check(&body));
        assert_eq!(admitted(&answers), limit, "{operation}");
    }
}

#[test]
fn clusters_of_one_and_five_admit_exactly_the_limit() {
    for size in [1, 5] {
        let cluster = Cluster::start_alone(size, POLICY);
        let answers = in_parallel(300, 30, |turn| cluster[turn].check(&request("burst", "a")));
        assert_eq!(admitted(&answers), 120, "{size} nodes");
    }
}

#[test]
fn two_windows_of_one_operation_count_only_its_admissions() {
    let cluster = Cluster::start_alone(3, POLICY);
    let answers = in_parallel(200, 20, |turn| cluster[turn].check(&request("both", "a")));
    assert_eq!(admitted(&answers), 50);
    assert_eq!(use_up(&[&cluster[0]], &request("burst", "a")), 70);
}

#[test]
fn background_reports_add_nothing_to_what_is_used() {
    let cluster = Cluster::start(3, POLICY);
    let (leader, followers) = cluster.roles();
    for remaining in (90..100).rev() {
        let answer = followers[0].check(&request("hundred", "a")).is(200);
        assert_eq!(
            answer.header("RateLimit-Remaining"),
            Some(&*remaining.to_string())
        );
        answer.has(json!({"limits": [{"limit": 100, "remaining": remaining}]}));
        wait_until("the report", || {
            leader.usage("hundred?account=a")["remaining"] == remaining
        });
    }
}

#[test]
fn a_slice_ends_with_its_window() {
    let cluster = Cluster::start_alone(3, POLICY);
    let body = request("short", "a");
    assert_eq!(statuses(&cluster, 3, &body), [200; 3]);
    thread::sleep(Duration::from_millis(3100));
    let everyone: Vec<_> = cluster.running().collect();
    assert_eq!(use_up(&everyone, &body), 30);
}

#[test]
fn an_unshared_limit_is_whole_at_each_node_and_writes_nothing() {
    let cluster = Cluster::start(3, POLICY);
    let records = cluster.leader().status().number("/records/total");
    for node in &cluster.nodes {
        for status in [200, 200, 200, 200, 429] {
            let answer = node.check(&request("each_node", "a")).is(status);
            answer.has(json!({"decided": "local", "log_index": null}));
        }
    }
    cluster
        .leader()
        .status()
        .has(json!({"records": {"total": records}}));
}
