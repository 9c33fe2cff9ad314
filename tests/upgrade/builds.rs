//! The two builds, and the format that a cluster of them is at.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::json;

use crate::common::files_under;
use crate::support::cluster::Cluster;
use crate::support::node::Node;
use crate::support::process::{QUORATE, isolated};
use crate::support::wait_until;

/// The newest format of the last release.
pub const OLD_FORMAT: u64 = 1;
pub const NEW_FORMAT: u64 = 2;

/// Several times as long as a leader takes to move a cluster that is free to.
const WATCH: Duration = Duration::from_secs(3);

static LAST_RELEASE: LazyLock<String> = LazyLock::new(|| {
    if let Ok(path) = env::var("LAST_RELEASE_BINARY") {
        return path;
    }
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.ci/last-release"));
    // Build scripts watch what Cargo sets for a test, and would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            script.env_remove(&name);
        }
    }
    let output = script.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "no last release: {errors}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
});

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Build {
    /// The last release.
    Old,
    New,
    /// The new one, with `--hold-format`.
    Holding,
}

impl Build {
    fn program(self) -> &'static str {
        match self {
            Build::Old => &LAST_RELEASE,
            Build::New | Build::Holding => QUORATE,
        }
    }

    /// For the node's later starts.
    pub fn install(self, node: &Node) {
        node.change_command(|command| {
            let serve = command.iter().position(|word| word == "serve").unwrap();
            command[serve - 1] = self.program().to_owned();
            command.retain(|word| !word.starts_with("--hold-format"));
            if self == Build::Holding {
                command.push(format!("--hold-format={OLD_FORMAT}"));
            }
        });
    }

    #[track_caller]
    pub fn start(self, node: &Node) {
        self.install(node);
        node.spawn();
        node.wait_ready();
    }

    /// A restart as the runbook has it.
    #[track_caller]
    pub fn replace(self, node: &Node) {
        node.stop();
        self.start(node);
    }

    /// Runs a command whose words hold no space. Gives all that it printed, as `Ok` after status 0
    /// and as `Err` after status 1.
    #[track_caller]
    pub fn run(self, line: &str) -> Result<String, String> {
        let mut command = isolated(self.program());
        let output = command.args(line.split_whitespace()).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        match output.status.code() {
            Some(0) => Ok(text),
            Some(1) => Err(text),
            _ => panic!("`{line}` ended with {}: {text}", output.status),
        }
    }

    /// Asserts that this build will not start on the node's directory, and changes nothing in it.
    /// Gives its reason.
    #[track_caller]
    pub fn refusal(self, node: &Node) -> String {
        let (before, logged) = (contents(&node.data_dir), node.log().len());
        self.install(node);
        node.spawn();
        assert_eq!(node.wait_exit().code(), Some(1));
        assert!(
            contents(&node.data_dir) == before,
            "{self:?} changed the directory of {}",
            node.name
        );
        node.log().split_off(logged)
    }
}

pub fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |file: PathBuf| (file.clone(), fs::read(file).unwrap());
    files_under(dir).into_iter().map(read).collect()
}

/// Starts a cluster on the last release.
#[track_caller]
pub fn start_old(cluster: Cluster) -> Cluster {
    for node in &cluster.nodes {
        Build::Old.install(node);
    }
    cluster.started()
}

#[track_caller]
pub fn lead(cluster: &Cluster, node: &Node) {
    wait_until(&format!("{} to lead", node.name), || {
        let passed = node.post("/v1/leader", &json!({"name": node.name}));
        passed.status == 200 && cluster.leader().name == node.name
    });
}

/// `None` at a node of the last release, which does not say.
pub fn active_format(node: &Node) -> Option<u64> {
    node.status()["format"]["active"].as_u64()
}

#[track_caller]
pub fn await_move(cluster: &Cluster) {
    for node in cluster.running() {
        wait_until(&format!("{} to be at the new format", node.name), || {
            active_format(node) == Some(NEW_FORMAT)
        });
    }
}

/// Asserts that `witness` names just these holders, and that the cluster then stays where it is.
#[track_caller]
pub fn assert_held(cluster: &Cluster, witness: &Node, holders: &[&Node]) {
    let mut names: Vec<_> = holders.iter().map(|node| &node.name).collect();
    names.sort();
    let format = json!({"active": OLD_FORMAT, "newest": NEW_FORMAT, "held_by": names});
    wait_until(&format!("{} to show {format}", witness.name), || {
        witness.status()["format"] == format
    });
    let started = Instant::now();
    while started.elapsed() < WATCH {
        for node in cluster.running() {
            assert_ne!(active_format(node), Some(NEW_FORMAT), "{}", node.name);
        }
        thread::sleep(Duration::from_millis(100));
    }
}
