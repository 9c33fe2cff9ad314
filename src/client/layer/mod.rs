//! A tower layer: reserve, run the handler, and settle by how it ended.
//!
//! A response that should be charged leaves only once the cluster has confirmed the charge.

mod answers;
mod body;
mod caller;
mod stored;

use std::collections::BTreeMap;
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, mem};

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};
use percent_encoding::percent_decode_str;
use tokio::time::{sleep, timeout};
use tower::{BoxError, Layer, Service};

pub use self::body::Body;
use super::outliving::Outliving;
use super::public::{Client, Error, Request, Reservation};
use crate::wire::request_id;

/// How long a failed response waits for its release, so that a prompt retry finds its key and slot
/// free. After that the release goes on alone.
const RELEASE_PATIENCE: Duration = Duration::from_secs(2);
/// Bounds how often a reservation is extended.
const LEAST_TTL: Duration = Duration::from_secs(1);

type Describe = dyn Fn(&Parts) -> Request + Send + Sync;
type Identify = dyn Fn(&Parts) -> Option<String> + Send + Sync;

/// Protects an axum application, or a tower service that takes any body.
///
/// For each request it reserves, waits out any delay, and runs the handler. It confirms a 2xx or
/// a 3xx, and releases anything else; a [`Settlement`] overrules that. The response gets the limits' headers.
/// A request that is refused, or that the cluster cannot decide, never reaches the handler.
///
/// - A repeat of an idempotency key gets the first response again if that fitted in 4 KiB and was
///   not `no-store`, and otherwise a 409. It goes only to the [same user](LimitLayer::user). No
///   handler runs for it, so put the layer behind authentication.
/// - The reservation is extended while the handler runs. If the cluster cannot be reached for the
///   confirm, the response is replaced by a 503. A write is charged once the cluster is back.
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
    identify: Arc<Identify>,
}

impl LimitLayer {
    /// `describe` says what to reserve for an HTTP request.
    pub fn new(
        client: Client,
        describe: impl Fn(&Parts) -> Request + Send + Sync + 'static,
    ) -> LimitLayer {
        LimitLayer {
            client,
            describe: Arc::new(describe),
            identify: Arc::new(|_| None),
        }
    }

    /// Says which user sent a request, so that each has idempotency keys of their own.
    ///
    /// Where there is none, a repeat must have the first request's keys and headers, but for
    /// addresses and the headers of transport and tracing. Any other gets a 422, and does not run.
    #[must_use]
    pub fn user(
        mut self,
        identify: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
    ) -> LimitLayer {
        self.identify = Arc::new(identify);
        self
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
    /// Charge the units reserved. The default for a 2xx, a 3xx or a 101.
    Confirm,
    /// Charge this many units.
    ConfirmUnits(u64),
    /// Charge these of the policy's amounts, and the rest as they were reserved.
    ConfirmAmounts(BTreeMap<String, u64>),
    /// Charge nothing, and let a lockout count a failed guess. The default for a 4xx, and for a
    /// 3xx of an operation that has a lockout.
    Release,
    /// Charge nothing, and count no guess. The default for a 5xx.
    ReleaseWithoutStrike,
}

impl Settlement {
    fn of(status: StatusCode, may_have_lockout: bool) -> Settlement {
        match status.as_u16() {
            // A failed login often redirects too, and a confirm would clear its strikes.
            300..400 if may_have_lockout => Settlement::Release,
            101 | 200..400 => Settlement::Confirm,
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
    let id = request_id(
        (asked.request_id.as_ref()).or(head.headers.get("x-request-id")),
        ulid::Ulid::generate,
    );
    asked.request_id = Some(id.clone());
    if asked.body.path.as_deref().is_some_and(is_ambiguous) {
        return Ok(answers::ambiguous_path(&id));
    }
    let may_be_repeated = asked.body.idempotency_key.is_some();
    if may_be_repeated && asked.body.fingerprint.is_none() {
        match stored::fingerprint(&head, &mut body).await {
            Ok(fingerprint) => asked = asked.fingerprint(fingerprint),
            Err(_) => return Ok(answers::unreadable_request(&id)),
        }
    }
    if may_be_repeated {
        let user = (layer.identify)(&head);
        caller::bind(&mut asked.body, user.as_deref(), &head.headers);
    }
    let mut reservation = match layer.client.reserve(&asked).await {
        Ok(reservation) => reservation,
        Err(error) => return Ok(answers::not_admitted(&id, error)),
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
            Ok(response) => settle(reservation, response, &id, may_be_repeated, is_safe).await,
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
        false => Outliving::new(work, ttl, drop).await,
    }
}

/// Runs `work`, and extends the reservation each time that half of its `ttl` has passed.
async fn extending<T>(reservation: &Reservation, work: impl Future<Output = T>) -> T {
    let mut renew = pin!(async {
        sleep(reservation.ttl() / 2).await;
        let ttl = reservation.ttl().max(LEAST_TTL);
        loop {
            match reservation.extend(ttl).await {
                Ok(()) => sleep(ttl / 2).await,
                Err(Error::Unavailable { .. }) => sleep(LEAST_TTL / 2).await,
                Err(_) => break,
            }
        }
        // One that has expired can still be confirmed.
        pending::<()>().await;
    });
    let mut work = pin!(work);
    poll_fn(|context| {
        let done = work.as_mut().poll(context);
        if done.is_pending() {
            let _ = renew.as_mut().poll(context);
        }
        done
    })
    .await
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
    id: &HeaderValue,
    may_be_repeated: bool,
    is_safe: bool,
) -> Response<Body> {
    let settlement = response.extensions_mut().remove();
    let by_status = Settlement::of(response.status(), reservation.may_have_lockout());
    match settlement.unwrap_or(by_status) {
        Settlement::Confirm => {}
        Settlement::ConfirmUnits(units) => reservation.set_units(units),
        Settlement::ConfirmAmounts(amounts) => {
            for (name, count) in amounts {
                reservation.set_amount(name, count);
            }
        }
        failed @ (Settlement::Release | Settlement::ReleaseWithoutStrike) => {
            release(reservation, matches!(failed, Settlement::Release)).await;
            return response;
        }
    }
    if may_be_repeated && stored::keep(&mut response, &mut reservation).await.is_err() {
        response = answers::unreadable_response(id);
    }
    let Err(error) = reservation.confirm().await else {
        return response;
    };
    // A read whose response is withheld has served nothing. Any other work is done, and the guard's
    // drop goes on to charge it.
    if is_safe && matches!(error, Error::Unavailable { .. }) {
        reservation.abandon();
    }
    answers::not_confirmed(id, error)
}

/// A release that fails is counted in the metrics, and the reservation expires.
async fn release(mut reservation: Reservation, strike: bool) {
    reservation.set_strike(strike);
    let _ = timeout(RELEASE_PATIENCE, reservation.release()).await;
}
