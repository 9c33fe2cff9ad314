//! Webhooks, to a receiver on loopback that can be down, slow or fussy.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::{HeaderMap, HeaderName};
use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::machine::Ports;
use crate::support::node::Node;
use crate::support::{PATIENCE, wait_for, wait_until};

const KEYS: [&[u8]; 2] = [&[1; 32], &[2; 24]];

fn policy(address: &str) -> String {
    format!(
        "[limits]
        monthly = {{ kind = 'quota', limit = 100, period = 'month', time_zone = 'Asia/Tokyo', warn_at = [80, 95], per = ['account'] }}
        guesses = {{ kind = 'lockout', limit = 1, lock = '1h', per = ['user', 'pin'] }}
        [operations]
        work.limits = ['monthly']
        login.limits = ['guesses']
        [keys]
        pin.secret = true
        [notify]
        url = 'http://{address}/hooks?token=s3cret'"
    )
}

/// Nothing listens at the receiver's address until a test has it do so.
pub fn start(size: usize) -> (Cluster, String, Ports) {
    let ports = Ports::claim();
    let address = ports.address(0);
    let cluster = Cluster::new(size, &policy(&address)).with_command(|_, command| {
        let flag = |key| format!("--webhook-secret=whsec_{}", BASE64_STANDARD.encode(key));
        command.extend(KEYS.map(flag));
    });
    (cluster.started(), address, ports)
}

fn spend(node: &Node, account: &str, cost: u64) {
    let body = json!({"operation": "work", "keys": {"account": account}, "cost": cost});
    node.check(&body).is(200);
}

fn wait_for_outbox(node: &Node, what: &str, holds: impl Fn(&Value) -> bool) {
    wait_until(what, || holds(&node.status()["notify"]));
}

pub struct Receiver(TcpListener);

/// A request whose signatures hold, and which has yet to be answered.
pub struct Hook {
    id: String,
    pub body: Value,
    stream: TcpStream,
}

impl Receiver {
    pub fn at(address: &str) -> Receiver {
        let listener = TcpListener::bind(address).unwrap();
        listener.set_nonblocking(true).unwrap();
        Receiver(listener)
    }

    #[track_caller]
    pub fn next(&self) -> Hook {
        let (stream, _) = wait_for("a webhook", || self.0.accept().ok());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut reader = BufReader::new(&stream);
        let mut lines = (&mut reader).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "POST /hooks?token=s3cret HTTP/1.1");
        let header = |line: String| {
            let (name, value) = line.split_once(": ")?;
            Some((name.parse::<HeaderName>().unwrap(), value.parse().unwrap()))
        };
        let headers: HeaderMap = lines.map_while(header).collect();
        let header = |name| headers[name].to_str().unwrap();
        let mut body = String::new();
        let length = header("content-length").parse().unwrap();
        reader.take(length).read_to_string(&mut body).unwrap();

        let (id, timestamp) = (header("webhook-id"), header("webhook-timestamp"));
        let sent = jiff::Timestamp::from_second(timestamp.parse().unwrap()).unwrap();
        assert!(
            jiff::Timestamp::now().duration_since(sent).unsigned_abs() < Duration::from_secs(60)
        );
        let signatures = KEYS.map(|key| {
            let key = hmac::Key::new(hmac::HMAC_SHA256, key);
            let tag = hmac::sign(&key, [id, timestamp, &body].join(".").as_bytes());
            format!("v1,{}", BASE64_STANDARD.encode(tag))
        });
        assert_eq!(header("webhook-signature"), signatures.join(" "));
        assert_eq!(header("content-type"), "application/json");
        Hook {
            id: id.to_owned(),
            body: serde_json::from_str(&body).unwrap(),
            stream,
        }
    }
}

impl Hook {
    pub fn answer(self, status: u16) -> Hook {
        self.answer_with(status, "")
    }

    fn answer_with(mut self, status: u16, headers: &str) -> Hook {
        let head = format!(
            "HTTP/1.1 {status} \r\n{headers}connection: close\r\ncontent-length: 0\r\n\r\n"
        );
        self.stream.write_all(head.as_bytes()).unwrap();
        self
    }
}

#[test]
fn events_go_by_confirmed_units_and_come_again_after_a_top_up() {
    let (cluster, address, _ports) = start(3);
    let work =
        |account, cost| json!({"operation": "work", "keys": {"account": account}, "cost": cost});
    let waiting = || cluster.leader().status()["notify"]["waiting"].clone();
    let held = cluster[0].reserve(&work("acme", 100)).is(200);
    cluster[1]
        .settle(&held, "confirm", &json!({"units": 2}))
        .is(200);
    spend(&cluster[2], "beta", 55);
    cluster[2].check(&work("beta", 50)).is(429);
    assert_eq!(waiting(), 0);

    spend(&cluster[0], "acme", 98);
    let top_up = json!({"name": "monthly", "keys": {"account": "acme"}, "units": 900, "idempotency_key": "t"});
    cluster[1].post("/v1/top-up", &top_up).is(200);
    spend(&cluster[2], "acme", 900);
    assert_eq!(waiting(), 6);

    let receiver = Receiver::at(&address);
    let mut events = BTreeMap::new();
    while events.len() < 6 {
        let hook = receiver.next().answer(204);
        let (kind, used) = (&hook.body["type"], &hook.body["data"]["used"]);
        events.insert(hook.id, format!("{} {used}", kind.as_str().unwrap()));
    }
    let told: BTreeSet<_> = events.values().map(String::as_str).collect();
    let expected = [
        "quota.warning 100",
        "quota.exhausted 100",
        "quota.warning 1000",
        "quota.exhausted 1000",
    ];
    assert_eq!(told, expected.into());
}

#[test]
fn a_delivery_that_a_dying_leader_began_is_repeated_under_the_same_id() {
    let (cluster, address, _ports) = start(3);
    let receiver = Receiver::at(&address);
    let (leader, followers) = cluster.roles();
    spend(followers[0], "acme", 80);
    let unanswered = receiver.next();
    // The receiver hangs, and decisions go on.
    spend(followers[0], "acme", 15);
    leader.kill();

    let again = receiver.next().answer(204);
    assert_eq!((&again.id, &again.body), (&unanswered.id, &unanswered.body));
    let reset_at = followers[0].usage("monthly?account=acme")["reset_at"].clone();
    assert!(reset_at.as_str().unwrap().ends_with("T00:00:00+09:00"));
    assert_eq!(again.body["type"], "quota.warning");
    assert_eq!(
        again.body["data"],
        json!({"name": "monthly", "keys": {"account": "acme"}, "limit": 100, "used": 80,
               "remaining": 20, "threshold": 80, "reset_at": reset_at})
    );
    // Another change of leader may repeat the first once more.
    let second = std::iter::repeat_with(|| receiver.next().answer(200));
    let second = { second }.find(|hook| hook.id != again.id).unwrap();
    assert_eq!(second.body["data"]["threshold"], 95);
}

#[test]
fn a_receiver_that_was_down_is_marked_and_then_gets_all_that_waited() {
    let (cluster, address, _ports) = start(3);
    spend(&cluster[0], "acme", 100);
    for node in &cluster.nodes {
        wait_for_outbox(node, "seven failures", |it| it["unreachable"] == true);
        assert_eq!(node.status()["notify"]["failures"], 7);
        let metrics = node.get("/metrics").text;
        assert!(metrics.contains("quorate_webhook_unreachable 1\n"));
        assert!(metrics.contains("quorate_webhook_outbox 3\n"));
    }
    spend(&cluster[1], "beta", 80);
    cluster.nodes.iter().for_each(Node::kill);
    let receiver = Receiver::at(&address);
    cluster.start_stopped();

    let mut seen = BTreeSet::new();
    let mut kinds = Vec::new();
    while kinds.len() < 4 {
        let hook = receiver.next().answer(200);
        kinds.extend(seen.insert(hook.id).then(|| hook.body["type"].clone()));
    }
    let [warning, exhausted] = ["quota.warning", "quota.exhausted"];
    assert_eq!(kinds, [warning, warning, exhausted, warning]);
    for node in &cluster.nodes {
        wait_for_outbox(node, "the mark to go", |it| it["unreachable"] == false);
        assert!(!node.log().contains("s3cret") && !node.log().contains("whsec_"));
    }
}

#[test]
fn an_event_that_is_never_accepted_does_not_hold_up_the_others() {
    let (cluster, address, _ports) = start(1);
    let receiver = Receiver::at(&address);
    spend(&cluster[0], "acme", 80);
    let refused = receiver.next();
    let attempt = json!({"operation": "login", "keys": {"user": "u_7", "pin": "1234"}});
    let reserved = cluster[0].reserve(&attempt).is(200);
    cluster[0].settle(&reserved, "release", &json!({})).is(200);
    let refused = refused.answer(400);

    let lock = receiver.next().answer(200).body;
    assert_eq!(lock["type"], "lockout.locked");
    let listed = cluster[0].get("/v1/counters/guesses")["counters"][0].clone();
    assert_eq!(lock["data"]["keys"], listed["keys"]);
    assert_eq!(lock["data"]["locked_until"], listed["reset_at"]);
    assert_ne!(lock["data"]["keys"]["pin"], "1234");

    // A redirect is not followed, and is no success.
    assert_eq!(receiver.next().answer(302).id, refused.id);
    assert_eq!(receiver.next().answer(200).id, refused.id);
    wait_for_outbox(&cluster[0], "an empty outbox", |it| it["waiting"] == 0);
}

#[test]
fn neither_a_heap_of_rejected_events_nor_one_that_crashes_the_receiver_blocks_a_new_one() {
    let (cluster, address, _ports) = start(1);
    let receiver = Receiver::at(&address);
    for account in 0..12 {
        spend(&cluster[0], &account.to_string(), 80);
    }
    let rejected: BTreeSet<_> = (0..11).map(|_| receiver.next().answer(400).id).collect();
    assert_eq!(rejected.len(), 11);
    let crashing = receiver.next();
    spend(&cluster[0], "acme", 80);
    crashing.answer(502);
    assert_eq!(receiver.next().body["data"]["keys"]["account"], "acme");
}

#[test]
fn without_a_secret_events_wait_and_the_status_says_why() {
    let ports = Ports::claim();
    let receiver = Receiver::at(&ports.address(0));
    let cluster = Cluster::start(1, &policy(&ports.address(0)));
    spend(&cluster[0], "acme", 80);
    wait_for_outbox(&cluster[0], "the reason", |it| {
        let why = it["last_error"].as_str().unwrap_or_default();
        it["waiting"] == 1 && why.contains("--webhook-secret")
    });
    assert!(receiver.0.accept().is_err());
}

#[test]
fn a_receiver_is_left_alone_for_as_long_as_it_asks() {
    let (cluster, address, _ports) = start(1);
    let receiver = Receiver::at(&address);
    spend(&cluster[0], "acme", 80);
    let (first, asked) = (receiver.next(), Instant::now());
    first.answer_with(429, "retry-after: 2\r\n");
    // A new event waits too.
    spend(&cluster[0], "beta", 80);
    let second = receiver.next();
    assert!(asked.elapsed() >= Duration::from_secs(2));

    let until = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + 3).unwrap();
    let date = until.strftime("%a, %d %b %Y %H:%M:%S GMT");
    second.answer_with(500, &format!("retry-after: {date}\r\n"));
    let third = receiver.next();
    assert!(jiff::Timestamp::now() >= until);

    third.answer_with(503, "retry-after: soon\r\n");
    for _ in 0..2 {
        receiver.next().answer(200);
    }
    wait_for_outbox(&cluster[0], "an empty outbox", |it| it["waiting"] == 0);
}

#[test]
fn a_key_that_is_made_secret_is_hashed_in_the_events_that_wait() {
    let (cluster, address, _ports) = start(1);
    let node = &cluster[0];
    let lock = || {
        let attempt = json!({"operation": "login", "keys": {"user": "u_7", "pin": "1234"}});
        let reserved = node.reserve(&attempt).is(200);
        node.settle(&reserved, "release", &json!({})).is(200);
    };
    let receiver = Receiver::at(&address);
    lock();
    let before = receiver.next();
    assert_eq!(before.body["data"]["keys"]["user"], "u_7");
    let policy = policy(&address).replace("[keys]", "[keys]\nuser.secret = true");
    node.send("PUT", "/v1/policy?force=true", policy).is(200);
    let before = before.answer(503);

    let waited = receiver.next().answer(200);
    lock();
    let new = receiver.next().answer(200);
    assert_eq!(waited.id, before.id);
    assert_ne!(waited.id, new.id);
    assert_eq!(waited.body["data"]["keys"], new.body["data"]["keys"]);
    assert!(!waited.body.to_string().contains("u_7"));
}

#[test]
fn an_event_has_a_credential_as_the_lists_show_it() {
    let (cluster, address, _ports) = start(1);
    let (node, receiver) = (&cluster[0], Receiver::at(&address));
    let policy = policy(&address).replace("[keys]", "[keys]\naccount.header = 'X-Api-Key'");
    node.send("PUT", "/v1/policy", policy).is(200);
    spend(node, "hunter2", 80);
    let event = receiver.next().answer(200).body;
    assert!(!event.to_string().contains("hunter2"), "{event}");
    let listed = node.get("/v1/counters/monthly");
    assert_eq!(event["data"]["keys"], listed["counters"][0]["keys"]);
}

#[test]
fn a_receiver_that_is_gone_is_marked_at_once_and_loses_nothing() {
    let (cluster, address, _ports) = start(3);
    let receiver = Receiver::at(&address);
    spend(&cluster[0], "acme", 80);
    // No second attempt is answered, and seven would take minutes to time out.
    let gone = receiver.next().answer(410);
    for node in &cluster.nodes {
        wait_for_outbox(node, "the mark", |it| it["unreachable"] == true);
        assert!(node.status().string("/notify/last_error").contains("410"));
    }
    assert_eq!(receiver.next().answer(200).id, gone.id);
    wait_for_outbox(&cluster[0], "the mark to go", |it| {
        it["unreachable"] == false && it["waiting"] == 0
    });
}

#[test]
fn a_new_secret_in_the_file_signs_the_next_event() {
    let ports = Ports::claim();
    let cluster = Cluster::new(1, &policy(&ports.address(0)));
    let file = cluster.dir.path().join("secrets");
    let lines = KEYS.map(|key| format!("whsec_{}\n", BASE64_STANDARD.encode(key)));
    std::fs::write(&file, &lines[0]).unwrap();
    let flag = format!("--webhook-secret-file={}", file.display());
    let cluster = cluster
        .with_command(|_, it| it.push(flag.clone()))
        .started();
    std::fs::write(&file, lines.concat()).unwrap();
    crate::common::await_log(&cluster[0], "now has 2 secrets");
    let receiver = Receiver::at(&ports.address(0));
    spend(&cluster[0], "acme", 80);
    assert_eq!(receiver.next().answer(204).body["data"]["threshold"], 80);
}
