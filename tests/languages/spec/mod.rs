//! `/openapi.json` against real nodes, by schemathesis with all its checks.
//!
//! `SPEC_SEED` picks other requests, and `SPEC_EXAMPLES` sets how many are drawn for each route.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::common::{
    ADMIN_TOKEN, CHECK_TOKEN, DEV_POLICY, as_admin, guarded, in_repository, python, run,
};
use crate::support::cluster::Cluster;
use crate::support::process::{Process, read_log};
use crate::support::wait_until;

const POLICY: &str = include_str!("policy.toml");
/// These change what the other routes stand on, so each has a run and a cluster of its own.
const APART: [&str; 3] = ["policy", "members", "gateways"];
/// For routes that lead to no other, where the stateful phase has nothing to follow.
const UNLINKED: &str = "--phases=examples,coverage,fuzzing";
const TIME_LIMIT: Duration = Duration::from_secs(500);

/// What a run was answered: lines of an operation's id, a status and any error's code.
struct Seen(BTreeSet<String>);

impl Seen {
    /// Each of `answers` is the start of a line.
    #[track_caller]
    fn includes(&self, answers: &[&str]) {
        let is_seen = |answer: &&str| self.0.iter().any(|line| line.starts_with(answer));
        let missing: Vec<_> = answers.iter().filter(|it| !is_seen(it)).collect();
        assert!(missing.is_empty(), "no {missing:?} among {:#?}", self.0);
    }

    /// Asserts a 200 from every operation with a tag that `picks`.
    #[track_caller]
    fn has_successes(&self, cluster: &Cluster, picks: impl Fn(&str) -> bool) {
        let spec = cluster[0].get("/openapi.json").is(200);
        let items = spec["paths"].as_object().unwrap().values();
        for operation in items.flat_map(|item| item.as_object().unwrap().values()) {
            let id = operation["operationId"].as_str().unwrap();
            // schemathesis leaves out the route that it read the description from.
            if picks(operation["tags"][0].as_str().unwrap()) && id != "get_openapi" {
                self.includes(&[&format!("{id} 200")]);
            }
        }
    }
}

/// Runs schemathesis against the first node, and asserts that it finds nothing.
#[track_caller]
fn schemathesis(cluster: &Cluster, token: &str, arguments: &[&str]) -> Seen {
    let setting = |name, default: &str| env::var(name).unwrap_or_else(|_| default.to_owned());
    let dir = tempfile::tempdir().unwrap();
    let (log, seen) = (dir.path().join("log"), dir.path().join("seen"));
    // The only address that a node is ever told to call.
    let decoy = TcpListener::bind("127.0.0.1:0").unwrap();
    decoy.set_nonblocking(true).unwrap();

    let mut command = python();
    command
        .current_dir(&dir)
        .env("PYTHONPATH", in_repository("tests/languages/spec"))
        .env("SPEC_TOKEN", token)
        .env("SPEC_DECOY", decoy.local_addr().unwrap().to_string())
        .env("SPEC_SEEN", &seen)
        .args(["-m", "schemathesis.cli", "--config-file"])
        .arg(in_repository("tests/languages/spec/schemathesis.toml"))
        .args([
            "run",
            &format!("http://{}/openapi.json", cluster[0].address),
        ])
        .args(["--seed", &setting("SPEC_SEED", "1")])
        .args(["--max-examples", &setting("SPEC_EXAMPLES", "25")])
        .args(arguments);
    let (mut process, started) = (Process::spawn(&mut command, &log), Instant::now());
    let exit = loop {
        while decoy.accept().is_ok() {}
        if let Some(exit) = process.exit_status() {
            break exit;
        }
        assert!(
            started.elapsed() < TIME_LIMIT,
            "out of time:\n{}",
            read_log(&log)
        );
        thread::sleep(Duration::from_millis(5));
    };
    println!("{}", read_log(&log));
    assert!(exit.success(), "schemathesis ended with {exit}");
    let seen = fs::read_to_string(seen).unwrap();
    Seen(seen.lines().map(str::to_owned).collect())
}

#[test]
fn the_description_is_valid_and_its_examples_fit_their_schemas() {
    let cluster = guarded(1, DEV_POLICY);
    let file = cluster.dir.path().join("openapi.json");
    fs::write(&file, cluster[0].get("/openapi.json").is(200).text).unwrap();
    let script = in_repository("tests/languages/spec/validate.py");
    let (is_valid, printed) = run(python().arg(script).arg(file));
    assert!(is_valid, "{printed}");
}

#[test]
fn decisions_counters_and_accounts() {
    let cluster = guarded(3, POLICY);
    let others = APART.map(|tag| ["--exclude-tag", tag]).concat();
    let seen = schemathesis(&cluster, ADMIN_TOKEN, &others);
    seen.has_successes(&cluster, |tag| !APART.contains(&tag));
    seen.includes(&[
        "check 402",
        "check 403",
        "check 413",
        "check 429",
        "reserve 423",
        "reserve 429",
        "confirm 409",
        "release 409",
        "extend 409",
    ]);
}

#[test]
fn forward_auth() {
    let cluster = guarded(1, POLICY);
    let seen = schemathesis(&cluster, CHECK_TOKEN, &["--include-tag=gateways", UNLINKED]);
    seen.has_successes(&cluster, |tag| tag == "gateways");
    seen.includes(&["auth_get 429", "auth_path_get 429", "auth_request_get 403"]);
}

#[test]
fn policies() {
    let cluster = guarded(1, POLICY);
    let counted = r#"{"operation": "create", "keys": {"account": "acme"}}"#;
    as_admin(&cluster[0], "POST", "/v1/check", counted);
    let seen = schemathesis(&cluster, ADMIN_TOKEN, &["--include-tag=policy", UNLINKED]);
    seen.has_successes(&cluster, |tag| tag == "policy");
    seen.includes(&["put_policy 400 invalid_policy", "put_policy 409"]);
}

#[test]
fn members_and_the_lead() {
    let cluster = guarded(3, POLICY);
    let seen = schemathesis(&cluster, ADMIN_TOKEN, &["--include-tag=members"]);
    seen.has_successes(&cluster, |tag| tag == "members");
    seen.includes(&["add_member 409 node_unreachable", "remove_member 404"]);
}

#[test]
fn a_check_token_on_every_route() {
    let cluster = guarded(1, POLICY);
    let seen = schemathesis(&cluster, CHECK_TOKEN, &["--phases=examples"]);
    seen.includes(&["check 200", "refund 403", "put_policy 403"]);
}

/// The one run in which a 503 is right, so it alone leaves out the check for a 5xx.
#[test]
fn a_node_without_a_quorum() {
    let cluster = guarded(3, POLICY);
    cluster[1].kill();
    cluster[2].kill();
    wait_until("the quorum to be lost", || {
        cluster[0].get("/readyz").status == 503
    });
    let arguments = ["--phases=examples", "--exclude-checks=not_a_server_error"];
    let seen = schemathesis(&cluster, ADMIN_TOKEN, &arguments);
    seen.includes(&[
        "check 503",
        "auth_get 503",
        "auth_request_get 503",
        "get_status 200",
    ]);
}
