//! What a node answered, before it is read as one thing or another.

use reqwest::header::HeaderMap;
use reqwest::{RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;

use super::Error;

#[derive(Clone)]
pub struct Reply {
    url: String,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub fn new(url: &str, status: StatusCode, headers: HeaderMap, body: String) -> Reply {
        Reply {
            url: url.to_owned(),
            status,
            headers,
            body,
        }
    }

    /// Sends a request to the node at `url`.
    pub async fn to(request: RequestBuilder, url: &str) -> Result<Reply, Error> {
        let lost = |error| Error::transport(url, error);
        let mut response = request.send().await.map_err(lost)?;
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        let body = response.text().await.map_err(lost)?;
        Ok(Reply::new(url, status, headers, body))
    }

    /// The body of a success, if it is a `T`.
    pub fn value<T: DeserializeOwned>(&self) -> Option<T> {
        let body = self.status.is_success().then_some(&self.body)?;
        serde_json::from_str(body).ok()
    }

    pub fn into_error(self) -> Error {
        Error::answered(self.url, self.status, self.body)
    }
}
