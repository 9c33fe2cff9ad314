//! Watches the nodes' system calls: what is acknowledged has been synced.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::http::Answer;
use crate::support::machine::Turn;
use crate::support::wait_until;

const POLICY: &str = r#"
[limits]
units = { kind = "quota", limit = 1000, period = "month", per = ["account"] }

[operations]
spend = { limits = ["units"] }
"#;

/// A system call that succeeded, and when it ran, since the epoch.
struct Call {
    text: String,
    ran: Range<Duration>,
}

impl Call {
    /// Reads `1700000000.000001 fdatasync(7</path>) = 0 <0.000200>`.
    fn parse(line: &str) -> Option<Call> {
        let seconds = |text: &str| text.parse().ok().map(Duration::from_secs_f64);
        let (start, rest) = line.split_once(' ')?;
        let (text, length) = rest.strip_suffix('>')?.rsplit_once(" <")?;
        let start = seconds(start)?;
        (!text.contains(") = -1")).then_some(Call {
            text: text.to_owned(),
            ran: start..start + seconds(length)?,
        })
    }

    /// The descriptor and the path of its file.
    fn file(&self) -> Option<&str> {
        Some(self.text.split_once('<')?.1.split_once('>')?.0)
    }

    fn is_sync(&self) -> bool {
        self.text.starts_with("fsync(") || self.text.starts_with("fdatasync(")
    }
}

/// Starts a cluster with each node under strace, which writes a file for each thread.
fn start_traced(size: usize, traces: &Path) -> Cluster {
    let _turn = Turn::alone();
    let cluster = Cluster::new(size, POLICY).with_command(|name, command| {
        fs::create_dir(traces.join(name)).unwrap();
        let output = format!("--output={}/{name}/thread", traces.display());
        // -D leaves the node as our own child. The delay keeps a sync that merely starts before the
        // answer from also happening to end before it.
        let options = "strace -D -ff -qq -y -ttt -T -s 100000 --seccomp-bpf \
            --trace=fsync,fdatasync,pwrite64,pwritev --inject=fsync,fdatasync:delay_enter=5ms";
        command.splice(
            ..0,
            options.split_whitespace().map(String::from).chain([output]),
        );
    });
    cluster.started()
}

fn calls_of(traces: &Path) -> Vec<Call> {
    let read =
        |entry: std::io::Result<fs::DirEntry>| fs::read_to_string(entry.unwrap().path()).unwrap();
    let threads: Vec<_> = fs::read_dir(traces).unwrap().map(read).collect();
    threads
        .iter()
        .flat_map(|thread| thread.lines())
        .filter_map(Call::parse)
        .collect()
}

/// Whether `marker` was written to a file, and that file then synced, all before `deadline`.
fn is_durable(calls: &[Call], marker: &str, deadline: Duration) -> bool {
    calls
        .iter()
        .filter(|call| call.text.contains(marker))
        .any(|write| {
            calls.iter().any(|sync| {
                let in_time = write.ran.end <= sync.ran.start && sync.ran.end <= deadline;
                sync.is_sync() && in_time && sync.file() == write.file()
            })
        })
}

#[test]
fn every_acknowledged_charge_is_synced_on_a_majority_first() {
    for size in [1, 3] {
        let traces = tempfile::tempdir().unwrap();
        let cluster = start_traced(size, traces.path());
        let mut acknowledged = Vec::new();
        let mut note = |marker: String, answer: Answer| {
            acknowledged.push((marker, SystemTime::UNIX_EPOCH.elapsed().unwrap()));
            answer.is(200)
        };
        for turn in 0..20 {
            // Text that only this one command can have put on a disk.
            let marker = |step: &str| format!("marker-{turn}-{step}");
            let body = |step| json!({"operation": "spend", "keys": {"account": marker(step)}});
            note(marker("check"), cluster[turn].check(&body("check")));
            let keyed = json!({"operation": "spend", "keys": {"account": marker("reserve")}, "idempotency_key": "k"});
            let reserved = note(marker("reserve"), cluster[turn].reserve(&keyed));
            let result = json!({"result": marker("confirm")});
            note(
                marker("confirm"),
                cluster[turn].settle(&reserved, "confirm", &result),
            );
        }

        wait_until("every charge to show as synced before its answer", || {
            let nodes: Vec<_> = cluster
                .running()
                .map(|node| calls_of(&traces.path().join(&node.name)))
                .collect();
            acknowledged.iter().all(|(marker, answered)| {
                let durable = nodes
                    .iter()
                    .filter(|calls| is_durable(calls, marker, *answered));
                durable.count() > size / 2
            })
        });
    }
}
