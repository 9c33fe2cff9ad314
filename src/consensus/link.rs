//! Connections to peers: sealed frames over TCP, kept alive in a pool.
//!
//! A call has a connection to itself, so a heartbeat never waits behind entries or a snapshot, and
//! a reply cannot reach the wrong caller. A call that is given up takes its connection with it.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::identity::Me;
use super::message::{Hello, Reply, Request};
use super::retention::Retention;
use crate::ledger::codec::{FORMAT, MAX_BYTES};
use crate::storage::{Ballot, Fault, NodeId, seal};

/// Until a peer has said who it is, it gets no more memory than this.
const MAX_HELLO_BYTES: usize = 16 << 10;
const MAX_IDLE_CONNECTIONS: usize = 8;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
pub const HELLO_TIMEOUT: Duration = Duration::from_secs(1);
/// After a failure to connect, calls fail at once for this long.
const REDIAL_AFTER: Duration = Duration::from_millis(40);
/// Nodes that start together miss each other at first, which is not worth a warning.
const REPORT_AFTER: Duration = Duration::from_secs(2);
/// The slowest link that is still waited for.
const MIN_BYTES_PER_MS: u64 = 64;

/// The time that a call gets when it carries `bytes`.
pub fn allowance(base: Duration, bytes: usize) -> Duration {
    base + Duration::from_millis(bytes as u64 / MIN_BYTES_PER_MS)
}

/// Marks a failure that waiting will not cure.
pub fn mismatch(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

pub struct Connection(Framed<TcpStream, LengthDelimitedCodec>);

impl Connection {
    pub fn new(stream: TcpStream) -> io::Result<Connection> {
        stream.set_nodelay(true)?;
        let mut codec = LengthDelimitedCodec::new();
        codec.set_max_frame_length(MAX_HELLO_BYTES);
        Ok(Connection(Framed::new(stream, codec)))
    }

    /// Allows frames of full size, once the other side is known to be a member.
    pub fn trust(&mut self) {
        self.0.codec_mut().set_max_frame_length(MAX_BYTES);
    }

    pub async fn send(&mut self, message: &(impl Serialize + Sync)) -> io::Result<()> {
        self.0.send(Bytes::from(seal::encode(message))).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let closed = || io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection");
        let garbled = || {
            mismatch(
                "it does not speak Quorate's peer protocol; is that its --peer-listen port?".into(),
            )
        };
        let frame = match self.0.next().await.ok_or_else(closed)? {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => return Err(garbled()),
            frame => frame?,
        };
        seal::decode(&frame, &"a frame").map_err(|fault| match fault {
            Fault::Format(format) => mismatch(format!(
                "it uses format {format}, and this build format {FORMAT}"
            )),
            _ => garbled(),
        })
    }

    async fn call(&mut self, request: &Request) -> io::Result<Reply> {
        self.send(request).await?;
        self.receive().await
    }
}

/// Every member but this node.
pub struct Peers {
    me: Arc<Me>,
    by_name: BTreeMap<String, Arc<Peer>>,
    /// While set, no heartbeat is sent.
    pub hushed: AtomicBool,
    /// Raft has been asked to purge the log up to this index.
    pub purge_asked: AtomicU64,
}

impl Peers {
    pub fn new(me: Arc<Me>, addresses: &[(String, String)]) -> Peers {
        let peer = |(name, address): &(String, String)| Peer {
            name: name.clone(),
            address: address.clone(),
            acknowledged: Mutex::default(),
            me: me.clone(),
            idle: Mutex::default(),
            dialing: Arc::default(),
            outage: Mutex::default(),
            retention: Mutex::default(),
            last_found: Mutex::default(),
            missed_probe: AtomicBool::default(),
        };
        let others = addresses.iter().filter(|(name, _)| *name != me.name);
        Peers {
            by_name: others
                .map(|entry| (entry.0.clone(), Arc::new(peer(entry))))
                .collect(),
            me,
            hushed: AtomicBool::new(false),
            purge_asked: AtomicU64::new(0),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Peer>> {
        self.by_name.values()
    }

    pub fn by_name(&self, name: &str) -> Option<&Arc<Peer>> {
        self.by_name.get(name)
    }

    /// `None` for this node itself.
    pub fn by_node(&self, node: NodeId) -> Option<&Arc<Peer>> {
        self.by_name(self.me.name_of(node)?)
    }
}

pub struct Peer {
    pub name: String,
    pub address: String,
    /// The last index that the peer has said it stores, and to which leader.
    pub acknowledged: Mutex<Option<(Ballot, u64)>>,
    /// A paused peer keeps its connections, so only an unanswered call shows it.
    pub missed_probe: AtomicBool,
    pub retention: Mutex<Retention>,
    me: Arc<Me>,
    idle: Mutex<Vec<Connection>>,
    /// Held while connecting, so that a silent peer gets one attempt at a time.
    dialing: Arc<tokio::sync::Mutex<()>>,
    outage: Mutex<Option<Outage>>,
    /// Where the peer last answered, so that a resolver that is down costs no connection.
    last_found: Mutex<Option<SocketAddr>>,
}

struct Outage {
    began: Instant,
    /// When the last attempt failed, unless the peer has called since.
    failed: Option<Instant>,
    cause: io::ErrorKind,
    /// Whether it was a mismatch that the log last told of.
    reported: Option<bool>,
}

impl Peer {
    pub async fn call(self: &Arc<Self>, request: &Request, limit: Duration) -> io::Result<Reply> {
        let call = async {
            // An idle connection may have died unnoticed, which says nothing of the peer.
            let idle = self.idle.lock().pop();
            if let Some(connection) = idle
                && let Ok(reply) = self.call_on(connection, request).await
            {
                return Ok(reply);
            }
            self.call_on(self.connect().await?, request).await
        };
        timeout(limit, call).await?
    }

    async fn call_on(&self, mut connection: Connection, request: &Request) -> io::Result<Reply> {
        let reply = connection.call(request).await;
        let mut idle = self.idle.lock();
        match reply {
            Ok(_) if idle.len() < MAX_IDLE_CONNECTIONS => idle.push(connection),
            Ok(_) => {}
            Err(_) => idle.clear(),
        }
        reply
    }

    async fn connect(self: &Arc<Self>) -> io::Result<Connection> {
        loop {
            let turn = self.dialing.clone().lock_owned().await;
            if let Some(connection) = self.idle.lock().pop() {
                return Ok(connection);
            }
            if let Some(outage) = &*self.outage.lock()
                && outage
                    .failed
                    .is_some_and(|failed| failed.elapsed() < REDIAL_AFTER)
            {
                return Err(outage.cause.into());
            }
            // In a task of its own: over a slow link it outlasts a heartbeat, and serves the next.
            let peer = self.clone();
            let dial = async move {
                let _turn = turn;
                let connection = peer.dial().await;
                peer.note(connection.as_ref().err());
                connection.map(|connection| peer.idle.lock().push(connection))
            };
            tokio::spawn(dial).await??;
            if let Some(connection) = self.idle.lock().pop() {
                return Ok(connection);
            }
        }
    }

    async fn dial(&self) -> io::Result<Connection> {
        let (mut connection, hello) = self.greet().await?;
        if let Err(cause) = self.me.admit(&hello) {
            // A namesake from another cluster may have taken the address.
            self.last_found.lock().take();
            return Err(mismatch(cause));
        }
        connection.trust();
        Ok(connection)
    }

    /// Exchanges hellos with whoever has the peer's name at the peer's address.
    pub async fn greet(&self) -> io::Result<(Connection, Hello)> {
        let known = *self.last_found.lock();
        let mut greeted = Err(io::Error::other("its name has no address"));
        if let Some(address) = known {
            greeted = self.greet_at(address).await;
            if greeted.is_ok() {
                return greeted;
            }
        }
        let found = match timeout(LOOKUP_TIMEOUT, lookup_host(&self.address)).await {
            Err(_) | Ok(Err(_)) if known.is_some() => return greeted,
            found => found??,
        };
        for address in found.filter(|address| Some(*address) != known) {
            greeted = self.greet_at(address).await;
            if greeted.is_ok() {
                *self.last_found.lock() = Some(address);
                break;
            }
        }
        greeted
    }

    async fn greet_at(&self, address: SocketAddr) -> io::Result<(Connection, Hello)> {
        let greet = async {
            let mut connection = Connection::new(TcpStream::connect(address).await?)?;
            connection.send(&self.me.hello(&self.name)).await?;
            let hello: Hello = connection.receive().await?;
            match hello.name == self.name {
                true => Ok((connection, hello)),
                false => Err(mismatch(format!("the node there is {:?}", hello.name))),
            }
        };
        let silent = |_| io::Error::new(io::ErrorKind::TimedOut, "it does not answer");
        timeout(HELLO_TIMEOUT, greet).await.map_err(silent)?
    }

    /// Records how an attempt to connect went, and logs an outage once.
    pub fn note(&self, failure: Option<&io::Error>) {
        let (name, address, now) = (&self.name, &self.address, Instant::now());
        let mut outage = self.outage.lock();
        let Some(error) = failure else {
            if outage
                .take()
                .is_some_and(|outage| outage.reported.is_some())
            {
                tracing::info!("{name} at {address} answers again");
            }
            return;
        };
        let outage = outage.get_or_insert(Outage {
            began: now,
            failed: None,
            cause: error.kind(),
            reported: None,
        });
        (outage.failed, outage.cause) = (Some(now), error.kind());
        let is_mismatch = error.kind() == io::ErrorKind::InvalidData;
        if now - outage.began >= REPORT_AFTER && outage.reported < Some(is_mismatch) {
            outage.reported = Some(is_mismatch);
            tracing::warn!("cannot work with {name} at {address}: {error}");
        }
    }

    /// The peer has called, so it is worth calling at once.
    pub fn has_called(&self) {
        if let Some(outage) = &mut *self.outage.lock() {
            outage.failed = None;
        }
    }

    pub fn is_reachable(&self) -> bool {
        self.outage.lock().is_none() && !self.missed_probe.load(Ordering::Relaxed)
    }

    /// Whether the last attempt to connect was turned away, rather than left unanswered.
    pub fn is_gone(&self) -> bool {
        let outage = self.outage.lock();
        outage
            .as_ref()
            .is_some_and(|outage| outage.cause != io::ErrorKind::TimedOut)
    }
}
