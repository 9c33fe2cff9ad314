//! nginx `limit_req`: one host, in shared memory, forgotten on a restart.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::KEYS;
use crate::load::{Connection, Protocol, drive};
use crate::process::{Server, eventually, free_addresses};

pub struct Nginx {
    _server: Server,
    address: SocketAddr,
}

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nhost: bench\r\n\r\n")
}

impl Nginx {
    pub async fn start(scratch: &Path) -> Result<Nginx> {
        let [address] = free_addresses()?;
        // `return` would answer before `limit_req` runs, so the answer is `empty_gif`.
        let config = format!(
            "daemon off; worker_processes auto; pid nginx.pid; error_log stderr crit;
            events {{ worker_connections 1024; }}
            http {{
                access_log off; keepalive_requests 1000000000; limit_req_status 429;
                client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
                uwsgi_temp_path uwsgi; scgi_temp_path scgi;
                limit_req_zone $arg_key zone=wide:16m rate=1000000r/s;
                limit_req_zone $arg_key zone=tight:1m rate=1r/m;
                server {{
                    listen {address} reuseport;
                    location /wide {{ limit_req zone=wide burst=1000000 nodelay; empty_gif; }}
                    location /tight {{ limit_req zone=tight; empty_gif; }}
                }}
            }}"
        );
        std::fs::write(scratch.join("nginx.conf"), config)?;
        let server = Server::start(Command::new("nginx").arg("-p").arg(scratch).args([
            "-c",
            "nginx.conf",
            "-e",
            "stderr",
        ]))?;

        // nginx shows no count, so the check is that a location built the same way does refuse.
        let mut connection =
            eventually(async || Connection::open(Protocol::Http, address).await).await?;
        for status in ["HTTP/1.1 200", "HTTP/1.1 429"] {
            let reply = connection.call(get("/tight?key=k").as_bytes()).await?;
            ensure!(
                reply.starts_with(status.as_bytes()),
                "limit_req is not in force"
            );
        }
        Ok(Nginx {
            _server: server,
            address,
        })
    }

    pub async fn turn(&self, connections: usize) -> Result<f64> {
        let requests = (0..KEYS).map(|key| get(&format!("/wide?key=account-{key}")));
        Ok(drive(
            Protocol::Http,
            &[self.address],
            connections,
            requests.collect(),
        )
        .await?
        .per_second)
    }
}
