//! A cluster with two quotas, and the steps that scenarios are made of.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use jepsen::client::Api;
use jepsen::cluster::network::Wiring;
use jepsen::cluster::{Cluster, POLL, Plan};
use jepsen::testbed::{Endpoints, Testbed};
use jepsen::workload::MIDNIGHT_MS;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

const POLICY: &str = r#"
[limits]
large = { kind = "quota", limit = 1_000_000_000, period = "month", per = ["account"] }
ten = { kind = "quota", limit = 10, period = "month", per = ["account"] }

[operations]
large = { limits = ["large"] }
ten = { limits = ["ten"] }
"#;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Stage {
    pub cluster: Cluster,
    _folder: TempDir,
}

impl Deref for Stage {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Stage {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

impl Stage {
    pub async fn start(nodes: usize, checkpoint_entries: u64) -> Stage {
        Stage::wired(nodes, checkpoint_entries, Wiring::Proxies).await
    }

    pub async fn wired(nodes: usize, checkpoint_entries: u64, wiring: Wiring) -> Stage {
        let plan = Plan {
            binary: std::path::Path::new(env!("CARGO_BIN_EXE_jepsen")).with_file_name("quorate"),
            old_binary: None,
            nodes,
            policy: POLICY.into(),
            wiring,
            checkpoint_entries,
            // Far from the end of a month.
            clock_offset_ms: MIDNIGHT_MS as i64 - jiff::Timestamp::now().as_millisecond(),
        };
        let folder = TempDir::new().unwrap();
        Stage {
            cluster: Cluster::launch(folder.path(), plan).await.unwrap(),
            _folder: folder,
        }
    }

    /// Starts the nodes that are down, and waits until all decide.
    pub async fn revive(&mut self) {
        for node in self.all() {
            self.cluster.start(node).unwrap();
        }
        self.ready().await.unwrap();
        assert_eq!(self.crashes, [""; 0]);
    }

    /// The leader, once there is one, and another node.
    pub async fn roles(&self) -> (usize, usize) {
        let mut leader = None;
        eventually("a node leads", async || {
            leader = self.leader().await;
            leader.is_some()
        })
        .await;
        let leader = leader.unwrap();
        (leader, self.others(&[leader])[0])
    }

    pub async fn index(&self, node: usize, field: &str) -> u64 {
        self.status(node).await[field].as_u64().unwrap()
    }

    pub async fn check(&self, node: usize, cost: u64) -> (u16, Value) {
        spend(&self.api, node, "large", "main", cost).await
    }

    /// Has this many single units admitted, by these nodes in turn.
    pub async fn admit(&self, nodes: &[usize], count: usize) {
        for &node in nodes.iter().cycle().take(count) {
            eventually("a check is admitted", async || {
                let (status, body) = self.check(node, 1).await;
                assert!(
                    status == 200 || body["outcome"] == "not_applied",
                    "{status} {body}"
                );
                status == 200
            })
            .await;
        }
    }

    pub async fn used(&self, node: usize) -> u64 {
        usage(&self.api, node, "large").await["used"]
            .as_u64()
            .unwrap()
    }

    /// Holds 7 units.
    pub async fn reserve(&self, node: usize, ttl_ms: u64) -> String {
        let keys = json!({"account": "main"});
        let body = json!({"operation": "large", "keys": keys, "cost": 7, "ttl_ms": ttl_ms});
        let (_, body) = send(
            self.api
                .request(node, Method::POST, "/v1/reserve")
                .json(&body),
        )
        .await;
        body["reservation"]["id"].as_str().unwrap().to_owned()
    }

    pub async fn confirm(&self, node: usize, id: &str) -> (u16, Value) {
        let path = format!("/v1/reservations/{id}/confirm");
        send(self.api.request(node, Method::POST, &path)).await
    }

    pub async fn assert_replicas_agree(&self) {
        let digests = jepsen::run::digests(&self.api, Instant::now() + PATIENCE).await;
        let same = |digest: &Option<_>| digest.is_some() && *digest == digests[0];
        assert!(digests.iter().all(same), "{digests:?}");
    }
}

/// Checks of another account, one after another, to keep the log growing.
pub struct Spender(JoinSet<()>);

impl Spender {
    pub fn start(api: &Api, node: usize, pause: Duration) -> Spender {
        let (api, mut task) = (api.clone(), JoinSet::new());
        task.spawn(async move {
            loop {
                tokio::join!(spend(&api, node, "large", "filler", 1), sleep(pause));
            }
        });
        Spender(task)
    }

    pub async fn stop(mut self) {
        self.0.shutdown().await;
    }
}

/// The status is 0 if no answer came.
pub async fn send(request: RequestBuilder) -> (u16, Value) {
    match request.timeout(PATIENCE).send().await {
        Ok(response) => (
            response.status().as_u16(),
            response.json().await.unwrap_or_default(),
        ),
        Err(error) => (0, error.to_string().into()),
    }
}

pub async fn spend(api: &Api, node: usize, quota: &str, account: &str, cost: u64) -> (u16, Value) {
    let body = json!({"operation": quota, "keys": {"account": account}, "cost": cost});
    send(api.request(node, Method::POST, "/v1/check").json(&body)).await
}

/// The main account's usage, as soon as the node can give it.
pub async fn usage(api: &Api, node: usize, quota: &str) -> Value {
    let mut usage = None;
    eventually("the usage can be read", async || {
        usage = api
            .get(node, &format!("/v1/usage/{quota}?account=main"))
            .await;
        usage.is_some()
    })
    .await;
    usage.unwrap()
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(POLL / 4).await;
    }
}
