//! One Redis with a Lua counter, synced before every answer: durable, but not replicated.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::KEYS;
use crate::load::{Connection, Protocol, drive};
use crate::process::{Server, eventually, free_addresses};

const CHARGE: &str = "if tonumber(redis.call('GET', KEYS[1]) or 0) + 1 > tonumber(ARGV[1]) then return 0 end \
    redis.call('INCR', KEYS[1]) return 1";
const SUM: &str = "local sum = 0 \
    for _, key in ipairs(redis.call('KEYS', ARGV[1])) do sum = sum + redis.call('GET', key) end return sum";

pub struct Redis {
    _server: Server,
    address: SocketAddr,
    script: String,
}

fn command(words: &[&str]) -> String {
    let words = words
        .iter()
        .map(|word| format!("${}\r\n{word}\r\n", word.len()));
    format!("*{}\r\n{}", words.len(), words.collect::<String>())
}

async fn call(address: SocketAddr, words: &[&str]) -> Result<String> {
    let mut connection = Connection::open(Protocol::Redis, address).await?;
    Ok(str::from_utf8(connection.call(command(words).as_bytes()).await?)?.to_owned())
}

impl Redis {
    pub async fn start(scratch: &Path) -> Result<Redis> {
        let [address] = free_addresses()?;
        let server = Server::start(
            Command::new("redis-server")
                .args(["--bind", "127.0.0.1", "--port", &address.port().to_string()])
                .args([
                    "--appendonly",
                    "yes",
                    "--appendfsync",
                    "always",
                    "--save",
                    "",
                    "--dir",
                ])
                .arg(scratch),
        )?;
        let script = eventually(async || {
            let reply = call(address, &["SCRIPT", "LOAD", CHARGE]).await?;
            reply
                .lines()
                .nth(1)
                .map(str::to_owned)
                .context(reply.clone())
        });
        Ok(Redis {
            script: script.await?,
            _server: server,
            address,
        })
    }

    pub async fn turn(&self, connections: usize, round: usize) -> Result<f64> {
        let charge = |key| {
            command(&[
                "EVALSHA",
                &self.script,
                "1",
                &format!("account-{round}-{key}"),
                "1000000000",
            ])
        };
        let done = drive(
            Protocol::Redis,
            &[self.address],
            connections,
            (0..KEYS).map(charge).collect(),
        )
        .await?;
        let counted = call(
            self.address,
            &["EVAL", SUM, "0", &format!("account-{round}-*")],
        )
        .await?;
        ensure!(
            counted.trim() == format!(":{}", done.admitted),
            "Redis admitted {} and counted {counted}",
            done.admitted
        );
        Ok(done.per_second)
    }
}
