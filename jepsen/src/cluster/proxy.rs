//! A TCP proxy for the connections that one node makes to another.
//!
//! A cut link holds bytes back instead of dropping them, as TCP does over a dead wire: if the
//! connection outlives the cut, old messages arrive late.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

#[derive(Debug, Clone, Copy, Default)]
pub struct Condition {
    pub holds_requests: bool,
    pub holds_replies: bool,
    pub delay: Duration,
    /// For each connection.
    pub bytes_per_s: Option<u64>,
}

#[derive(Default)]
pub struct Link {
    condition: watch::Sender<Condition>,
    resets: Notify,
    hits: AtomicU64,
}

impl Link {
    /// Listens on a free port, for as long as `tasks` lives.
    pub async fn open(
        target: SocketAddr,
        tasks: &mut JoinSet<()>,
    ) -> io::Result<(Arc<Link>, SocketAddr)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let link = Arc::new(Link::default());
        tasks.spawn(link.clone().accept(listener, target));
        Ok((link, address))
    }

    pub fn set(&self, condition: Condition) {
        self.condition.send_replace(condition);
    }

    /// Breaks every open connection, and loses what it held.
    pub fn reset(&self) {
        self.resets.notify_waiters();
    }

    /// How often bytes were held or delayed.
    pub fn hits(&self) -> u64 {
        self.hits.load(Relaxed)
    }

    async fn accept(self: Arc<Link>, listener: TcpListener, target: SocketAddr) {
        let mut connections = JoinSet::new();
        loop {
            if let Ok((caller, _)) = listener.accept().await {
                connections.spawn(self.clone().carry(caller, target));
            }
            while connections.try_join_next().is_some() {}
        }
    }

    async fn carry(self: Arc<Link>, mut caller: TcpStream, target: SocketAddr) -> io::Result<()> {
        let mut callee = TcpStream::connect(target).await?;
        caller.set_nodelay(true)?;
        callee.set_nodelay(true)?;
        let (requests, to_caller) = caller.split();
        let (replies, to_callee) = callee.split();
        let both = async {
            tokio::try_join!(
                self.pump(requests, to_callee, |it| it.holds_requests),
                self.pump(replies, to_caller, |it| it.holds_replies),
            )
        };
        tokio::select! {
            biased;
            () = self.resets.notified() => Ok(()),
            ended = both => ended.map(drop),
        }
    }

    async fn pump(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        holds: fn(&Condition) -> bool,
    ) -> io::Result<()> {
        let mut changes = self.condition.subscribe();
        let mut buffer = vec![0; 64 << 10];
        loop {
            let count = from.read(&mut buffer).await?;
            let condition = *changes.borrow();
            let sending = |rate| Duration::from_secs_f64(count as f64 / rate as f64);
            let delay = condition.delay + condition.bytes_per_s.map_or(Duration::ZERO, sending);
            if holds(&condition) || !delay.is_zero() {
                self.hits.fetch_add(1, Relaxed);
                sleep(delay).await;
                changes.wait_for(|condition| !holds(condition)).await.ok();
            }
            if count == 0 {
                return to.shutdown().await;
            }
            to.write_all(&buffer[..count]).await?;
        }
    }
}
