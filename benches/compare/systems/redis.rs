//! Redis with a Lua counter that has a limit and an expiry, or with its own limiter.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::load::{KEY, Keys, Load, Protocol, Requests, Socket};
use crate::options::Options;
use crate::process::{Server, eventually, free_addresses};

/// An admission on a live counter takes one call, which is the least that Redis can do.
const CHARGE: &str = "local used = redis.call('INCR', KEYS[1]) \
    if used == 1 then redis.call('EXPIRE', KEYS[1], 2592000) end \
    if used > tonumber(ARGV[1]) then redis.call('DECR', KEYS[1]) return 0 end \
    return 1";
const SUM: &str = "local sum = 0 \
    for _, key in ipairs(KEYS) do sum = sum + (redis.call('GET', key) or 0) end return sum";
const WAIT_FOR_MAJORITY: [&str; 4] = ["WAITAOF", "1", "1", "0"];

#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    None,
    /// One node, which syncs before it answers.
    Disk,
    /// Three such nodes. An answer counts once the primary and a replica have synced.
    Majority,
}

pub struct Redis {
    /// The primary is first.
    pub servers: Vec<Server>,
    addresses: Vec<SocketAddr>,
    durability: Durability,
    script: String,
    _folder: TempDir,
}

fn command(words: &[&str]) -> String {
    let words = words
        .iter()
        .map(|word| format!("${}\r\n{word}\r\n", word.len()));
    format!("*{}\r\n{}", words.len(), words.collect::<String>())
}

async fn call(address: SocketAddr, words: &[&str]) -> Result<String> {
    let mut socket = Socket::open(address).await?;
    let reply = str::from_utf8(socket.redis(command(words).as_bytes(), 1).await?)?;
    ensure!(!reply.starts_with('-'), "Redis says {reply}");
    Ok(reply.to_owned())
}

async fn integer(address: SocketAddr, words: &[&str]) -> Result<u64> {
    Ok(call(address, words).await?[1..].trim().parse()?)
}

impl Redis {
    pub async fn start(options: &Options, durability: Durability) -> Result<Redis> {
        let replicas = 2 * usize::from(durability == Durability::Majority);
        let addresses = free_addresses::<3>()?[..=replicas].to_vec();
        let (primary, folder) = (addresses[0], options.folder()?);
        let mut servers = Vec::new();
        for address in &addresses {
            let port = address.port().to_string();
            std::fs::create_dir(folder.path().join(&port))?;
            let mut command = Command::new("redis-server");
            command.args(["--bind", "127.0.0.1", "--port", &port, "--dir", &port]);
            command.args(["--save", "", "--repl-diskless-sync-delay", "0"]);
            if durability != Durability::None {
                command.args(["--appendonly", "yes", "--appendfsync", "always"]);
            }
            if *address != primary {
                command.args(["--replicaof", "127.0.0.1", &primary.port().to_string()]);
            }
            servers.push(Server::start(command, folder.path(), &port)?);
        }
        let script = eventually(async || {
            let state = call(primary, &["INFO", "replication"]).await?;
            let online = state.matches("state=online").count();
            ensure!(online == replicas, "{online} replicas are online");
            let reply = call(primary, &["SCRIPT", "LOAD", CHARGE]).await?;
            Ok(reply.lines().nth(1).context("no script id")?.to_owned())
        });
        Ok(Redis {
            script: script.await?,
            servers,
            addresses,
            durability,
            _folder: folder,
        })
    }

    fn charge(&self) -> String {
        command(&["EVALSHA", &self.script, "1", KEY, "1000000000"])
    }

    /// A replica answers `WAITAOF`'s question before it has synced, and unless it is asked again, it
    /// says no more for up to a second. With few callers nobody else asks, so a `WAIT` goes first.
    pub fn prompted_load(&self, keys: Keys) -> Load {
        let request = self.charge() + &command(&["WAIT", "1", "0"]) + &command(&WAIT_FOR_MAJORITY);
        Load::new(
            Protocol::RedisAndWait(3),
            &self.addresses[..1],
            [request],
            keys,
        )
    }

    pub fn load(&self, keys: Keys) -> Load {
        let charge = self.charge();
        let (protocol, request) = match self.durability {
            Durability::Majority => (
                Protocol::RedisAndWait(2),
                charge + &command(&WAIT_FOR_MAJORITY),
            ),
            _ => (Protocol::Redis, charge),
        };
        Load::new(protocol, &self.addresses[..1], [request], keys)
    }

    /// Redis 8.8's fixed window, so many to a pipeline.
    pub fn increx(&self, limit: u64, seconds: u64, pipelined: usize) -> Load {
        let (limit, seconds) = (limit.to_string(), seconds.to_string());
        let charge = command(&[
            "INCREX", KEY, "BYINT", "1", "UBOUND", &limit, "EX", &seconds, "ENX",
        ]);
        Load {
            protocol: Protocol::Increx(pipelined),
            addresses: self.addresses[..1].to_vec(),
            requests: Requests::new([charge.repeat(pipelined)], Keys::fresh(1))
                .batched()
                .into(),
        }
    }

    /// By the last node, which is a replica if there are any.
    pub async fn counted(&self, keys: Keys) -> Result<u64> {
        let names: Vec<_> = (0..keys.count).map(|index| keys.name(index)).collect();
        let count = keys.count.to_string();
        let mut words = vec!["EVAL_RO", SUM, &count];
        words.extend(names.iter().map(String::as_str));
        integer(self.addresses[self.addresses.len() - 1], &words).await
    }

    pub async fn counters(&self) -> Result<u64> {
        integer(self.addresses[0], &["DBSIZE"]).await
    }
}
