//! The image, and things in Docker that are removed when they are dropped.

use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use crate::common::{POLICY, read_shipped, run, shipped, write_readable};
use crate::support::machine::Turn;
use crate::support::process::{QUORATE, isolated};
use crate::support::wait_until;

const DOCKERFILE: &str = "cluster/docker/Dockerfile";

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

fn build(arguments: &[&str], dockerfile: &Path, context: &Path) -> Owned {
    let image = Owned::new("image");
    // With the cache, tests would share layers, and remove them under each other.
    let log = run(docker()
        .args([
            "build",
            "--no-cache",
            "--force-rm",
            "--network=none",
            "--tag",
            &image.name,
        ])
        .args(arguments)
        .arg("--file")
        .args([dockerfile, context]));
    // The classic builder keeps an image of each earlier stage. One that this image needs stays.
    let lines: Vec<_> = log.lines().collect();
    for pair in lines.windows(2).filter(|pair| pair[1].contains(" : FROM ")) {
        if let Some(stage) = pair[0].strip_prefix(" ---> ") {
            docker().args(["image", "rm", stage]).output().unwrap();
        }
    }
    image
}

/// The Dockerfile's `prebuilt` stage, with the binary under test.
pub fn image() -> Owned {
    let context = tempfile::tempdir().unwrap();
    run(Command::new(shipped("cluster/docker/stage"))
        .arg(QUORATE)
        .arg(context.path()));
    run(Command::new("strip").arg(context.path().join("root/bin/quorate")));
    build(&["--target=prebuilt"], &shipped(DOCKERFILE), context.path())
}

/// One of the images that stand in for those that cannot be pulled.
pub fn stand_in(kind: &str) -> Owned {
    let image = Owned::new("image");
    run(Command::new(shipped("tests/deploy/scripts/image")).args([kind, &image.name]));
    image
}

#[test]
#[ignore = "compiles the binary and every dependency again"]
fn the_image_builds_from_source() {
    let _turn = Turn::alone();
    let rust = stand_in("rust");
    let arguments = [
        &format!("--build-arg=RUST_IMAGE={}", rust.name),
        "--build-arg=CARGO_PROFILE_RELEASE_OPT_LEVEL=0",
        "--build-arg=CARGO_PROFILE_RELEASE_LTO=off",
    ];
    let image = build(&arguments, &shipped(DOCKERFILE), &shipped(""));

    let dir = tempfile::tempdir().unwrap();
    write_readable(dir.path(), "policy.toml", POLICY);
    let node = Owned::new("container");
    run(docker()
        .args(["run", "--detach", "--network=none", "--name", &node.name])
        .arg(format!("--volume={}:/policy:ro", dir.path().display()))
        .args([&image.name, "serve", "--insecure"])
        .arg("--policy=/policy/policy.toml"));
    wait_until("the node to admit a request", || {
        let mut check = docker();
        check.args(["exec", &node.name, "quorate", "check", "take"]);
        check.output().unwrap().status.success()
    });
}

/// The classic builder runs `prebuilt` on its way to the stage that compiles.
#[test]
fn the_early_stages_take_the_repository_as_their_context() {
    build(&["--target=prebuilt"], &shipped(DOCKERFILE), &shipped(""));
}

#[test]
fn the_build_context_is_a_whole_workspace_without_build_output() {
    let dir = tempfile::tempdir().unwrap();
    let dockerfile = dir.path().join("Dockerfile");
    fs::write(&dockerfile, "FROM scratch\nCOPY . /source\nCMD [\"none\"]").unwrap();
    let image = build(&[], &dockerfile, &shipped(""));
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

    let base = format!("RUST_IMAGE=rust:{}-", env!("CARGO_PKG_RUST_VERSION"));
    let dockerfile = read_shipped(DOCKERFILE);
    assert!(dockerfile.contains(&base), "the Dockerfile lacks {base}");
    let toolchain = format!("cargo +{} ", env!("CARGO_PKG_RUST_VERSION"));
    assert!(read_shipped(".github/workflows/release.yml").contains(&toolchain));
}
