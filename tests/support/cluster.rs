//! A cluster of real nodes in a temporary directory.

use std::ops::Index;
use std::sync::Arc;
use std::{fs, thread};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::http::Client;
use super::machine::{Ports, Turn};
use super::node::Node;
use super::process::QUORATE;
use super::wait_for;

/// Indexing wraps around, so `cluster[turn]` visits the nodes in turn.
pub struct Cluster {
    pub nodes: Vec<Node>,
    /// Holds `policy.toml`, and each node's data directory and log.
    pub dir: TempDir,
    _ports: Ports,
    _turn: Arc<Turn>,
}

impl Cluster {
    /// Starts `size` nodes, and waits until each can decide.
    pub fn start(size: usize, policy: &str) -> Cluster {
        Cluster::new(size, policy).started()
    }

    /// The same, with no other test's nodes running: for a test that depends on a deadline.
    pub fn start_alone(size: usize, policy: &str) -> Cluster {
        let _turn = Turn::alone();
        Cluster::start(size, policy)
    }

    /// Lays a cluster out, and starts nothing.
    pub fn new(size: usize, policy: &str) -> Cluster {
        let turn = Turn::shared();
        let ports = Ports::claim();
        let dir = tempfile::tempdir().unwrap();
        let policy_file = dir.path().join("policy.toml");
        fs::write(&policy_file, policy).unwrap();
        let name = |index: usize| format!("n{}", index + 1);
        let peer_address = |index| ports.address(size + index);
        let peers: Vec<_> = (0..size)
            .map(|index| format!("{}={}", name(index), peer_address(index)))
            .collect();
        let node = |index| {
            let (name, address) = (name(index), ports.address(index));
            let data_dir = dir.path().join(&name);
            let mut command = vec![
                QUORATE.to_owned(),
                "serve".to_owned(),
                format!("--node={name}"),
                format!("--listen={address}"),
                format!("--data-dir={}", data_dir.display()),
                format!("--policy={}", policy_file.display()),
            ];
            command.push(format!("--peer-listen={}", peer_address(index)));
            if size > 1 {
                command.push(format!("--peers={}", peers.join(",")));
            }
            Node {
                log_file: dir.path().join(format!("{name}.log")),
                process: Mutex::new(None),
                client: Mutex::new(Client::new(&address)),
                name,
                address,
                peer_address: peer_address(index),
                data_dir,
                command: Mutex::new(command),
            }
        };
        Cluster {
            nodes: (0..size).map(node).collect(),
            dir,
            _ports: ports,
            _turn: turn,
        }
    }

    /// Changes each node's command line, to add flags or to put a wrapper in front.
    pub fn with_command(self, change: impl Fn(&str, &mut Vec<String>)) -> Cluster {
        for node in &self.nodes {
            node.change_command(|command| change(&node.name, command));
        }
        self
    }

    /// Gives each node these variables, written as `NAME=value`.
    pub fn with_variables(self, variables: &[&str]) -> Cluster {
        let words = || ["env"].iter().chain(variables).map(|it| it.to_string());
        self.with_command(|_, command| drop(command.splice(..0, words())))
    }

    #[track_caller]
    pub fn started(self) -> Cluster {
        self.start_stopped();
        self
    }

    /// Starts every node that is not running, and waits until all can decide.
    #[track_caller]
    pub fn start_stopped(&self) {
        for node in self.nodes.iter().filter(|node| !node.is_running()) {
            node.spawn();
        }
        for node in &self.nodes {
            node.wait_ready();
        }
    }

    /// `kill -9` of every node, and a new start.
    #[track_caller]
    pub fn crash_and_restart(&self) {
        self.nodes.iter().for_each(Node::kill);
        self.start_stopped();
    }

    pub fn running(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_running())
    }

    /// Waits until all running nodes can decide and name the same leader. None may be paused.
    #[track_caller]
    pub fn leader(&self) -> &Node {
        wait_for("the nodes to agree on a leader", || {
            let views: Vec<_> = self.running().map(Node::status).collect();
            self.running().find(|node| {
                views
                    .iter()
                    .all(|view| view["has_quorum"] == true && view["leader"] == node.name)
            })
        })
    }

    /// The leader, and the other running nodes.
    #[track_caller]
    pub fn roles(&self) -> (&Node, Vec<&Node>) {
        let leader = self.leader();
        let followers = self.running().filter(|node| node.name != leader.name);
        (leader, followers.collect())
    }
}

impl Index<usize> for Cluster {
    type Output = Node;

    fn index(&self, turn: usize) -> &Node {
        &self.nodes[turn % self.nodes.len()]
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let exit = |node: &Node| node.is_running().then(|| node.exit_status()).flatten();
        let exits = Vec::from_iter(self.nodes.iter().map(exit));
        self.nodes.iter().for_each(Node::kill);
        if thread::panicking() {
            for (node, exit) in self.nodes.iter().zip(exits) {
                let log = node.log();
                let lines: Vec<_> = log.lines().collect();
                let tail = &lines[lines.len().saturating_sub(40)..];
                eprintln!("--- the end of {}'s log\n{}", node.name, tail.join("\n"));
                exit.inspect(|status| eprintln!("--- it had ended by itself, with {status}"));
            }
        }
    }
}
