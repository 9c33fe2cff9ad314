//! The load generator: closed loops of ready-made requests, each on its own connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Protocol {
    Http,
    Redis,
}

impl Protocol {
    fn is_whole(self, reply: &[u8]) -> bool {
        match self {
            Protocol::Redis => {
                let lines = reply.iter().filter(|byte| **byte == b'\n').count();
                lines > usize::from(reply.starts_with(b"$"))
            }
            Protocol::Http => {
                let mut headers = [httparse::EMPTY_HEADER; 32];
                let mut response = httparse::Response::new(&mut headers);
                let Ok(httparse::Status::Complete(head)) = response.parse(reply) else {
                    return false;
                };
                let length = response
                    .headers
                    .iter()
                    .find(|header| header.name.eq_ignore_ascii_case("content-length"));
                let length =
                    length.and_then(|header| str::from_utf8(header.value).ok()?.parse().ok());
                reply.len() >= head + length.unwrap_or(0_usize)
            }
        }
    }

    fn admits(self, reply: &[u8]) -> bool {
        match self {
            Protocol::Http => reply.starts_with(b"HTTP/1.1 200"),
            Protocol::Redis => reply == b":1\r\n",
        }
    }
}

pub struct Connection {
    protocol: Protocol,
    stream: TcpStream,
    reply: Vec<u8>,
}

impl Connection {
    pub async fn open(protocol: Protocol, address: SocketAddr) -> Result<Connection> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Connection {
            protocol,
            stream,
            reply: Vec::with_capacity(4096),
        })
    }

    pub async fn call(&mut self, request: &[u8]) -> Result<&[u8]> {
        self.stream.write_all(request).await?;
        self.reply.clear();
        loop {
            ensure!(
                self.stream.read_buf(&mut self.reply).await? > 0,
                "the server closed the connection"
            );
            if self.protocol.is_whole(&self.reply) {
                return Ok(&self.reply);
            }
        }
    }
}

pub struct Done {
    pub admitted: u64,
    pub per_second: f64,
}

/// Sends `requests` round and round for one turn. Any answer but an admission is an error.
pub async fn drive(
    protocol: Protocol,
    addresses: &[SocketAddr],
    connections: usize,
    requests: Vec<String>,
) -> Result<Done> {
    let mut opened = Vec::new();
    for address in addresses.iter().cycle().take(connections) {
        opened.push(Connection::open(protocol, *address).await?);
    }
    let (requests, started) = (Arc::new(requests), Instant::now());
    let mut loops = JoinSet::new();
    for (index, mut connection) in opened.into_iter().enumerate() {
        let requests = requests.clone();
        loops.spawn(async move {
            let mut admitted = 0_u64;
            let mut next = requests
                .iter()
                .cycle()
                .skip(index * requests.len() / connections);
            while let Some(request) = next.next().filter(|_| started.elapsed() < crate::TURN) {
                let reply = connection.call(request.as_bytes()).await?;
                if !protocol.admits(reply) {
                    bail!(
                        "a request was not admitted: {}",
                        String::from_utf8_lossy(reply)
                    );
                }
                admitted += 1;
            }
            Ok(admitted)
        });
    }
    let ended = tokio::time::timeout(crate::TURN + PATIENCE, loops.join_all()).await;
    let admitted = ended
        .context("a request got no answer")?
        .into_iter()
        .sum::<Result<u64>>()?;
    Ok(Done {
        admitted,
        per_second: admitted as f64 / started.elapsed().as_secs_f64(),
    })
}
