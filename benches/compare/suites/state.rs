//! A cluster with many live counters, and a checkpoint of them on demand, all through the API.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Map, Value, json};

use crate::load::{KEY, Keys, Load, Protocol, post};
use crate::options::Options;
use crate::process::{eventually, within};
use crate::report::Series;
use crate::systems::quorate::{Cluster, POLICY, SLOW};

pub const QUOTA: &str = r#"kind = "quota", period = "month""#;
/// Of 1,000 bytes each, so that one check puts 30 kB in the log.
const BULK_KEYS: u64 = 30;
/// For an allocator to give back what has been freed.
pub const REST: Duration = Duration::from_secs(4);

fn names(prefix: &str, count: u64) -> Vec<String> {
    (0..count).map(|index| format!("{prefix}{index}")).collect()
}

fn check(operation: &str, keys: &[String], value: &str) -> String {
    let keys: Map<_, Value> = keys.iter().map(|key| (key.clone(), value.into())).collect();
    let body = json!({ "operation": operation, "keys": keys });
    post("/v1/check", &body.to_string())
}

/// The counters are spread over several limits, since one check then makes one in each. Every limit
/// has a key of its own and an operation of its own, both with the limit's name.
pub struct State {
    pub cluster: Cluster,
    limits: Vec<String>,
    keys: Keys,
    empty_bytes: Vec<f64>,
}

impl State {
    /// `kind` has the limits' fields, in TOML.
    pub async fn empty(options: &Options, kind: &str, counters: u64) -> Result<State> {
        let (limits, bulk) = (names("c", options.limits), names("b", BULK_KEYS));
        let (mut policy, room) = (POLICY.to_owned(), 2 * counters);
        policy += &format!("bulk = {{ {QUOTA}, limit = 1_000_000_000, per = {bulk:?} }}\n");
        for name in &limits {
            policy += &format!(
                "{name} = {{ {kind}, limit = 1_000_000, per = [{name:?}], max_keys = {room} }}\n"
            );
        }
        for name in &limits {
            policy += &format!("[operations.{name}]\nlimits = [{name:?}]\n");
        }
        policy += &format!("[operations.fill]\nlimits = {limits:?}\n");
        policy += &format!("[operations.bulk]\nlimits = ['bulk']\n[state]\nmax_records = {room}\n");
        let cluster = Cluster::start(options, &policy).await?;
        let empty_bytes = cluster.servers.iter().map(|it| it.resident_bytes());
        Ok(State {
            empty_bytes: empty_bytes.collect::<Result<_>>()?,
            keys: Keys::fresh(counters.div_ceil(options.limits)),
            cluster,
            limits,
        })
    }

    pub async fn filled(options: &Options, kind: &str, counters: u64) -> Result<State> {
        let state = State::empty(options, kind, counters).await?;
        state.fill().await?;
        Ok(state)
    }

    pub fn counters(&self) -> u64 {
        self.keys.count * self.limits.len() as u64
    }

    pub async fn fill(&self) -> Result<()> {
        let (cluster, started) = (&self.cluster, Instant::now());
        let request = check("fill", &self.limits, KEY);
        let load = cluster.load(cluster.leader().await?, request, self.keys);
        load.each_once(256).await?;
        cluster.settle().await?;
        let counters = self.counters();
        eprintln!("made {counters} counters in {:.1?}", started.elapsed());
        eventually(async || self.expect_live().await).await
    }

    pub async fn expect_live(&self) -> Result<()> {
        let (live, made) = (
            self.cluster.ready(0).await?.records.counters,
            self.counters(),
        );
        ensure!(live >= made, "only {live} of {made} counters are live");
        Ok(())
    }

    /// How much each node's resident memory has grown, for one counter: now, and at its peak.
    pub async fn bytes_a_counter(&self) -> Result<[Series; 2]> {
        tokio::time::sleep(REST).await;
        let [mut now, mut peak] = <[Series; 2]>::default();
        let counters = self.counters() as f64;
        for (server, empty) in self.cluster.servers.iter().zip(&self.empty_bytes) {
            now.push((server.resident_bytes()? - empty) / counters);
            peak.push((server.peak_resident_bytes()? - empty) / counters);
        }
        self.expect_live().await?;
        Ok([now, peak])
    }

    /// Checks of one counter each, scattered over all of them.
    pub fn scattered(&self, node: usize) -> Load {
        let limits = self.limits.chunks(1);
        let requests = limits.map(|name| check(&name[0], name, KEY));
        let address = self.cluster.addresses[node];
        Load::new(Protocol::Http, &[address], requests, self.keys)
    }

    /// What is used of the counters that the first requests of [`State::scattered`] charge.
    pub async fn used_by_first(&self, load: &Load, requests: u64) -> Result<u64> {
        let counters = (0..requests).map(|number| {
            let (limit, key) = load.requests.place(number);
            format!("{0}?{0}={1}", self.limits[limit], self.keys.name(key))
        });
        self.cluster.used(counters).await
    }

    /// Grows the log until the node starts a checkpoint, sends nothing while it writes, and gives
    /// the time that it wrote in.
    pub async fn checkpoint(&self, node: usize, connections: usize) -> Result<Range<Instant>> {
        let cluster = &self.cluster;
        let before = within(SLOW, async || {
            let status = cluster.ready(node).await?;
            ensure!(!cluster.is_checkpointing(node, &status)?, "it never ends");
            Ok(status.checkpoint_index)
        });
        let (before, old) = (before.await?, cluster.checkpoints(node)?);
        let request = check("bulk", &names("b", BULK_KEYS), &"x".repeat(1000));
        let load = cluster.load(node, request, Keys::fresh(1));
        let mut connections = load.connect(connections).await?;
        let deadline = Instant::now() + SLOW;
        let began = loop {
            let sent = Instant::now();
            ensure!(sent < deadline, "no checkpoint began");
            try_join_all(connections.iter_mut().map(|it| it.call(&load.requests, 0))).await?;
            if cluster
                .checkpoints(node)?
                .iter()
                .any(|it| !old.contains(it))
            {
                break sent;
            }
        };
        let ended = within(SLOW, async || {
            let is_done = cluster.status(node).await?.checkpoint_index > before;
            is_done.then(Instant::now).context("no checkpoint ended")
        });
        Ok(began..ended.await?)
    }
}
