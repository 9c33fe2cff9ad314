//! The client that applications use. An `Ok` always means that the work may be done.

mod answer;
mod billing;
mod call;
mod decide;
mod decided;
mod error;
mod meters;
mod pacer;
mod request;
mod reservation;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Certificate;
use tokio::sync::watch;
use tokio::time::timeout;

pub use self::answer::{Admission, Limit, Recorded, Refusal, Replay};
pub use self::billing::{
    Balance, Charge, ChargePage, ChargeQuery, Grant, GrantPage, GrantQuery, NewGrant, Period, Usage,
};
use self::call::Shared;
use self::decide::{decide, record};
pub use self::error::Error;
pub use self::request::Request;
pub use self::reservation::{Hold, Reservation};
use super::transport::Transport;

/// Room for a node that hangs, a change of leader and two pauses.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(10);

/// A client of one cluster. Clones share its connections, so make one and clone it.
///
/// A call goes to the node that answered last, and on to the others if that fails. When all have
/// failed, it backs off for 1, 2, 4, 8, 16 and then 30 s, with jitter, within its
/// [deadline](ClientBuilder::deadline). Calls that are made at the same time share one request.
/// Calls need a Tokio runtime with I/O and time enabled.
///
/// ```no_run
/// # async fn export() -> Result<(), quorate::Error> { Ok(()) }
/// # async fn run() -> Result<(), quorate::Error> {
/// use quorate::{Client, Request};
///
/// let client = Client::builder(["10.0.0.1:7400", "10.0.0.2:7400", "10.0.0.3:7400"]).build()?;
/// let request = Request::operation("export").key("account", "acme");
/// let mut reservation = client.reserve(&request).await?;
/// export().await?; // An early return releases the reservation.
/// reservation.confirm().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client(Arc<Shared>);

impl Client {
    /// Starts a client of the nodes at `urls`. A bare `HOST:PORT` means `http`, or `https` once
    /// there is an [authority](ClientBuilder::authority).
    pub fn builder(urls: impl IntoIterator<Item: AsRef<str>>) -> ClientBuilder {
        ClientBuilder {
            urls: urls.into_iter().map(|it| it.as_ref().to_owned()).collect(),
            token: None,
            authorities: Vec::new(),
            proxy: None,
            deadline: DEFAULT_DEADLINE,
            paced: false,
        }
    }

    /// Decides a request, and charges it at once.
    ///
    /// If the future is dropped, the request may or may not have been charged.
    pub async fn check(&self, request: &Request) -> Result<Admission, Error> {
        let (admission, _) = decide(&self.0, "check", request).await?;
        Ok(admission)
    }

    /// Decides a request, and holds its charge until the [`Reservation`] is confirmed or released.
    ///
    /// If the future is dropped, a reservation whose answer comes within 3 s is released. Any other
    /// is left to expire.
    pub async fn reserve(&self, request: &Request) -> Result<Reservation, Error> {
        match decide(&self.0, "reserve", request).await? {
            (admission, Some(held)) => Ok(Reservation::new(self.0.clone(), held, admission)),
            (_, None) => Err(Error::Unavailable {
                message: "a reserve was admitted with no reservation".to_owned(),
                may_have_spent: true,
            }),
        }
    }

    /// Charges work that is done. No limit refuses it, and it goes on if the future is dropped.
    ///
    /// To be able to send it again after [`Error::Unavailable`], give it your own
    /// [idempotency key](Request::idempotency_key).
    pub async fn record(&self, request: &Request) -> Result<Recorded, Error> {
        let recording = record(self.0.clone(), request.clone());
        self.0.see_through(recording).await
    }

    /// Reads the counter of the limit `name` that has these keys.
    pub async fn usage(
        &self,
        name: &str,
        keys: impl IntoIterator<Item = (&str, impl fmt::Display)>,
    ) -> Result<Usage, Error> {
        let keys = keys.into_iter().map(|(key, it)| (key, it.to_string()));
        billing::usage(&self.0, name, keys.collect()).await
    }

    /// Gives a counter units beside its allowance, once for the grant's id.
    pub async fn grant(&self, grant: &NewGrant) -> Result<Grant, Error> {
        billing::grant(&self.0, grant).await
    }

    /// Voids what is left of a grant.
    pub async fn void_grant(&self, id: &str) -> Result<Grant, Error> {
        billing::void_grant(&self.0, id).await
    }

    /// Reads a page of grants, oldest first.
    pub async fn grants(&self, query: &GrantQuery) -> Result<GrantPage, Error> {
        billing::grants(&self.0, query).await
    }

    /// Reads a page of the journal, in the order of the log.
    pub async fn charges(&self, query: &ChargeQuery) -> Result<ChargePage, Error> {
        billing::charges(&self.0, query).await
    }

    /// Waits for the reserves, records and settlements that are under way, such as those of guards
    /// that were dropped. Call it before the program ends. `Ok` means that they have ended, and not
    /// that each has succeeded.
    ///
    /// If some are left after the client's deadline, it is [`Error::Unavailable`], and they go on.
    pub async fn flush(&self) -> Result<(), Error> {
        let _flushing = self.0.flushes.clone();
        let finished = timeout(self.0.deadline, self.0.unfinished.closed()).await;
        finished.map_err(|_| Error::Unavailable {
            message: "some reservations or records are not settled yet".to_owned(),
            may_have_spent: true,
        })
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Client")
            .field("deadline", &self.0.deadline)
            .field("paced", &self.0.pacer.is_some())
            .finish_non_exhaustive()
    }
}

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
    /// A token of the nodes. Grants and the journal need more than a check token.
    /// Space around it, such as a file's last newline, is dropped.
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
            unfinished: watch::Sender::new(()),
            flushes: Arc::default(),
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
