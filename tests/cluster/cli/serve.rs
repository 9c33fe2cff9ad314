//! The flags of `quorate serve`.

use std::process::Command;

use super::{POLICY, Run, command, run, write};
use crate::support::cluster::Cluster;
use crate::support::process::{Process, read_log};
use crate::support::wait_until;

/// A start whose policy is bad, so that it ends even when its flags pass. It leaves no directory.
fn start(flags: &str, change: impl FnOnce(&mut Command) -> &mut Command) -> Run {
    let dir = tempfile::tempdir().unwrap();
    write(dir.path(), "bad.toml", "[limts.burst]");
    let mut command = command(&format!("serve --data-dir data --policy bad.toml {flags}"));
    let ended = run(change(command.current_dir(&dir)));
    assert!(!dir.path().join("data").exists());
    ended
}

fn start_with(flags: &str) -> Run {
    start(flags, |command| command)
}

#[track_caller]
fn assert_flags_pass(ended: Run) {
    ended.exits(1).complains("bad.toml is not a valid policy");
}

#[test]
fn a_bad_policy_stops_the_start() {
    start_with("")
        .exits(1)
        .complains("bad.toml:1:2")
        .complains("did you mean `limits`?");
}

#[test]
fn peers_are_validated() {
    for (flags, complaint) in [
        ("--node c --peers a=localhost:1", "`c` is not in --peers"),
        ("--node a --peers a=localhost:1,a=localhost:2", "`a` twice"),
        ("--node a --peers a=localhost:1,b=LOCALHOST:01", "to both"),
        ("--node a --peers localhost:1", "NAME=HOST:PORT"),
        ("--node a --peers a=localhost", "NAME=HOST:PORT"),
        ("--node a --peers a=localhost:0", "NAME=HOST:PORT"),
        ("--node a --peers a=http://localhost:1", "NAME=HOST:PORT"),
        ("--node a --peers a=::1:1", "NAME=HOST:PORT"),
        ("--node a --peers a/b=localhost:1", "a node's name"),
        ("--node a --peers a=0.0.0.0:1", "no other node can call"),
        ("--node a --join localhost", "HOST:PORT"),
        (
            "--node a --join localhost:1 --peer-listen 0.0.0.0:1",
            "--advertise",
        ),
        ("--election-timeout 10ms", "from 300ms to 10s"),
    ] {
        start_with(flags).exits(2).complains(complaint);
    }
    let peers = "a=127.0.0.1:1, b = [::1]:2, c.d-e=localhost:3";
    assert_flags_pass(start("--node b", |it| it.env("QUORATE_PEERS", peers)));
}

#[test]
fn a_listener_off_loopback_needs_insecure() {
    let peers = "--node a --peers a=localhost:1";
    for flags in [
        "--listen 0.0.0.0:0",
        "--listen [::]:0",
        "--envoy-listen 0.0.0.0:0",
        &format!("--peer-listen 0.0.0.0:0 {peers}"),
    ] {
        start_with(flags).exits(1).complains("add --insecure");
        start(flags, |it| it.env("QUORATE_INSECURE", "false")).complains("add --insecure");
        assert_flags_pass(start_with(&format!("{flags} --insecure")));
        assert_flags_pass(start(flags, |it| it.env("QUORATE_INSECURE", "1")));
    }
    assert_flags_pass(start_with(
        "--listen 0.0.0.0:0 --envoy-listen 0.0.0.0:0 --admin-token t",
    ));
    start_with("--peer-listen 0.0.0.0:0 --admin-token t")
        .exits(1)
        .complains("set --cluster-secret");
    assert_flags_pass(start_with("--peer-listen 0.0.0.0:0 --cluster-secret s"));
}

#[test]
fn a_token_that_is_empty_or_cannot_be_sent_stops_the_start() {
    start_with("--check-token=")
        .exits(2)
        .complains("--check-token is empty");
    start_with("--admin-token-file /dev/null")
        .exits(2)
        .complains("is empty");
    start_with("--admin-token-file absent")
        .exits(1)
        .complains("cannot read absent");
    start("", |it| it.env("QUORATE_ADMIN_TOKEN", "Bearer s3cret"))
        .exits(2)
        .complains("no space")
        .never_says("s3cret");
    run(command("serve --help").env("QUORATE_ADMIN_TOKEN", "s3cret"))
        .exits(0)
        .never_says("s3cret");
}

#[test]
fn a_webhook_secret_that_no_receiver_could_read_is_refused_without_its_value() {
    for ended in [
        start_with("--webhook-secret -s3cret"),
        start("", |it| it.env("QUORATE_WEBHOOK_SECRET", "whsec_s3cret!")),
    ] {
        let refusal = "--webhook-secret must be whsec_ and then base64";
        ended.exits(2).complains(refusal).never_says("s3cret");
    }
}

#[test]
fn variables_alone_start_a_node() {
    // The cluster lends its directory, address and client to a process that is started here.
    let cluster = Cluster::new(1, POLICY);
    let (node, log) = (&cluster[0], cluster.dir.path().join("log"));
    let mut serve = command("serve");
    serve
        .env("QUORATE_DATA_DIR", &node.data_dir)
        .env("QUORATE_POLICY", cluster.dir.path().join("policy.toml"))
        .env("QUORATE_NODE", "solo")
        .env("QUORATE_LISTEN", &node.address)
        .env("QUORATE_PEERS", "")
        .env("QUORATE_ADMIN_TOKEN", "");
    let _process = Process::spawn(&mut serve, &log);
    wait_until("the node to be ready", || {
        let answer = node.client().send("GET", "/readyz", &[], "");
        answer.is_ok_and(|answer| answer.status == 200)
    });
    assert_eq!(node.status()["node"], "solo");
    assert_eq!(node.get("/v1/policy").text, POLICY);
    let log = read_log(&log);
    assert!(log.contains("INFO") && !log.contains('\u{1b}'), "{log}");
}
