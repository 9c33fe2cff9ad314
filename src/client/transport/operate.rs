//! The routes that run the cluster itself: its members, and backups.

use std::time::Duration;

use bytes::Bytes;
use reqwest::Method;
use reqwest::header::HeaderMap;
use tokio::time::timeout;

use super::routes::Answer;
use super::{ANSWER_TIMEOUT, Error, Reply, Request, Transport};
use crate::wire::{AddBody, LeaderBody, Members, ReplaceBody};

/// A node keeps trying for 15 s, and its last try may take 10 more.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(30);
const CHUNK_TIMEOUT: Duration = Duration::from_secs(30);

impl Transport {
    pub async fn members(&self) -> Result<Answer<Members>, Error> {
        let request = Request::new(Method::GET, &["v1", "members"]);
        self.send(&request).await?.parse()
    }

    pub async fn add_member(
        &self,
        name: &str,
        address: Option<String>,
    ) -> Result<Answer<Members>, Error> {
        let body = AddBody {
            name: name.to_owned(),
            address,
        };
        self.change(Request::new(Method::POST, &["v1", "members"]).json(&body))
            .await
    }

    pub async fn replace_member(
        &self,
        name: &str,
        address: Option<String>,
    ) -> Result<Answer<Members>, Error> {
        let request = Request::new(Method::POST, &["v1", "members", name, "replace"]);
        self.change(request.json(&ReplaceBody { address })).await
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
        self.send(&request).await?.parse()
    }

    /// From the first node that begins to send one.
    pub async fn backup(&self) -> Result<Download, Error> {
        let mut errors = Vec::new();
        for node in &self.nodes {
            let (url, request) = (
                node.url().to_owned(),
                node.request(Method::GET, &["v1", "backup"])?,
            );
            errors.push(match within(ANSWER_TIMEOUT, &url, request.send()).await {
                Ok(response) if response.status().is_success() => {
                    return Ok(Download { url, response });
                }
                Ok(response) => {
                    let status = response.status();
                    let body = within(ANSWER_TIMEOUT, &url, response.text())
                        .await
                        .unwrap_or_default();
                    Reply {
                        url,
                        status,
                        headers: HeaderMap::new(),
                        body,
                    }
                    .into_error()
                }
                Err(error) => error,
            });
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
