//! Logs, directories and backups that one build wrote and the other reads.

use std::path::Path;

use serde_json::json;

use crate::builds::{Build, await_move, start_old};
use crate::common::{await_voters, converge, costing, joining, with};
use crate::support::cluster::Cluster;
use crate::support::http::Answer;
use crate::support::node::Node;
use crate::support::wait_until;

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 100, period = "month", per = ["account"] }

[operations]
spend = { limits = ["units"], ttl = "1h" }
"#;

fn check_once(node: &Node) -> Answer {
    let body = with(&costing("spend", "a", 7), json!({"idempotency_key": "k"}));
    node.check(&body).is(200)
}

/// Gives a reservation whose confirm was refused.
fn fill(node: &Node) -> Answer {
    node.put_account("a", &json!({"seats": 3})).is(200);
    check_once(node);
    let reserved = node.reserve(&costing("spend", "a", 10)).is(200);
    let refused = node.settle(&reserved, "confirm", &json!({"units": 150}));
    refused.is(409);
    reserved
}

#[track_caller]
fn assert_filled(node: &Node) {
    node.get("/v1/accounts/a").has(json!({"seats": 3}));
    check_once(node).has(json!({"replayed": true}));
    node.usage("units?account=a")
        .has(json!({"confirmed": 7, "reserved": 10}));
}

#[track_caller]
fn assert_charged_now(node: &Node, reserved: &Answer) {
    node.settle(reserved, "confirm", &json!({"units": 120}))
        .is(200);
    node.usage("units?account=a")
        .has(json!({"confirmed": 127, "reserved": 0}));
}

#[track_caller]
fn back_up(build: Build, node: &Node, file: &Path) {
    let line = format!("backup {} --url {}", file.display(), node.address);
    build.run(&line).unwrap();
}

fn restore(build: Build, file: &Path, node: &Node) -> Result<String, String> {
    let (file, directory) = (file.display(), node.data_dir.display());
    build.run(&format!("restore {file} --data-dir {directory}"))
}

#[test]
fn each_entry_of_a_log_replays_by_the_rules_that_answered_it() {
    let cluster = start_old(Cluster::new(1, POLICY));
    let node = &cluster[0];
    let reserved = fill(node);
    node.kill();
    Build::New.start(node);
    await_move(&cluster);
    assert_filled(node);
    cluster.crash_and_restart();
    assert_filled(node);

    assert_charged_now(node, &reserved);
    cluster.crash_and_restart();
    node.usage("units?account=a")
        .has(json!({"confirmed": 127, "reserved": 0}));
}

#[test]
fn the_old_build_refuses_a_directory_that_has_moved() {
    for entries in [50_000, 5] {
        let flag = format!("--checkpoint-entries={entries}");
        let cluster = Cluster::new(3, POLICY).with_command(|_, it| it.push(flag.clone()));
        let cluster = start_old(cluster);
        let reserved = fill(&cluster[0]);
        (cluster.nodes.iter()).for_each(|node| Build::New.replace(node));
        await_move(&cluster);
        cluster[0].stop();
        cluster.running().for_each(Node::kill);
        for node in &cluster.nodes {
            assert!(Build::Old.refusal(node).contains("has format 2"));
            let directory = node.data_dir.display();
            let recover = Build::Old.run(&format!("recover --yes --data-dir {directory}"));
            assert!(recover.unwrap_err().contains("has format 2"));
            Build::New.install(node);
        }
        cluster.start_stopped();
        assert_filled(&cluster[1]);
        assert_charged_now(&cluster[2], &reserved);
        converge(&cluster);
    }
}

#[test]
fn the_old_build_refuses_a_directory_that_got_the_move_in_a_snapshot() {
    let cluster = joining(2, POLICY);
    let (first, second) = (&cluster[0], &cluster[1]);
    Build::Old.start(first);
    fill(first);
    Build::New.replace(first);
    await_move(&cluster);
    let moved = first.status().number("/applied_index");
    wait_until("the log to be purged", || {
        check_once(first);
        first.status().number("/purged_index") > moved
    });
    Build::New.start(second);
    await_voters(&cluster, 2);
    assert_filled(second);
    converge(&cluster);
    second.kill();
    assert!(Build::Old.refusal(second).contains("has format 2"));
}

#[test]
fn an_old_backup_restores_and_moves() {
    let old = start_old(Cluster::new(1, POLICY));
    let reserved = fill(&old[0]);
    for (taker, name) in [(Build::Old, "by-old"), (Build::New, "by-new")] {
        let file = old.dir.path().join(name);
        back_up(taker, &old[0], &file);
        let new = Cluster::new(1, POLICY);
        restore(Build::New, &file, &new[0]).unwrap();
        new.start_stopped();
        await_move(&new);
        assert_filled(&new[0]);
        assert_charged_now(&new[0], &reserved);
    }
}

#[test]
fn an_old_directory_is_recovered_by_the_rules_that_answered_it() {
    let cluster = start_old(Cluster::new(1, POLICY));
    let node = &cluster[0];
    let reserved = fill(node);
    node.kill();
    let line = format!("recover --yes --data-dir {}", node.data_dir.display());
    Build::New.run(&line).unwrap();
    Build::New.start(node);
    await_move(&cluster);
    assert_filled(node);
    assert_charged_now(node, &reserved);
}

#[test]
fn the_old_build_restores_a_new_nodes_backup_until_the_move() {
    let cluster = Cluster::new(1, POLICY);
    let (node, file) = (&cluster[0], cluster.dir.path().join("backup"));
    Build::Holding.start(node);
    fill(node);
    back_up(Build::New, node, &file);
    let before = Cluster::new(1, POLICY);
    restore(Build::Old, &file, &before[0]).unwrap();
    assert_filled(&start_old(before)[0]);

    Build::New.replace(node);
    await_move(&cluster);
    back_up(Build::New, node, &file);
    let after = Cluster::new(1, POLICY);
    let reason = restore(Build::Old, &file, &after[0]).unwrap_err();
    assert!(reason.contains("has format 2"), "{reason}");
    restore(Build::New, &file, &after[0]).unwrap();
    assert_filled(&after.started()[0]);
}
