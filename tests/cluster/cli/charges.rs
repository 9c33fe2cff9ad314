//! `quorate charges`.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{METERED, command, command_at, run, run_at, write};
use crate::common::costing;
use crate::support::cluster::Cluster;
use crate::support::node::Node;
use crate::support::process::{Process, read_log};
use crate::support::wait_until;

fn spend(node: &Node, account: &str, cost: u64) {
    node.check(&costing("spend", account, cost)).is(200);
}

/// The units of each charge in JSON Lines, which may have notes between them.
pub fn units(text: &str) -> Vec<i64> {
    let charges = text
        .lines()
        .filter_map(|it| serde_json::from_str::<Value>(it).ok());
    charges
        .map(|it| it["quotas"]["units"].as_i64().unwrap())
        .collect()
}

#[test]
fn the_journal_is_printed_in_each_format_and_filtered() {
    let cluster = Cluster::start(1, METERED);
    let charges = |line: &str| run_at(&cluster[0], &format!("charges {line}"));
    charges("").exits(0).prints("No charge was found.");
    assert_eq!(charges("--json").exits(0).stdout, "");
    run_at(
        &cluster[0],
        "check spend account=a --cost 5 --label feature=chat",
    )
    .exits(0);
    spend(&cluster[0], "b\u{1b}[2J", 7);
    let refund = json!({"name": "units", "keys": {"account": "a"}, "units": 2});
    cluster[0].post("/v1/refund", &refund).is(200);

    charges("")
        .exits(0)
        .prints("ID AT TYPE OPERATION UNITS KEYS LABELS\nchg_")
        .prints("check spend units=5 account=a feature=chat\n")
        .prints(r"units=7 account=b\u{1b}[2J")
        .prints("refund - units=-2 account=a\n");
    let listed = |line: &str| units(&charges(&format!("--json {line}")).exits(0).stdout);
    assert_eq!(listed("--name units --from 2020-01-01"), [5, 7, -2]);
    assert_eq!(listed("--account a"), [5, -2]);
    assert!(listed("--name budget").is_empty());
    assert!(listed("--to 2020-01-01T00:00:00+02:00").is_empty());
    let first = cluster[0].get("/v1/charges").string("/charges/0/id");
    assert_eq!(listed(&format!("--after {first}")), [7, -2]);
    let events = charges("--format cloudevents").exits(0).stdout;
    let event: Value = serde_json::from_str(events.lines().next().unwrap()).unwrap();
    assert_eq!(
        [&event["specversion"], &event["id"], &event["subject"]],
        ["1.0", &first, "a"]
    );

    charges("--name unit").exits(1).complains("units");
    charges("--from yesterday")
        .exits(1)
        .complains("expected a date");
    charges("--json --format table").exits(2);
    run_at(&cluster[0], "status").prints("Journal 3 charges since ");
}

#[test]
fn a_cursor_file_moves_only_past_what_was_written_out() {
    let cluster = Cluster::start(1, METERED);
    let path = cluster.dir.path().join("cursor");
    let line = format!("charges --format jsonl --cursor-file {}", path.display());
    let next = || units(&run_at(&cluster[0], &line).exits(0).stdout);
    // More than a page of them.
    let calls = vec![json!({"path": "/v1/check", "body": costing("spend", "a", 1)}); 600];
    for _ in 0..2 {
        cluster[0]
            .post("/v1/batch", &json!({"calls": calls}))
            .is(200);
    }
    assert_eq!(next(), [1; 1200]);
    assert!(next().is_empty());
    let cursor = fs::read_to_string(&path).unwrap();

    spend(&cluster[0], "a", 2);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    run(command_at(&cluster[0], &line).stdout(writer))
        .exits(1)
        .complains("was not moved on");
    assert_eq!(fs::read_to_string(&path).unwrap(), cursor);
    for saved in super::saved::variants(&format!("  {cursor}\n")) {
        fs::write(&path, saved).unwrap();
        assert_eq!(next(), [2]);
    }

    let target = write(cluster.dir.path(), "target", &cursor);
    fs::remove_file(&path).unwrap();
    symlink(&target, &path).unwrap();
    assert_eq!(next(), [2]);
    assert_ne!(fs::read_to_string(target).unwrap(), cursor);
    let nowhere = format!(
        "charges --cursor-file {}/no/cursor",
        cluster.dir.path().display()
    );
    run_at(&cluster[0], &nowhere)
        .exits(1)
        .complains("cannot write")
        .never_says("chg_");
}

#[test]
fn a_cursor_that_cannot_be_gone_on_from_is_explained_and_kept() {
    let cluster = Cluster::start(1, &format!("{METERED}\n[journal]\nmax_bytes = \"1KiB\""));
    let refused = |cursor: &str, advice: &str| {
        let file = write(cluster.dir.path(), "cursor", cursor);
        let line = format!("charges --follow --cursor-file {file}");
        assert_eq!(
            run_at(&cluster[0], &line).exits(1).complains(advice).stdout,
            ""
        );
        assert_eq!(fs::read_to_string(file).unwrap(), cursor);
    };
    spend(&cluster[0], "a", 1);
    let cursor = cluster[0].get("/v1/charges").string("/next_cursor");
    refused("not a cursor", "should hold one charge's id");
    refused(
        &format!("{}{:016x}", &cursor[..20], 1),
        "is not of this journal",
    );
    wait_until("the journal to drop what follows the cursor", || {
        spend(&cluster[0], "a", 1);
        cluster[0]
            .get(&format!("/v1/charges?after={cursor}"))
            .status
            == 410
    });
    refused(&cursor, "has fallen behind the journal");
}

#[test]
fn a_follower_gets_each_charge_once_through_a_nodes_loss_and_its_own_restart() {
    let cluster = Cluster::start(3, METERED);
    let (leader, others) = cluster.roles();
    let [cursor, log] = ["cursor", "charges.jsonl"].map(|it| cluster.dir.path().join(it));
    let line = format!(
        "charges --follow --json --cursor-file {} --url {},{}",
        cursor.display(),
        leader.address,
        others[0].address
    );
    let await_units = |expected: &[i64]| {
        wait_until("the charges", || {
            units(&read_log(&log)).len() >= expected.len()
        });
        assert_eq!(units(&read_log(&log)), expected);
    };
    let mut follower = Process::spawn(&mut command(&line), &log);
    spend(leader, "a", 1);
    await_units(&[1]);
    run(&mut command(&line))
        .exits(1)
        .prints("another command is using");

    leader.kill();
    spend(cluster.leader(), "a", 2);
    await_units(&[1, 2]);
    follower.signal(Signal::TERM);
    assert!(follower.wait().success());
    spend(cluster.leader(), "a", 3);
    let _follower = Process::spawn(&mut command(&line), &log);
    await_units(&[1, 2, 3]);

    // Now neither of its nodes answers, until one is back.
    others[0].kill();
    wait_until("a complaint", || read_log(&log).ends_with("trying again\n"));
    cluster.start_stopped();
    spend(cluster.leader(), "a", 4);
    await_units(&[1, 2, 3, 4]);
}
