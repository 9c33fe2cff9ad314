//! `quorate member` and `--join`, on clusters under load.

use std::fs;

use serde_json::json;

use super::run_at;
use crate::common::{
    Load, await_log, await_voters, converge, copy_tree, joining, request, statuses, use_up,
};
use crate::support::cluster::Cluster;
use crate::support::machine::Turn;
use crate::support::node::Node;
use crate::support::wait_until;

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = "unlimited", period = "forever", per = ["account"] }
burst = { kind = "rate", limit = 90, window = "1m", per = ["account"] }

[operations]
spend = { limits = ["units"] }
read = { limits = ["burst"] }
"#;

fn wipe(node: &Node) {
    node.kill();
    fs::remove_dir_all(&node.data_dir).unwrap();
}

#[test]
fn a_cluster_grows_shrinks_heals_and_restarts_under_load_with_no_error() {
    let _turn = Turn::alone();
    let cluster = joining(5, POLICY);
    let mut admitted = 0;
    let mut under_load = |callers: &[usize], events: &dyn Fn()| {
        let nodes: Vec<_> = callers.iter().map(|&index| &cluster[index]).collect();
        for answer in Load::during(&nodes, &request("spend", "a"), |_| events()) {
            answer.is(200);
            admitted += 1;
        }
    };
    let start = |indexes: &[usize], voters| {
        indexes.iter().for_each(|&index| cluster[index].spawn());
        await_voters(&cluster, voters);
    };
    start(&[0], 1);
    under_load(&[0], &|| start(&[1, 2], 3));
    under_load(&[0, 1, 2], &|| start(&[3, 4], 5));
    under_load(&[0, 1, 2], &|| {
        run_at(&cluster[0], "member transfer-leader n5")
            .exits(0)
            .prints("The leader is n5.");
        // The leader through another node, and a follower through itself.
        for (through, leaver) in [(0, 4), (3, 3)] {
            let removal = format!("member remove {}", cluster[leaver].name);
            run_at(&cluster[through], &removal).exits(0);
            assert!(cluster[leaver].wait_exit().success());
        }
        await_voters(&cluster, 3);
    });
    under_load(&[0, 1], &|| {
        wipe(&cluster[2]);
        cluster[2].spawn();
        await_log(&cluster[2], "quorate member replace n3");
        cluster[2].get("/readyz").is(503);
        run_at(&cluster[0], "member replace n3")
            .exits(0)
            .prints("n3 has caught up");
        await_voters(&cluster, 3);
    });
    for index in 0..3 {
        under_load(&[(index + 1) % 3, (index + 2) % 3], &|| {
            cluster[index].stop();
            start(&[index], 3);
        });
    }
    converge(&cluster);
    cluster[2]
        .usage("units?account=a")
        .has(json!({"used": admitted}));
    assert!(cluster[2].log().contains("from a snapshot"));
}

#[test]
fn a_change_that_would_lose_the_quorum_is_refused() {
    let cluster = Cluster::start(3, POLICY);
    let (leader, followers) = cluster.roles();
    followers[0].kill();
    let remove = |node: &Node| leader.send("DELETE", &format!("/v1/members/{}", node.name), "");
    for alive in [leader, followers[1]] {
        let refusal = remove(alive).fails(409, "would_lose_quorum");
        assert!(refusal.text.contains(&followers[0].name), "{refusal:?}");
    }
    let to_the_dead = json!({"name": followers[0].name});
    leader
        .post("/v1/leader", &to_the_dead)
        .fails(409, "node_unsuitable");
    remove(followers[0]).is(200);
    remove(followers[0]).fails(404, "unknown_member");
    remove(followers[1]).is(200);
    remove(leader).fails(409, "would_lose_quorum");
    leader.check(&request("spend", "a")).is(200);
}

#[test]
fn a_node_that_was_removed_while_it_was_away_learns_so_and_stays_down() {
    let cluster = Cluster::start(3, POLICY);
    cluster[2].kill();
    cluster.leader();
    run_at(&cluster[0], "member remove n3")
        .exits(0)
        .prints("Removed n3.");
    cluster[2].spawn();
    assert!(cluster[2].wait_exit().success());
    cluster[2].spawn();
    assert_eq!(cluster[2].wait_exit().code(), Some(1));
    assert!(cluster[2].log().contains("quorate member add n3"));

    wipe(&cluster[2]);
    cluster[2].spawn();
    await_log(&cluster[2], "To let it in");
    run_at(&cluster[1], "member add n3")
        .exits(0)
        .prints("n3 has caught up");
    run_at(&cluster[1], "member add n3")
        .exits(0)
        .prints("Nothing changed");
    run_at(&cluster[1], "audit")
        .exits(0)
        .prints("members: n1 n2 n3 -> n1 n2\n");
    cluster.crash_and_restart();
    await_voters(&cluster, 3);
}

#[test]
fn a_removed_node_hands_its_slices_back() {
    let cluster = Cluster::start_alone(3, POLICY);
    assert_eq!(statuses(&cluster, 9, &request("read", "a")), [200; 9]);
    run_at(&cluster[0], "member remove n3").exits(0);
    let left = use_up(&[&cluster[0], &cluster[1]], &request("read", "a"));
    assert_eq!(left, 81);
}

#[test]
fn a_node_that_is_not_there_or_not_new_is_not_added() {
    let (cluster, other) = (Cluster::start(1, POLICY), Cluster::new(2, POLICY));
    let add = |body| cluster[0].post("/v1/members", &body);
    let n2 = json!({"name": "n2", "address": other[1].peer_address});
    add(n2.clone()).fails(409, "node_unreachable");
    other.start_stopped();
    add(n2).fails(409, "node_unsuitable");
    add(json!({"name": "n2"})).fails(409, "node_unsuitable");
    add(json!({"name": "n 2"})).fails(400, "invalid_request");
    add(json!({"name": "n2", "address": "nowhere"})).fails(400, "invalid_request");
    run_at(&cluster[0], "member replace n9")
        .exits(1)
        .complains("no member is named");
    run_at(&cluster[0], "member list --json").has(json!({"members": [{"name": "n1"}]}));
}

#[test]
fn a_member_that_joined_may_come_back_at_another_address() {
    let cluster = joining(4, POLICY);
    (0..3).for_each(|index| cluster[index].spawn());
    await_voters(&cluster, 3);
    cluster[2].stop();
    let (old, new) = (
        cluster[2].peer_address.clone(),
        cluster[3].peer_address.clone(),
    );
    let cluster = cluster.with_command(|name, command| {
        for word in command.iter_mut().filter(|_| name == "n3") {
            *word = word.replace(&old, &new);
        }
    });
    cluster[2].spawn();
    await_voters(&cluster, 3);
    assert_eq!(cluster[2].status()["members"][2]["address"], *new);
}

#[test]
fn an_old_copy_is_found_out_by_any_peer_even_after_a_restart() {
    let cluster = Cluster::start(3, POLICY);
    let copy = cluster.dir.path().join("copy");
    cluster[2].stop();
    copy_tree(&cluster[2].data_dir, &copy);
    cluster.start_stopped();
    assert_eq!(statuses(&cluster, 42, &request("spend", "a")), [200; 42]);
    // Peers compare notes once a second.
    std::thread::sleep(std::time::Duration::from_millis(2500));
    cluster.nodes.iter().for_each(Node::stop);
    fs::remove_dir_all(&cluster[2].data_dir).unwrap();
    fs::rename(copy, &cluster[2].data_dir).unwrap();

    cluster[0].spawn();
    cluster[2].spawn();
    assert_eq!(cluster[2].wait_exit().code(), Some(1));
    assert!(cluster[2].log().contains("quorate member replace n3"));
    cluster[1].spawn();
    cluster[1].wait_ready();
    cluster[1].usage("units?account=a").has(json!({"used": 42}));
}

#[test]
fn a_cluster_of_one_does_not_serve_among_the_members_of_another() {
    let cluster = Cluster::start(3, POLICY);
    let lone = Cluster::new(3, POLICY)
        .with_command(|_, command| command.retain(|it| !it.starts_with("--peers")));
    lone[2].spawn();
    lone[2].wait_ready();
    lone[2].stop();
    wipe(&cluster[2]);
    copy_tree(&lone[2].data_dir, &cluster[2].data_dir);
    cluster[2].spawn();
    assert_eq!(cluster[2].wait_exit().code(), Some(1));
    let log = cluster[2].log();
    assert!(
        log.contains("another cluster") && log.contains("member replace n3"),
        "{log}"
    );
}

#[test]
fn a_first_node_that_lost_its_disk_does_not_start_over_beside_its_cluster() {
    let _turn = Turn::alone();
    let cluster = joining(3, POLICY).started();
    await_voters(&cluster, 3);
    cluster[0].check(&request("spend", "a")).is(200);
    wipe(&cluster[0]);
    cluster.leader();
    cluster[0].spawn();
    await_log(&cluster[0], "quorate member replace n1");
    cluster[0]
        .check(&request("spend", "a"))
        .fails(503, "no_quorum");

    // With the others down it cannot know, until they return. They must not take its word.
    cluster.nodes.iter().for_each(Node::kill);
    cluster[0].spawn();
    cluster[0].wait_ready();
    cluster.nodes[1..].iter().for_each(Node::spawn);
    assert_eq!(cluster[0].wait_exit().code(), Some(1));
    wipe(&cluster[0]);
    cluster.leader();
    cluster[0].spawn();
    wait_until("it to wait", || {
        cluster[0].log().matches("has lost its data").count() == 2
    });
    run_at(&cluster[1], "member replace n1").exits(0);
    await_voters(&cluster, 3);
    cluster[0].usage("units?account=a").has(json!({"used": 1}));
}

#[test]
fn a_copy_from_before_the_cluster_grew_is_stopped_and_removes_nobody() {
    let cluster = joining(3, POLICY);
    let copy = cluster.dir.path().join("copy");
    cluster[0].spawn();
    cluster[0].wait_ready();
    cluster[0].stop();
    copy_tree(&cluster[0].data_dir, &copy);
    cluster.start_stopped();
    await_voters(&cluster, 3);
    assert_eq!(statuses(&cluster, 3, &request("spend", "a")), [200; 3]);
    cluster.nodes.iter().for_each(Node::stop);
    wipe(&cluster[0]);
    fs::rename(copy, &cluster[0].data_dir).unwrap();

    cluster[0].spawn();
    cluster[0].wait_ready();
    for _ in 0..60 {
        cluster[0].check(&request("spend", "b")).is(200);
    }
    cluster[1].spawn();
    assert_eq!(cluster[0].wait_exit().code(), Some(1));
    await_log(&cluster[0], "old copy");
    cluster[2].spawn();
    cluster[2].wait_ready();
    cluster[2].usage("units?account=a").has(json!({"used": 3}));
}
