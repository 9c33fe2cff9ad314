//! One method for each route that the commands use.

use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

use super::{ANSWER_TIMEOUT, Error, Reply, Request, Tally, Transport, attempt};
use crate::wire::{
    Account, AddBody, CheckBody, Counters, Decision, Keys, LeaderBody, Members, ReplaceBody,
    Reservations, Status, Usage,
};

/// For a policy of megabytes, or a list sorted out of millions of counters.
pub(super) const BULK_TIMEOUT: Duration = Duration::from_secs(30);
/// A node keeps trying for 15 s, and its last try may take 10 more.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(30);
const CHUNK_TIMEOUT: Duration = Duration::from_secs(30);

/// A value, with the JSON that it was read from, which may hold fields that this build lacks.
pub struct Answer<T> {
    pub value: T,
    pub json: String,
}

impl Reply {
    /// The body, whatever the status, or else the failure that it stands for.
    pub(super) fn read<T: DeserializeOwned>(self) -> Result<Answer<T>, Error> {
        match serde_json::from_str(&self.body) {
            Ok(value) => Ok(Answer {
                value,
                json: self.body,
            }),
            Err(_) => Err(self.into_error()),
        }
    }

    pub(super) fn success(self) -> Result<Reply, Error> {
        match self.status.is_success() {
            true => Ok(self),
            false => Err(self.into_error()),
        }
    }
}

/// Which part of a list to fetch.
pub struct Page<'a> {
    pub rows: u16,
    pub cursor: Option<&'a str>,
}

impl Page<'_> {
    pub(super) fn request<'a>(&self, path: &[&'a str]) -> Request<'a> {
        let mut request = Request::new(Method::GET, path);
        request.timeout = BULK_TIMEOUT;
        request.query.push(("limit", self.rows.to_string()));
        let cursor = self.cursor.map(|cursor| ("cursor", cursor.to_owned()));
        request.query.extend(cursor);
        request
    }
}

impl Transport {
    /// The address of the node that answered last, with no slash at its end.
    pub fn url(&self) -> &str {
        self.nodes[self.preferred.load(Ordering::Relaxed)].url()
    }

    /// A server's error is an `Err`; any other answer is a reply.
    pub(super) async fn send(&self, request: &Request<'_>) -> Result<Reply, Error> {
        self.round(request, &mut Tally::default(), Ok).await
    }

    pub(super) async fn fetch<T: DeserializeOwned>(
        &self,
        request: Request<'_>,
    ) -> Result<Answer<T>, Error> {
        self.send(&request).await?.success()?.read()
    }

    /// The `route` is `check`, `reserve` or `record`. A limit's refusal is a decision, not an error.
    pub async fn decide(&self, body: &CheckBody, route: &str) -> Result<Answer<Decision>, Error> {
        let mut request = Request::new(Method::POST, &["v1", route]).json(body);
        request.is_repeatable = body.dry_run;
        request.allow_wait(body.wait_ms);
        self.send(&request).await?.read()
    }

    pub async fn usage(&self, limit: &str, keys: &Keys) -> Result<Answer<Usage>, Error> {
        let request = Request::new(Method::GET, &["v1", "usage", limit]);
        self.fetch(with_keys(request, keys)).await
    }

    pub async fn counters(
        &self,
        limit: &str,
        only_spent: bool,
        page: &Page<'_>,
    ) -> Result<Answer<Counters>, Error> {
        let mut request = page.request(&["v1", "counters", limit]);
        request.query.push(("spent", only_spent.to_string()));
        self.fetch(request).await
    }

    pub async fn reservations(
        &self,
        operation: Option<&str>,
        page: &Page<'_>,
    ) -> Result<Answer<Reservations>, Error> {
        let mut request = page.request(&["v1", "reservations"]);
        let operation = operation.map(|name| ("operation", name.to_owned()));
        request.query.extend(operation);
        self.fetch(request).await
    }

    pub async fn account(&self, id: &str) -> Result<Answer<Account>, Error> {
        self.fetch(to_account(Method::GET, id)).await
    }

    /// Unless it `replaces` the account, `fields` is a JSON merge patch. Either makes a new account.
    pub async fn store_account(
        &self,
        id: &str,
        fields: &Value,
        replaces: bool,
    ) -> Result<Answer<Account>, Error> {
        let method = if replaces { Method::PUT } else { Method::PATCH };
        self.fetch(to_account(method, id).json(fields)).await
    }

    pub async fn delete_account(&self, id: &str) -> Result<Answer<Account>, Error> {
        self.fetch(to_account(Method::DELETE, id)).await
    }

    /// The view of the first node that has a quorum or, failing that, of the first that answers.
    pub async fn status(&self) -> Result<Answer<Status>, Error> {
        let request = Request::new(Method::GET, &["v1", "status"]);
        let (mut cut_off, mut errors) = (None, Vec::new());
        for node in &self.nodes {
            let reply = attempt(node, &request).await;
            match reply
                .and_then(Reply::success)
                .and_then(Reply::read::<Status>)
            {
                Ok(status) if status.value.has_quorum => return Ok(status),
                Ok(status) => cut_off = cut_off.or(Some(status)),
                Err(error) => errors.push(error),
            }
        }
        cut_off.ok_or_else(|| Error::most_telling(errors))
    }

    /// Whether every node can decide now.
    pub async fn all_ready(&self) -> bool {
        let request = Request::new(Method::GET, &["readyz"]);
        for node in &self.nodes {
            let reply = attempt(node, &request).await;
            if reply.and_then(Reply::success).is_err() {
                return false;
            }
        }
        true
    }

    pub async fn members(&self) -> Result<Answer<Members>, Error> {
        self.fetch(Request::new(Method::GET, &["v1", "members"]))
            .await
    }

    /// Lets a node in, as a new member or in the place of the one that it `replaces`.
    pub async fn admit_member(
        &self,
        name: &str,
        address: Option<String>,
        replaces: bool,
    ) -> Result<Answer<Members>, Error> {
        let request = if replaces {
            let path = ["v1", "members", name, "replace"];
            Request::new(Method::POST, &path).json(&ReplaceBody { address })
        } else {
            let name = name.to_owned();
            Request::new(Method::POST, &["v1", "members"]).json(&AddBody { name, address })
        };
        self.change(request).await
    }

    pub async fn remove_member(&self, name: &str) -> Result<Answer<Members>, Error> {
        self.change(Request::new(Method::DELETE, &["v1", "members", name]))
            .await
    }

    pub async fn transfer_leader(&self, name: Option<String>) -> Result<Answer<Members>, Error> {
        let request = Request::new(Method::POST, &["v1", "leader"]);
        self.change(request.json(&LeaderBody { name })).await
    }

    async fn change(&self, mut request: Request<'_>) -> Result<Answer<Members>, Error> {
        request.timeout = CHANGE_TIMEOUT;
        self.fetch(request).await
    }

    pub async fn backup(&self) -> Result<Download, Error> {
        self.download(Request::new(Method::GET, &["v1", "backup"]))
            .await
    }

    /// From the first node that begins to send it.
    pub(super) async fn download(&self, request: Request<'_>) -> Result<Download, Error> {
        let mut errors = Vec::new();
        for node in &self.nodes {
            let url = node.url().to_owned();
            let builder = node.request(request.method.clone(), &request.path)?;
            let sent = builder.query(&request.query).send();
            let error = match within(request.timeout, &url, sent).await {
                Ok(response) if response.status().is_success() => {
                    return Ok(Download { url, response });
                }
                Ok(response) => {
                    let status = response.status();
                    let body = within(ANSWER_TIMEOUT, &url, response.text()).await;
                    Error::answered(url, status, body.unwrap_or_default())
                }
                Err(error) => error,
            };
            if error.is_final() {
                return Err(error);
            }
            errors.push(error);
        }
        Err(Error::most_telling(errors))
    }
}

pub struct Download {
    url: String,
    response: reqwest::Response,
}

impl Download {
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        within(CHUNK_TIMEOUT, &self.url, self.response.chunk()).await
    }
}

async fn within<T>(
    limit: Duration,
    url: &str,
    step: impl Future<Output = reqwest::Result<T>>,
) -> Result<T, Error> {
    let late = |_| Error::timed_out(url);
    (timeout(limit, step).await.map_err(late)?).map_err(|error| Error::transport(url, error))
}

pub(super) fn with_keys<'a>(mut request: Request<'a>, keys: &'a Keys) -> Request<'a> {
    let keys = keys.0.iter().map(|(name, value)| (&**name, value.clone()));
    request.query.extend(keys);
    request
}

fn to_account(method: Method, id: &str) -> Request<'_> {
    Request::new(method, &["v1", "accounts", id])
}
