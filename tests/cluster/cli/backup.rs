//! `quorate backup`, `restore` and `recover`, and the stored data of every released format.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::charges::units;
use super::{Run, command, run, run_at};
use crate::common::{
    Load, await_log, await_voters, checkpointing, copy_tree, costing, files_under, joining,
    places_of, request, statuses, with,
};
use crate::support::cluster::Cluster;
use crate::support::node::Node;
use crate::support::wait_until;

const POLICY: &str = include_str!("../../fixtures/policy.toml");
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

fn repeatable() -> Value {
    with(
        &costing("spend", "acme", 7),
        json!({"idempotency_key": "once"}),
    )
}

/// Stores a record of every kind that lasts for years.
fn fill(node: &Node) {
    let account = json!({"plan": "pro", "seats": 3, "time_zone": "Asia/Tokyo", "billing_day": 15, "overrides": {"slots": 9}});
    node.put_account("acme", &account).is(200);
    let keys = json!({"account": "acme", "api_key": "s3cret", "email": "a@example.com"});
    let every_kind = json!({"operation": "every_kind", "keys": keys, "cost": 5});
    node.confirm(&node.reserve(&every_kind).is(200)).is(200);
    let login = json!({"operation": "login", "keys": keys});
    node.settle(&node.reserve(&login).is(200), "release", &json!({}))
        .is(200);
    node.reserve(&costing("held", "holder", 11)).is(200);
    node.check(&repeatable()).is(200);
}

#[track_caller]
fn assert_filled(node: &Node) {
    assert_eq!(node.get("/v1/policy").text, POLICY);
    let account = json!({"plan": "pro", "seats": 3, "time_zone": "Asia/Tokyo", "billing_day": 15, "overrides": {"slots": 9}});
    node.get("/v1/accounts/acme").has(account);
    node.usage("units?account=acme")
        .has(json!({"used": 12, "limit": 3_000_000}));
    node.usage("units?account=holder").has(json!({"used": 11}));
    node.usage("per_key?api_key=s3cret").has(json!({"used": 5}));
    for limit in ["fixed", "sliding", "bucket"] {
        node.usage(&format!("{limit}?account=acme"))
            .has(json!({"used": 1}));
    }
    let login = json!({"operation": "login", "keys": {"email": "A@example.com"}});
    node.reserve(&login).is(429);
}

fn restore(file: &Path, directory: &Path) -> Run {
    run(command("restore")
        .arg(file)
        .arg("--data-dir")
        .arg(directory))
}

fn recover(directory: &Path, flags: &str) -> Run {
    run(command(&format!("recover {flags} --data-dir")).arg(directory))
}

#[test]
fn a_backup_under_load_brings_back_everything_of_a_destroyed_cluster() {
    let keep = tempfile::tempdir().unwrap();
    let file = keep.path().join("backup");
    let old = Cluster::start(3, POLICY);
    fill(&old[0]);
    let open = old[0].reserve(&costing("spend", "open", 4)).is(200);
    let follower = old.roles().1[0];
    let (mut taken, mut before) = (Value::Null, 0);
    let answers = Load::during(&[&old[0], &old[1]], &request("spend", "busy"), |_| {
        before = old[2].usage("units?account=busy").number("/used");
        taken = run_at(follower, &format!("backup {} --json", file.display()))
            .exits(0)
            .json();
    });
    let index = taken["log_index"].as_u64().unwrap();
    let within = answers
        .iter()
        .filter(|it| it.number("/log_index") <= index)
        .count();
    assert!(before as usize <= within && within < answers.len());
    assert!(places_of("s3cret", &fs::read(&file).unwrap()).is_empty());
    drop(old);

    let new =
        joining(3, "").with_command(|_, command| command.retain(|it| !it.starts_with("--policy")));
    restore(&file, &new[0].data_dir).exits(0).prints("is lost");
    new.start_stopped();
    await_voters(&new, 3);
    new.crash_and_restart();
    assert_filled(&new[2]);
    new[1]
        .usage("units?account=busy")
        .has(json!({"used": within}));
    new[1].check(&repeatable()).has(json!({"replayed": true}));
    let confirmed = new[2].confirm(&open).is(200).has(json!({"units": 4}));
    assert!(confirmed.number("/log_index") > index);
}

#[test]
fn a_restored_journal_has_the_charges_before_the_backup_and_goes_on_from_their_cursor() {
    let (old, new) = (Cluster::start(1, POLICY), Cluster::new(1, POLICY));
    let spend = |node: &Node, cost| node.check(&costing("spend", "a", cost)).is(200);
    let charges = |node: &Node, flags: &str| run_at(node, &format!("charges --json {flags}"));
    let [file, within, past] = ["backup", "within", "past"].map(|it| old.dir.path().join(it));
    let [within, past] = [within, past].map(|it| format!("--cursor-file {}", it.display()));
    spend(&old[0], 1);
    spend(&old[0], 2);
    let before = charges(&old[0], &within).exits(0).stdout;
    assert_eq!(units(&before), [1, 2]);
    run_at(&old[0], &format!("backup {}", file.display())).exits(0);
    spend(&old[0], 3);
    charges(&old[0], &past).exits(0);
    old[0].stop();

    restore(&file, &new[0].data_dir).exits(0);
    new.start_stopped();
    assert_eq!(charges(&new[0], "").exits(0).stdout, before);
    spend(&new[0], 4);
    assert_eq!(units(&charges(&new[0], &within).exits(0).stdout), [4]);
    charges(&new[0], &past)
        .exits(1)
        .has(json!({"error": {"code": "foreign_cursor"}}));
}

#[test]
fn restore_refuses_a_damaged_file_and_a_directory_in_use() {
    let cluster = Cluster::start(1, POLICY);
    fill(&cluster[0]);
    let [file, bad, target] = ["backup", "bad", "target"].map(|it| cluster.dir.path().join(it));
    run_at(&cluster[0], &format!("backup {}", file.display())).exits(0);
    let whole = fs::read(&file).unwrap();
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
    // The end is a length, a checksum, a format, a tag and a hash.
    let without_end = whole[..whole.len() - 45].to_vec();
    for (bytes, cause) in [
        (Vec::new(), "not a Quorate backup"),
        (POLICY.into(), "not a Quorate backup"),
        (flipped(17), "damaged"),
        (flipped(whole.len() / 2), "fails its checksum"),
        (flipped(whole.len() - 1), "fails its checksum"),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (without_end, "cut short"),
        ([&whole[..], b"\n"].concat(), "after its end"),
    ] {
        fs::write(&bad, bytes).unwrap();
        restore(&bad, &target).exits(1).complains(cause);
        assert!(!target.exists());
    }
    restore(&file, &cluster[0].data_dir)
        .exits(1)
        .complains("in use");
    cluster[0].stop();
    restore(&file, &cluster[0].data_dir)
        .exits(1)
        .complains("already holds data");
    restore(&file, &target).exits(0);
    restore(&file, &target)
        .exits(1)
        .complains("already holds data");

    run_at(&cluster[0], &format!("backup {}", file.display())).exits(1);
    assert_eq!(fs::read(&file).unwrap(), whole);
    cluster.start_stopped();
    assert_filled(&cluster[0]);
}

#[test]
fn a_survivor_is_recovered_only_after_a_warning_and_a_yes() {
    let cluster = checkpointing(3, POLICY);
    fill(&cluster[0]);
    statuses(&cluster, 30, &request("spend", "a"));
    let survivor = cluster.roles().1[0];
    let last = survivor
        .check(&request("spend", "a"))
        .is(200)
        .number("/log_index");
    recover(&survivor.data_dir, "--yes")
        .exits(1)
        .complains("in use");
    cluster.nodes.iter().for_each(Node::kill);

    recover(&survivor.data_dir, "")
        .exits(1)
        .complains("is lost")
        .complains("add --yes");
    let facts = recover(&survivor.data_dir, "--dry-run --json")
        .exits(0)
        .json();
    assert!(facts["log_index"].as_u64().unwrap() >= last);
    assert!(survivor.data_dir.join("identity").exists());
    recover(&survivor.data_dir, "--yes")
        .exits(0)
        .complains("n1, n2, n3");
    survivor.spawn();
    await_voters(&cluster, 1);
    assert_filled(survivor);
    survivor.usage("units?account=a").has(json!({"used": 31}));

    // One old node is no reason to stop, though it is told that it is out of date.
    let stale = cluster
        .nodes
        .iter()
        .find(|node| !node.is_running())
        .unwrap();
    stale.spawn();
    await_log(stale, "is in another cluster");
    await_log(survivor, "looks for its member");
    survivor.stop();
    survivor.spawn();
    survivor.wait_ready();
    stale.kill();

    // With the same --peers as before, the others come back empty and are let in.
    for node in cluster.nodes.iter().filter(|node| !node.is_running()) {
        fs::remove_dir_all(&node.data_dir).unwrap();
        node.spawn();
        await_log(node, "To let it in");
        run_at(survivor, &format!("member add {}", node.name)).exits(0);
    }
    await_voters(&cluster, 3);
}

#[test]
fn a_restored_node_does_not_serve_beside_the_old_cluster() {
    let cluster = joining(3, POLICY).started();
    await_voters(&cluster, 3);
    let file = cluster.dir.path().join("backup");
    run_at(&cluster[0], &format!("backup {}", file.display())).exits(0);
    cluster[0].stop();
    fs::remove_dir_all(&cluster[0].data_dir).unwrap();
    let mut from_stdin = command("restore - --data-dir");
    run(from_stdin
        .arg(&cluster[0].data_dir)
        .stdin(fs::File::open(file).unwrap()))
    .exits(0);
    cluster[0].spawn();
    assert_eq!(cluster[0].wait_exit().code(), Some(1));
    await_log(&cluster[0], "looks for its member n1");
}

#[test]
fn the_data_of_every_released_format_opens_whole() {
    let formats = fs::read_dir(FIXTURES)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let formats: Vec<_> = formats.filter(|path| path.is_dir()).collect();
    assert!(!formats.is_empty());
    for format in formats {
        let from_directory = Cluster::new(1, POLICY);
        copy_tree(&format.join("data"), &from_directory[0].data_dir);
        assert_filled(&from_directory.started()[0]);
        let from_backup = Cluster::new(1, POLICY);
        restore(&format.join("backup"), &from_backup[0].data_dir).exits(0);
        assert_filled(&from_backup.started()[0]);
    }
}

#[test]
#[ignore = "writes tests/fixtures/new, to be renamed and committed when a format is released"]
fn write_fixtures() {
    let cluster = Cluster::new(1, POLICY)
        .with_command(|_, it| it.push("--checkpoint-entries=8".into()))
        .started();
    let (node, folder) = (&cluster[0], Path::new(FIXTURES).join("new"));
    fill(node);
    wait_until("a checkpoint", || {
        node.status().number("/checkpoint_index") > 0
    });
    fs::create_dir(&folder).unwrap();
    node.check(&request("spend", "after-the-checkpoint"))
        .is(200);
    run_at(node, &format!("backup {}", folder.join("backup").display())).exits(0);
    node.stop();
    copy_tree(&node.data_dir, &folder.join("data"));
    assert!(files_under(&folder).len() > 5);
}
