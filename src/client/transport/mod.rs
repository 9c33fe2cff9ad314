//! Requests to the HTTP API, over one or several nodes.
//!
//! A request moves on to the next node only when that cannot apply it twice: it never left, the
//! node said that it was not applied, or a repeat does no harm.

mod batch;
mod error;
#[cfg(feature = "server")]
mod metering;
mod node;
#[cfg(feature = "server")]
mod operating;
mod reply;
#[cfg(feature = "server")]
mod routes;

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, IF_MATCH};
use reqwest::{Certificate, Method};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout};
use ulid::Ulid;

pub use self::error::Error;
use self::node::{Node, parse_proxy};
pub(super) use self::reply::Reply;
#[cfg(feature = "server")]
pub use self::{
    node::is_loopback_host,
    routes::{Answer, Download, Page},
};
use crate::wire;

/// For the commands, which may be far from the cluster. A running node answers within 2 s.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// A request that has no answer after this long is in a queue, or its node hangs.
const PROBE_AFTER: Duration = Duration::from_millis(2500);
/// The most that an operation's `wait` can be.
const MAX_WAIT_MS: u64 = 60_000;

pub struct Transport {
    nodes: Vec<Node>,
    /// The node to ask first, so that a dead one costs a run of requests one timeout.
    preferred: AtomicUsize,
}

pub(super) struct Request<'a> {
    method: Method,
    path: Vec<&'a str>,
    query: Vec<(&'a str, String)>,
    /// The content type, and the content.
    body: Option<(&'static str, String)>,
    /// The version of the policy that it is meant for.
    if_match: Option<u64>,
    may_queue: bool,
    pub request_id: Option<HeaderValue>,
    /// Whether it may be sent again when it may already have been applied.
    pub is_repeatable: bool,
    /// Whether it may share a batch with others.
    pub is_batchable: bool,
    /// For each node.
    pub timeout: Duration,
    /// For all nodes together.
    pub deadline: Option<Instant>,
}

impl<'a> Request<'a> {
    pub fn new(method: Method, path: &[&'a str]) -> Request<'a> {
        Request {
            is_repeatable: method == Method::GET,
            method,
            path: path.to_vec(),
            query: Vec::new(),
            body: None,
            if_match: None,
            may_queue: false,
            is_batchable: false,
            request_id: None,
            timeout: ANSWER_TIMEOUT,
            deadline: None,
        }
    }

    pub fn json(mut self, body: &impl Serialize) -> Request<'a> {
        let body = serde_json::to_string(body).expect("a request has only text for field names");
        self.body = Some(("application/json", body));
        self
    }

    pub fn query(mut self, pairs: impl IntoIterator<Item = (&'a str, String)>) -> Request<'a> {
        self.query.extend(pairs);
        self
    }

    /// With no `wait_ms`, the operation's own applies, which only the cluster knows.
    pub fn allow_wait(&mut self, wait_ms: Option<u64>) {
        self.is_batchable &= wait_ms.is_none_or(|ms| ms == 0);
        let wait_ms = wait_ms.unwrap_or(MAX_WAIT_MS);
        self.may_queue = wait_ms > 0;
        self.timeout += Duration::from_millis(wait_ms);
    }

    fn time_left(&self) -> Duration {
        let left = self.deadline.map(|at| at.duration_since(Instant::now()));
        left.map_or(self.timeout, |left| left.min(self.timeout))
    }
}

/// What has become of a request so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub attempts: u32,
    /// An attempt that failed may have been applied all the same.
    pub is_in_doubt: bool,
}

impl Transport {
    /// With no `authorities`, an `https` node must be known to the machine's own.
    pub fn new(
        urls: &[&str],
        token: Option<&str>,
        authorities: &[Certificate],
        proxy: Option<&str>,
    ) -> Result<Transport, Error> {
        let mut headers = HeaderMap::new();
        if let Some(token) = token {
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))
                .map_err(|_| Error::invalid("the token holds a control character"))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        if urls.is_empty() {
            return Err(Error::invalid("no URL was given"));
        }
        let proxy = proxy.map(parse_proxy).transpose()?;
        let nodes = urls
            .iter()
            .map(|url| Node::new(url, headers.clone(), authorities, proxy.as_ref()));
        Ok(Transport {
            nodes: nodes.collect::<Result<_, _>>()?,
            preferred: AtomicUsize::new(0),
        })
    }

    /// Tries each node at most once, until one gives an answer that `read` accepts.
    pub(super) async fn round<T>(
        &self,
        request: &Request<'_>,
        tally: &mut Tally,
        read: impl Fn(Reply) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let first = self.preferred.load(Ordering::Relaxed);
        let mut errors = Vec::new();
        for index in (first..self.nodes.len()).chain(0..first) {
            tally.attempts = tally.attempts.saturating_add(1);
            let mut asking = Asking {
                transport: self,
                index,
                began: Some(Instant::now()),
            };
            let reply = attempt(&self.nodes[index], request).await;
            asking.began = None;
            let error = match reply.and_then(&read) {
                Err(error) if !error.is_final() => error,
                answer => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return answer;
                }
            };
            // This request may end here, and the next should not meet the same node first.
            self.pass_over(index);
            tally.is_in_doubt |= error.may_have_applied();
            if error.may_have_applied() && !request.is_repeatable {
                return Err(Error::InDoubt(Box::new(error)));
            }
            errors.push(error);
            if request.time_left().is_zero() {
                break;
            }
        }
        Err(Error::most_telling(errors))
    }

    fn pass_over(&self, index: usize) {
        let (next, order) = ((index + 1) % self.nodes.len(), Ordering::Relaxed);
        let _ = self.preferred.compare_exchange(index, next, order, order);
    }
}

/// An attempt that is cancelled counts against a node that has answered nothing since it began.
/// Otherwise callers who give up sooner than an attempt does would stay with a node that hangs.
struct Asking<'a> {
    transport: &'a Transport,
    index: usize,
    /// `None` once it has ended.
    began: Option<Instant>,
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        let node = &self.transport.nodes[self.index];
        if (self.began).is_some_and(|at| !node.has_answered_within(at.elapsed())) {
            self.transport.pass_over(self.index);
        }
    }
}

async fn attempt(node: &Node, request: &Request<'_>) -> Result<Reply, Error> {
    let mut answer = pin!(exchange(node, request));
    if !request.may_queue {
        return answer.await;
    }
    loop {
        if let Ok(answer) = timeout(PROBE_AFTER, &mut answer).await {
            return answer;
        }
        let is_alive = timeout(request.time_left(), node.is_alive(PROBE_AFTER));
        if is_alive.await != Ok(true) {
            // The answer may have come during the probe.
            let last_look = timeout(Duration::ZERO, answer).await;
            return last_look.unwrap_or_else(|_| Err(Error::timed_out(node.url())));
        }
    }
}

async fn exchange(node: &Node, request: &Request<'_>) -> Result<Reply, Error> {
    let turn = request.is_batchable.then(|| node.batcher.begin());
    let batched = match &turn {
        Some(turn) if !turn.is_alone => in_batch(node, request).await,
        _ => None,
    };
    let reply = match batched {
        Some(reply) => reply?,
        None => alone(node, request).await?,
    };
    node.note_answer();
    match reply.status.is_server_error() {
        true => Err(reply.into_error()),
        false => Ok(reply),
    }
}

async fn in_batch(node: &Node, request: &Request<'_>) -> batch::Answer {
    let (_, body) = request.body.as_ref()?;
    let id = wire::request_id(request.request_id.as_ref(), Ulid::generate);
    let call = batch::Call {
        path: format!("/{}", request.path.join("/")),
        body: RawValue::from_string(body.clone()).ok()?,
        request_id: id.to_str().ok()?.to_owned(),
        timeout: request.time_left(),
    };
    let answer = node.batcher.join(call, node.url(), || node.post_batch());
    match timeout(request.time_left(), answer).await {
        Ok(Ok(answer)) => answer,
        _ => Some(Err(Error::timed_out(node.url()))),
    }
}

async fn alone(node: &Node, request: &Request<'_>) -> Result<Reply, Error> {
    let mut builder = node
        .request(request.method.clone(), &request.path)?
        .query(&request.query)
        .timeout(request.time_left());
    if let Some((content_type, body)) = &request.body {
        builder = builder
            .header(CONTENT_TYPE, *content_type)
            .body(body.clone());
    }
    if let Some(id) = &request.request_id {
        builder = builder.header("x-request-id", id);
    }
    if let Some(version) = request.if_match {
        builder = builder.header(IF_MATCH, format!("\"{version}\""));
    }
    Reply::to(builder, node.url()).await
}
