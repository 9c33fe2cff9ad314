//! A slow link between nodes: a relay on loopback that carries only so many bytes a second.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

/// For each connection and direction.
const BYTES_PER_SECOND: f64 = 400_000.0;
const BUFFER_BYTES: usize = 16 << 10;

/// The relays have a thread of their own, so that a busy generator does not hold them up.
pub struct SlowLinks(Option<Runtime>);

impl SlowLinks {
    /// Also gives the address of a relay to each of the `targets`.
    pub fn to(targets: &[SocketAddr]) -> Result<(SlowLinks, Vec<SocketAddr>)> {
        let mut builder = Builder::new_multi_thread();
        let links = SlowLinks(Some(builder.worker_threads(1).enable_all().build()?));
        let mut addresses = Vec::new();
        for (runtime, &target) in links.0.iter().cycle().zip(targets) {
            let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
            listener.set_nonblocking(true)?;
            addresses.push(listener.local_addr()?);
            runtime.spawn(relay(listener, target));
        }
        Ok((links, addresses))
    }
}

impl Drop for SlowLinks {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

async fn relay(listener: std::net::TcpListener, target: SocketAddr) -> Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (caller, _) = listener.accept().await?;
        tokio::spawn(async move {
            let callee = TcpStream::connect(target).await?;
            caller.set_nodelay(true)?;
            callee.set_nodelay(true)?;
            let (caller, callee) = (caller.into_split(), callee.into_split());
            tokio::try_join!(carry(caller.0, callee.1), carry(callee.0, caller.1))
        });
    }
}

async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf) -> Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let length @ 1.. = from.read(&mut buffer).await? {
        sleep(Duration::from_secs_f64(length as f64 / BYTES_PER_SECOND)).await;
        to.write_all(&buffer[..length]).await?;
    }
    Ok(())
}
