//! A tower layer: reserve, run the handler, and settle by how it ended.
//!
//! A response that should be charged leaves only once the cluster has confirmed the charge.

mod answers;
mod body;
mod stored;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, mem};

use bytes::Bytes;
use http::request::Parts;
use http::{Response, StatusCode};
use tokio::time::{sleep, timeout};
use tower::{BoxError, Layer, Service};

pub use self::body::Body;
use super::public::{Client, Error, Request, Reservation};

/// How long a failed response waits for its release, so that a prompt retry finds its key and slot
/// free. After that the release goes on alone.
const RELEASE_PATIENCE: Duration = Duration::from_secs(2);

type Describe = dyn Fn(&Parts) -> Option<Request> + Send + Sync;

/// Protects an axum application, or any tower service of HTTP requests.
///
/// For each request it reserves, waits out any delay, and runs the handler. It confirms a 2xx, and
/// releases anything else; a [`Settlement`] overrules that. The response gets the limits' headers.
/// A request that is refused, or that the cluster cannot decide, never reaches the handler.
///
/// - A repeat of an idempotency key gets the first response again if that fitted in 4 KiB, and
///   otherwise a 409. So put the layer behind authentication, with keys that tell callers apart.
/// - If the confirm fails for good, as when the handler outlives the `ttl`, the response is
///   replaced by a 503.
/// - If the caller hangs up, the handler is dropped and the reservation released. A confirm that
///   has begun goes on.
///
/// The handler finds the [`Admission`](crate::Admission) in the request's extensions. A response
/// that the layer made has the [`Error`] in its own, to log or to reshape.
///
/// ```no_run
/// # use axum::{Router, routing::post};
/// use quorate::{Client, LimitLayer, Request};
///
/// # fn run(client: Client) -> Router {
/// let limits = LimitLayer::new(client, |head| {
///     let request = Request::from_http(head);
///     Some(match head.extensions.get::<String>() {
///         Some(account) => request.key("account", account),
///         None => request,
///     })
/// });
/// Router::new().route("/exports", post(async || "done")).route_layer(limits)
/// # }
/// ```
#[derive(Clone)]
pub struct LimitLayer {
    client: Client,
    describe: Arc<Describe>,
}

impl LimitLayer {
    /// `describe` says what to reserve for an HTTP request. With `None`, it passes uncounted.
    pub fn new(
        client: Client,
        describe: impl Fn(&Parts) -> Option<Request> + Send + Sync + 'static,
    ) -> LimitLayer {
        let describe = Arc::new(describe);
        LimitLayer { client, describe }
    }
}

impl fmt::Debug for LimitLayer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = formatter.debug_struct("LimitLayer");
        fields.field("client", &self.client).finish_non_exhaustive()
    }
}

impl<S> Layer<S> for LimitLayer {
    type Service = LimitService<S>;

    fn layer(&self, inner: S) -> LimitService<S> {
        let layer = self.clone();
        LimitService { layer, inner }
    }
}

/// Put in a response's extensions, it tells [`LimitLayer`] how to settle, whatever the status.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settlement {
    /// Charge the units reserved. The default for a 2xx or a 101.
    Confirm,
    /// Charge this many units.
    ConfirmUnits(u64),
    /// Charge nothing, and let a lockout count a failed guess. The default for a 3xx or a 4xx.
    Release,
    /// Charge nothing, and count no guess. The default for a 5xx.
    ReleaseWithoutStrike,
}

impl Settlement {
    fn of(status: StatusCode) -> Settlement {
        match status.as_u16() {
            101 | 200..300 => Settlement::Confirm,
            500.. => Settlement::ReleaseWithoutStrike,
            _ => Settlement::Release,
        }
    }
}

/// A service behind a [`LimitLayer`].
#[derive(Debug, Clone)]
pub struct LimitService<S> {
    layer: LimitLayer,
    inner: S,
}

impl<S, In, Out> Service<http::Request<In>> for LimitService<S>
where
    S: Service<http::Request<Body>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    In: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<In>) -> Self::Future {
        // The one that was polled is ready, and its clone may not be.
        let unready = self.inner.clone();
        let mut inner = mem::replace(&mut self.inner, unready);
        let handle = move |request| async move { Ok(inner.call(request).await?.map(Body::new)) };
        Box::pin(protect(self.layer.clone(), request.map(Body::new), handle))
    }
}

async fn protect<E, F: Future<Output = Result<Response<Body>, E>>>(
    layer: LimitLayer,
    request: http::Request<Body>,
    handle: impl FnOnce(http::Request<Body>) -> F,
) -> Result<Response<Body>, E> {
    let (mut head, mut body) = request.into_parts();
    let Some(mut asked) = (layer.describe)(&head) else {
        return handle(http::Request::from_parts(head, body)).await;
    };
    let may_be_repeated = asked.body.idempotency_key.is_some();
    if may_be_repeated && asked.body.fingerprint.is_none() {
        match stored::fingerprint(&head, &mut body).await {
            Ok(fingerprint) => asked = asked.fingerprint(fingerprint),
            Err(_) => return Ok(answers::unreadable_request()),
        }
    }
    let mut reservation = match layer.client.reserve(&asked).await {
        Ok(reservation) => reservation,
        Err(error) => return Ok(answers::not_admitted(error)),
    };
    let admission = reservation.admission().clone();
    if !admission.delay.is_zero() {
        reservation.set_strike(false);
        sleep(admission.delay).await;
        // From here on, to hang up must not be a way to guess for free.
        reservation.set_strike(true);
    }
    let headers = admission.headers.clone();
    head.extensions.insert(admission);
    let mut response = match handle(http::Request::from_parts(head, body)).await {
        Ok(response) => settle(reservation, response, may_be_repeated).await,
        Err(error) => {
            release(reservation, false).await;
            return Err(error);
        }
    };
    answers::add_headers(&mut response, &headers);
    Ok(response)
}

async fn settle(
    mut reservation: Reservation,
    mut response: Response<Body>,
    may_be_repeated: bool,
) -> Response<Body> {
    let settlement = response.extensions_mut().remove();
    match settlement.unwrap_or(Settlement::of(response.status())) {
        Settlement::Confirm => {}
        Settlement::ConfirmUnits(units) => reservation.set_units(units),
        failed @ (Settlement::Release | Settlement::ReleaseWithoutStrike) => {
            release(reservation, failed == Settlement::Release).await;
            return response;
        }
    }
    if may_be_repeated && stored::keep(&mut response, &mut reservation).await.is_err() {
        release(reservation, false).await;
        return answers::unreadable_response();
    }
    let Err(error) = reservation.confirm().await else {
        return response;
    };
    // The caller is told of a failure, so it should not pay if that can still be helped.
    match error {
        Error::Ended { .. } => {}
        Error::Unavailable { .. } => {
            reservation.set_strike(false);
            reservation.releases_on_drop = true;
        }
        _ => release(reservation, false).await,
    }
    answers::not_confirmed(error)
}

/// A release that fails is counted in the metrics, and the reservation expires.
async fn release(mut reservation: Reservation, strike: bool) {
    reservation.set_strike(strike);
    let _ = timeout(RELEASE_PATIENCE, reservation.release()).await;
}
