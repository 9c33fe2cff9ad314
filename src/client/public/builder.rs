//! A client's settings, checked when it is built.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Certificate;

use super::{Client, Error, Shared, meters};
use crate::client::transport::Transport;

/// Room for a node that hangs, a change of leader and two pauses.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(10);

/// The settings of a [`Client`], from [`Client::builder`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    urls: Vec<String>,
    token: Option<String>,
    authorities: Vec<Vec<u8>>,
    proxy: Option<String>,
    deadline: Duration,
    paced: bool,
}

impl ClientBuilder {
    pub(super) fn new(urls: Vec<String>) -> ClientBuilder {
        ClientBuilder {
            urls,
            token: None,
            authorities: Vec::new(),
            proxy: None,
            deadline: DEFAULT_DEADLINE,
            paced: false,
        }
    }

    /// The nodes' check token. Space around it, such as a file's last newline, is dropped.
    pub fn token(mut self, token: impl Into<String>) -> ClientBuilder {
        self.token = Some(token.into());
        self
    }

    /// Trusts the certificates in this PEM text, such as `ca.crt`, in place of the machine's own.
    pub fn authority(mut self, pem: impl Into<Vec<u8>>) -> ClientBuilder {
        self.authorities.push(pem.into());
        self
    }

    /// Reaches the nodes through this HTTP proxy, which sees the token unless they have TLS. With
    /// none, the client connects directly, whatever `HTTP_PROXY` and its kin say.
    pub fn proxy(mut self, url: impl Into<String>) -> ClientBuilder {
        self.proxy = Some(url.into());
        self
    }

    /// How long a call may take, with all its attempts and pauses: 10 s by default.
    ///
    /// Keep it above the `wait` of the policy's operations, which the client cannot see.
    pub fn deadline(mut self, deadline: Duration) -> ClientBuilder {
        self.deadline = deadline;
        self
    }

    /// Spaces out requests that have the same keys, to 75% of each rate that their answers have
    /// advertised in `RateLimit-Policy`. A request whose turn would come too late for its deadline
    /// is [`Error::Paced`].
    ///
    /// The pacer counts this client's requests: not their units, nor those of other processes.
    pub fn paced(mut self, paced: bool) -> ClientBuilder {
        self.paced = paced;
        self
    }

    /// Makes the client, and connects to nothing yet. A bad setting is [`Error::Invalid`].
    pub fn build(self) -> Result<Client, Error> {
        if self.deadline.is_zero() {
            return Err(Error::invalid("the deadline must be more than zero"));
        }
        let mut authorities = Vec::new();
        for pem in &self.authorities {
            match Certificate::from_pem_bundle(pem) {
                Ok(found) if !found.is_empty() => authorities.extend(found),
                _ => return Err(Error::invalid("the authority holds no PEM certificate")),
            }
        }
        let urls: Vec<&str> = self.urls.iter().map(|url| url.trim()).collect();
        let token = self.token.as_deref().map(str::trim);
        let transport = Transport::new(&urls, token, &authorities, self.proxy.as_deref())
            .map_err(|error| Error::invalid(error.to_string()))?;
        meters::register();
        Ok(Client(Arc::new(Shared {
            transport,
            deadline: self.deadline,
            pacer: self.paced.then(Mutex::default),
        })))
    }
}

/// It leaves out the token, and the URLs, which are not yet known to hold no secret.
impl fmt::Debug for ClientBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("ClientBuilder")
            .field("deadline", &self.deadline)
            .field("paced", &self.paced)
            .finish_non_exhaustive()
    }
}
