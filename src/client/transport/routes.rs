//! One method for each route that the commands use.

use std::sync::atomic::Ordering;
use std::time::Duration;

use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Error, Reply, Request, Tally, Transport, attempt};
use crate::wire::{
    Account, CheckBody, Counters, Decision, Keys, PolicyChange, Reservations, Status, Usage,
};

/// For a policy of megabytes, or a list sorted out of millions of counters.
const BULK_TIMEOUT: Duration = Duration::from_secs(30);

/// A value, with the JSON that it was read from, which may hold fields that this build lacks.
pub struct Answer<T> {
    pub value: T,
    pub json: String,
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

    pub(super) fn parse<T: DeserializeOwned>(self) -> Result<Answer<T>, Error> {
        match serde_json::from_str(&self.body) {
            Ok(value) if self.status.is_success() => Ok(Answer {
                value,
                json: self.body,
            }),
            _ => Err(self.into_error()),
        }
    }
}

/// Which part of a list to fetch.
pub struct Page<'a> {
    pub rows: u16,
    pub cursor: Option<&'a str>,
}

impl Page<'_> {
    fn request<'a>(&self, path: &[&'a str]) -> Request<'a> {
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

    /// A limit's refusal is a decision, not an error.
    pub async fn check(&self, body: &CheckBody) -> Result<Answer<Decision>, Error> {
        self.decide("check", body).await
    }

    pub async fn reserve(&self, body: &CheckBody) -> Result<Answer<Decision>, Error> {
        self.decide("reserve", body).await
    }

    async fn decide(&self, route: &str, body: &CheckBody) -> Result<Answer<Decision>, Error> {
        let mut request = Request::new(Method::POST, &["v1", route]).json(body);
        request.is_repeatable = body.dry_run;
        request.allow_wait(body.wait_ms);
        let reply = self.send(&request).await?;
        match serde_json::from_str(&reply.body) {
            Ok(value) => Ok(Answer {
                value,
                json: reply.body,
            }),
            Err(_) => Err(reply.into_error()),
        }
    }

    pub async fn usage(&self, limit: &str, keys: &Keys) -> Result<Answer<Usage>, Error> {
        let mut request = Request::new(Method::GET, &["v1", "usage", limit]);
        let keys = keys.0.iter().map(|(name, value)| (&**name, value.clone()));
        request.query.extend(keys);
        self.send(&request).await?.parse()
    }

    pub async fn counters(
        &self,
        limit: &str,
        only_spent: bool,
        page: &Page<'_>,
    ) -> Result<Answer<Counters>, Error> {
        let mut request = page.request(&["v1", "counters", limit]);
        request.query.push(("spent", only_spent.to_string()));
        self.send(&request).await?.parse()
    }

    pub async fn reservations(
        &self,
        operation: Option<&str>,
        page: &Page<'_>,
    ) -> Result<Answer<Reservations>, Error> {
        let mut request = page.request(&["v1", "reservations"]);
        let operation = operation.map(|name| ("operation", name.to_owned()));
        request.query.extend(operation);
        self.send(&request).await?.parse()
    }

    pub async fn account(&self, id: &str) -> Result<Answer<Account>, Error> {
        self.send(&to_account(Method::GET, id)).await?.parse()
    }

    pub async fn put_account(&self, id: &str, account: &Value) -> Result<Answer<Account>, Error> {
        let request = to_account(Method::PUT, id).json(account);
        self.send(&request).await?.parse()
    }

    /// Applies a JSON merge patch, to a new account if none is stored.
    pub async fn patch_account(&self, id: &str, patch: &Value) -> Result<Answer<Account>, Error> {
        let request = to_account(Method::PATCH, id).json(patch);
        self.send(&request).await?.parse()
    }

    pub async fn delete_account(&self, id: &str) -> Result<Answer<Account>, Error> {
        self.send(&to_account(Method::DELETE, id)).await?.parse()
    }

    pub async fn policy(&self) -> Result<String, Error> {
        let mut request = Request::new(Method::GET, &["v1", "policy"]);
        request.timeout = BULK_TIMEOUT;
        self.send(&request).await?.text()
    }

    pub async fn put_policy(
        &self,
        text: &str,
        force: bool,
        dry_run: bool,
    ) -> Result<Answer<PolicyChange>, Error> {
        let request = Request {
            query: vec![
                ("force", force.to_string()),
                ("dry_run", dry_run.to_string()),
            ],
            body: Some(("application/toml", text.to_owned())),
            is_repeatable: dry_run,
            timeout: BULK_TIMEOUT,
            ..Request::new(Method::PUT, &["v1", "policy"])
        };
        self.send(&request).await?.parse()
    }

    /// The view of the first node that has a quorum or, failing that, of the first that answers.
    pub async fn status(&self) -> Result<Answer<Status>, Error> {
        let request = Request::new(Method::GET, &["v1", "status"]);
        let (mut cut_off, mut errors) = (None, Vec::new());
        for node in &self.nodes {
            let reply = attempt(node, &request).await;
            match reply.and_then(|reply| reply.parse::<Status>()) {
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
            if !reply.is_ok_and(|reply| reply.status.is_success()) {
                return false;
            }
        }
        true
    }
}

fn to_account(method: Method, id: &str) -> Request<'_> {
    Request::new(method, &["v1", "accounts", id])
}
