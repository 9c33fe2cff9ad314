//! Callers of quotas, bursts, reservations and webhooks, who keep their own count of what they used.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use serde_json::{Value, json};

use crate::builds::{Build, start_old};
use crate::common::{converge, costing, request, with};
use crate::receiver::{Receiver, SECRET_FLAG};
use crate::support::cluster::Cluster;
use crate::support::http::Answer;
use crate::support::machine::Turn;
use crate::support::node::Node;
use crate::support::{wait_for, wait_until};

const BURST: u64 = 60;
/// Leaves the cores to the nodes, and the one sender of webhooks time to keep up.
const PAUSE: Duration = Duration::from_millis(20);

fn policy(url: &str) -> String {
    format!(
        "[limits]
        units = {{ kind = 'quota', limit = 1_000_000_000, period = 'month', per = ['account'] }}
        burst = {{ kind = 'rate', limit = {BURST}, window = '60s', per = ['account'] }}
        small = {{ kind = 'quota', limit = 10, period = 'month', warn_at = [80], per = ['account'] }}
        [operations]
        spend = {{ limits = ['units'], ttl = '10m' }}
        burst = {{ limits = ['burst'] }}
        small = {{ limits = ['small'] }}
        [notify]
        url = '{url}'"
    )
}

/// What the callers expect of the cluster.
#[derive(Clone, Copy, PartialEq)]
pub enum Weather {
    /// No call fails, and each burst gets just its limit.
    Calm,
    /// Nodes are killed. A call is repeated under its key, and a slice may be forfeited.
    Crashes,
}

/// Three nodes that start on the last release, and the tallies of their callers.
pub struct Traffic {
    pub cluster: Cluster,
    receiver: Receiver,
    weather: Weather,
    /// Whether each node is in the load balancer. A caller holds its node's for a round.
    in_service: BTreeMap<String, RwLock<bool>>,
    stopped: AtomicBool,
    serial: AtomicU64,
    rounds: AtomicU64,
    checked: AtomicU64,
    confirmed: AtomicU64,
    /// Reservations that a later round settles, often at another node and under another build.
    open: Mutex<Vec<Answer>>,
    /// Admissions for each burst key. Callers go on to a new key at the first refusal.
    bursts: Mutex<Vec<u64>>,
    /// Accounts at their warning, which a later round uses up.
    warned: Mutex<Vec<String>>,
    events: Mutex<Vec<(String, String)>>,
}

impl Traffic {
    pub fn new(weather: Weather, checkpoint_entries: u64) -> Traffic {
        let _turn = Turn::alone();
        let receiver = Receiver::start();
        let cluster = Cluster::new(3, &policy(&receiver.url)).with_command(|_, command| {
            command.push(SECRET_FLAG.to_owned());
            command.push(format!("--checkpoint-entries={checkpoint_entries}"));
        });
        let in_service = |node: &Node| (node.name.clone(), RwLock::new(true));
        Traffic {
            in_service: cluster.nodes.iter().map(in_service).collect(),
            cluster: start_old(cluster),
            receiver,
            weather,
            stopped: AtomicBool::default(),
            serial: AtomicU64::default(),
            rounds: AtomicU64::default(),
            checked: AtomicU64::default(),
            confirmed: AtomicU64::default(),
            open: Mutex::default(),
            bursts: Mutex::new(vec![0]),
            warned: Mutex::default(),
            events: Mutex::default(),
        }
    }

    /// Keeps two callers busy at each node while `events` runs, and then audits every count.
    pub fn during(&self, events: impl FnOnce()) {
        thread::scope(|scope| {
            for node in self.cluster.nodes.iter().chain(&self.cluster.nodes) {
                scope.spawn(move || self.call(node));
            }
            let _stop = StopOnDrop(&self.stopped);
            self.runs_on();
            events();
            self.runs_on();
        });
        self.audit();
    }

    /// Waits for the callers to get some more work done.
    #[track_caller]
    pub fn runs_on(&self) {
        let target = self.rounds.load(Relaxed) + 20;
        wait_until("the callers to be answered", || {
            assert!(!self.stopped.load(Relaxed), "a caller has failed");
            self.rounds.load(Relaxed) >= target
        });
    }

    /// Takes a node out of the load balancer, and stops it.
    #[track_caller]
    pub fn stop(&self, node: &Node) {
        *self.in_service[&node.name].write() = false;
        node.stop();
    }

    /// Starts a node, and sends it calls as soon as it is ready.
    #[track_caller]
    pub fn start(&self, node: &Node, build: Build) {
        build.start(node);
        *self.in_service[&node.name].write() = true;
        self.runs_on();
    }

    #[track_caller]
    pub fn restart(&self, node: &Node, build: Build) {
        self.stop(node);
        self.start(node, build);
    }

    /// Holds the callers up for as long as it takes to compare the digests.
    #[track_caller]
    pub fn assert_digests_agree(&self) {
        let _held: Vec<_> = self.in_service.values().map(RwLock::write).collect();
        converge(&self.cluster);
    }

    fn call(&self, node: &Node) {
        let _stop = StopOnDrop(&self.stopped);
        while !self.stopped.load(Relaxed) {
            let in_service = self.in_service[&node.name].read();
            if *in_service {
                self.check(node);
                self.reserve(node);
                self.burst(node);
                self.raise_events(node);
                self.rounds.fetch_add(1, Relaxed);
            }
            drop(in_service);
            thread::sleep(PAUSE);
        }
    }

    /// `None` if a crash took the answer.
    fn try_post(&self, node: &Node, path: &str, body: &Value) -> Option<Answer> {
        match self.weather {
            Weather::Calm => Some(node.post(path, body)),
            Weather::Crashes => (node.client().send("POST", path, &[], body.to_string()).ok())
                .filter(|answer| answer.status != 503),
        }
    }

    fn post(&self, node: &Node, path: &str, body: &Value) -> Answer {
        wait_for("an answer", || self.try_post(node, path, body)).is(200)
    }

    fn decide(&self, node: &Node, path: &str, body: &Value) -> Answer {
        let key = format!("key-{}", self.serial.fetch_add(1, Relaxed));
        self.post(node, path, &with(body, json!({"idempotency_key": key})))
    }

    fn check(&self, node: &Node) {
        let cost = rand::random_range(1..10);
        self.decide(node, "/v1/check", &costing("spend", "checks", cost));
        self.checked.fetch_add(cost, Relaxed);
    }

    fn reserve(&self, node: &Node) {
        let reserved = self.decide(node, "/v1/reserve", &costing("spend", "reserves", 5));
        self.open.lock().push(reserved);
        let Some(earlier) = take_any(&self.open) else {
            return;
        };
        let path = format!("/v1/reservations/{}", earlier.string("/reservation/id"));
        match rand::random_range(0..10) {
            0 => drop(self.post(node, &format!("{path}/release"), &json!({}))),
            units => {
                self.post(node, &format!("{path}/confirm"), &json!({"units": units}))
                    .has(json!({"state": "confirmed", "units": units}));
                self.confirmed.fetch_add(units, Relaxed);
            }
        }
    }

    fn burst(&self, node: &Node) {
        for _ in 0..4 {
            let key = self.bursts.lock().len() - 1;
            let body = request("burst", &format!("burst-{key}"));
            match self.try_post(node, "/v1/check", &body) {
                Some(answer) if answer.status == 200 => self.bursts.lock()[key] += 1,
                Some(answer) => {
                    answer.is(429);
                    let mut bursts = self.bursts.lock();
                    if bursts.len() == key + 1 {
                        bursts.push(0);
                    }
                }
                None => {}
            }
        }
    }

    fn raise_events(&self, node: &Node) {
        let (account, cost, event) = match take_any(&self.warned) {
            Some(account) => (account, 2, "quota.exhausted"),
            None => {
                let account = format!("small-{}", self.serial.fetch_add(1, Relaxed));
                (account, 8, "quota.warning")
            }
        };
        self.decide(node, "/v1/check", &costing("small", &account, cost));
        self.events.lock().push((account.clone(), event.to_owned()));
        if event == "quota.warning" {
            self.warned.lock().push(account);
        }
    }

    fn audit(&self) {
        let checked = self.checked.load(Relaxed);
        let (confirmed, reserved) = (self.confirmed.load(Relaxed), self.open.lock().len() * 5);
        for node in self.cluster.running() {
            node.usage("units?account=checks")
                .has(json!({"confirmed": checked, "reserved": 0}));
            node.usage("units?account=reserves")
                .has(json!({"confirmed": confirmed, "reserved": reserved}));
        }

        let bursts = self.bursts.lock();
        let (_, refused) = bursts.split_last().unwrap();
        assert!(bursts.iter().all(|&count| count <= BURST), "{bursts:?}");
        if self.weather == Weather::Calm {
            assert!(!refused.is_empty(), "no burst reached its limit");
            assert!(refused.iter().all(|&count| count == BURST), "{bursts:?}");
        }

        let leader = self.cluster.leader();
        wait_until("the webhooks to be delivered", || {
            leader.status()["notify"]["waiting"] == 0
        });
        let mut raised = self.events.lock();
        raised.sort();
        assert_eq!(self.receiver.events(), *raised);
        converge(&self.cluster);
    }
}

/// Leaves a few behind, so that some are always waiting when a build or the format changes.
fn take_any<T>(pool: &Mutex<Vec<T>>) -> Option<T> {
    let mut pool = pool.lock();
    let count = pool.len();
    (count > 10).then(|| pool.swap_remove(rand::random_range(..count)))
}

/// Ends all callers when the test fails, or one of them does.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
