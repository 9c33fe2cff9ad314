//! The journal is alike at every node, however the node came by it.

use serde_json::{Value, json};

use super::{POLICY, UNITS, record, spend};
use crate::common::{await_voters, checkpointing, joining};
use crate::support::node::{Node, total};
use crate::support::{in_parallel, wait_until};

#[test]
fn every_node_gives_the_same_before_and_after_all_are_killed() {
    let cluster = checkpointing(3, POLICY);
    in_parallel(90, 3, |turn| {
        record(&cluster[turn], &spend(turn as u64 + 1)).is(200)
    });
    let before = cluster[0].charges("");
    assert_eq!((before.len(), total(&before, "units")), (90, 4095));
    assert!(before.is_sorted_by_key(|it| it["log_index"].as_u64()));
    assert!(before.is_sorted_by_key(|it| it["id"].as_str()));
    for node in cluster.running() {
        assert_eq!(node.charges("limit=7"), before, "{}", node.name);
    }

    let cursor = cluster[1].get("/v1/charges").string("/next_cursor");
    cluster.crash_and_restart();
    record(&cluster[0], &spend(5)).is(200);
    for node in cluster.running() {
        assert_eq!(node.charges("")[..90], before, "{}", node.name);
        let newer = node.get(&format!("/v1/charges?after={cursor}"));
        newer.has(json!({"charges": [{"quotas": {"units": 5}}]}));
        node.usage(UNITS).has(json!({"used": 4100}));
    }
}

/// Starts a lone node, and gives its charges once the first of them have left its log.
fn charge_until_purged(first: &Node) -> Vec<Value> {
    first.spawn();
    first.wait_ready();
    wait_until("the first charges to leave the log", || {
        in_parallel(20, 1, |_| record(first, &spend(1)).is(200));
        first.status().number("/purged_index") > 20
    });
    first.charges("")
}

#[test]
fn nodes_that_join_by_a_snapshot_get_what_came_before_it() {
    let cluster = joining(3, POLICY);
    let first = &cluster[0];
    let charges = charge_until_purged(first);

    cluster.start_stopped();
    await_voters(&cluster, 3);
    assert_eq!(cluster[1].charges(""), charges);
    // This one has had no reader to make it fetch them.
    wait_until("the third node to have them all", || {
        let metrics = cluster[2].get("/metrics").text;
        let fetched = |line: &str| {
            line.strip_prefix("quorate_journal_fetched_bytes_total ")?
                .parse()
                .ok()
        };
        let status = cluster[2].status();
        metrics.lines().find_map(fetched) > Some(0.0) && status["journal"]["missing_bytes"] == 0
    });
    first.stop();
    cluster.leader();
    assert_eq!(cluster[2].charges(""), charges);
}

#[test]
fn the_only_member_that_has_the_charges_leaves_only_once_another_has_them() {
    let cluster = joining(2, POLICY);
    let first = &cluster[0];
    let charges = charge_until_purged(first);

    cluster.start_stopped();
    wait_until("the removal", || {
        cluster[1].send("DELETE", "/v1/members/n1", "").status == 200
    });
    first.wait_exit();
    await_voters(&cluster, 1);
    assert_eq!(cluster[1].charges(""), charges);
}
