//! One peer: finding it, and a pool of kept-alive connections to it.
//!
//! A call has a connection to itself, so a heartbeat never waits behind entries or a snapshot, and
//! a reply cannot reach the wrong caller. A call that is given up takes its connection with it.
//!
//! Timeouts are chosen for nodes that are close together. Each call also gets the time that the
//! distance to its peer takes, as probes have measured it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::net::lookup_host;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::connection::{Connection, mismatch};
use super::identity::Me;
use super::message::{Health, Hello, Reply, Request};
use super::retention::Retention;
use super::upgrade::Build;
use crate::storage::{Ballot, NodeId};

const MAX_IDLE_CONNECTIONS: usize = 16;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// After a failure to connect, calls fail at once for this long.
const REDIAL_AFTER: Duration = Duration::from_millis(40);
/// Nodes that start together miss each other at first, which is not worth a warning.
const REPORT_AFTER: Duration = Duration::from_secs(2);
/// The slowest link that is still waited for.
const MIN_BYTES_PER_MS: u64 = 64;

/// The shortest of this many probes is the round trip, so that a pause is not taken for distance.
const ROUND_TRIP_SAMPLES: usize = 4;

/// The time that a call gets when it carries `bytes`.
pub fn allowance(base: Duration, bytes: usize) -> Duration {
    base + Duration::from_millis(bytes as u64 / MIN_BYTES_PER_MS)
}

pub struct Peer {
    /// Empty if any name will do.
    pub name: String,
    /// `None` if any data directory will do.
    pub node: Option<NodeId>,
    /// What it last said that it runs.
    pub build: Mutex<Option<Build>>,
    addresses: Mutex<Vec<String>>,
    /// The last index that the peer has said it stores, and to which leader.
    pub acknowledged: Mutex<Option<(Ballot, u64)>>,
    /// A paused peer keeps its connections, so only an unanswered call shows it.
    pub missed_probe: AtomicBool,
    /// The log has said that it is too far away.
    pub is_too_far: AtomicBool,
    pub retention: Mutex<Retention>,
    me: Arc<Me>,
    idle: Mutex<Vec<Connection>>,
    /// A connection has joined `idle`.
    freed: Notify,
    /// How long the last probes took, newest first.
    round_trips: Mutex<[Duration; ROUND_TRIP_SAMPLES]>,
    /// Held while connecting to a silent peer, so that it gets one attempt at a time.
    dialing: Arc<tokio::sync::Mutex<()>>,
    outage: Mutex<Option<Outage>>,
    /// Where the peer last answered, so that a resolver that is down costs no connection.
    last_found: Mutex<Option<(String, SocketAddr)>>,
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
    pub fn new(
        me: &Arc<Me>,
        name: &str,
        node: Option<NodeId>,
        addresses: Vec<String>,
    ) -> Arc<Peer> {
        Arc::new(Peer {
            name: name.to_owned(),
            node,
            build: Mutex::default(),
            addresses: Mutex::new(addresses),
            acknowledged: Mutex::default(),
            me: me.clone(),
            idle: Mutex::default(),
            freed: Notify::new(),
            round_trips: Mutex::default(),
            dialing: Arc::default(),
            outage: Mutex::default(),
            retention: Mutex::default(),
            last_found: Mutex::default(),
            missed_probe: AtomicBool::default(),
            is_too_far: AtomicBool::default(),
        })
    }

    pub fn address(&self) -> String {
        self.addresses.lock().first().cloned().unwrap_or_default()
    }

    pub fn move_to(&self, addresses: Vec<String>) {
        (self.last_found.lock()).take_if(|(address, _)| !addresses.contains(address));
        *self.addresses.lock() = addresses;
    }

    pub async fn probe(self: &Arc<Self>, limit: Duration) -> Option<Health> {
        match self.call(&Request::Probe, limit).await.ok()? {
            Reply::Probe(health) => Some(health),
            _ => None,
        }
    }

    pub async fn call(self: &Arc<Self>, request: &Request, limit: Duration) -> io::Result<Reply> {
        let call = async {
            // An idle connection may have died unnoticed, which says nothing of the peer.
            let idle = self.idle.lock().pop();
            if let Some(connection) = idle
                && let Ok(reply) = self.call_on(connection, request).await
            {
                return Ok(reply);
            }
            // A handshake takes several round trips, and another call may be done after one.
            let connection = tokio::select! {
                biased;
                connection = self.next_freed() => connection,
                error = self.keep_dialing() => return Err(error),
            };
            self.call_on(connection, request).await
        };
        // One round trip to get a connection, and one for the call.
        timeout(limit + 2 * self.round_trip(), call).await?
    }

    /// Zero until it has been measured.
    pub fn round_trip(&self) -> Duration {
        let samples = *self.round_trips.lock();
        samples.into_iter().min().unwrap_or_default()
    }

    async fn next_freed(&self) -> Connection {
        loop {
            self.freed.notified().await;
            if let Some(connection) = self.idle.lock().pop() {
                return connection;
            }
        }
    }

    async fn call_on(&self, mut connection: Connection, request: &Request) -> io::Result<Reply> {
        let sent = Instant::now();
        let reply = connection.call(request).await;
        // Only a probe's answer waits for nothing.
        if let Ok(Reply::Probe(_)) = reply {
            let mut samples = self.round_trips.lock();
            samples.rotate_right(1);
            samples[0] = sent.elapsed();
        }
        match reply {
            Ok(_) => self.free(connection),
            Err(_) => self.idle.lock().clear(),
        }
        reply
    }

    fn free(&self, connection: Connection) {
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(connection);
            // The call that has waited longest may run out of time on it, and take it along.
            self.freed.notify_last();
        }
    }

    /// Adds connections to the pool, until that fails.
    async fn keep_dialing(self: &Arc<Self>) -> io::Error {
        loop {
            let turn = match self.is_reachable() {
                true => None,
                false => Some(self.dialing.clone().lock_owned().await),
            };
            if let Some(outage) = &*self.outage.lock()
                && outage
                    .failed
                    .is_some_and(|failed| failed.elapsed() < REDIAL_AFTER)
            {
                return outage.cause.into();
            }
            // In a task of its own: over a slow link it outlasts a heartbeat, and serves the next.
            let peer = self.clone();
            let dial = async move {
                let _turn = turn;
                let connection = peer.dial().await;
                peer.note(connection.as_ref().err());
                connection.map(|connection| peer.free(connection))
            };
            match tokio::spawn(dial).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => return error,
                Err(stopped) => return stopped.into(),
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

    /// Exchanges hellos with the peer, at the first of its addresses where it answers.
    pub async fn greet(&self) -> io::Result<(Connection, Hello)> {
        let known = self.last_found.lock().clone();
        let mut failure = None;
        if let Some((address, socket)) = &known {
            match self.greet_at(address, *socket).await {
                Err(error) => failure = Some(error),
                greeted => return greeted,
            }
        }
        let addresses = self.addresses.lock().clone();
        for address in addresses {
            let found = timeout(LOOKUP_TIMEOUT, lookup_host(&address)).await;
            let found = found.unwrap_or_else(|late| Err(late.into()));
            let found = found.map_err(|error| failure = failure.take().or(Some(error)));
            for socket in found.into_iter().flatten() {
                if known.as_ref().is_some_and(|known| known.1 == socket) {
                    continue;
                }
                match self.greet_at(&address, socket).await {
                    Err(error) => failure = Some(error),
                    greeted => {
                        *self.last_found.lock() = Some((address.clone(), socket));
                        return greeted;
                    }
                }
            }
        }
        Err(failure.unwrap_or_else(|| io::Error::other("its name has no address")))
    }

    async fn greet_at(&self, address: &str, socket: SocketAddr) -> io::Result<(Connection, Hello)> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let (credentials, ours) = (
            &self.me.settings.credentials,
            self.me.hello(&self.name, self.node),
        );
        let (connection, hello) = Connection::open(credentials, socket, host, &ours).await?;
        self.me.heed(&hello);
        if !self.name.is_empty() && hello.name != self.name {
            return Err(mismatch(format!("the node there is {:?}", hello.name)));
        }
        if self.node.is_some_and(|node| node != hello.node) {
            return Err(mismatch(format!(
                "the node there has another data directory. If the member's own is lost, run \
                 `quorate member replace {}`",
                self.name
            )));
        }
        *self.build.lock() = Some(Build::of(&hello));
        Ok((connection, hello))
    }

    /// Records how an attempt to connect went, and logs an outage once.
    pub fn note(&self, failure: Option<&io::Error>) {
        let name = if self.name.is_empty() {
            "the node"
        } else {
            &self.name
        };
        let (address, now) = (self.address(), Instant::now());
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
    pub fn has_called(&self, hello: &Hello) {
        *self.build.lock() = Some(Build::of(hello));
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
