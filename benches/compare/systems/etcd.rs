//! Three etcd nodes with default settings, over their own gRPC.
//!
//! A put is less than a counter needs, which would be a read and a transaction.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use prost::Message;
use tempfile::TempDir;

use crate::load::grpc::{Method, frame};
use crate::load::{KEY, Keys, Load, Protocol};
use crate::options::Options;
use crate::process::{Server, eventually, free_addresses};

#[derive(Message)]
struct Put {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Status {
    #[prost(message, required, tag = "1")]
    header: Header,
    #[prost(uint64, tag = "4")]
    leader: u64,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = "2")]
    member: u64,
    #[prost(uint64, tag = "3")]
    revision: u64,
}

pub struct Etcd {
    pub servers: Vec<Server>,
    addresses: Vec<SocketAddr>,
    _folder: TempDir,
}

impl Etcd {
    pub async fn start(options: &Options) -> Result<Etcd> {
        let (addresses, folder) = (free_addresses::<6>()?, options.folder()?);
        let url = |index: usize| format!("http://{}", addresses[index]);
        let members = [0, 1, 2].map(|node| format!("n{node}={}", url(3 + node)));
        let servers = (0..3).map(|node| {
            let (name, api, peer) = (format!("n{node}"), url(node), url(3 + node));
            let mut command = Command::new("etcd");
            command.args(["--name", &name, "--data-dir", &name]);
            command.args(["--listen-client-urls", &api]);
            command.args(["--advertise-client-urls", &api]);
            command.args(["--listen-peer-urls", &peer]);
            command.args(["--initial-advertise-peer-urls", &peer]);
            command.args(["--initial-cluster", &members.join(",")]);
            command.args(["--logger", "zap", "--log-level", "error"]);
            Server::start(command, folder.path(), &name)
        });
        let etcd = Etcd {
            servers: servers.collect::<Result<_>>()?,
            addresses: addresses[..3].to_vec(),
            _folder: folder,
        };
        etcd.leader().await?;
        Ok(etcd)
    }

    async fn status(&self, node: usize) -> Result<Status> {
        let path = "/etcdserverpb.Maintenance/Status";
        let mut method = Method::open(self.addresses[node], path).await?;
        Ok(Status::decode(method.call(&frame(&())).await?)?)
    }

    /// Waits until all nodes agree on the leader and the revision.
    async fn agreed(&self) -> Result<(usize, u64)> {
        eventually(async || {
            let all = tokio::try_join!(self.status(0), self.status(1), self.status(2))?;
            let all = <[Status; 3]>::from(all);
            let view = |status: &Status| (status.leader, status.header.revision);
            let (leader, revision) = view(&all[0]);
            ensure!(
                all.iter().all(|status| view(status) == (leader, revision)),
                "etcd's nodes disagree"
            );
            let leader = all.iter().position(|it| it.header.member == leader);
            Ok((leader.context("etcd has no leader")?, revision))
        })
        .await
    }

    pub async fn leader(&self) -> Result<usize> {
        Ok(self.agreed().await?.0)
    }

    /// Every put ever made adds one.
    pub async fn revision(&self) -> Result<u64> {
        Ok(self.agreed().await?.1)
    }

    pub fn load(&self, node: usize, keys: Keys) -> Load {
        let put = Put {
            key: KEY.into(),
            value: "1".into(),
        };
        let protocol = Protocol::Grpc("/etcdserverpb.KV/Put");
        Load::new(protocol, &[self.addresses[node]], [frame(&put)], keys)
    }
}
