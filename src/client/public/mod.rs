//! The client that applications use. An `Ok` always means that the work may be done.

mod answer;
mod builder;
mod call;
mod decide;
mod error;
mod meters;
mod pacer;
mod request;
mod reservation;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub use self::answer::{Admission, Limit, Refusal, Replay};
pub use self::builder::ClientBuilder;
pub use self::error::Error;
use self::pacer::Pacer;
pub use self::request::Request;
pub use self::reservation::Reservation;
use super::transport::Transport;

/// A client of one cluster. Clones share its connections, so make one and clone it.
///
/// A call goes to the node that answered last, and on to the others if that fails. When all have
/// failed, it backs off for 1, 2, 4, 8, 16 and then 30 s, with jitter, within its
/// [deadline](ClientBuilder::deadline). Calls need a Tokio runtime with I/O and time enabled.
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

struct Shared {
    transport: Transport,
    deadline: Duration,
    pacer: Option<Mutex<Pacer>>,
}

impl Client {
    /// Starts a client of the nodes at `urls`. A bare `HOST:PORT` means `http`, or `https` once
    /// there is an [authority](ClientBuilder::authority).
    pub fn builder(urls: impl IntoIterator<Item: AsRef<str>>) -> ClientBuilder {
        ClientBuilder::new(
            urls.into_iter()
                .map(|url| url.as_ref().to_owned())
                .collect(),
        )
    }

    /// Decides a request, and charges it at once.
    ///
    /// If the future is dropped, the request may or may not have been charged.
    pub async fn check(&self, request: &Request) -> Result<Admission, Error> {
        decide::check(self, request).await
    }

    /// Decides a request, and holds its charge until the [`Reservation`] is confirmed or released.
    ///
    /// If the future is dropped, a reservation whose answer comes within 3 s is released. Any other
    /// is left to expire.
    pub async fn reserve(&self, request: &Request) -> Result<Reservation, Error> {
        decide::reserve(self, request).await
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

/// Rounded up, so that a time that is not zero stays so.
fn to_ms(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}
