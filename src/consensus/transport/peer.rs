//! One peer: finding it, and a pool of kept-alive connections to it.
//!
//! A call has a connection to itself, so a heartbeat never waits behind entries or a snapshot, and
//! a reply cannot reach the wrong caller. A call that is given up takes its connection with it.
//!
//! Timeouts are chosen for nodes that are close together. Each call also gets the time that the
//! distance to its peer takes, as handshakes and probes have measured it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::connection::{Connection, Credentials, mismatch};
use super::message::{Build, Health, Hello, Reply, Rpc};
use crate::env::clock::{Instant, timeout};
use crate::env::net;
use crate::storage::NodeId;

const MAX_IDLE_CONNECTIONS: usize = 16;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// After a failure to connect, calls fail at once for this long.
const REDIAL_AFTER: Duration = Duration::from_millis(40);
/// Nodes that start together miss each other at first, which is not worth a warning.
const REPORT_AFTER: Duration = Duration::from_secs(2);
/// The slowest link that is still waited for.
const MIN_BYTES_PER_MS: u64 = 64;

/// The shortest of this many samples is the round trip, so that a pause is not taken for distance.
const ROUND_TRIP_SAMPLES: usize = 4;

/// A proof takes up to three round trips, and must be renewed within its second. And a leader
/// writes only while a majority has answered a heartbeat that it sent within the election timeout.
const MAX_ROUND_TRIP: Duration = Duration::from_millis(250);

/// The farther a peer is, the more calls to it overlap, and the longer a new connection takes.
const SPARE_CONNECTION_PER: Duration = Duration::from_millis(25);
const MAX_SPARE_CONNECTIONS: usize = 8;

/// The time that a call gets when it carries `bytes`.
pub fn allowance(base: Duration, bytes: usize) -> Duration {
    base + Duration::from_millis(bytes as u64 / MIN_BYTES_PER_MS)
}

/// This node's side of a handshake.
pub trait Local: Send + Sync {
    fn credentials(&self) -> &Credentials;

    /// Give `node` only for a member: a new node takes it for an invitation.
    fn hello(&self, recipient: &str, node: Option<NodeId>) -> Hello;

    /// Takes note of what a hello shows of this node's own directory.
    fn heed(self: Arc<Self>, hello: &Hello);

    /// Says why this node cannot work with the sender of `hello`. The sender need not be a member
    /// that this node knows: a node that was away must hear from a leader that joined meanwhile.
    fn admit(&self, hello: &Hello) -> Result<(), String>;
}

pub struct Peer {
    /// Empty if any name will do.
    pub name: String,
    /// `None` if any data directory will do.
    pub node: Option<NodeId>,
    /// What it last said that it runs.
    pub build: Mutex<Option<Build>>,
    /// As its last hello had it.
    incarnation: watch::Sender<Option<Bytes>>,
    addresses: Mutex<Vec<String>>,
    /// A paused peer keeps its connections, so only an unanswered call shows it.
    missed_probe: AtomicBool,
    /// The log has said that it is too far away.
    is_too_far: AtomicBool,
    local: Arc<dyn Local>,
    idle: Mutex<Vec<Connection>>,
    /// A connection has joined `idle`.
    freed: Notify,
    /// How long the last probes and handshakes took, newest first.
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
        local: Arc<dyn Local>,
        name: &str,
        node: Option<NodeId>,
        addresses: Vec<String>,
    ) -> Arc<Peer> {
        Arc::new(Peer {
            name: name.to_owned(),
            node,
            build: Mutex::default(),
            incarnation: watch::Sender::default(),
            addresses: Mutex::new(addresses),
            local,
            idle: Mutex::default(),
            freed: Notify::new(),
            round_trips: Mutex::default(),
            dialing: Arc::default(),
            outage: Mutex::default(),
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
        match self.call(&Rpc::Probe, limit).await.ok()? {
            Reply::Probe(health) => Some(health),
            _ => None,
        }
    }

    pub async fn call(self: &Arc<Self>, rpc: &Rpc, limit: Duration) -> io::Result<Reply> {
        let call = async {
            // An idle connection may have died unnoticed, which says nothing of the peer.
            let idle = self.idle.lock().pop();
            if let Some(connection) = idle
                && let Ok(reply) = self.call_on(connection, rpc).await
            {
                return Ok(reply);
            }
            // A handshake takes several round trips, and another call may be done after one.
            let connection = tokio::select! {
                biased;
                connection = self.next_freed() => connection,
                error = self.keep_dialing() => return Err(error),
            };
            self.call_on(connection, rpc).await
        };
        // One round trip to get a connection, and one for the call.
        timeout(limit + 2 * self.round_trip(), call).await?
    }

    /// Probes it on as many connections as calls to it may need at once. Also says whether it has
    /// only now fallen silent.
    pub async fn keep_warm(self: &Arc<Self>, limit: Duration) -> (Option<Health>, bool) {
        let spares = self.round_trip().div_duration_f32(SPARE_CONNECTION_PER) as usize;
        let probes = (0..=spares.min(MAX_SPARE_CONNECTIONS)).map(|_| self.probe(limit));
        let health = join_all(probes).await.into_iter().flatten().next();
        let is_silent = health.is_none();
        let was_silent = self.missed_probe.swap(is_silent, Ordering::Relaxed);
        self.report_distance();
        (health, is_silent && !was_silent)
    }

    fn report_distance(&self) {
        let (name, round_trip) = (&self.name, self.round_trip());
        let was_too_far = self.is_too_far.load(Ordering::Relaxed);
        // Two lines, so that a link that stays near one is reported once.
        if round_trip > MAX_ROUND_TRIP && !was_too_far {
            self.is_too_far.store(true, Ordering::Relaxed);
            tracing::warn!(
                "the link to {name} is too slow: a round trip takes {} ms. Over {MAX_ROUND_TRIP:?} from \
             the leader or from a majority, a node may not prove a quorum in time, and then answers \
             503. Place the nodes closer together",
                round_trip.as_millis()
            );
        } else if round_trip < MAX_ROUND_TRIP * 4 / 5 && was_too_far {
            self.is_too_far.store(false, Ordering::Relaxed);
            tracing::info!("the link to {name} is quick enough again");
        }
    }

    /// Zero until it has been measured.
    pub fn round_trip(&self) -> Duration {
        let samples = *self.round_trips.lock();
        samples.into_iter().min().unwrap_or_default()
    }

    fn note_round_trip(&self, sample: Duration) {
        let mut samples = self.round_trips.lock();
        samples.rotate_right(1);
        samples[0] = sample;
    }

    async fn next_freed(&self) -> Connection {
        loop {
            self.freed.notified().await;
            if let Some(connection) = self.idle.lock().pop() {
                return connection;
            }
        }
    }

    async fn call_on(&self, mut connection: Connection, rpc: &Rpc) -> io::Result<Reply> {
        let (sent, mut incarnation) = (Instant::now(), self.incarnation.subscribe());
        let reply = tokio::select! {
            biased;
            reply = connection.call(rpc) => reply,
            _ = incarnation.changed() => Err(io::ErrorKind::ConnectionReset.into()),
        };
        // Only a probe's answer waits for nothing.
        if let Ok(Reply::Probe(_)) = reply {
            self.note_round_trip(sent.elapsed());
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
        if let Err(cause) = self.local.admit(&hello) {
            // A namesake from another cluster may have taken the address.
            self.last_found.lock().take();
            return Err(mismatch(cause));
        }
        connection.trust();
        // Until the distance is known, short calls run out of time and take every new connection along,
        // so a probe may never get one.
        self.note_round_trip(connection.round_trip);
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
            let found = timeout(LOOKUP_TIMEOUT, net::resolve(&address)).await;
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
            self.local.credentials(),
            self.local.hello(&self.name, self.node),
        );
        let (connection, hello) = Connection::open(credentials, socket, host, &ours).await?;
        self.local.clone().heed(&hello);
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
        self.note_hello(&hello);
        Ok((connection, hello))
    }

    /// A machine that loses its power closes no connection. So once the peer has started again, calls
    /// on its earlier ones are ended here: a snapshot's would otherwise wait for up to minutes.
    fn note_hello(&self, hello: &Hello) {
        *self.build.lock() = Some(Build::of(hello));
        let incarnation = hello.extensions.get(Hello::INCARNATION).cloned();
        if *self.incarnation.borrow() != incarnation {
            self.idle.lock().clear();
            self.incarnation.send_replace(incarnation);
        }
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
        self.note_hello(hello);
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
