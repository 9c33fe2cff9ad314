//! HTTP requests that a node makes itself. It follows no redirect.

use std::error::Error;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Identity};

use super::world::simulated;

const TIMEOUT: Duration = Duration::from_secs(15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct NoAnswer {
    /// Holds nothing of the URL.
    pub why: String,
    pub may_have_arrived: bool,
}

impl From<reqwest::Error> for NoAnswer {
    fn from(error: reqwest::Error) -> NoAnswer {
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn Error), |it| (*it).source());
        NoAnswer {
            why: match error.is_timeout() {
                true => "the receiver did not answer in time".to_owned(),
                false => causes.last().map(ToString::to_string).unwrap_or_default(),
            },
            may_have_arrived: !error.is_connect() && !error.is_builder(),
        }
    }
}

pub struct Web {
    timeout: Duration,
    /// If there are any, they are trusted in place of the machine's.
    authorities: Vec<Certificate>,
    identity: Option<Identity>,
    /// With the URL that it was made for.
    client: Option<(String, Client)>,
}

impl Default for Web {
    fn default() -> Web {
        Web::new(TIMEOUT, Vec::new(), None)
    }
}

impl Web {
    pub fn new(
        timeout: Duration,
        authorities: Vec<Certificate>,
        identity: Option<Identity>,
    ) -> Web {
        Web {
            timeout,
            authorities,
            identity,
            client: None,
        }
    }

    /// A webhook, for which a simulated world has a receiver.
    pub async fn post(
        &mut self,
        url: &str,
        headers: http::HeaderMap,
        body: String,
    ) -> Result<(http::StatusCode, http::HeaderMap), NoAnswer> {
        if let Some(world) = simulated() {
            let status = world.post(headers, body).await.ok_or_else(|| NoAnswer {
                why: "the connection was lost".to_owned(),
                may_have_arrived: true,
            })?;
            return Ok((status, http::HeaderMap::new()));
        }
        self.send(url, headers, body.into()).await
    }

    /// A POST that only a real machine makes. The answer's body is not read.
    pub async fn send(
        &mut self,
        url: &str,
        headers: http::HeaderMap,
        body: Vec<u8>,
    ) -> Result<(http::StatusCode, http::HeaderMap), NoAnswer> {
        let request = self.client_for(url)?.post(url).headers(headers).body(body);
        let response = request.send().await?;
        Ok((response.status(), response.headers().clone()))
    }

    fn client_for(&mut self, url: &str) -> reqwest::Result<Client> {
        if let Some((_, client)) = self.client.as_ref().filter(|made| made.0 == url) {
            return Ok(client.clone());
        }
        let mut builder = Client::builder()
            .user_agent(concat!("quorate/", env!("CARGO_PKG_VERSION")))
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(self.timeout);
        // A machine with no certificate authorities could otherwise make no client for plain HTTP.
        if url.to_ascii_lowercase().starts_with("http:") || !self.authorities.is_empty() {
            builder = builder.tls_certs_only(self.authorities.clone());
        }
        if let Some(identity) = &self.identity {
            builder = builder.identity(identity.clone());
        }
        // It reads the authorities from disk.
        let client = tokio::task::block_in_place(|| builder.build())?;
        self.client = Some((url.to_owned(), client.clone()));
        Ok(client)
    }
}
