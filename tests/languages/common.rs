//! The interpreters, and clusters that ask for tokens.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::cluster::Cluster;
use crate::support::http::Answer;
use crate::support::node::Node;
use crate::support::process::isolated;

pub const DEV_POLICY: &str = include_str!("../../cluster/policies/dev.toml");
pub const CHECK_TOKEN: &str = "check-s3cret";
pub const ADMIN_TOKEN: &str = "admin-s3cret";

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The Python that has requirements.txt installed.
pub fn python() -> Command {
    let program = in_repository("target/languages/venv/bin/python");
    assert!(program.exists(), "run .ci/languages to install {program:?}");
    let mut command = isolated(program.to_str().unwrap());
    command.env(
        "PYTHONPYCACHEPREFIX",
        in_repository("target/languages/pycache"),
    );
    command.env("no_proxy", "*");
    command
}

/// Runs a program to its end, and gives whether it succeeded and all that it printed.
pub fn run(command: &mut Command) -> (bool, String) {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("cannot run {:?}: {error}", command.get_program()),
    };
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (output.status.success(), text)
}

/// Starts nodes that have both tokens.
pub fn guarded(size: usize, policy: &str) -> Cluster {
    let tokens = ["--check-token", CHECK_TOKEN, "--admin-token", ADMIN_TOKEN];
    Cluster::new(size, policy)
        .with_command(|_, command| command.extend(tokens.map(String::from)))
        .started()
}

#[track_caller]
pub fn as_admin(node: &Node, method: &str, path: &str, body: &str) -> Answer {
    let token = [("quorate-token", ADMIN_TOKEN)];
    let answer = node.client().send(method, path, &token, body);
    answer.unwrap().is(200)
}
