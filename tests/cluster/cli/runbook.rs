//! Runs docs/runbook.md from top to bottom, with its machines as ports and folders on this one.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::{POLICY, Run, command, run, write};
use crate::support::machine::{Ports, Turn};
use crate::support::process::{Process, read_log};
use crate::support::wait_until;

const PAGE: &str = include_str!("../../../docs/runbook.md");

struct Site {
    running: BTreeMap<String, Process>,
    dir: TempDir,
    ports: Ports,
}

fn blocks<'a>(text: &'a str, kind: &str) -> Vec<&'a str> {
    let fenced = text.split("```").skip(1).step_by(2);
    let ours = fenced.filter_map(|block| block.strip_prefix(kind));
    ours.flat_map(|block| block.trim().lines()).collect()
}

impl Site {
    fn localize(&self, text: &str, node: &str) -> String {
        let mut text = text
            .replace("/etc/quorate/", "")
            .replace("/var/lib/quorate", node);
        for host in 1..=4 {
            text = text.replace(&format!("10.0.0.{host}:7400"), &self.ports.address(host));
            text = text.replace(
                &format!("10.0.0.{host}:7500"),
                &self.ports.address(10 + host),
            );
        }
        text
    }

    fn command(&self, line: &str, node: &str) -> Command {
        let mut command = command(&self.localize(line, node));
        for variable in blocks(PAGE, "text") {
            let (name, value) = variable.split_once('=').unwrap();
            command.env(name, self.localize(value, node));
        }
        command.current_dir(&self.dir);
        command
    }

    fn run(&self, line: &str) -> Run {
        run(&mut self.command(line, "n1"))
    }

    fn follow(&mut self, line: &str) {
        let line = line.strip_prefix("quorate ").unwrap();
        let Some(flags) = line.strip_prefix("serve --node ") else {
            return drop(self.run(line).exits(0));
        };
        let node = &flags[..2];
        let log = self.dir.path().join(format!("{node}.log"));
        let process = Process::spawn(&mut self.command(line, node), &log);
        assert!(self.running.insert(node.to_owned(), process).is_none());
        let status = format!("status --url 10.0.0.{}:7400", &node[1..]);
        wait_until(&format!("{node} to start"), || {
            let exit = self.running.get_mut(node).unwrap().exit_status();
            assert!(exit.is_none(), "{}", read_log(&log));
            self.run(&status).code == Some(0) || read_log(&log).contains("member replace")
        });
    }

    fn lose(&mut self, nodes: &[&str]) {
        for node in nodes {
            self.running.remove(*node).unwrap();
            fs::remove_dir_all(self.dir.path().join(node)).unwrap();
            fs::remove_file(self.dir.path().join(format!("{node}.log"))).unwrap();
        }
    }

    fn stop(&mut self, node: &str) {
        let mut process = self.running.remove(node).unwrap();
        process.signal(Signal::TERM);
        assert!(process.wait().success());
    }

    fn await_voters(&self, count: usize) {
        wait_until(&format!("{count} voters"), || {
            let listed = self.run("member list --json").exits(0).json();
            let members = listed["members"].as_array().unwrap();
            members.len() == count && members.iter().all(|member| member["voter"] == true)
        });
    }
}

#[test]
fn every_command_of_the_runbook_works_and_no_count_is_lost() {
    let _turn = Turn::alone();
    let mut site = Site {
        running: BTreeMap::new(),
        dir: tempfile::tempdir().unwrap(),
        ports: Ports::claim(),
    };
    write(site.dir.path(), "policy.toml", POLICY);
    for secret in ["cluster-secret", "check-token", "admin-token"] {
        write(
            site.dir.path(),
            secret,
            format!("{secret}-1\r\n{secret}-2\r\n"),
        );
    }
    let (mut used, mut backed_up) = (0, 0);
    for section in PAGE.split("\n## ").skip(1) {
        let title = section.lines().next().unwrap();
        match title {
            "Replace a node" => site.lose(&["n3"]),
            "Back up" => backed_up = used,
            "Restore" => {
                site.lose(&["n1", "n2", "n3"]);
                used = backed_up;
            }
            "Recover from a lost majority" => {
                site.lose(&["n2", "n3"]);
                site.stop("n1");
            }
            "Slow disks or links" => site.stop("n1"),
            _ => {}
        }
        blocks(section, "sh")
            .into_iter()
            .for_each(|line| site.follow(line));
        if title == "Remove a node" {
            assert!(site.running.remove("n4").unwrap().wait().success());
        }
        site.await_voters(site.running.len());
        site.run("check spend account=a").exits(0);
        used += 1;
        site.run("usage units account=a --json")
            .has(json!({"used": used}));
    }
}
