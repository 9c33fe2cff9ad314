//! Three `quorate` processes with default settings.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::header::{HeaderName, HeaderValue};
use serde::Deserialize;
use tempfile::TempDir;

use super::link::SlowLinks;
use crate::load::{KEY, Keys, Load, Protocol, Tally, post};
use crate::options::Options;
use crate::process::{Server, eventually, field, free_addresses, within};

/// Each operation has the name of its one limit. It ends inside `[limits]`, so more can follow.
pub const POLICY: &str = r#"
[keys]
account = { header = "X-Account-Id" }

[operations.burst]
limits = ["burst"]
routes = ["GET /v1/{*rest}"]

[operations.quota]
limits = ["quota"]

[operations.tight]
limits = ["tight"]

[limits]
burst = { kind = "rate", limit = 1_000_000_000, window = "60s", per = ["account"] }
quota = { kind = "quota", limit = 1_000_000_000, period = "month", per = ["account"] }
tight = { kind = "rate", limit = 1, window = "1h", per = ["account"] }
"#;

const TOKEN_VARIABLE: &str = "QUORATE_ADMIN_TOKEN";
const TOKEN_HEADER: &str = "quorate-token";

/// For work that grows with the state.
pub const SLOW: Duration = Duration::from_secs(300);

pub fn check(operation: &str) -> String {
    let body = serde_json::json!({ "operation": operation, "keys": { "account": KEY } });
    post("/v1/check", &body.to_string())
}

/// Makes `command` run a node, whose data directory has its name.
pub fn serve(
    command: &mut Command,
    options: &Options,
    name: &str,
    members: &str,
    [api, peer]: [SocketAddr; 2],
) {
    command.args([
        "serve",
        "--node",
        name,
        "--data-dir",
        name,
        "--peers",
        members,
    ]);
    command.args([
        "--listen",
        &api.to_string(),
        "--peer-listen",
        &peer.to_string(),
    ]);
    command.envs(options.token.map(|it| (TOKEN_VARIABLE, it)));
}

#[derive(Deserialize)]
pub struct Status {
    role: String,
    has_quorum: bool,
    pub term: u64,
    pub applied_index: u64,
    pub checkpoint_index: u64,
    pub purged_index: u64,
    pub records: Records,
}

#[derive(Deserialize)]
pub struct Records {
    pub counters: u64,
    pub total: u64,
    pub bytes: u64,
}

#[derive(Deserialize)]
struct Usage {
    used: u64,
    reserved: u64,
}

pub struct Cluster {
    pub servers: Vec<Server>,
    pub addresses: Vec<SocketAddr>,
    /// As `--peers` has them.
    pub members: String,
    pub http: reqwest::Client,
    token: Option<&'static str>,
    folder: TempDir,
    _links: Option<SlowLinks>,
}

impl Cluster {
    pub async fn start(options: &Options, policy: &str) -> Result<Cluster> {
        Cluster::start_by(options, policy, false, || Command::new(&options.binary)).await
    }

    /// The nodes reach each other over slow links.
    pub async fn start_linked(options: &Options, policy: &str) -> Result<Cluster> {
        Cluster::start_by(options, policy, true, || Command::new(&options.binary)).await
    }

    /// All three nodes share one core.
    pub async fn start_confined(options: &Options, policy: &str) -> Result<Cluster> {
        let allowed = field("/proc/self/status", "Cpus_allowed_list:")?;
        let first: String = allowed.chars().take_while(char::is_ascii_digit).collect();
        let program = || {
            let mut command = Command::new("taskset");
            command.args(["--cpu-list", &first]).arg(&options.binary);
            command
        };
        Cluster::start_by(options, policy, false, program).await
    }

    async fn start_by(
        options: &Options,
        policy: &str,
        has_slow_links: bool,
        program: impl Fn() -> Command,
    ) -> Result<Cluster> {
        let (addresses, folder) = (free_addresses::<6>()?, options.folder()?);
        let (apis, peers) = addresses.split_at(3);
        std::fs::write(folder.path().join("policy.toml"), policy)?;
        let links = has_slow_links.then(|| SlowLinks::to(peers)).transpose()?;
        let (_links, relays) = links.unzip();
        let called = relays.as_deref().unwrap_or(peers);
        let members = [0, 1, 2]
            .map(|node| format!("n{node}={}", called[node]))
            .join(",");
        let servers = (0..3).map(|node| {
            let (mut command, name) = (program(), format!("n{node}"));
            serve(
                &mut command,
                options,
                &name,
                &members,
                [apis[node], peers[node]],
            );
            command.args(["--policy", "policy.toml"]);
            Server::start(command, folder.path(), &name)
        });
        let token = options.token.map(HeaderValue::from_static);
        let token = token.map(|it| (HeaderName::from_static(TOKEN_HEADER), it));
        let http = reqwest::Client::builder()
            .default_headers(token.into_iter().collect())
            .tls_certs_only([])
            .no_proxy()
            .timeout(Duration::from_secs(10));
        let cluster = Cluster {
            servers: servers.collect::<Result<_>>()?,
            addresses: apis.to_vec(),
            members,
            http: http.build()?,
            token: options.token,
            folder,
            _links,
        };
        cluster.leader().await?;
        Ok(cluster)
    }

    pub async fn get(&self, node: usize, path: &str) -> Result<reqwest::Response> {
        let url = format!("http://{}{path}", self.addresses[node]);
        Ok(self.http.get(url).send().await?.error_for_status()?)
    }

    pub async fn status(&self, node: usize) -> Result<Status> {
        Ok(self.get(node, "/v1/status").await?.json().await?)
    }

    /// Fails unless the node can decide.
    pub async fn ready(&self, node: usize) -> Result<Status> {
        let status = self.status(node).await?;
        ensure!(status.has_quorum, "n{node} has no quorum");
        Ok(status)
    }

    /// Waits until every node can decide.
    pub async fn leader(&self) -> Result<usize> {
        eventually(async || {
            let mut leader = None;
            for node in 0..3 {
                if self.ready(node).await?.role == "leader" {
                    leader = Some(node);
                }
            }
            leader.context("there is no leader")
        })
        .await
    }

    pub async fn follower(&self) -> Result<usize> {
        Ok((self.leader().await? + 1) % 3)
    }

    /// Waits until the nodes have applied the same entries and none writes a checkpoint.
    pub async fn settle(&self) -> Result<Status> {
        within(SLOW, async || {
            let first = self.ready(0).await?;
            for node in 0..3 {
                let status = self.ready(node).await?;
                ensure!(
                    status.applied_index == first.applied_index
                        && !self.is_checkpointing(node, &status)?,
                    "n{node} does not come to rest"
                );
            }
            Ok(first)
        })
        .await
    }

    pub fn is_checkpointing(&self, node: usize, status: &Status) -> Result<bool> {
        Ok(self.checkpoints(node)?.len() > usize::from(status.checkpoint_index > 0))
    }

    /// The folders of the current checkpoint and of any that is being written.
    pub fn checkpoints(&self, node: usize) -> Result<Vec<PathBuf>> {
        let mut folders = Vec::new();
        for entry in std::fs::read_dir(self.folder.path().join(format!("n{node}")))? {
            let name = entry?.file_name();
            if name.to_string_lossy().starts_with("checkpoint-") {
                folders.push(name.into());
            }
        }
        Ok(folders)
    }

    pub fn load(&self, node: usize, request: String, keys: Keys) -> Load {
        let token = self.token.map(|it| format!("\n{TOKEN_HEADER}: {it}\r\n"));
        let request = request.replacen('\n', token.as_deref().unwrap_or("\n"), 1);
        Load::new(Protocol::Http, &[self.addresses[node]], [request], keys)
    }

    /// The sum over counters, each given as `LIMIT?KEY=VALUE`. Open reservations are left out.
    pub async fn used(&self, counters: impl Iterator<Item = String>) -> Result<u64> {
        let usage = async |counter| {
            let response = self.get(0, &format!("/v1/usage/{counter}")).await?;
            anyhow::Ok(response.json::<Usage>().await?)
        };
        let usages = stream::iter(counters).map(usage).buffer_unordered(32);
        let add = async |sum, usage: Usage| Ok(sum + usage.used - usage.reserved);
        usages.try_fold(0, add).await
    }

    pub async fn counted(&self, limit: &str, keys: Keys) -> Result<u64> {
        let counter = |index| format!("{limit}?account={}", keys.name(index));
        self.used((0..keys.count).map(counter)).await
    }

    /// The sum over the nodes of `quorate_decisions_total`, where it has this label.
    pub async fn decisions(&self, label: &str) -> Result<u64> {
        let mut sum = 0;
        for node in 0..3 {
            let text = self.get(node, "/metrics").await?.text().await?;
            let lines = text
                .lines()
                .filter(|it| it.starts_with("quorate_decisions_total"));
            for line in lines.filter(|line| line.contains(label)) {
                sum += line.rsplit(' ').next().unwrap_or_default().parse::<u64>()?;
            }
        }
        Ok(sum)
    }

    /// What a node admitted alone shows once it is reported, so this waits for the counts to agree.
    pub async fn audit(&self, limit: &str, keys: Keys, tally: Tally) -> Result<()> {
        eventually(async || tally.audit(self.counted(limit, keys).await?)).await
    }
}
