//! `kill -9` around the move.

use std::os::unix::process::ExitStatusExt;
use std::time::Instant;

use serde_json::{Value, json};

use crate::builds::{Build, NEW_FORMAT, await_move, contents, lead, start_old};
use crate::common::{copy_tree, costing, with};
use crate::support::cluster::Cluster;
use crate::support::node::Node;
use crate::support::{PATIENCE, wait_for, wait_until};
use crate::traffic::{Traffic, Weather};

/// In their order, after the last node has been started on the new build.
#[derive(Debug, Clone, Copy)]
enum Moment {
    LastNodeAnswers,
    LeaderHasHeardFromAll,
    LeaderHasMoved,
    LastNodeHasMoved,
    LeaderHasCheckpointed,
}

impl Moment {
    fn wait(self, leader: &Node, last: &Node) {
        let has_moved = |status: &Value| status["format"]["active"] == NEW_FORMAT;
        match self {
            Moment::LastNodeAnswers => watch(last, |_| true),
            Moment::LeaderHasHeardFromAll => {
                watch(leader, |status| status["format"]["held_by"] == json!([]));
            }
            Moment::LeaderHasMoved => watch(leader, has_moved),
            Moment::LastNodeHasMoved => watch(last, has_moved),
            Moment::LeaderHasCheckpointed => {
                watch(leader, has_moved);
                let moved = leader.status().number("/applied_index");
                watch(leader, |it| it["checkpoint_index"].as_u64() >= Some(moved));
            }
        }
    }
}

/// Polls with no pause, since the steps of the move are milliseconds apart.
fn watch(node: &Node, holds: impl Fn(&Value) -> bool) {
    let (client, started) = (node.client(), Instant::now());
    while !(client.send("GET", "/v1/status", &[], "")).is_ok_and(|status| holds(&status.body)) {
        assert!(started.elapsed() < PATIENCE, "the moment never came");
    }
}

/// `n1` leads, and `n3` is the last to get the new build.
fn all_but_the_last_upgraded(checkpoint_entries: u64) -> Traffic {
    let traffic = Traffic::new(Weather::Crashes, checkpoint_entries);
    let cluster = &traffic.cluster;
    Build::New.replace(&cluster[0]);
    Build::New.replace(&cluster[1]);
    lead(cluster, &cluster[0]);
    traffic
}

fn kill_at_each_moment(victims: &[usize]) {
    for moment in [
        Moment::LastNodeAnswers,
        Moment::LeaderHasHeardFromAll,
        Moment::LeaderHasMoved,
        Moment::LastNodeHasMoved,
        Moment::LeaderHasCheckpointed,
    ] {
        eprintln!("killing when {moment:?}");
        let traffic = all_but_the_last_upgraded(50);
        let cluster = &traffic.cluster;
        let (leader, last) = (&cluster[0], &cluster[2]);
        traffic.during(|| {
            last.kill();
            Build::New.install(last);
            last.spawn();
            moment.wait(leader, last);
            victims.iter().for_each(|&victim| cluster[victim].kill());
            cluster.start_stopped();
            await_move(cluster);
        });
        for node in &cluster.nodes {
            node.kill();
            assert!(Build::Old.refusal(node).contains("has format 2"));
        }
    }
}

#[test]
fn killing_the_leader_loses_nothing() {
    kill_at_each_moment(&[0]);
}

#[test]
fn killing_the_last_node_loses_nothing() {
    kill_at_each_moment(&[2]);
}

#[test]
fn killing_all_nodes_loses_nothing() {
    kill_at_each_moment(&[0, 1, 2]);
}

/// It may have stopped before the move reached it, with the move in its log, or after applying it.
#[test]
fn a_node_that_goes_back_just_too_late_decides_nothing() {
    let traffic = all_but_the_last_upgraded(50_000);
    let cluster = &traffic.cluster;
    let (leader, last) = (&cluster[0], &cluster[2]);
    traffic.during(|| {
        traffic.stop(last);
        Build::New.install(last);
        last.spawn();
        Moment::LeaderHasMoved.wait(leader, last);
        last.kill();
        Build::Old.install(last);
        last.spawn();
        for _ in 0..5 {
            traffic.runs_on();
            let ready = last.client().send("GET", "/readyz", &[], "");
            assert!(!ready.is_ok_and(|it| it.status == 200));
        }
        assert!(last.exit_status().is_none_or(|it| it.code() == Some(1)));
        last.kill();
        traffic.start(last, Build::New);
        await_move(cluster);
    });
}

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 100, period = "month", per = ["account"] }

[operations]
spend = { limits = ["units"], ttl = "1h" }
"#;

/// strace kills a lone node as any of its threads makes its first such call, then its second, and
/// so on until the node gets through the move.
#[test]
fn a_kill_at_any_write_leaves_a_directory_that_is_whole() {
    let original = start_old(Cluster::new(1, POLICY));
    let keyed = with(&costing("spend", "a", 7), json!({"idempotency_key": "k"}));
    original[0].check(&keyed).is(200);
    let open = original[0].reserve(&costing("spend", "a", 5)).is(200);
    original[0].stop();
    let assert_whole = |node: &Node| {
        node.wait_ready();
        node.check(&keyed).is(200).has(json!({"replayed": true}));
        node.usage("units?account=a")
            .has(json!({"confirmed": 7, "reserved": 5}));
    };

    for calls in ["/^rename", "fsync", "fdatasync", "pwrite64"] {
        let mut kills = 0;
        loop {
            eprintln!("killing at call {} of {calls}", kills + 1);
            let cluster = Cluster::new(1, POLICY);
            let node = &cluster[0];
            copy_tree(&original[0].data_dir, &node.data_dir);
            if !is_killed_at(node, calls, kills + 1) {
                break;
            }
            kills += 1;

            // The old build either serves all of it, or touches none of it.
            let (before, logged) = (contents(&node.data_dir), node.log().len());
            Build::Old.install(node);
            node.spawn();
            wait_until("the old build to decide or end", || {
                let ready = node.client().send("GET", "/readyz", &[], "");
                ready.is_ok_and(|it| it.status == 200) || node.exit_status().is_some()
            });
            if let Some(exit) = node.exit_status() {
                assert_eq!(exit.code(), Some(1));
                assert!(node.log()[logged..].contains("has format 2"));
                assert!(contents(&node.data_dir) == before, "it changed a file");
            } else {
                assert_whole(node);
            }
            node.kill();

            Build::New.start(node);
            await_move(&cluster);
            assert_whole(node);
            node.settle(&open, "confirm", &json!({"units": 150}))
                .is(200);
            node.usage("units?account=a").has(json!({"used": 157}));
        }
        assert!(kills > 0, "the move makes no call of {calls}");
    }
}

/// Runs the new build until it has moved or is killed, and leaves it stopped.
fn is_killed_at(node: &Node, calls: &str, count: usize) -> bool {
    // -D leaves the node as our own child.
    let strace = format!(
        "strace -D -f -qq -o /dev/null --trace={calls} --inject={calls}:signal=KILL:when={count}"
    );
    let words: Vec<_> = strace.split(' ').map(String::from).collect();
    node.change_command(|command| drop(command.splice(..0, words.clone())));
    node.spawn();
    node.change_command(|command| drop(command.drain(..words.len())));
    let exit = wait_for("the move or the kill", || {
        let status = node.client().send("GET", "/v1/status", &[], "");
        let has_moved = status.is_ok_and(|status| status["format"]["active"] == NEW_FORMAT);
        let exit = node.exit_status();
        (has_moved || exit.is_some()).then_some(exit)
    });
    node.kill();
    exit.inspect(|exit| assert_eq!(exit.signal(), Some(9), "{exit}"))
        .is_some()
}
