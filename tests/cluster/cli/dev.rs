//! `quorate dev`.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;

use super::{POLICY, Run, command, run, write};
use crate::support::http::Client;
use crate::support::machine::{Ports, Turn};
use crate::support::process::{Process, isolated, read_log};
use crate::support::{wait_for, wait_until};

/// An empty folder and free ports to run `dev` in.
struct Desk {
    dir: TempDir,
    temporary: TempDir,
    ports: Ports,
    _turn: Arc<Turn>,
}

impl Desk {
    fn new() -> Desk {
        Desk {
            _turn: Turn::shared(),
            dir: tempfile::tempdir().unwrap(),
            temporary: tempfile::tempdir().unwrap(),
            ports: Ports::claim(),
        }
    }

    fn dev(&self, flags: &str) -> Command {
        let mut dev = command(&format!("dev --port {} {flags}", self.ports.port(0)));
        dev.current_dir(&self.dir)
            .env("TMPDIR", self.temporary.path());
        dev
    }

    fn start(&self, dev: &mut Command) -> Process {
        let log = write(self.dir.path(), "log", "");
        let mut process = Process::spawn(dev, log.as_ref());
        wait_until("the cluster to be ready", || {
            assert!(process.exit_status().is_none(), "{}", self.log());
            self.log().contains("Ctrl-C")
        });
        process
    }

    fn log(&self) -> String {
        read_log(&self.dir.path().join("log"))
    }

    /// Waits for a line of the output that holds `text`.
    fn line(&self, text: &str) -> String {
        wait_for(text, || {
            let log = self.log();
            log.lines().find(|it| it.contains(text)).map(str::to_owned)
        })
    }

    /// A printed line, pasted into a shell.
    fn paste(&self, text: &str) -> Command {
        let mut shell = isolated("sh");
        shell.args(["-c", &format!("exec {}", self.line(text))]);
        shell.env("no_proxy", "*");
        shell
    }

    fn node_process(&self, index: usize) -> Pid {
        let row = self.line(&format!("http://{}  ", self.ports.address(index)));
        Pid::from_raw(row.split_whitespace().last().unwrap().parse().unwrap()).unwrap()
    }

    fn client_command(&self, index: usize, line: &str) -> Run {
        run(command(line).args(["--url", &self.ports.address(index)]))
    }

    fn no_node_listens(&self) -> bool {
        (0..3).all(|index| TcpStream::connect(self.ports.address(index)).is_err())
    }

    #[track_caller]
    fn assert_nothing_is_left(&self) {
        assert!(self.no_node_listens());
        assert_eq!(fs::read_dir(&self.temporary).unwrap().count(), 0);
    }
}

#[test]
fn dev_works_from_an_empty_folder_and_leaves_nothing() {
    let desk = Desk::new();
    // A node would demand a token with the first, and refuse to start with the second.
    let variables = [
        ("QUORATE_ADMIN_TOKEN", "t"),
        ("QUORATE_CHECKPOINT_BYTES", "0"),
    ];
    let mut dev = desk.start(desk.dev("").envs(variables));
    run(&mut desk.paste("curl ")).prints(r#""allowed":true"#);
    run(&mut desk.paste(" check ")).prints("monthly admits 2 1000 998");
    run(&mut desk.paste(" status")).exits(0).prints("n3 ");
    desk.client_command(
        0,
        "check limits_fixed key=k --request-limit limits_fixed=5/1s",
    )
    .exits(0)
    .prints("limits_fixed admits 1 5 4");
    let page = format!("http://{}/ui", desk.ports.address(0));
    assert_eq!(desk.line("/ui").trim(), page);

    dev.signal(Signal::INT);
    assert!(dev.wait().success());
    desk.assert_nothing_is_left();
}

#[test]
fn a_killed_node_is_reported_with_the_command_that_restarts_it() {
    let desk = Desk::new();
    let mut dev = desk.start(&mut desk.dev(""));
    let spend = "check export account=acme";
    desk.client_command(1, spend).exits(0);
    kill_process(desk.node_process(1), Signal::KILL).unwrap();
    desk.line("n2 was killed");
    wait_until("the others to decide", || {
        desk.client_command(0, spend).code == Some(0)
    });

    let log = desk.dir.path().join("n2.log");
    let restarted = Process::spawn(&mut desk.paste("serve --node n2"), &log);
    wait_until("n2 to be back", || {
        desk.client_command(1, "status").code == Some(0)
    });
    desk.client_command(1, "usage monthly account=acme")
        .prints("Used 500 of 1000");

    drop(restarted);
    dev.signal(Signal::TERM);
    assert!(dev.wait().success());
    desk.assert_nothing_is_left();
}

#[cfg(target_os = "linux")]
#[test]
fn no_node_outlives_a_kill_of_dev() {
    let desk = Desk::new();
    let dev = desk.start(&mut desk.dev(""));
    dev.signal(Signal::KILL);
    wait_until("the nodes to die", || desk.no_node_listens());
}

#[test]
fn a_data_dir_keeps_usage_and_policy_for_the_next_run() {
    let desk = Desk::new();
    write(desk.dir.path(), "other.toml", POLICY);
    let mut dev = desk.start(&mut desk.dev("--data-dir kept"));
    desk.client_command(0, "check export account=a").exits(0);
    // Even a node that cannot hear the request to stop is stopped.
    kill_process(desk.node_process(2), Signal::STOP).unwrap();
    dev.signal(Signal::TERM);
    assert!(dev.wait().success());
    desk.assert_nothing_is_left();

    run(&mut desk.dev("--data-dir kept --nodes 5"))
        .exits(1)
        .complains("pass --nodes 3");
    let _dev = desk.start(&mut desk.dev("--data-dir kept --policy other.toml"));
    desk.line("policy apply other.toml");
    let usage =
        Client::new(&desk.ports.address(2)).send("GET", "/v1/usage/monthly?account=a", &[], "");
    usage.unwrap().has(json!({"used": 250}));
}

#[test]
fn the_printed_request_is_admitted_by_any_policy() {
    let awkward = r#"
        keys = { who = { type = "email" }, from = { type = "ip" } }
        [limits]
        closed = { kind = "rate", limit = 0, window = "1s" }
        guesses = { kind = "lockout", limit = 5, lock = "1m", per = ["who", "from"] }
        body = { kind = "size", limit = 10 }
        [operations]
        blocked = { limits = ["closed"] }
        login = { limits = ["guesses", "body"] }
    "#;
    let metered = r#"
        amounts = { tokens = { default = 500 }, micro_usd = {} }
        [limits]
        input = { kind = "rate", window = "1h", counts = "tokens", per = ["model"], limit = { by = "model", values = { closed = 0, open = 9 }, default = 0 } }
        prepaid = { kind = "quota", limit = 0, period = "forever", counts = "micro_usd" }
        [operations]
        complete = { limits = ["input", "prepaid"] }
    "#;
    let seats = include_str!("../../../cluster/policies/seats.toml");
    let endpoints = include_str!("../../../cluster/policies/endpoints.toml");
    for policy in [awkward, metered, seats, endpoints] {
        let desk = Desk::new();
        write(desk.dir.path(), "policy.toml", policy);
        let _dev = desk.start(&mut desk.dev("--nodes 1 --policy policy.toml"));
        run(&mut desk.paste("curl ")).prints(r#""allowed":true"#);
        run(&mut desk.paste(" check ")).exits(0);
    }
}

#[test]
fn a_start_that_cannot_work_says_why_and_leaves_nothing() {
    let desk = Desk::new();
    write(desk.dir.path(), "bad.toml", "[limts.burst]");
    run(&mut desk.dev("--policy bad.toml"))
        .exits(1)
        .complains("did you mean `limits`?");
    desk.assert_nothing_is_left();

    // One node fails after the others have started.
    for name in ["n1", "n2", "n3"] {
        fs::create_dir(desk.dir.path().join(name)).unwrap();
    }
    let holder = format!("serve --data-dir n2 --listen {}", desk.ports.address(9));
    let log = desk.dir.path().join("holder.log");
    let _holder = Process::spawn(command(&holder).current_dir(&desk.dir), &log);
    wait_until("n2's directory to be taken", || {
        desk.client_command(9, "status").code == Some(0)
    });
    run(&mut desk.dev("--data-dir ."))
        .exits(1)
        .complains("n2 | error: ")
        .complains("n2 failed with exit code 1 before the cluster was ready");
    desk.assert_nothing_is_left();
}

#[test]
fn a_port_in_use_stops_the_start() {
    let desk = Desk::new();
    let _taken = TcpListener::bind(desk.ports.address(1)).unwrap();
    run(&mut desk.dev(""))
        .exits(1)
        .complains(&format!("cannot listen on port {}", desk.ports.port(1)))
        .complains("--port");
    assert!(TcpStream::connect(desk.ports.address(0)).is_err());
}
