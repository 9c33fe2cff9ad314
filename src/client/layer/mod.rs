//! A tower layer: reserve, run the handler, and settle by how it ended.
//!
//! A response that should be charged leaves only once the cluster has confirmed the charge.

mod answers;
mod body;
mod lifetime;
mod stored;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, mem};

use bytes::Bytes;
use http::request::Parts;
use http::{Response, StatusCode};
use percent_encoding::percent_decode_str;
use tokio::time::{sleep, timeout};
use tower::{BoxError, Layer, Service};

pub use self::body::Body;
use self::lifetime::{Outliving, extending};
use super::public::{Client, Error, Request, Reservation};

/// How long a failed response waits for its release, so that a prompt retry finds its key and slot
/// free. After that the release goes on alone.
const RELEASE_PATIENCE: Duration = Duration::from_secs(2);

type Describe = dyn Fn(&Parts) -> Request + Send + Sync;

/// Protects an axum application, or a tower service that takes any body.
///
/// For each request it reserves, waits out any delay, and runs the handler. It confirms a 2xx, and
/// releases anything else; a [`Settlement`] overrules that. The response gets the limits' headers.
/// A request that is refused, or that the cluster cannot decide, never reaches the handler.
///
/// - A repeat of an idempotency key gets the first response again if that fitted in 4 KiB and was
///   not `no-store`, and otherwise a 409. It goes to anyone with the same values of the operation's
///   `idempotency_per`, so put the layer behind authentication.
/// - The reservation is extended while the handler runs. If the confirm fails for good, the
///   response is replaced by a 503.
/// - If the caller hangs up, the handler of a safe method, such as GET, is dropped and released.
///   Any other gets one more `ttl` to finish, and is settled as usual.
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
///     match head.extensions.get::<String>() {
///         Some(account) => request.key("account", account),
///         None => request,
///     }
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
    /// `describe` says what to reserve for an HTTP request.
    pub fn new(
        client: Client,
        describe: impl Fn(&Parts) -> Request + Send + Sync + 'static,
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
#[derive(Debug, Clone)]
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
    S::Error: Send + 'static,
    In: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = Responding<S::Error>;

    fn poll_ready(&mut self, context: &mut Context) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<In>) -> Self::Future {
        // The one that was polled is ready, and its clone may not be.
        let unready = self.inner.clone();
        let mut inner = mem::replace(&mut self.inner, unready);
        let handle = move |request| async move { Ok(inner.call(request).await?.map(Body::new)) };
        let response = protect(self.layer.clone(), request.map(Body::new), handle);
        Responding(Box::pin(response))
    }
}

/// The future of a [`LimitService`].
pub struct Responding<E>(Pin<Box<dyn Future<Output = Result<Response<Body>, E>> + Send>>);

impl<E> Future for Responding<E> {
    type Output = Result<Response<Body>, E>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        self.0.as_mut().poll(context)
    }
}

async fn protect<E: Send + 'static, F: Future<Output = Result<Response<Body>, E>> + Send>(
    layer: LimitLayer,
    request: http::Request<Body>,
    handle: impl FnOnce(http::Request<Body>) -> F + Send + 'static,
) -> Result<Response<Body>, E> {
    let (mut head, mut body) = request.into_parts();
    let mut asked = (layer.describe)(&head);
    if asked.body.path.as_deref().is_some_and(is_ambiguous) {
        return Ok(answers::ambiguous_path());
    }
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
    let (is_safe, ttl) = (head.method.is_safe(), reservation.ttl());
    let work = async move {
        let handled = handle(http::Request::from_parts(head, body));
        let mut response = match extending(&reservation, handled).await {
            Ok(response) => settle(reservation, response, may_be_repeated).await,
            Err(error) => {
                release(reservation, false).await;
                return Err(error);
            }
        };
        answers::add_headers(&mut response, &headers);
        Ok(response)
    };
    // A write that is cut short may have been made. Released, it would be free, and a retry of its
    // idempotency key would make it again.
    match is_safe {
        true => work.await,
        false => Outliving::new(work, ttl).await,
    }
}

/// Whether the cluster, which normalises a path, could pick another route for it than a router that
/// takes it as it is. The caller could then choose what is charged, and to whom.
fn is_ambiguous(path: &str) -> bool {
    let path = path.split('?').next().unwrap_or_default();
    path.contains("//")
        || path.split('/').any(|segment| {
            let segment = percent_decode_str(segment).decode_utf8_lossy();
            segment.contains(['/', '\\']) || [".", ".."].contains(&&*segment)
        })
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
            release(reservation, matches!(failed, Settlement::Release)).await;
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
        Error::Unavailable { .. } => reservation.abandon(),
        _ => release(reservation, false).await,
    }
    answers::not_confirmed(error)
}

/// A release that fails is counted in the metrics, and the reservation expires.
async fn release(mut reservation: Reservation, strike: bool) {
    reservation.set_strike(strike);
    let _ = timeout(RELEASE_PATIENCE, reservation.release()).await;
}
