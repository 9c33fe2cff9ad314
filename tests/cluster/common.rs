//! What several topics need beyond the harness.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::http::Answer;
use crate::support::node::Node;
use crate::support::{wait_for, wait_until};

/// A request for `operation` by one account.
pub fn request(operation: &str, account: &str) -> Value {
    json!({"operation": operation, "keys": {"account": account}})
}

/// The same at a cost.
pub fn costing(operation: &str, account: &str, cost: u64) -> Value {
    with(&request(operation, account), json!({"cost": cost}))
}

/// `body` with more fields.
pub fn with(body: &Value, fields: Value) -> Value {
    let mut body = body.clone();
    for (name, value) in fields.as_object().unwrap() {
        body[name] = value.clone();
    }
    body
}

/// Sends a check `count` times, to the nodes in turn, and gives the statuses.
pub fn statuses(cluster: &Cluster, count: usize, body: &Value) -> Vec<u16> {
    (0..count)
        .map(|turn| cluster[turn].check(body).status)
        .collect()
}

/// How many were admitted. Every other answer must be a 429.
#[track_caller]
pub fn admitted(answers: &[Answer]) -> usize {
    for answer in answers {
        assert!(matches!(answer.status, 200 | 429), "{answer:?}");
    }
    answers.iter().filter(|answer| answer.status == 200).count()
}

/// Checks at `nodes` in turn up to the first refusal, and counts the admissions.
#[track_caller]
pub fn use_up(nodes: &[&Node], body: &Value) -> usize {
    for (count, node) in nodes.iter().cycle().take(5000).enumerate() {
        let answer = node.check(body);
        if answer.status != 200 {
            answer.is(429);
            return count;
        }
    }
    panic!("{body} is never refused");
}

pub fn instant(answer: &Answer, pointer: &str) -> Timestamp {
    answer.string(pointer).parse().unwrap()
}

/// Waits until all running nodes have applied the same entries, and asserts equal ledgers.
#[track_caller]
pub fn converge(cluster: &Cluster) {
    let digests = wait_for("the nodes to apply the same entries", || {
        let read = |node: &Node| node.get("/v1/digest").is(200);
        let digests: Vec<_> = cluster.running().map(read).collect();
        let index = digests[0].number("/applied_index");
        let level = digests.iter().all(|each| each["applied_index"] == index);
        level.then_some(digests)
    });
    for digest in &digests {
        assert_eq!(digest.string("/digest"), digests[0].string("/digest"));
    }
}

/// Callers that send one check after another.
#[derive(Default)]
pub struct Load {
    answered: AtomicUsize,
    stopped: AtomicBool,
}

impl Load {
    /// Keeps four callers busy at each of `nodes` while `events` runs, and gives every answer.
    pub fn during(nodes: &[&Node], body: &Value, events: impl FnOnce(&Load)) -> Vec<Answer> {
        let load = &Load::default();
        thread::scope(|scope| {
            let callers: Vec<_> = (nodes.repeat(4).into_iter())
                .map(|node| scope.spawn(move || load.call(node, body)))
                .collect();
            let stop = StopOnDrop(load);
            load.runs_on();
            events(load);
            load.runs_on();
            drop(stop);
            (callers.into_iter())
                .flat_map(|caller| caller.join().unwrap())
                .collect()
        })
    }

    /// Waits for another hundred answers.
    pub fn runs_on(&self) {
        let answered = || self.answered.load(Ordering::Relaxed);
        let target = answered() + 100;
        wait_until("the load to be answered", || answered() >= target);
    }

    fn call(&self, node: &Node, body: &Value) -> Vec<Answer> {
        let mut answers = Vec::new();
        while !self.stopped.load(Ordering::Relaxed) {
            answers.push(node.check(body));
            self.answered.fetch_add(1, Ordering::Relaxed);
        }
        answers
    }
}

/// Ends the callers when the test fails, too.
struct StopOnDrop<'a>(&'a Load);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, Ordering::Relaxed);
    }
}

/// Every file under `dir`, sorted.
pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).unwrap() {
        match entry.unwrap().path() {
            path if path.is_dir() => files.extend(files_under(&path)),
            path => files.push(path),
        }
    }
    files.sort();
    files
}

/// Where `text` starts in `bytes`.
pub fn places_of(text: &str, bytes: &[u8]) -> Vec<usize> {
    (bytes.windows(text.len()).enumerate())
        .filter(|(_, window)| *window == text.as_bytes())
        .map(|(place, _)| place)
        .collect()
}

/// Starts a cluster that checkpoints, and so purges its log, every few entries.
pub fn checkpointing(size: usize, policy: &str) -> Cluster {
    Cluster::new(size, policy)
        .with_command(|_, command| command.push("--checkpoint-entries=20".to_owned()))
        .started()
}

/// Lays out a cluster whose first node starts alone, and whose others join it.
pub fn joining(size: usize, policy: &str) -> Cluster {
    let cluster = Cluster::new(size, policy);
    let join = format!("--join={}", cluster[0].peer_address);
    cluster.with_command(|name, command| {
        command.retain(|word| !word.starts_with("--peers"));
        command.push("--checkpoint-entries=50".to_owned());
        command.extend((name != "n1").then(|| join.clone()));
    })
}

/// Waits until every running node can decide, and sees just `count` members, all of them voters.
#[track_caller]
pub fn await_voters(cluster: &Cluster, count: usize) {
    for node in cluster.running() {
        node.wait_ready();
        wait_until(&format!("{} to see {count} voters", node.name), || {
            let status = node.status();
            let members = status["members"].as_array().unwrap();
            members.len() == count && members.iter().all(|member| member["voter"] == true)
        });
    }
}

pub fn copy_tree(from: &Path, to: &Path) {
    for file in files_under(from) {
        let target = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(file, target).unwrap();
    }
}

#[track_caller]
pub fn await_log(node: &Node, text: &str) {
    wait_until(&format!("{} to log {text:?}", node.name), || {
        node.log().contains(text)
    });
}
