//! One connection between two nodes: sealed frames, and the handshake that opens it.
//!
//! Each side sends a random challenge, and then its hello with a keyed hash over both challenges,
//! so the cluster's secret is never sent and no recording can be replayed. The caller goes first:
//! a stranger learns nothing, not even a hash to guess against.
//!
//! Secrets and certificates may change meanwhile. A connection outlives that for as long as what the
//! other side showed would still be taken.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use rustls::pki_types::ServerName;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::message::{Challenge, Greeting, Hello, Reply, Rpc};
use crate::env::clock::{Instant, timeout};
use crate::env::net::{self, Stream};
use crate::env::random;
use crate::ledger::Format;
use crate::ledger::codec::{self, MAX_BYTES};
use crate::storage::{Fault, envelope};
use crate::tls::{self, Certs, Chain};

/// Until a peer has said who it is, it gets no more memory than this.
const MAX_HELLO_BYTES: usize = 16 << 10;
/// For each round trip of a handshake.
const STEP_TIMEOUT: Duration = Duration::from_secs(1);
/// Nodes do not read their files at the same instant, so trust that has ended lasts this much longer.
const GRACE: Duration = Duration::from_secs(5);

/// Marks a failure that waiting will not cure.
pub fn mismatch(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

async fn step<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let silent = |_| {
        io::Error::new(
            io::ErrorKind::TimedOut,
            "it does not answer within 1 s: it is down, cut off, or the link is too slow",
        )
    };
    timeout(STEP_TIMEOUT, step).await.map_err(silent)?
}

/// What a node shows to its peers, and demands of them. Clones change together.
#[derive(Clone)]
pub struct Credentials(watch::Sender<Arc<Held>>);

#[derive(Clone)]
struct Held {
    keys: Vec<Key>,
    certs: Option<Certs>,
}

type Key = [u8; 32];

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Caller,
    Callee,
}

impl Credentials {
    /// Two nodes work together if they share any secret, or if neither has one.
    pub fn new(secrets: &[String]) -> Credentials {
        let (keys, certs) = (keys(secrets), None);
        Credentials(watch::Sender::new(Arc::new(Held { keys, certs })))
    }

    pub fn set_secrets(&self, secrets: &[String]) {
        (self.0).send_modify(|held| Arc::make_mut(held).keys = keys(secrets));
    }

    pub fn set_certs(&self, certs: Certs) {
        (self.0).send_modify(|held| Arc::make_mut(held).certs = Some(certs));
    }
}

fn keys(secrets: &[String]) -> Vec<Key> {
    let derive = |secret: &str| blake3::derive_key("quorate peers 1", secret.as_bytes());
    match secrets {
        [] => vec![derive("")],
        _ => secrets.iter().map(|secret| derive(secret)).collect(),
    }
}

impl Held {
    fn hashes(&self, side: Side, challenges: &[Challenge; 2], hello: &[u8]) -> Vec<blake3::Hash> {
        let text = [&[side as u8][..], &challenges[0].0, &challenges[1].0, hello].concat();
        let keys = self.keys.iter();
        keys.map(|key| blake3::keyed_hash(key, &text)).collect()
    }

    fn sign(&self, side: Side, challenges: &[Challenge; 2], hello: &Hello) -> Greeting {
        let hello = Bytes::from(codec::encode(hello));
        let hashes = self.hashes(side, challenges, &hello);
        Greeting {
            proofs: hashes.into_iter().map(Into::into).collect(),
            hello,
        }
    }

    /// Also gives the keys that the greeting proves.
    fn verify(
        &self,
        side: Side,
        challenges: &[Challenge; 2],
        from: &Greeting,
    ) -> Option<(Hello, Vec<Key>)> {
        let hashes = self.hashes(side, challenges, &from.hello).into_iter();
        // A `Hash` compares in constant time.
        let proven = hashes
            .zip(&self.keys)
            .filter(|(hash, _)| from.proofs.iter().any(|proof| hash == proof));
        let keys = Vec::from_iter(proven.map(|(_, key)| *key));
        (!keys.is_empty()).then_some(())?;
        Some((codec::decode(&from.hello).ok()?, keys))
    }
}

/// What the other side showed in the handshake, and whether that still holds.
struct Trust {
    held: watch::Receiver<Arc<Held>>,
    keys: Vec<Key>,
    chain: Chain,
    lost_at: Option<Instant>,
}

impl Trust {
    /// Also gives the credentials for the handshake.
    fn begin(credentials: &Credentials) -> (Trust, Arc<Held>) {
        let mut held = credentials.0.subscribe();
        let current = held.borrow_and_update().clone();
        let (keys, chain, lost_at) = (Vec::new(), Chain::new(), None);
        (
            Trust {
                held,
                keys,
                chain,
                lost_at,
            },
            current,
        )
    }

    fn check(&mut self) -> io::Result<()> {
        // Until the handshake is over, there is nothing to judge.
        if !self.keys.is_empty() && self.held.has_changed().is_ok_and(|it| it) {
            let held = self.held.borrow_and_update().clone();
            let holds = self.keys.iter().any(|key| held.keys.contains(key))
                && held.certs.iter().all(|it| it.trusts_peer(&self.chain));
            self.lost_at = (!holds).then(|| self.lost_at.unwrap_or_else(Instant::now));
        }
        match self.lost_at.is_some_and(|at| at.elapsed() >= GRACE) {
            true => Err(io::Error::other(
                "the secret or the authority that it was made with is gone",
            )),
            false => Ok(()),
        }
    }
}

fn wrong_secret() -> io::Error {
    mismatch("it has another --cluster-secret, or only one of the two has one".into())
}

pub struct Connection {
    frames: Framed<Box<dyn Stream>, LengthDelimitedCodec>,
    side: Side,
    trust: Trust,
    /// The quicker of the handshake's two exchanges, at the caller.
    pub round_trip: Duration,
}

impl Connection {
    fn new(stream: Box<dyn Stream>, side: Side, trust: Trust) -> Connection {
        let mut codec = LengthDelimitedCodec::new();
        codec.set_max_frame_length(MAX_HELLO_BYTES);
        Connection {
            frames: Framed::new(stream, codec),
            side,
            trust,
            round_trip: Duration::ZERO,
        }
    }

    /// Calls `socket`, which was found under the name `host`, and exchanges hellos.
    pub async fn open(
        credentials: &Credentials,
        socket: SocketAddr,
        host: &str,
        hello: &Hello,
    ) -> io::Result<(Connection, Hello)> {
        let stream = step(net::connect(socket)).await?;
        let (mut trust, held) = Trust::begin(credentials);
        let stream: Box<dyn Stream> = match &held.certs {
            None => stream,
            Some(certs) => {
                let host = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
                let secured = certs
                    .to_peer
                    .connect(host.map_err(io::Error::other)?, stream);
                let secured = step(secured).await.map_err(|error| {
                    let cause = format!("TLS failed ({error}); check --certs on both nodes");
                    io::Error::new(error.kind(), cause)
                })?;
                trust.chain = tls::shown(secured.get_ref().1);
                Box::new(secured)
            }
        };
        let mut connection = Connection::new(stream, Side::Caller, trust);
        let (ours, began) = (Challenge(random::draw()), Instant::now());
        let challenges = [ours, step(connection.exchange(&ours)).await?];
        let (first, greeted) = (began.elapsed(), Instant::now());
        let greeting = held.sign(Side::Caller, &challenges, hello);
        let answer: Option<Greeting> = step(connection.exchange(&greeting)).await?;
        connection.round_trip = first.min(greeted.elapsed());
        let verified = answer.and_then(|it| held.verify(Side::Callee, &challenges, &it));
        let (hello, keys) = verified.ok_or_else(wrong_secret)?;
        connection.trust.keys = keys;
        Ok((connection, hello))
    }

    /// Hears a caller's hello, and sends back what `answer` makes of it, sealed in the format that it
    /// gives. A caller that does not know that format tells its operator so.
    pub async fn accept<F: Future<Output = Option<(Hello, Format)>>>(
        credentials: &Credentials,
        stream: Box<dyn Stream>,
        answer: impl FnOnce(Hello) -> F,
    ) -> io::Result<(Connection, Hello)> {
        let (mut trust, held) = Trust::begin(credentials);
        let stream: Box<dyn Stream> = match &held.certs {
            None => stream,
            Some(certs) => {
                let secured = timeout(2 * STEP_TIMEOUT, certs.from_peer.accept(stream)).await??;
                trust.chain = tls::shown(secured.get_ref().1);
                Box::new(secured)
            }
        };
        let mut connection = Connection::new(stream, Side::Callee, trust);
        let (theirs, ours) = (step(connection.receive()).await, Challenge(random::draw()));
        // Sent even after a bad frame, since it tells another build which format this one has.
        step(connection.send(&ours)).await?;
        let challenges = [theirs?, ours];
        let greeting = step(connection.receive()).await?;
        let Some((hello, keys)) = held.verify(Side::Caller, &challenges, &greeting) else {
            step(connection.send(&None::<Greeting>)).await?;
            return Err(wrong_secret());
        };
        let (ours, format) = answer(hello.clone())
            .await
            .ok_or(io::ErrorKind::Interrupted)?;
        let greeting = held.sign(Side::Callee, &challenges, &ours);
        let sealed = Bytes::from(envelope::encode_as(format, &Some(greeting)));
        step(connection.frames.send(sealed)).await?;
        connection.trust.keys = keys;
        Ok((connection, hello))
    }

    /// Allows frames of full size, once the other side is known to be of this cluster.
    pub fn trust(&mut self) {
        self.frames.codec_mut().set_max_frame_length(MAX_BYTES);
    }

    pub async fn send(&mut self, message: &(impl Serialize + Sync)) -> io::Result<()> {
        self.frames
            .send(Bytes::from(envelope::encode(message)))
            .await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let closed = || io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection");
        let garbled = || {
            let hint =
                "it must be a --peer-listen port, and both nodes must have --certs or neither";
            mismatch(format!("it does not speak Quorate's peer protocol; {hint}"))
        };
        let frame = match self.frames.next().await.ok_or_else(closed)? {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => return Err(garbled()),
            frame => frame?,
        };
        // Both sides end it between calls, so that the caller can make its call again on a new one.
        if self.side == Side::Callee {
            self.trust.check()?;
        }
        envelope::decode(&frame, &"a frame").map_err(|fault| match fault {
            Fault::Format(format) => mismatch(format!(
                "it uses format {format}, and this build knows up to format {}",
                Format::NEWEST
            )),
            _ => garbled(),
        })
    }

    async fn exchange<T: DeserializeOwned>(
        &mut self,
        message: &(impl Serialize + Sync),
    ) -> io::Result<T> {
        self.send(message).await?;
        self.receive().await
    }

    pub async fn call(&mut self, rpc: &Rpc) -> io::Result<Reply> {
        self.trust.check()?;
        self.exchange(rpc).await
    }
}
