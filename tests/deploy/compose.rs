//! cluster/docker/compose.yaml, run by Compose.

use std::process::Command;
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{
    Api, LIMIT, POLICY, assert_guarded_cluster, run, shipped, write_readable, write_secrets,
};
use crate::docker::{Owned, clean_up, docker, image, unique_name};
use crate::load::{Load, leader};
use crate::support::http::holds;
use crate::support::machine::{Ports, Turn};
use crate::support::process::isolated;

const NODES: [&str; 3] = ["n1", "n2", "n3"];

/// Docker would ask the machine's own resolver for the name of a container that is down.
const NO_OUTSIDE_LOOKUPS: &str =
    "services: {n1: {dns: 127.0.0.1}, n2: {dns: 127.0.0.1}, n3: {dns: 127.0.0.1}}";

struct Project {
    name: String,
    dir: TempDir,
    ports: Ports,
    image: Owned,
}

impl Project {
    fn new() -> Project {
        let dir = tempfile::tempdir().unwrap();
        let at = |name| dir.path().join("docker").join(name);
        write_readable(&at(""), "policy.toml", POLICY);
        fs::copy(shipped("cluster/docker/compose.yaml"), at("compose.yaml")).unwrap();
        fs::write(at("compose.override.yaml"), NO_OUTSIDE_LOOKUPS).unwrap();
        write_secrets(&at("../secrets"));
        Project {
            name: unique_name(),
            dir,
            ports: Ports::claim(),
            image: image(),
        }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = isolated("docker-compose");
        command
            .args(["--project-name", &self.name])
            .args(["--file=compose.yaml", "--file=compose.override.yaml"])
            .args(arguments)
            .current_dir(self.dir.path().join("docker"))
            .env("QUORATE_IMAGE", &self.image.name)
            .env("QUORATE_POLICY", "./policy.toml");
        for index in 0..NODES.len() {
            let variable = format!("QUORATE_N{}_PORT", index + 1);
            command.env(variable, self.ports.port(index).to_string());
        }
        command
    }

    #[track_caller]
    fn compose(&self, arguments: &[&str]) -> String {
        run(&mut self.command(arguments))
    }

    /// Starts what is not running, and waits until every health check passes.
    fn up(&self) {
        self.compose(&["up", "--pull=never", "--wait", "--wait-timeout=60"]);
    }

    fn apis(&self) -> [Api; 3] {
        [0, 1, 2].map(|index| Api::at(&self.ports.address(index)))
    }

    fn container(&self, node: &str) -> String {
        self.compose(&["ps", "--all", "--quiet", node])
    }

    #[track_caller]
    fn assert_container(&self, node: &str, expected: &Value) {
        let found = run(docker().args(["inspect", &self.container(node)]));
        let found: Value = serde_json::from_str(&found).unwrap();
        assert!(holds(&found[0], expected), "no {expected} in {found:#}");
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if thread::panicking() {
            let _ = self.command(&["logs", "--tail=40"]).status();
        }
        clean_up(&mut self.command(&["down", "--volumes"]));
    }
}

#[test]
fn counts_stay_exact_through_a_kill_a_partition_and_new_containers() {
    let _turn = Turn::alone();
    let project = Project::new();
    project.up();
    let nodes = project.apis();
    assert_guarded_cluster(&nodes);
    for (index, node) in NODES.into_iter().enumerate() {
        let port = project.ports.port(index).to_string();
        let published = json!({"7400/tcp": [{"HostIp": "127.0.0.1", "HostPort": port}]});
        let expected = json!({
            "Config": {"User": "65532:65532"},
            "HostConfig": {"ReadonlyRootfs": true, "PortBindings": published},
            "NetworkSettings": {"Ports": {"7500/tcp": null}},
        });
        project.assert_container(node, &expected);
    }

    let before = nodes[0].used();
    let admitted = Load::during(&nodes, |load| {
        load.wait_progress();
        let killed = leader(&nodes);
        project.compose(&["kill", NODES[killed]]);
        load.wait_progress();
        project.up();
        nodes[killed].wait_probe("/readyz", 200);

        let cut = leader(&nodes);
        let container = project.container(NODES[cut]);
        let network = format!("{}_peers", project.name);
        run(docker().args(["network", "disconnect", &network, &container]));
        nodes[cut].wait_probe("/readyz", 503);
        nodes[cut].take(1).fails(503, "no_quorum");
        load.wait_progress();
        let alias = format!("--alias={}.peers.internal", NODES[cut]);
        run(docker().args(["network", "connect", &alias, &network, &container]));
        nodes[cut].wait_probe("/readyz", 200);
        load.wait_progress();
    });
    let used = before + admitted;
    assert_eq!(nodes.each_ref().map(Api::used), [used; 3]);

    project.compose(&["stop"]);
    for node in NODES {
        project.assert_container(node, &json!({"State": {"ExitCode": 0}}));
    }
    project.compose(&["down"]);
    project.up();
    let nodes = project.apis();
    nodes[0].take(LIMIT - used + 1).is(403);
    nodes[1].take(LIMIT - used).is(200);
    nodes[2].take(1).is(403);

    let policy = project.compose(&["exec", "-T", "n1", "quorate", "policy", "show"]);
    assert_eq!(policy, POLICY.trim());
}
