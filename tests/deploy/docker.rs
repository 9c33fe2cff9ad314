//! The image, and things in Docker that are removed when they are dropped.

use std::process::Command;
use std::{fs, thread};

use crate::common::{run, shipped};
use crate::support::process::{QUORATE, isolated};

pub fn docker() -> Command {
    isolated("docker")
}

/// A name that nothing else in Docker has.
pub fn unique_name() -> String {
    format!("quorate-test-{:08x}", rand::random::<u32>())
}

/// An image, network or container that a test made.
pub struct Owned {
    kind: &'static str,
    pub name: String,
}

impl Owned {
    /// Picks the name, before the thing is made, so that a half-made one is removed too.
    pub fn new(kind: &'static str) -> Owned {
        let name = unique_name();
        Owned { kind, name }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let mut remove = docker();
        remove.args([self.kind, "rm", &self.name]);
        if self.kind == "container" {
            remove.args(["--force", "--volumes"]);
            if thread::panicking() {
                let _ = docker().args(["logs", "--tail=40", &self.name]).status();
            }
        }
        clean_up(&mut remove);
    }
}

/// Must succeed, unless the test has failed already.
pub fn clean_up(command: &mut Command) {
    if thread::panicking() {
        let _ = command.output();
    } else {
        run(command);
    }
}

fn build() -> Command {
    let mut command = docker();
    // With the cache, tests would share layers, and remove them under each other.
    command.args(["build", "--no-cache", "--force-rm"]);
    command
}

/// The Dockerfile's `prebuilt` stage, with the binary under test.
pub fn image() -> Owned {
    let context = tempfile::tempdir().unwrap();
    run(Command::new(shipped("cluster/docker/stage"))
        .arg(QUORATE)
        .arg(context.path()));
    let image = Owned::new("image");
    run(build()
        .args(["--target=prebuilt", "--tag", &image.name, "--file"])
        .arg(shipped("cluster/docker/Dockerfile"))
        .arg(context.path()));
    image
}

#[test]
fn the_build_context_is_a_whole_workspace_without_build_output() {
    let dir = tempfile::tempdir().unwrap();
    let dockerfile = dir.path().join("Dockerfile");
    fs::write(&dockerfile, "FROM scratch\nCOPY . /source\nCMD [\"none\"]").unwrap();
    let image = Owned::new("image");
    run(build()
        .args(["--tag", &image.name, "--file"])
        .args([dockerfile, shipped("")]));
    let container = Owned::new("container");
    run(docker().args(["create", "--name", &container.name, &image.name]));
    let copied = format!("{}:/source", container.name);
    run(docker().args(["cp", &copied]).arg(dir.path()));

    let source = dir.path().join("source");
    for (path, is_sent) in [
        ("Cargo.lock", true),
        ("cluster/docker/stage", true),
        ("target", false),
        (".git", false),
    ] {
        assert_eq!(source.join(path).exists(), is_sent, "{path}");
    }
    run(Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .current_dir(source));

    let base = format!("FROM rust:{}-", env!("CARGO_PKG_RUST_VERSION"));
    let dockerfile = fs::read_to_string(shipped("cluster/docker/Dockerfile")).unwrap();
    assert!(dockerfile.contains(&base), "the Dockerfile lacks {base}");
}
