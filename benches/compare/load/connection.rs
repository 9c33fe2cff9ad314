//! One connection, which sends a request and reads no more of the reply than its verdict.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Tally;
use super::grpc::Method;
use super::requests::{Requests, post};

#[derive(Clone, Copy)]
pub enum Protocol {
    Http,
    /// A reserve, and then the confirm of what it answered.
    ReserveAndConfirm,
    /// A flood, whose every answer is fine. Any but a 200 counts as refused. A reserve is confirmed with this body.
    Flood(Option<&'static str>),
    /// `/v1/batch`.
    Batch,
    Redis,
    /// So many `INCREX` in a pipeline.
    Increx(usize),
    /// So many commands in a pipeline: a charge first, and `WAITAOF` last.
    RedisAndWait(usize),
    Grpc(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Answer {
    Admitted,
    Refused,
    /// A 503 that spent nothing.
    Unavailable,
    /// A 503 that may have spent.
    Unknown,
}

pub struct Connection {
    request: Vec<u8>,
    transport: Transport,
}

enum Transport {
    Plain(Protocol, Socket),
    Grpc(Method),
}

impl Connection {
    pub async fn open(protocol: Protocol, address: SocketAddr) -> Result<Connection> {
        let transport = match protocol {
            Protocol::Grpc(path) => Transport::Grpc(Method::open(address, path).await?),
            _ => Transport::Plain(protocol, Socket::open(address).await?),
        };
        Ok(Connection {
            request: Vec::new(),
            transport,
        })
    }

    /// For a request that may hold many calls.
    pub async fn call_many(&mut self, requests: &Requests, number: u64) -> Result<Tally> {
        let (mut tally, request) = (Tally::default(), &mut self.request);
        let (reply, admits, refuses) = match &mut self.transport {
            Transport::Plain(Protocol::Batch, socket) => {
                requests.write(number, request);
                (
                    socket.http(request).await?,
                    r#"{"status":200"#,
                    r#"{"status":429"#,
                )
            }
            // Each reply ends in how much was added.
            Transport::Plain(Protocol::Increx(commands), socket) => {
                requests.write(number, request);
                (socket.redis(request, *commands).await?, "*2", "\n:0\r")
            }
            _ => {
                tally.note(self.call(requests, number).await?);
                return Ok(tally);
            }
        };
        let count = |part: &str| memmem::find_iter(reply, part).count() as u64;
        tally.refused = count(refuses);
        tally.admitted = count(admits) - if admits == "*2" { tally.refused } else { 0 };
        match tally.admitted + tally.refused == requests.calls() {
            true => Ok(tally),
            false => unexpected(reply).map(|_| tally),
        }
    }

    pub async fn call(&mut self, requests: &Requests, number: u64) -> Result<Answer> {
        requests.write(number, &mut self.request);
        let request = &self.request;
        match &mut self.transport {
            Transport::Grpc(method) => method.call(request).await.map(|_| Answer::Admitted),
            Transport::Plain(Protocol::Redis, socket) => match socket.redis(request, 1).await? {
                b":1\r\n" => Ok(Answer::Admitted),
                reply => unexpected(reply),
            },
            Transport::Plain(Protocol::Increx(_), socket) => {
                match socket.redis(request, 1).await? {
                    reply if reply.ends_with(b":1\r\n") => Ok(Answer::Admitted),
                    reply if reply.ends_with(b":0\r\n") => Ok(Answer::Refused),
                    reply => unexpected(reply),
                }
            }
            Transport::Plain(Protocol::RedisAndWait(commands), socket) => {
                let reply = socket.redis(request, *commands).await?;
                let majorities = [b"*2\r\n:1\r\n:1\r\n", b"*2\r\n:1\r\n:2\r\n"];
                let is_synced = majorities.iter().any(|it| reply.ends_with(*it));
                match reply.starts_with(b":1\r\n") && is_synced {
                    true => Ok(Answer::Admitted),
                    false => unexpected(reply),
                }
            }
            Transport::Plain(Protocol::ReserveAndConfirm, socket) => {
                let reply = socket.http(request).await?;
                match verdict(reply)? {
                    Answer::Admitted => {
                        let confirm = confirm_of(reply, "{}").context("a reserve gave no id")?;
                        verdict(socket.http(confirm.as_bytes()).await?)
                    }
                    answer => Ok(answer),
                }
            }
            Transport::Plain(Protocol::Flood(confirm), socket) => {
                let reply = socket.http(request).await?;
                let is_admitted = reply.starts_with(b"HTTP/1.1 200");
                if let Some(confirm) = confirm.and_then(|body| confirm_of(reply, body)) {
                    socket.http(confirm.as_bytes()).await?;
                }
                Ok(if is_admitted {
                    Answer::Admitted
                } else {
                    Answer::Refused
                })
            }
            Transport::Plain(_, socket) => verdict(socket.http(request).await?),
        }
    }
}

fn unexpected(reply: &[u8]) -> Result<Answer> {
    bail!("an unexpected reply: {}", String::from_utf8_lossy(reply))
}

fn verdict(reply: &[u8]) -> Result<Answer> {
    match &reply["HTTP/1.1 ".len()..][..3] {
        b"200" => Ok(Answer::Admitted),
        b"429" => Ok(Answer::Refused),
        b"503" => match str::from_utf8(reply)? {
            text if text.contains("state_full") => unexpected(reply),
            text if text.contains("not_applied") => Ok(Answer::Unavailable),
            _ => Ok(Answer::Unknown),
        },
        _ => unexpected(reply),
    }
}

fn confirm_of(reply: &[u8], body: &str) -> Option<String> {
    let (_, rest) = str::from_utf8(reply).ok()?.split_once(r#""id":""#)?;
    let (id, _) = rest.split_once('"')?;
    Some(post(&format!("/v1/reservations/{id}/confirm"), body))
}

pub struct Socket {
    stream: TcpStream,
    reply: Vec<u8>,
}

impl Socket {
    pub async fn open(address: SocketAddr) -> Result<Socket> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Socket {
            stream,
            reply: Vec::with_capacity(4096),
        })
    }

    pub async fn http(&mut self, request: &[u8]) -> Result<&[u8]> {
        let is_whole = |reply: &[u8]| http_length(reply).is_some_and(|all| reply.len() >= all);
        self.exchange(request, is_whole).await
    }

    pub async fn redis(&mut self, request: &[u8], replies: usize) -> Result<&[u8]> {
        self.exchange(request, |reply| skip_values(reply, replies).is_some())
            .await
    }

    async fn exchange(
        &mut self,
        request: &[u8],
        is_whole: impl Fn(&[u8]) -> bool,
    ) -> Result<&[u8]> {
        self.stream.write_all(request).await?;
        self.reply.clear();
        loop {
            let read = self.stream.read_buf(&mut self.reply).await?;
            ensure!(read > 0, "the server closed the connection");
            if is_whole(&self.reply) {
                return Ok(&self.reply);
            }
        }
    }
}

/// The length of the whole response, once its head has come.
fn http_length(reply: &[u8]) -> Option<usize> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(head) = response.parse(reply).ok()? else {
        return None;
    };
    let mut headers = response.headers.iter();
    match headers.find(|header| header.name.eq_ignore_ascii_case("content-length")) {
        Some(header) => Some(head + number(header.value)?),
        None => Some(head),
    }
}

/// What follows so many values of Redis's protocol, once they have all come.
fn skip_values(mut reply: &[u8], values: usize) -> Option<&[u8]> {
    for _ in 0..values {
        let (line, rest) = reply.split_at(reply.iter().position(|byte| *byte == b'\n')? + 1);
        reply = match (line[0], number(line[1..].trim_ascii_end())) {
            (b'$', Some(length)) => rest.get(length + 2..)?,
            (b'*', Some(length)) => skip_values(rest, length)?,
            _ => rest,
        };
    }
    Some(reply)
}

fn number(digits: &[u8]) -> Option<usize> {
    str::from_utf8(digits).ok()?.parse().ok()
}
