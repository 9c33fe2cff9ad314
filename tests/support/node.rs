//! One `quorate serve`: its process, its files and its API.

use std::path::PathBuf;
use std::process::ExitStatus;

use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::http::{Answer, Client};
use super::process::{Process, isolated, read_log};
use super::wait_until;

pub struct Node {
    pub name: String,
    /// Where the API listens, as `HOST:PORT`.
    pub address: String,
    pub peer_address: String,
    pub data_dir: PathBuf,
    pub(super) log_file: PathBuf,
    /// The program and its arguments.
    pub(super) command: Mutex<Vec<String>>,
    pub(super) process: Mutex<Option<Process>>,
    pub(super) client: Mutex<Client>,
}

impl Node {
    /// Changes the command line of its later starts.
    pub fn change_command(&self, change: impl FnOnce(&mut Vec<String>)) {
        change(&mut self.command.lock());
    }

    /// Starts the process, without waiting for it to be ready.
    pub fn spawn(&self) {
        let mut process = self.process.lock();
        assert!(process.is_none(), "{} is already running", self.name);
        let words = self.command.lock();
        let mut command = isolated(&words[0]);
        command.args(&words[1..]);
        *process = Some(Process::spawn(&mut command, &self.log_file));
        // Connections to the last process are dead.
        *self.client.lock() = Client::new(&self.address);
    }

    #[track_caller]
    pub fn wait_ready(&self) {
        wait_until(&format!("{} to be ready", self.name), || {
            let exit = self.exit_status();
            assert!(exit.is_none(), "{} ended with {exit:?}", self.name);
            let answer = self.client().send("GET", "/readyz", &[], "");
            answer.is_ok_and(|answer| answer.status == 200)
        });
    }

    pub fn is_running(&self) -> bool {
        self.process.lock().is_some()
    }

    /// How the process ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.process.lock().as_mut().unwrap().exit_status()
    }

    /// `kill -9`.
    pub fn kill(&self) {
        self.process.lock().take();
    }

    pub fn signal(&self, signal: Signal) {
        self.process.lock().as_ref().unwrap().signal(signal);
    }

    #[track_caller]
    pub fn wait_exit(&self) -> ExitStatus {
        let process = self.process.lock().take();
        process.unwrap().wait()
    }

    /// Sends SIGTERM, and waits for a clean exit.
    #[track_caller]
    pub fn stop(&self) {
        self.signal(Signal::TERM);
        let status = self.wait_exit();
        assert!(status.success(), "{} ended with {status}", self.name);
    }

    /// All that the node has logged, over all its starts.
    pub fn log(&self) -> String {
        read_log(&self.log_file)
    }

    pub fn client(&self) -> Client {
        self.client.lock().clone()
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: impl Into<Vec<u8>>) -> Answer {
        match self.client().send(method, path, &[], body) {
            Ok(answer) => answer,
            Err(error) => panic!("{method} {path} at {}: {error:?}", self.name),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Answer {
        self.send("GET", path, "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Answer {
        self.send("POST", path, body.to_string())
    }

    #[track_caller]
    pub fn check(&self, body: &Value) -> Answer {
        self.post("/v1/check", body)
    }

    #[track_caller]
    pub fn reserve(&self, body: &Value) -> Answer {
        self.post("/v1/reserve", body)
    }

    /// Confirms, releases or extends the reservation that `reserved` was given.
    #[track_caller]
    pub fn settle(&self, reserved: &Answer, action: &str, body: &Value) -> Answer {
        let id = reserved.string("/reservation/id");
        self.post(&format!("/v1/reservations/{id}/{action}"), body)
    }

    #[track_caller]
    pub fn confirm(&self, reserved: &Answer) -> Answer {
        self.settle(reserved, "confirm", &json!({}))
    }

    /// Reads a counter, named as in `monthly?account=a`.
    #[track_caller]
    pub fn usage(&self, counter: &str) -> Answer {
        self.get(&format!("/v1/usage/{counter}")).is(200)
    }

    /// Reads the journal to its end, with a query such as `account=a`.
    #[track_caller]
    pub fn charges(&self, query: &str) -> Vec<Value> {
        let (mut charges, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = self
                .get(&format!("/v1/charges?after={cursor}&{query}"))
                .is(200);
            charges.extend_from_slice(page["charges"].as_array().unwrap());
            if page["has_more"] == false {
                return charges;
            }
            cursor = page.string("/next_cursor");
        }
    }

    /// The rows of an export, named as in `monthly?from=2027-01-01`.
    #[track_caller]
    pub fn export(&self, range: &str) -> Vec<Value> {
        let text = self.get(&format!("/v1/export/{range}")).is(200).text;
        Vec::from_iter(text.lines().map(|line| serde_json::from_str(line).unwrap()))
    }

    #[track_caller]
    pub fn put_account(&self, id: &str, account: &Value) -> Answer {
        self.send("PUT", &format!("/v1/accounts/{id}"), account.to_string())
    }

    /// One series, such as `member_up{member="n2"}`.
    pub fn metric(&self, series: &str) -> Option<f64> {
        metric(&self.get("/metrics").text, series)
    }

    #[track_caller]
    pub fn status(&self) -> Answer {
        self.get("/v1/status").is(200)
    }
}

/// What some charges of the journal come to in one quota.
pub fn total(charges: &[Value], quota: &str) -> i64 {
    let units = charges.iter().filter_map(|it| it["quotas"][quota].as_i64());
    units.sum()
}

/// One series in the text of `/metrics`, named without `quorate_`.
pub fn metric(text: &str, series: &str) -> Option<f64> {
    let start = format!("quorate_{series} ");
    let value = text.lines().find_map(|line| line.strip_prefix(&start));
    value.map(|value| value.parse().unwrap())
}
