//! A node that cannot start safely stops, and says what to do.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use serde_json::json;

use crate::common::{
    checkpointing, converge, copy_tree, costing, files_under, places_of, request, statuses,
};
use crate::support::cluster::Cluster;
use crate::support::machine::Ports;
use crate::support::node::Node;
use crate::support::process::{Process, quorate, read_log};
use crate::support::{wait_for, wait_until};

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 100, period = "month", per = ["account"] }

[operations]
spend = { limits = ["units"] }
"#;

#[track_caller]
fn assert_explains(said: &str, words: &[&str]) {
    assert!(!said.contains("panicked"), "{said}");
    for word in words {
        assert!(said.contains(word), "no {word:?} in:\n{said}");
    }
}

/// Starts the node, and asserts that it fails with `words` in what it says.
#[track_caller]
fn assert_refuses_to_start(node: &Node, words: &[&str]) {
    let before = node.log().len();
    node.spawn();
    let status = node.wait_exit();
    assert!(status.code().is_some_and(|code| code != 0), "{status}");
    assert_explains(&node.log()[before..], words);
}

#[test]
fn a_port_in_use_is_named_with_its_flag() {
    let cluster = Cluster::new(1, POLICY);
    let taken = TcpListener::bind(&cluster[0].address).unwrap();
    assert_refuses_to_start(&cluster[0], &[&cluster[0].address, "--listen"]);
    drop(taken);
    cluster.start_stopped();
}

#[test]
fn a_directory_in_use_is_refused_and_left_alone() {
    let cluster = Cluster::start(1, POLICY);
    cluster[0].check(&costing("spend", "a", 42)).is(200);
    let (ports, log) = (Ports::claim(), cluster.dir.path().join("second.log"));
    let mut second = quorate();
    second.args([
        "serve",
        "--node=n1",
        "--listen",
        &ports.address(0),
        "--data-dir",
    ]);
    assert!(
        !Process::spawn(second.arg(&cluster[0].data_dir), &log)
            .wait()
            .success()
    );
    assert_explains(
        &read_log(&log),
        &[cluster[0].data_dir.to_str().unwrap(), "in use"],
    );

    cluster.crash_and_restart();
    cluster[0].usage("units?account=a").has(json!({"used": 42}));
}

#[test]
fn a_bad_policy_is_shown_by_line_and_a_mended_one_starts() {
    let cluster = Cluster::new(1, &POLICY.replace("period", "peroid"));
    assert_refuses_to_start(&cluster[0], &["policy.toml:3", "peroid", "period"]);
    let file = cluster.dir.path().join("policy.toml");
    fs::remove_file(&file).unwrap();
    assert_refuses_to_start(&cluster[0], &["policy.toml"]);

    fs::write(&file, POLICY).unwrap();
    cluster.start_stopped();
    cluster[0].check(&request("spend", "a")).is(200);
}

#[test]
fn a_changed_policy_file_only_gets_a_warning() {
    let cluster = Cluster::start(1, POLICY);
    let changed = POLICY.replace("limit = 100", "limit = 7");
    fs::write(cluster.dir.path().join("policy.toml"), changed).unwrap();
    cluster.crash_and_restart();
    wait_until("the warning", || cluster[0].log().contains("policy apply"));
    cluster[0]
        .usage("units?account=a")
        .has(json!({"limit": 100}));
}

#[test]
fn a_listener_off_loopback_needs_insecure() {
    let cluster = Cluster::new(1, POLICY).with_command(|_, command| {
        for argument in command {
            *argument = argument.replace("--listen=127.0.0.1", "--listen=0.0.0.0");
        }
    });
    assert_refuses_to_start(&cluster[0], &["--insecure"]);
}

#[test]
fn a_damaged_directory_is_never_taken_for_empty() {
    let damages: [fn(&Path); 4] = [
        |file| fs::write(file, "").unwrap(),
        |file| fs::remove_file(file).unwrap(),
        |file| fs::write(file, vec![0; fs::read(file).unwrap().len()]).unwrap(),
        |file| fs::write(file, vec![0xa5; fs::read(file).unwrap().len()]).unwrap(),
    ];
    for damage in damages {
        let cluster = Cluster::start(1, POLICY);
        assert_eq!(statuses(&cluster, 20, &request("spend", "a")), [200; 20]);
        cluster[0].stop();
        let files = files_under(&cluster[0].data_dir).into_iter();
        damage(
            &files
                .max_by_key(|file| file.metadata().unwrap().len())
                .unwrap(),
        );
        // The first refusal must not leave behind what the second start takes for a new node.
        for _ in 0..2 {
            let dir = cluster[0].data_dir.to_str().unwrap();
            assert_refuses_to_start(&cluster[0], &[dir, "damaged"]);
        }
    }
}

#[test]
fn one_flipped_bit_stops_its_node_and_no_other() {
    const ACCOUNT: &str = "an-account-that-can-be-found-on-disk";
    let cluster = checkpointing(3, POLICY);
    assert_eq!(
        statuses(&cluster, 42, &request("spend", ACCOUNT)),
        [200; 42]
    );
    let (leader, followers) = cluster.roles();
    let victim = followers[0];
    wait_until("a checkpoint", || {
        victim.status().number("/checkpoint_index") > 10
    });
    victim.stop();

    // The store keeps stale copies beside the live one, so the bit is flipped in each.
    let mut flipped = 0;
    for file in files_under(&victim.data_dir) {
        let mut bytes = fs::read(&file).unwrap();
        for place in places_of(ACCOUNT, &bytes) {
            bytes[place] ^= 1;
            flipped += 1;
        }
        fs::write(&file, bytes).unwrap();
    }
    assert!(flipped > 0);

    assert_refuses_to_start(victim, &["damaged"]);
    leader
        .usage(&format!("units?account={ACCOUNT}"))
        .has(json!({"used": 42}));
    followers[1].check(&request("spend", ACCOUNT)).is(200);
}

#[test]
fn a_wiped_node_cannot_return_as_its_old_self() {
    let cluster = Cluster::start(3, POLICY);
    cluster[0].check(&costing("spend", "a", 42)).is(200);
    let (leader, followers) = cluster.roles();
    followers[0].kill();
    fs::remove_dir_all(&followers[0].data_dir).unwrap();
    followers[0].spawn();
    let advice = format!("quorate member replace {}", followers[0].name);
    wait_until("the advice", || followers[0].log().contains(&advice));
    followers[0]
        .status()
        .has(json!({"role": "joining", "term": 0}));
    followers[0]
        .check(&request("spend", "a"))
        .fails(503, "no_quorum");
    followers[0].kill();
    leader.check(&request("spend", "a")).is(200);
    followers[1]
        .usage("units?account=a")
        .has(json!({"used": 43}));
    converge(&cluster);
}

#[test]
fn a_cluster_forms_only_once_every_node_is_there() {
    let cluster = Cluster::new(3, POLICY);
    for node in &cluster.nodes[..2] {
        node.spawn();
        wait_until("the API", || {
            node.client().send("GET", "/healthz", &[], "").is_ok()
        });
    }
    std::thread::sleep(std::time::Duration::from_secs(1));
    cluster[0]
        .check(&request("spend", "a"))
        .fails(503, "no_quorum");
    cluster[1].get("/readyz").is(503);
    cluster.start_stopped();
    cluster[0].check(&request("spend", "a")).is(200);
}

#[test]
fn a_node_on_an_old_copy_of_its_directory_is_stopped() {
    let cluster = Cluster::start_alone(3, POLICY);
    let (leader, followers) = cluster.roles();
    let (node, copy) = (followers[0], cluster.dir.path().join("copy"));
    node.stop();
    copy_tree(&node.data_dir, &copy);
    cluster.start_stopped();
    assert_eq!(statuses(&cluster, 42, &request("spend", "a")), [200; 42]);
    converge(&cluster);

    node.stop();
    fs::remove_dir_all(&node.data_dir).unwrap();
    fs::rename(copy, &node.data_dir).unwrap();
    assert_refuses_to_start(node, &["copy", "quorate member replace"]);
    leader
        .check(&request("spend", "a"))
        .is(200)
        .has(json!({"limits": [{"used": 43}]}));
}

/// What sled leaves if it is killed, or the disk is full, while it opens.
fn leave_drafts(node: &Node, contents: &str) {
    let files = files_under(&node.data_dir);
    let databases: Vec<_> = files.iter().filter(|file| file.ends_with("db")).collect();
    assert!(databases.len() >= 2, "no log and checkpoint in {files:?}");
    for database in databases {
        let draft = database.with_file_name("snap.0000000000FFFFFF.generating");
        fs::write(draft, contents).unwrap();
    }
}

#[test]
fn a_start_that_was_cut_short_loses_nothing() {
    let cluster = checkpointing(1, POLICY);
    let node = &cluster[0];
    assert_eq!(statuses(&cluster, 42, &request("spend", "a")), [200; 42]);
    wait_until("a checkpoint", || {
        node.status().number("/checkpoint_index") > 10
    });
    for contents in ["", "the first bytes of an index"] {
        node.kill();
        leave_drafts(node, contents);
        cluster.start_stopped();
        node.usage("units?account=a").has(json!({"used": 42}));
    }

    node.kill();
    leave_drafts(node, "");
    let mut recover = quorate();
    recover.args(["recover", "--yes", "--data-dir"]);
    let recovered = recover.arg(&node.data_dir).output().unwrap();
    assert!(recovered.status.success(), "{recovered:?}");
    cluster.start_stopped();
    node.usage("units?account=a").has(json!({"used": 42}));
}

#[test]
#[cfg(target_os = "linux")]
fn a_node_that_runs_out_of_memory_as_it_starts_says_so() {
    let limit = tempfile::NamedTempFile::new().unwrap();
    fs::write(&limit, "unlimited").unwrap();
    let script = format!("ulimit -d $(cat {}) && exec \"$@\"", limit.path().display());
    let wrapper = ["sh", "-c", &script, "sh"].map(String::from);
    let cluster = Cluster::new(1, POLICY).with_command(|_, command| {
        command.splice(..0, wrapper.clone());
        command.push("--checkpoint-entries=20".to_owned());
    });
    let (node, mut refusals) = (&cluster[0], 0);
    cluster.start_stopped();
    assert_eq!(statuses(&cluster, 42, &request("spend", "a")), [200; 42]);
    node.stop();

    // Each step gets a little further into the start.
    let limits_kib = std::iter::successors(Some(8 << 10), |kib| Some(kib + kib / 16));
    for kib in limits_kib.take_while(|kib| *kib < 4 << 20) {
        fs::write(&limit, kib.to_string()).unwrap();
        let before = node.log().len();
        node.spawn();
        let said = wait_for("the start to end", || {
            let said = node.log().split_off(before);
            (said.contains("ready to decide") || node.exit_status().is_some()).then_some(said)
        });
        if said.contains("ready to decide") {
            break;
        }
        assert_eq!(node.wait_exit().code(), Some(1), "at {kib} KiB");
        let said = node.log().split_off(before);
        assert_explains(&said, &["out of memory"]);
        assert!(!said.contains("damaged"), "{said}");
        refusals += 1;
    }
    assert!(refusals > 0);
    fs::write(&limit, "unlimited").unwrap();
    cluster.crash_and_restart();
    node.usage("units?account=a").has(json!({"used": 42}));
}
