//! One node at a time, under load: no call fails, and every count is exact.

use crate::builds::{Build, assert_held, await_move, lead};
use crate::support::node::Node;
use crate::support::wait_until;
use crate::traffic::{Traffic, Weather};

const FEW_CHECKPOINTS: u64 = 500;
const MANY_CHECKPOINTS: u64 = 50;

/// Upgrades the nodes in this order, and compares the old and new ledgers on the way.
fn upgrade(traffic: &Traffic, [first, second, last]: [&Node; 3], before_last: impl FnOnce()) {
    for node in [first, second] {
        traffic.restart(node, Build::New);
        traffic.assert_digests_agree();
    }
    before_last();
    traffic.restart(last, Build::New);
    await_move(&traffic.cluster);
}

#[test]
fn with_the_leader_first() {
    let traffic = Traffic::new(Weather::Calm, FEW_CHECKPOINTS);
    traffic.during(|| {
        let (leader, followers) = traffic.cluster.roles();
        upgrade(&traffic, [leader, followers[0], followers[1]], || {
            lead(&traffic.cluster, leader);
            assert_held(&traffic.cluster, leader, &[followers[1]]);
            traffic.assert_digests_agree();
        });
    });
}

#[test]
fn with_the_leader_last() {
    let traffic = Traffic::new(Weather::Calm, FEW_CHECKPOINTS);
    traffic.during(|| {
        let (leader, followers) = traffic.cluster.roles();
        upgrade(&traffic, [followers[0], followers[1], leader], || {
            assert_eq!(traffic.cluster.leader().name, leader.name);
            assert_held(&traffic.cluster, followers[0], &[leader]);
        });
    });
}

#[test]
fn a_node_that_has_led_and_written_checkpoints_goes_back() {
    let traffic = Traffic::new(Weather::Calm, MANY_CHECKPOINTS);
    let cluster = &traffic.cluster;
    traffic.during(|| {
        traffic.restart(&cluster[0], Build::New);
        lead(cluster, &cluster[0]);
        await_purge(&cluster[0], cluster[0].status().number("/applied_index"));
        traffic.restart(&cluster[0], Build::Old);
        lead(cluster, &cluster[0]);
        traffic.runs_on();
        traffic.assert_digests_agree();
        upgrade(&traffic, [&cluster[2], &cluster[1], &cluster[0]], || {});
    });
}

#[test]
fn a_whole_cluster_that_was_held_goes_back() {
    let traffic = Traffic::new(Weather::Calm, MANY_CHECKPOINTS);
    let cluster = &traffic.cluster;
    traffic.during(|| {
        let builds = [Build::Holding, Build::New, Build::New];
        for (node, build) in cluster.nodes.iter().zip(builds) {
            traffic.restart(node, build);
        }
        assert_held(cluster, &cluster[1], &[&cluster[0]]);
        // The holder goes first, so the cluster must not move while it is away.
        for node in &cluster.nodes {
            traffic.restart(node, Build::Old);
            traffic.assert_digests_agree();
        }
    });
}

#[test]
fn snapshots_pass_between_the_builds_both_ways() {
    let traffic = Traffic::new(Weather::Calm, MANY_CHECKPOINTS);
    let cluster = &traffic.cluster;
    let (old, new) = (&cluster[0], &cluster[1]);
    traffic.during(|| {
        traffic.restart(new, Build::New);
        for (leader, follower, build) in [(new, old, Build::Old), (old, new, Build::New)] {
            lead(cluster, leader);
            traffic.stop(follower);
            let missed = leader.status().number("/applied_index");
            await_purge(leader, missed + 10);
            traffic.start(follower, build);
            assert_eq!(cluster.leader().name, leader.name);
            assert!(follower.status().number("/purged_index") > missed);
            traffic.assert_digests_agree();
            // The snapshot was stored, and not only loaded.
            traffic.restart(follower, build);
            traffic.assert_digests_agree();
        }
        traffic.restart(&cluster[2], Build::New);
        traffic.restart(old, Build::New);
        await_move(cluster);
    });
}

#[track_caller]
fn await_purge(node: &Node, index: u64) {
    wait_until("the log to be purged", || {
        node.status().number("/purged_index") > index
    });
}
