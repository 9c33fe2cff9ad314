//! The ceiling: an axum handler that reads a check's body and decides nothing.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use axum::{Router, routing};
use bytes::Bytes;
use tempfile::TempDir;
use tokio::net::TcpListener;

use super::quorate::check;
use crate::load::{Keys, Load, Protocol, Socket, get};
use crate::options::Options;
use crate::process::{Server, eventually, free_addresses};

pub struct Bare {
    _server: Server,
    address: SocketAddr,
    _folder: TempDir,
}

impl Bare {
    pub async fn start(options: &Options) -> Result<Bare> {
        let ([address], folder) = (free_addresses()?, options.folder()?);
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--serve-bare", &address.to_string()]);
        let server = Server::start(command, folder.path(), "axum")?;
        eventually(async || Socket::open(address).await).await?;
        Ok(Bare {
            _server: server,
            address,
            _folder: folder,
        })
    }

    pub fn load(&self, keys: Keys) -> Load {
        Load::new(Protocol::Http, &[self.address], [check("burst")], keys)
    }

    /// All that it has ever answered.
    pub async fn counted(&self) -> Result<u64> {
        let mut socket = Socket::open(self.address).await?;
        let reply = str::from_utf8(socket.http(get("/count", "").as_bytes()).await?)?;
        Ok(reply.lines().last().context("no count")?.parse()?)
    }
}

/// The child process.
#[tokio::main]
pub async fn serve(address: SocketAddr) -> Result<()> {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let admit = async |_body: Bytes| {
        COUNT.fetch_add(1, Ordering::Relaxed);
        r#"{"allowed":true}"#
    };
    let count = async || COUNT.load(Ordering::Relaxed).to_string();
    let router = Router::new()
        .route("/v1/check", routing::post(admit))
        .route("/count", routing::get(count));
    let listener = TcpListener::bind(address).await?;
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, router).await?)
}
