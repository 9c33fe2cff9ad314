//! What is on disk: restarts, checkpoints, the purged log and snapshots.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::common::{
    admitted, checkpointing, converge, costing, files_under, request, use_up, with,
};
use crate::support::cluster::Cluster;
use crate::support::node::Node;
use crate::support::{in_parallel, wait_until};

const POLICY: &str = r#"
[limits]
burst = { kind = "rate", limit = 20, window = "60s", per = ["account"] }
hundred = { kind = "quota", limit = 100, period = "month", per = ["account"] }
metered = { kind = "quota", limit = "unlimited", period = "month", per = ["account"] }

[operations]
burst = { limits = ["burst"] }
spend = { limits = ["hundred"], ttl = "10m" }
meter = { limits = ["metered"] }
"#;

/// Charges one unit an entry until `node` has purged its log past `index`, and counts them.
fn purge_past(node: &Node, index: u64) -> u64 {
    let mut charged = 0;
    wait_until("the log to be purged", || {
        for _ in 0..50 {
            node.check(&request("meter", "a")).is(200);
            charged += 1;
        }
        node.status().number("/purged_index") > index
    });
    charged
}

#[test]
fn units_reservations_and_windows_outlast_kill_9_of_all_nodes() {
    let cluster = Cluster::start_alone(3, POLICY);
    let body = costing("spend", "a", 3);
    let mut answers = in_parallel(300, 300, |turn| cluster[turn].reserve(&body));
    assert_eq!(admitted(&answers), 33);
    answers.retain(|answer| answer.status == 200);
    let (confirmed, open) = answers.split_at(20);
    for (turn, reserved) in confirmed.iter().enumerate() {
        cluster[turn].confirm(reserved).is(200);
    }
    let everyone: Vec<_> = cluster.running().collect();
    assert_eq!(use_up(&everyone, &request("burst", "a")), 20);

    cluster.crash_and_restart();

    for node in &cluster.nodes {
        let usage = node.usage("hundred?account=a");
        usage.has(json!({"used": 99, "confirmed": 60, "reserved": 39, "remaining": 1}));
        node.reserve(&body).is(429);
        node.check(&request("burst", "a")).is(429);
    }
    for (turn, reserved) in open.iter().enumerate() {
        let answer = cluster[turn].confirm(reserved).is(200);
        answer.has(json!({"state": "confirmed", "units": 3}));
    }
    cluster[0]
        .usage("hundred?account=a")
        .has(json!({"confirmed": 99}));
}

#[test]
fn a_cluster_of_one_keeps_its_counts() {
    let cluster = Cluster::start(1, POLICY);
    cluster[0].check(&costing("spend", "a", 40)).is(200);
    cluster.crash_and_restart();
    cluster[0].check(&costing("spend", "a", 2)).is(200);
    cluster[0].stop();
    cluster.start_stopped();
    cluster[0]
        .usage("hundred?account=a")
        .has(json!({"used": 42}));
}

#[test]
fn a_purged_log_restarts_twice_with_no_write_between() {
    let cluster = checkpointing(3, POLICY);
    let first = cluster[0].check(&costing("meter", "a", 500)).is(200);
    let purge = |node| purge_past(node, first.number("/log_index"));
    let charged: u64 = cluster.nodes.iter().map(purge).sum();
    cluster.crash_and_restart();
    cluster.crash_and_restart();
    for node in &cluster.nodes {
        node.usage("metered?account=a")
            .has(json!({"used": 500 + charged}));
    }
    converge(&cluster);
}

#[test]
fn a_follower_behind_the_purged_log_catches_up_from_a_snapshot() {
    let cluster = checkpointing(3, POLICY);
    let (leader, followers) = cluster.roles();
    let [absent, present] = followers[..] else {
        unreachable!()
    };
    absent.kill();

    let keyed = with(&costing("spend", "b", 7), json!({"idempotency_key": "k"}));
    let reserved = leader.reserve(&keyed).is(200);
    leader.put_account("b", &json!({"seats": 4})).is(200);
    // The absent node's share is 1, if it had joined.
    assert!([19, 20].contains(&use_up(&[leader], &request("burst", "b"))));
    let missed = leader.status().number("/applied_index");
    let charged = purge_past(leader, missed) + purge_past(present, missed);

    cluster.start_stopped();
    converge(&cluster);
    assert!(absent.status().number("/checkpoint_index") > missed);
    absent
        .check(&request("burst", "b"))
        .is(429)
        .has(json!({"decided": "local"}));

    // The snapshot was stored, and not only loaded.
    leader.kill();
    absent.kill();
    absent.spawn();
    absent.wait_ready();
    cluster.leader();
    absent
        .usage("metered?account=a")
        .has(json!({"used": charged}));
    absent.get("/v1/accounts/b").has(json!({"seats": 4}));
    absent
        .reserve(&keyed)
        .has(json!({"replayed": true, "state": "open"}));
    absent
        .confirm(&reserved)
        .has(json!({"state": "confirmed", "units": 7}));
    converge(&cluster);
}

#[test]
fn a_follower_killed_amid_checkpoints_counts_nothing_twice() {
    let cluster = checkpointing(3, POLICY);
    let (leader, followers) = cluster.roles();
    in_parallel(2000, 4, |turn| {
        match turn % 500 {
            250 => followers[0].kill(),
            350 => followers[0].spawn(),
            _ => {}
        }
        leader.check(&request("meter", "a")).is(200);
    });
    cluster.start_stopped();
    converge(&cluster);
    followers[0]
        .usage("metered?account=a")
        .has(json!({"used": 2000}));
}

#[test]
fn an_idle_cluster_writes_nothing() {
    let cluster = Cluster::start(3, POLICY);
    cluster[0].check(&request("spend", "a")).is(200);
    cluster[1].reserve(&request("spend", "a")).is(200);
    cluster[2].check(&request("burst", "a")).is(200);
    let written = || -> Vec<_> {
        let of_node = |node: &Node| {
            let times: Vec<_> = (files_under(&node.data_dir).iter())
                .map(|file| file.metadata().and_then(|facts| facts.modified()).ok())
                .collect();
            (node.status().number("/applied_index"), times)
        };
        cluster.nodes.iter().map(of_node).collect()
    };
    wait_until("three seconds with no write", || {
        let before = written();
        thread::sleep(Duration::from_secs(3));
        written() == before
    });
}

#[test]
fn expired_counters_are_freed_with_no_further_request() {
    let policy = r#"
        [limits]
        fixed = { kind = "rate", limit = 30, window = "3s", per = ["account"] }
        sliding = { kind = "rate", limit = 5, window = "3s", algorithm = "sliding", per = ["account"] }
        bucket = { kind = "rate", limit = 1, window = "3s", algorithm = "token_bucket", per = ["account"] }

        [operations]
        fixed = { limits = ["fixed"] }
        sliding = { limits = ["sliding"] }
        bucket = { limits = ["bucket"] }
    "#;
    let cluster = Cluster::start_alone(3, policy);
    let records = |node: &Node| node.status().number("/records/total");
    let before = records(&cluster[0]);
    in_parallel(4500, 32, |turn| {
        let operation = ["fixed", "sliding", "bucket"][turn / 3 % 3];
        cluster[turn]
            .check(&request(operation, &format!("once-{turn}")))
            .is(200);
    });
    assert!(records(&cluster[0]) > before + 100);
    wait_until("the counters to be freed", || {
        cluster.running().all(|node| records(node) == before)
    });
    converge(&cluster);
}

#[test]
fn bytes_alone_trigger_a_checkpoint() {
    let cluster = Cluster::new(1, POLICY)
        .with_command(|_, command| command.push("--checkpoint-bytes=16KiB".to_owned()))
        .started();
    let body = request("meter", &"a".repeat(1000));
    for _ in 0..50 {
        cluster[0].check(&body).is(200);
    }
    wait_until("a checkpoint", || {
        cluster[0].status().number("/checkpoint_index") > 0
    });
    cluster[0].signal(Signal::INT);
    assert!(cluster[0].wait_exit().success());
    cluster.start_stopped();
    cluster[0]
        .check(&body)
        .has(json!({"limits": [{"used": 51}]}));
}
