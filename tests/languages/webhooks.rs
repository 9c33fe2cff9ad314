//! Webhooks, to the example receiver, which has the `standardwebhooks` library judge each one.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::common::{in_repository, python};
use crate::support::cluster::Cluster;
use crate::support::machine::Ports;
use crate::support::node::Node;
use crate::support::process::{Process, read_log};
use crate::support::wait_until;

const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZmdoaWprbG1ub3BxcnN0dXY=";
const OTHER_SECRET: &str = "whsec_dnV0c3JxcG9ubWxramloZ2ZlZGNiYTk4NzY1NDMyMTA=";

fn start(address: &str) -> Cluster {
    let policy = format!(
        "limits.monthly = {{ kind = 'quota', limit = 100, period = 'month', warn_at = [80, 95], per = ['account'] }}
        operations.work.limits = ['monthly']
        notify.url = 'http://{address}/'"
    );
    Cluster::new(3, &policy)
        .with_command(|_, command| command.push(format!("--webhook-secret={SECRET}")))
        .started()
}

/// Asks until it is admitted. The key keeps it to one charge.
fn spend(node: &Node, account: &str, cost: u64) {
    let body = json!({
        "operation": "work", "keys": {"account": account}, "cost": cost,
        "idempotency_key": format!("{account}-{cost}"),
    });
    wait_until("an admission", || node.check(&body).status == 200);
}

struct Receiver {
    log: PathBuf,
    _process: Process,
}

impl Receiver {
    fn start(cluster: &Cluster, address: &str, secret: &str, name: &str) -> Receiver {
        let log = cluster.dir.path().join(name);
        let mut command = python();
        command
            .arg(in_repository("examples/python/receiver.py"))
            .arg(address.rsplit(':').next().unwrap())
            .env("WEBHOOK_SECRET", secret);
        let _process = Process::spawn(&mut command, &log);
        wait_until("the receiver", || TcpStream::connect(address).is_ok());
        Receiver { log, _process }
    }

    /// The account and threshold of each id that the library accepted, sorted.
    fn accepted(&self) -> Vec<(String, u64)> {
        let mut events = BTreeMap::new();
        for line in read_log(&self.log).lines().filter(|it| it.starts_with('{')) {
            let hook: Value = serde_json::from_str(line).unwrap();
            let first = events.insert(hook["id"].to_string(), hook["event"].clone());
            assert!(first.is_none_or(|it| it == hook["event"]), "{line}");
        }
        let mark = |event: &Value| {
            assert_eq!(event["type"], "quota.warning");
            let account = event["data"]["keys"]["account"].as_str().unwrap();
            let threshold = event["data"]["threshold"].as_u64().unwrap();
            (account.to_owned(), threshold)
        };
        let mut marks: Vec<_> = events.values().map(mark).collect();
        marks.sort();
        marks
    }
}

fn await_empty_outbox(node: &Node) {
    wait_until("an empty outbox", || {
        node.status()["notify"]["waiting"] == 0
    });
}

#[test]
fn two_thresholds_crossed_while_the_leader_dies_are_two_events() {
    let ports = Ports::claim();
    let cluster = start(&ports.address(0));
    let receiver = Receiver::start(&cluster, &ports.address(0), SECRET, "receiver");
    let (leader, followers) = cluster.roles();
    spend(followers[0], "acme", 79);
    std::thread::scope(|scope| {
        scope.spawn(|| leader.kill());
        for cost in [2, 10, 5, 1] {
            spend(followers[0], "acme", cost);
        }
    });
    await_empty_outbox(followers[0]);
    assert_eq!(followers[0].usage("monthly?account=acme")["used"], 97);
    assert_eq!(
        receiver.accepted(),
        [("acme".into(), 80), ("acme".into(), 95)]
    );
}

#[test]
fn a_receiver_that_is_down_and_then_has_the_wrong_secret_loses_none() {
    let ports = Ports::claim();
    let address = ports.address(0);
    let cluster = start(&address);
    let (leader, followers) = cluster.roles();
    let await_error = |text: &str| {
        wait_until(text, || {
            let notify = &followers[0].status()["notify"];
            notify["last_error"]
                .as_str()
                .is_some_and(|it| it.contains(text))
        });
    };
    spend(followers[0], "acme", 95);
    await_error("");
    leader.kill();
    spend(followers[0], "beta", 80);

    let mistaken = Receiver::start(&cluster, &address, OTHER_SECRET, "mistaken");
    await_error("400");
    assert_eq!(mistaken.accepted(), []);
    drop(mistaken);

    let receiver = Receiver::start(&cluster, &address, SECRET, "receiver");
    await_empty_outbox(followers[0]);
    let expected = [("acme", 80), ("acme", 95), ("beta", 80)];
    assert_eq!(receiver.accepted(), expected.map(|(a, b)| (a.into(), b)));
}
