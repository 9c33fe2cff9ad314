//! The commands, run as a person or a script runs them.

mod account;
mod backup;
mod charges;
mod check;
mod dev;
mod export;
mod failover;
mod grant;
mod import;
mod import_csv;
mod import_envoy;
mod member;
mod operating;
mod policy;
mod policy_test;
mod runbook;
mod saved;
mod security;
mod serve;
mod status;
mod usage;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::http::holds;
use crate::support::node::Node;
use crate::support::process::quorate;

/// Its windows and periods are too long to end during a test.
const POLICY: &str = r#"
[limits]
burst = { kind = "rate", limit = 2, window = "1h", per = ["account"] }
units = { kind = "quota", limit = { per_seat = 100 }, period = "year", per = ["account"] }
trial = { kind = "rate", limit = 1, window = "1h", per = ["account"], shadow = true }
total = { kind = "quota", limit = 50, period = "forever" }
upload_size = { kind = "size", limit = "1KiB" }
slots = { kind = "concurrency", limit = 1 }

[plans.pro]
units = 5000

[operations]
search = { limits = ["burst", "trial", "units"], routes = ["GET /{account}/search"] }
spend = { limits = ["units"] }
upload = { limits = ["upload_size", "total"] }
job = { limits = ["slots"] }
"#;

const METERED: &str = r#"
[amounts]
tokens = {}
micro_usd = { default = 5_000 }

[limits]
units = { kind = "quota", limit = 10_000, period = "year", per = ["account"], history = 2 }
input = { kind = "rate", window = "1h", counts = "tokens", per = ["account", "model"], limit = { by = "model", values = { large = 40 }, default = 200 } }
budget = { kind = "quota", limit = 100, period = "year", counts = "micro_usd", per = ["account"], overage = "cap" }
anything = { kind = "rate", limit = 60, window = "1h", per = ["account"], from_request = true }

[plans.pro]
units = 50_000

[operations]
spend = { limits = ["units"] }
complete = { limits = ["input", "budget"] }
other = { limits = ["anything"] }
"#;

/// A command that has ended, and asserts on itself.
#[derive(Debug)]
struct Run {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

/// `quorate` with the words of `line`, none of which holds a space.
fn command(line: &str) -> Command {
    let mut command = quorate();
    command.args(line.split_whitespace());
    command
}

fn run(command: &mut Command) -> Run {
    let output = command.output().unwrap();
    Run {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

fn command_at(node: &Node, line: &str) -> Command {
    let mut command = command(line);
    command.args(["--url", &node.address]);
    command
}

fn run_at(node: &Node, line: &str) -> Run {
    run(&mut command_at(node, line))
}

fn write(dir: &Path, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = dir.join(name);
    fs::write(&path, content).unwrap();
    path.to_str().unwrap().to_owned()
}

/// Columns are as wide as their contents, so any run of spaces counts as one.
fn squeeze(text: &str) -> String {
    let words = text.split(' ').filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

impl Run {
    #[track_caller]
    fn exits(self, code: i32) -> Run {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    fn prints(self, text: &str) -> Run {
        assert!(squeeze(&self.stdout).contains(text), "{text}: {self:#?}");
        self
    }

    #[track_caller]
    fn complains(self, text: &str) -> Run {
        assert!(squeeze(&self.stderr).contains(text), "{text}: {self:#?}");
        self
    }

    #[track_caller]
    fn never_says(self, text: &str) -> Run {
        let said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(!said, "{text}: {self:#?}");
        self
    }

    /// Asserts that stdout is one JSON value, which holds `expected`.
    #[track_caller]
    fn has(self, expected: Value) -> Run {
        assert!(holds(&self.json(), &expected), "{expected}: {self:#?}");
        self
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON in {self:#?}"))
    }
}
