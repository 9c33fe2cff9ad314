//! TCP between simulated machines.
//!
//! A connection delivers its bytes in order, each write after a delay of its own, so messages on two
//! connections overtake each other. A cut link holds packets back as a dead wire does: if the
//! connection outlives the cut, they arrive late.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use anyhow::Result;
use bytes::{Buf, Bytes};
use fastrand::Rng;
use parking_lot::Mutex;
use quorate::internals::world::{self, Accepted};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;

use super::disk::Gate;
use super::trace::Trace;
use crate::cluster::proxy::Condition;
use crate::testbed::Links;

const CALLER: usize = 0;
const CALLEE: usize = 1;

pub fn address(node: usize) -> SocketAddr {
    (Ipv4Addr::new(10, 0, 0, node as u8 + 1), 7500).into()
}

#[derive(Hash)]
enum Packet {
    Open,
    Accept,
    Data(Bytes),
    Close,
    Reset,
}

/// One side of a connection.
#[derive(Default)]
struct End {
    node: usize,
    /// Packets on their way here, each with when it arrives.
    incoming: VecDeque<(u64, Packet)>,
    received: VecDeque<Bytes>,
    /// A stream for it exists.
    is_held: bool,
    is_established: bool,
    is_closed_by_peer: bool,
    is_reset: bool,
    reader: Option<Waker>,
}

impl End {
    fn wake(&mut self) {
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

#[derive(Default)]
struct Port {
    listener: Option<(mpsc::UnboundedSender<Accepted>, Gate)>,
    /// Its machine is off or asleep, so it neither takes packets nor says that it does not.
    is_dark: bool,
}

struct State {
    rng: Rng,
    ports: Vec<Port>,
    conditions: BTreeMap<(usize, usize), Condition>,
    connections: BTreeMap<u64, [End; 2]>,
    /// The connections that may have packets on their way.
    busy: BTreeSet<u64>,
    next_id: u64,
    hits: u64,
}

pub struct Network {
    trace: Arc<Trace>,
    /// The most that a healthy link takes, one way.
    latency_ms: u64,
    state: Mutex<State>,
}

impl Network {
    pub fn new(nodes: usize, latency_ms: u64, rng: Rng, trace: Arc<Trace>) -> Network {
        let state = State {
            rng,
            ports: (0..nodes).map(|_| Port::default()).collect(),
            conditions: BTreeMap::new(),
            connections: BTreeMap::new(),
            busy: BTreeSet::new(),
            next_id: 0,
            hits: 0,
        };
        Network {
            trace,
            latency_ms,
            state: Mutex::new(state),
        }
    }

    /// `gate` is asked before each write to a connection that arrives.
    pub fn listen(&self, node: usize, gate: Gate) -> mpsc::UnboundedReceiver<Accepted> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.state.lock().ports[node].listener = Some((sender, gate));
        receiver
    }

    pub fn set_dark(&self, node: usize, is_dark: bool) {
        self.state.lock().ports[node].is_dark = is_dark;
    }

    pub async fn connect(
        self: Arc<Self>,
        from: usize,
        to: SocketAddr,
        gate: Gate,
    ) -> io::Result<Box<dyn world::Stream>> {
        gate("connect")?;
        let id = {
            let state = &mut *self.state.lock();
            let to = (0..state.ports.len()).find(|node| address(*node) == to);
            let mut ends = [from, to.ok_or(ErrorKind::HostUnreachable)?].map(|node| End {
                node,
                ..End::default()
            });
            ends[CALLER].is_held = true;
            state.next_id += 1;
            state.connections.insert(state.next_id, ends);
            self.send(state, state.next_id, CALLER, Packet::Open);
            state.next_id
        };
        let stream = Stream {
            network: self,
            id,
            side: CALLER,
            gate,
        };
        poll_fn(|context| {
            stream.with_end(|end| match (end.is_reset, end.is_established) {
                (true, _) => Poll::Ready(Err(ErrorKind::ConnectionRefused)),
                (_, true) => Poll::Ready(Ok(())),
                _ => {
                    end.reader = Some(context.waker().clone());
                    Poll::Pending
                }
            })
        })
        .await?;
        Ok(Box::new(stream))
    }

    fn send(&self, state: &mut State, id: u64, side: usize, packet: Packet) {
        let ends = state.connections.get_mut(&id).expect("it has a sender");
        let link = (ends[CALLER].node, ends[CALLEE].node);
        let delay_ms = state
            .conditions
            .get(&link)
            .map_or(0, |it| it.delay.as_millis() as u64);
        state.hits += u64::from(delay_ms > 0);
        if !state.ports[ends[side].node].is_dark {
            let due_ms = self.trace.now_ms() + state.rng.u64(1..=self.latency_ms) + delay_ms;
            self.trace.note((id, side, due_ms, &packet));
            ends[1 - side].incoming.push_back((due_ms, packet));
        }
        state.busy.insert(id);
    }

    /// Hands over every packet that is due.
    pub fn deliver(self: &Arc<Self>) {
        let mut arrivals = Vec::new();
        {
            let state = &mut *self.state.lock();
            for id in std::mem::take(&mut state.busy) {
                for side in [CALLEE, CALLER] {
                    while let Some(packet) = self.next_due(state, id, side) {
                        arrivals.extend(self.receive(state, id, side, packet));
                    }
                }
                let ends = &state.connections[&id];
                if ends.iter().any(|end| !end.incoming.is_empty()) {
                    state.busy.insert(id);
                } else if ends.iter().all(|end| !end.is_held) {
                    state.busy.remove(&id);
                    state.connections.remove(&id);
                }
            }
        }
        // Outside the lock, which a stream takes when it is dropped.
        for (listener, accepted) in arrivals {
            listener.send(accepted).ok();
        }
    }

    fn next_due(&self, state: &mut State, id: u64, side: usize) -> Option<Packet> {
        let ends = state.connections.get_mut(&id)?;
        (ends[side].incoming.front()?.0 <= self.trace.now_ms()).then_some(())?;
        let condition = state
            .conditions
            .get(&(ends[CALLER].node, ends[CALLEE].node));
        if condition.is_some_and(|it| [it.holds_replies, it.holds_requests][side]) {
            state.hits += 1;
            return None;
        }
        let is_dark = state.ports[ends[side].node].is_dark;
        Some(ends[side].incoming.pop_front_if(|_| !is_dark)?.1)
    }

    fn receive(
        self: &Arc<Self>,
        state: &mut State,
        id: u64,
        side: usize,
        packet: Packet,
    ) -> Option<(mpsc::UnboundedSender<Accepted>, Accepted)> {
        let ends = state.connections.get_mut(&id)?;
        let from = address(ends[CALLER].node);
        let end = &mut ends[side];
        end.wake();
        let listener = state.ports[end.node]
            .listener
            .as_ref()
            .filter(|it| !it.0.is_closed());
        match (packet, listener) {
            (Packet::Open, Some((listener, gate))) => {
                end.is_held = true;
                let (listener, network, gate) = (listener.clone(), self.clone(), gate.clone());
                self.send(state, id, side, Packet::Accept);
                return Some((
                    listener,
                    (
                        Box::new(Stream {
                            network,
                            id,
                            side,
                            gate,
                        }),
                        from,
                    ),
                ));
            }
            (Packet::Data(bytes), _) if end.is_held => end.received.push_back(bytes),
            (Packet::Open | Packet::Data(_), _) => self.send(state, id, side, Packet::Reset),
            (Packet::Accept, _) => end.is_established = true,
            (Packet::Close, _) => end.is_closed_by_peer = true,
            (Packet::Reset, _) => end.is_reset = true,
        }
        None
    }
}

impl Links for Network {
    fn nodes(&self) -> usize {
        self.state.lock().ports.len()
    }

    fn cut(&self, cut: &[(usize, usize)]) -> Result<()> {
        let held = Condition {
            holds_requests: true,
            holds_replies: true,
            ..Condition::default()
        };
        self.state.lock().conditions = cut.iter().map(|link| (*link, held)).collect();
        Ok(())
    }

    fn set(&self, link: (usize, usize), condition: Condition) {
        self.state.lock().conditions.insert(link, condition);
    }

    fn reset(&self, link: (usize, usize)) {
        let state = &mut *self.state.lock();
        let all = state.connections.values_mut();
        for end in all
            .filter(|ends| (ends[CALLER].node, ends[CALLEE].node) == link)
            .flatten()
        {
            end.incoming.clear();
            end.received.clear();
            end.is_reset = true;
            end.wake();
        }
    }

    fn hits(&self) -> Result<u64> {
        Ok(self.state.lock().hits)
    }
}

struct Stream {
    network: Arc<Network>,
    id: u64,
    side: usize,
    gate: Gate,
}

impl Stream {
    fn with_end<T>(&self, look: impl FnOnce(&mut End) -> T) -> T {
        let mut state = self.network.state.lock();
        let ends = state.connections.get_mut(&self.id).expect("it is held");
        look(&mut ends[self.side])
    }

    fn send(&self, packet: Packet) {
        let network = &self.network;
        network.send(&mut network.state.lock(), self.id, self.side, packet);
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.with_end(|end| {
            if let Some(bytes) = end.received.front_mut() {
                let length = bytes.len().min(buffer.remaining());
                buffer.put_slice(&bytes[..length]);
                bytes.advance(length);
                end.received.pop_front_if(|bytes| bytes.is_empty());
            } else if end.is_reset {
                return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
            } else if !end.is_closed_by_peer {
                end.reader = Some(context.waker().clone());
                return Poll::Pending;
            }
            Poll::Ready(Ok(()))
        })
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        (self.gate)("send")?;
        if self.with_end(|end| end.is_reset) {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        self.send(Packet::Data(Bytes::copy_from_slice(bytes)));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.send(Packet::Close);
        Poll::Ready(Ok(()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.with_end(|end| end.is_held = false);
        self.send(Packet::Close);
    }
}
