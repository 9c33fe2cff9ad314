//! A client of the HTTP API, over one or several nodes.
//!
//! A request moves on to the next node only when that cannot apply it twice: it never left, the
//! node said that it was not applied, or it changes nothing.

mod error;
mod node;
mod operate;
mod routes;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Certificate, Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::error::Error;
use self::node::Node;
pub use self::node::is_loopback_host;
pub use self::routes::Page;

/// A running node answers within 2 s. The rest is room for the network.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Client {
    nodes: Vec<Node>,
    /// The node that answered last, so that a dead one costs a run of requests one timeout.
    preferred: AtomicUsize,
}

/// A value, with the JSON that it was read from, which may hold fields that this build lacks.
pub struct Answer<T> {
    pub value: T,
    pub json: String,
}

struct Request<'a> {
    method: Method,
    path: Vec<&'a str>,
    query: Vec<(&'a str, String)>,
    /// The content type, and the content.
    body: Option<(&'static str, String)>,
    changes_state: bool,
    timeout: Duration,
}

impl<'a> Request<'a> {
    fn new(method: Method, path: &[&'a str]) -> Request<'a> {
        Request {
            changes_state: method != Method::GET,
            method,
            path: path.to_vec(),
            query: Vec::new(),
            body: None,
            timeout: ANSWER_TIMEOUT,
        }
    }

    fn json(mut self, body: &impl Serialize) -> Request<'a> {
        let body = serde_json::to_string(body).expect("a request has only text for field names");
        self.body = Some(("application/json", body));
        self
    }
}

struct Reply {
    url: String,
    status: StatusCode,
    body: String,
}

impl Reply {
    /// The body of a success, or else the failure that it stands for.
    fn text(self) -> Result<String, Error> {
        if self.status.is_success() {
            Ok(self.body)
        } else {
            Err(self.into_error())
        }
    }

    fn parse<T: DeserializeOwned>(self) -> Result<Answer<T>, Error> {
        match serde_json::from_str(&self.body) {
            Ok(value) if self.status.is_success() => Ok(Answer {
                value,
                json: self.body,
            }),
            _ => Err(self.into_error()),
        }
    }

    fn into_error(self) -> Error {
        match serde_json::from_str(&self.body) {
            Ok(failure) => Error::Failed {
                status: self.status,
                failure,
                json: self.body,
            },
            Err(_) => Error::Foreign {
                url: self.url,
                status: self.status,
            },
        }
    }
}

impl Client {
    /// With no `authorities`, an `https` node must be known to the machine's own.
    pub fn new(
        urls: &[&str],
        token: Option<&str>,
        authorities: &[Certificate],
    ) -> Result<Client, Error> {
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
        let nodes = urls
            .iter()
            .map(|url| Node::new(url, headers.clone(), authorities));
        Ok(Client {
            nodes: nodes.collect::<Result<_, _>>()?,
            preferred: AtomicUsize::new(0),
        })
    }

    /// The address of the node that answered last, with no slash at its end.
    pub fn url(&self) -> &str {
        self.nodes[self.preferred.load(Ordering::Relaxed)].url()
    }

    /// Tries each node at most once. A server's error is an `Err`; any other answer is a reply.
    async fn send(&self, request: &Request<'_>) -> Result<Reply, Error> {
        let first = self.preferred.load(Ordering::Relaxed);
        let mut errors = Vec::new();
        for index in (first..self.nodes.len()).chain(0..first) {
            match attempt(&self.nodes[index], request).await {
                Ok(reply) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(reply);
                }
                Err(error) if request.changes_state && error.may_have_applied() => {
                    return Err(Error::InDoubt(Box::new(error)));
                }
                Err(error) => errors.push(error),
            }
        }
        Err(Error::most_telling(errors))
    }
}

async fn attempt(node: &Node, request: &Request<'_>) -> Result<Reply, Error> {
    let mut builder = node
        .request(request.method.clone(), &request.path)?
        .query(&request.query)
        .timeout(request.timeout);
    if let Some((content_type, body)) = &request.body {
        builder = builder
            .header(CONTENT_TYPE, *content_type)
            .body(body.clone());
    }
    let lost = |error| Error::transport(node.url(), error);
    let response = builder.send().await.map_err(lost)?;
    let reply = Reply {
        url: node.url().to_owned(),
        status: response.status(),
        body: response.text().await.map_err(lost)?,
    };
    if reply.status.is_server_error() {
        return Err(reply.into_error());
    }
    Ok(reply)
}
