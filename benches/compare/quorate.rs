//! Three `quorate` processes, as shipped.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::KEYS;
use crate::load::{Protocol, drive};
use crate::process::{Server, eventually, free_addresses};

const POLICY: &str = r#"
[limits]
burst = { kind = "rate", limit = 1_000_000_000, window = "60s", per = ["account"] }
quota = { kind = "quota", limit = 1_000_000_000, period = "month", per = ["account"] }

[operations]
burst.limits = ["burst"]
quota.limits = ["quota"]
"#;

#[derive(Debug, Clone, Copy)]
pub enum Operation {
    Burst,
    Quota,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Target {
    Leader,
    All,
}

pub struct Cluster {
    _servers: Vec<Server>,
    addresses: Vec<SocketAddr>,
    http: reqwest::Client,
}

impl Cluster {
    pub async fn start(scratch: &Path) -> Result<Cluster> {
        let addresses = free_addresses::<6>()?;
        let (apis, peers) = addresses.split_at(3);
        std::fs::write(scratch.join("policy.toml"), POLICY)?;
        let members: Vec<_> = peers
            .iter()
            .enumerate()
            .map(|(index, address)| format!("n{index}={address}"))
            .collect();
        let servers = (0..3).map(|index| {
            Server::start(
                Command::new(env!("CARGO_BIN_EXE_quorate"))
                    .current_dir(scratch)
                    .args([
                        "serve",
                        "--policy",
                        "policy.toml",
                        "--peers",
                        &members.join(","),
                    ])
                    .args([
                        "--data-dir",
                        &format!("n{index}"),
                        "--log",
                        "warn,openraft=off,sled=off",
                    ])
                    .args([
                        "--listen",
                        &apis[index].to_string(),
                        "--peer-listen",
                        &peers[index].to_string(),
                    ]),
            )
        });
        let http = reqwest::Client::builder()
            .tls_certs_only([])
            .no_proxy()
            .build()?;
        Ok(Cluster {
            _servers: servers.collect::<Result<_>>()?,
            addresses: apis.to_vec(),
            http,
        })
    }

    async fn get(&self, address: SocketAddr, path: &str) -> Result<Value> {
        Ok(self
            .http
            .get(format!("http://{address}{path}"))
            .send()
            .await?
            .error_for_status()?
            .json()
            .await?)
    }

    async fn ready(&self, target: Target) -> Result<Vec<SocketAddr>> {
        let mut picked = Vec::new();
        for &address in &self.addresses {
            let status = self.get(address, "/v1/status").await?;
            ensure!(status["has_quorum"] == true, "{address} has no quorum");
            picked.extend((target == Target::All || status["role"] == "leader").then_some(address));
        }
        ensure!(!picked.is_empty(), "there is no leader");
        Ok(picked)
    }

    pub async fn turn(
        &self,
        operation: Operation,
        target: Target,
        connections: usize,
        round: usize,
    ) -> Result<f64> {
        let addresses = eventually(async || self.ready(target).await).await?;
        let name = format!("{operation:?}").to_lowercase();
        let account = |key| format!("{target:?}-{round}-{key}");
        let requests = (0..KEYS).map(|key| {
            let body =
                serde_json::json!({ "operation": name, "keys": { "account": account(key) } })
                    .to_string();
            let head = "POST /v1/check HTTP/1.1\r\nhost: bench\r\ncontent-type: application/json";
            format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
        });
        let done = drive(Protocol::Http, &addresses, connections, requests.collect()).await?;

        // What was spent of slices shows once it is reported.
        eventually(async || {
            let mut counted = 0;
            for key in 0..KEYS {
                let usage = self
                    .get(
                        addresses[0],
                        &format!("/v1/usage/{name}?account={}", account(key)),
                    )
                    .await?;
                counted += usage["used"].as_u64().context("usage has no count")?;
            }
            ensure!(
                counted == done.admitted,
                "Quorate admitted {} and counted {counted}",
                done.admitted
            );
            Ok(done.per_second)
        })
        .await
    }
}
