//! One connection between two nodes: sealed frames, and the handshake that opens it.
//!
//! Each side sends a random challenge, and then its hello with a keyed hash over both challenges,
//! so the cluster's secret is never sent and no recording can be replayed. The caller goes first:
//! a stranger learns nothing, not even a hash to guess against.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use rustls::pki_types::ServerName;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::message::{Challenge, Greeting, Hello, Reply, Rpc};
use crate::env::clock::timeout;
use crate::env::net::{self, Stream};
use crate::env::random;
use crate::ledger::Format;
use crate::ledger::codec::{self, MAX_BYTES};
use crate::storage::{Fault, envelope};
use crate::tls::Certs;

/// Until a peer has said who it is, it gets no more memory than this.
const MAX_HELLO_BYTES: usize = 16 << 10;
/// For each round trip of a handshake.
const STEP_TIMEOUT: Duration = Duration::from_secs(1);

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

/// What a node shows to its peers, and demands of them.
#[derive(Clone)]
pub struct Credentials {
    keys: Vec<[u8; 32]>,
    certs: Option<Certs>,
}

#[derive(Clone, Copy)]
enum Side {
    Caller,
    Callee,
}

impl Credentials {
    /// Two nodes work together if they share any secret, or if neither has one.
    pub fn new(secrets: &[String], certs: Option<Certs>) -> Credentials {
        let derive = |secret: &str| blake3::derive_key("quorate peers 1", secret.as_bytes());
        let keys = match secrets {
            [] => vec![derive("")],
            _ => secrets.iter().map(|secret| derive(secret)).collect(),
        };
        Credentials { keys, certs }
    }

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

    fn verify(&self, side: Side, challenges: &[Challenge; 2], from: &Greeting) -> Option<Hello> {
        let hashes = self.hashes(side, challenges, &from.hello);
        // A `Hash` compares in constant time.
        let is_right = |proof: &[u8; 32]| hashes.iter().any(|hash| hash == proof);
        from.proofs.iter().any(is_right).then_some(())?;
        codec::decode(&from.hello).ok()
    }
}

fn wrong_secret() -> io::Error {
    mismatch("it has another --cluster-secret, or only one of the two has one".into())
}

pub struct Connection(Framed<Box<dyn Stream>, LengthDelimitedCodec>);

impl Connection {
    fn new(stream: Box<dyn Stream>) -> Connection {
        let mut codec = LengthDelimitedCodec::new();
        codec.set_max_frame_length(MAX_HELLO_BYTES);
        Connection(Framed::new(stream, codec))
    }

    /// Calls `socket`, which was found under the name `host`, and exchanges hellos.
    pub async fn open(
        credentials: &Credentials,
        socket: SocketAddr,
        host: &str,
        hello: &Hello,
    ) -> io::Result<(Connection, Hello)> {
        let stream = step(net::connect(socket)).await?;
        let mut connection = Connection::new(match &credentials.certs {
            None => stream,
            Some(certs) => {
                let host = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
                let secured = certs
                    .to_peer
                    .connect(host.map_err(io::Error::other)?, stream);
                Box::new(step(secured).await.map_err(|error| {
                    let cause = format!("TLS failed ({error}); check --certs on both nodes");
                    io::Error::new(error.kind(), cause)
                })?)
            }
        });
        let ours = Challenge(random::draw());
        let challenges = [ours, step(connection.exchange(&ours)).await?];
        let greeting = credentials.sign(Side::Caller, &challenges, hello);
        let answer: Option<Greeting> = step(connection.exchange(&greeting)).await?;
        let hello = answer.and_then(|it| credentials.verify(Side::Callee, &challenges, &it));
        Ok((connection, hello.ok_or_else(wrong_secret)?))
    }

    /// Hears a caller's hello, and sends back what `answer` makes of it, sealed in the format that it
    /// gives. A caller that does not know that format tells its operator so.
    pub async fn accept<F: Future<Output = Option<(Hello, Format)>>>(
        credentials: &Credentials,
        stream: Box<dyn Stream>,
        answer: impl FnOnce(Hello) -> F,
    ) -> io::Result<(Connection, Hello)> {
        let mut connection = Connection::new(match &credentials.certs {
            None => stream,
            Some(certs) => {
                Box::new(timeout(2 * STEP_TIMEOUT, certs.from_peer.accept(stream)).await??)
            }
        });
        let (theirs, ours) = (step(connection.receive()).await, Challenge(random::draw()));
        // Sent even after a bad frame, since it tells another build which format this one has.
        step(connection.send(&ours)).await?;
        let challenges = [theirs?, ours];
        let greeting = step(connection.receive()).await?;
        let Some(hello) = credentials.verify(Side::Caller, &challenges, &greeting) else {
            step(connection.send(&None::<Greeting>)).await?;
            return Err(wrong_secret());
        };
        let (ours, format) = answer(hello.clone())
            .await
            .ok_or(io::ErrorKind::Interrupted)?;
        let greeting = credentials.sign(Side::Callee, &challenges, &ours);
        let sealed = Bytes::from(envelope::encode_as(format, &Some(greeting)));
        step(connection.0.send(sealed)).await?;
        Ok((connection, hello))
    }

    /// Allows frames of full size, once the other side is known to be of this cluster.
    pub fn trust(&mut self) {
        self.0.codec_mut().set_max_frame_length(MAX_BYTES);
    }

    pub async fn send(&mut self, message: &(impl Serialize + Sync)) -> io::Result<()> {
        self.0.send(Bytes::from(envelope::encode(message))).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let closed = || io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection");
        let garbled = || {
            let hint =
                "it must be a --peer-listen port, and both nodes must have --certs or neither";
            mismatch(format!("it does not speak Quorate's peer protocol; {hint}"))
        };
        let frame = match self.0.next().await.ok_or_else(closed)? {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => return Err(garbled()),
            frame => frame?,
        };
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
        self.exchange(rpc).await
    }
}
