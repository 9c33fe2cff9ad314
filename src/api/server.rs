//! The listener: HTTP/1.1 and HTTP/2, with TLS or without, a request id on every answer, and a
//! clean drain.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{Request, Version};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{FutureExt, TryFutureExt};
use http_body::{Frame, SizeHint};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tower::ServiceExt;

use super::access::{Caller, Certified, Gate, RequestId, Via, X_REQUEST_ID};
use super::connections::{Call, Connection, Connections};
use super::direct::Direct;
use super::failure::Failure;
use super::http::batch::Room;
use super::intake::{Arrival, Intake};
use super::origin::Screen;
use super::unread::{PIECE_BYTES, Unread};
use super::unsent::Unsent;
use super::{json, span};
use crate::env::clock::{sleep, timeout};
use crate::env::net::Stream;
use crate::tls::{self, Certs, Chain};
use crate::trace::Tracer;

const MAX_HEAD_BYTES: usize = 128 << 10;
/// The kernel would take megabytes for a caller that does not read, and count them as this node's memory.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 64 << 10;
/// On one HTTP/2 connection, which carries all the calls of a gateway's worker.
const MAX_STREAMS: u32 = 4096;
/// h2 also ends a connection whose unread frames weigh half of its window, at 256 bytes or more each.
const CONNECTION_WINDOW_BYTES: u32 = MAX_STREAMS * 1024;
/// For a request's head, idle time before it included. Longer than gateways keep a connection idle,
/// so that they close first and never send into a closing one.
const HEAD_TIMEOUT: Duration = Duration::from_secs(130);
const TLS_TIMEOUT: Duration = Duration::from_secs(10);
/// A certificate may expire while its connection lasts.
const VERIFY_EVERY: Duration = Duration::from_secs(60);
/// Every request under way is answered within 2 s.
pub const DRAIN_TIMEOUT: Duration = Duration::from_millis(2200);

/// What a listener serves.
pub struct Routes {
    /// For the [`Direct`] routes. The gRPC listener has none.
    pub(super) gate: Option<(Gate, Room)>,
    pub(super) router: Router,
    pub(super) screen: Screen,
    pub(super) unread: Unread,
}

impl Routes {
    pub fn answer(
        self: Arc<Self>,
        request: Request<impl json::Source>,
        address: IpAddr,
    ) -> impl Future<Output = Result<Response, Infallible>> {
        self.answer_on(None, request, address)
    }

    async fn answer_on(
        self: Arc<Self>,
        arrival: Option<Arrival>,
        mut request: Request<impl json::Source>,
        address: IpAddr,
    ) -> Result<Response, Infallible> {
        drop(arrival);
        let caller = Caller {
            request_id: RequestId::of(request.headers()),
            address,
        };
        let direct = self.gate.as_ref().zip(Direct::of(request.uri().path()));
        // In forward-auth, `Host` and `Origin` may be the client's.
        if !matches!(direct, Some((_, Direct::ForwardAuth(_))))
            && let Err(failure) = self.screen.admit(&request)
        {
            return Ok(with_id(failure.into_response(), caller.request_id));
        }
        let response = match direct {
            Some((gate, route)) => route.answer(gate, &caller, request).await,
            None => {
                request.extensions_mut().insert(caller.clone());
                Box::pin(self.router.clone().oneshot(request)).await?
            }
        };
        // A flood of bad requests would otherwise pass the lines in which accounts take turns.
        if response.status().is_client_error()
            && (response.extensions().get::<Failure>().is_some() || response.status() == 401)
            && let Some((gate, _)) = &self.gate
        {
            Box::pin(gate.decisions.hold_back()).await;
        }
        let mut response = with_id(response, caller.request_id);
        if Unread::is_for(response.body()) {
            let body = std::mem::take(response.body_mut());
            *response.body_mut() = Box::pin(self.unread.hold(body)).await;
        }
        Ok(response)
    }
}

/// Serves until `stop`, then lets the requests under way finish.
pub async fn serve(
    listener: TcpListener,
    tls: Option<watch::Receiver<Certs>>,
    routes: Routes,
    tracer: Option<Arc<Tracer>>,
    connections: &Connections,
    stop: impl Future<Output = ()>,
) {
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        // Answers are small, and quicker copied into one buffer than gathered by the kernel.
        .writev(false);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(HEAD_TIMEOUT)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_send_buf_size(PIECE_BYTES)
        // A gateway cancels a call whose client has hung up. After one pause of this node that may
        // be all of them, and past this many the connection would be ended as an attack.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize);
    let server = Arc::new(Server {
        builder,
        tls,
        routes: Arc::new(routes),
        arrivals: Arc::default(),
        unsent: Arc::default(),
        tracer,
    });
    let draining = watch::Sender::new(());
    let accept = async {
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    let Some((connection, place)) = connections.admit().await else {
                        continue;
                    };
                    let (server, draining) = (server.clone(), draining.subscribe());
                    tokio::spawn(async move {
                        server.attend(stream, peer, &connection, draining).await;
                        if connection.is_closed() {
                            tracing::warn!(
                                "closed the connection of {peer}, which left too many answers unread"
                            );
                        }
                        drop(place);
                    });
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    };
    tokio::select! {
        () = accept => {}
        () = stop => {}
    }
    drop(listener);
    draining.send_replace(());
    let _ = timeout(DRAIN_TIMEOUT, draining.closed()).await;
}

struct Server {
    builder: Builder<TokioExecutor>,
    tls: Option<watch::Receiver<Certs>>,
    routes: Arc<Routes>,
    arrivals: Arc<AtomicUsize>,
    unsent: Arc<Unsent>,
    tracer: Option<Arc<Tracer>>,
}

impl Server {
    async fn attend(
        &self,
        stream: TcpStream,
        peer: SocketAddr,
        connection: &Arc<Connection>,
        mut draining: watch::Receiver<()>,
    ) {
        let _ = stream.set_nodelay(true);
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT_BYTES);
        let (stream, chain) = tokio::select! {
            biased;
            shaken = Box::pin(self.shake_hands(stream)) => match shaken {
                Some(shaken) => shaken,
                None => return,
            },
            () = connection.evicted() => return,
        };
        let (address, has_asked) = (peer.ip().to_canonical(), AtomicBool::new(false));
        let is_certified = AtomicBool::new(!chain.is_empty());
        let intake = Intake::new(self.arrivals.clone());
        let service = service_fn(|mut request: Request<_>| {
            let is_stream = request.version() == Version::HTTP_2;
            if !has_asked.swap(true, Ordering::Relaxed) && !is_stream {
                intake.exempt();
            }
            if is_certified.load(Ordering::Relaxed) {
                request.extensions_mut().insert(Certified);
            }
            let call = connection.begin();
            let arrival = is_stream.then(|| intake.arrival());
            let unsent = is_stream.then(|| (self.unsent.clone(), connection.clone()));
            let routes = self.routes.clone();
            let answer = match &self.tracer {
                None => routes.answer_on(arrival, request, address).left_future(),
                Some(tracer) => {
                    let span = span::Call::begin(tracer, &request);
                    Box::pin(span.around(routes.answer_on(arrival, request, address)))
                        .right_future()
                }
            };
            answer.map_ok(|response| {
                response.map(|body| Sending {
                    _call: body.size_hint().exact().is_none().then_some(call),
                    body,
                    unsent,
                })
            })
        });
        let stream = TokioIo::new(intake.pace(stream));
        let mut serving = pin!(self.builder.serve_connection(stream, service));
        // hyper's own timeouts start only once it knows which HTTP the caller speaks.
        let is_mute = || !has_asked.load(Ordering::Relaxed);
        let muteness = async { (sleep(HEAD_TIMEOUT).await, is_mute()).1 };
        tokio::select! {
            biased;
            _ = &mut serving => return,
            true = muteness => return,
            () = connection.evicted() => if is_mute() || connection.is_closed() { return },
            _ = draining.changed() => {}
            () = async { Box::pin(self.distrusts(&chain)).await }, if !chain.is_empty() => {}
        }
        // What is under way is answered, and the caller is told to go.
        serving.as_mut().graceful_shutdown();
        while timeout(DRAIN_TIMEOUT, &mut serving).await.is_err()
            && !connection.is_idle()
            && !connection.is_closed()
        {
            // A caller that keeps its connection busy must not keep its standing by that.
            is_certified.store(false, Ordering::Relaxed);
        }
    }

    /// Also gives the caller's certificates, which only the gateways' authority can have signed.
    async fn shake_hands(&self, stream: TcpStream) -> Option<(Box<dyn Stream>, Chain)> {
        let Some(certs) = &self.tls else {
            return Some((Box::new(stream), Chain::new()));
        };
        let accepting = match self.routes.gate {
            Some(_) => certs.borrow().api.accept(stream),
            None => certs.borrow().grpc.accept(stream),
        };
        match timeout(TLS_TIMEOUT, accepting).await.ok()? {
            Ok(stream) => {
                let chain = tls::shown(stream.get_ref().1);
                Some((Box::new(stream), chain))
            }
            Err(error) => {
                let cause = error.get_ref()?.downcast_ref();
                if let Some(rustls::Error::InvalidCertificate(why)) = cause {
                    tracing::debug!("a gateway's certificate was refused: {why}");
                    Via::Grpc {
                        is_certified: false,
                    }
                    .count_unauthorized(1);
                }
                None
            }
        }
    }

    /// Ends once a gateway's certificate would no longer be taken.
    async fn distrusts(&self, chain: &Chain) {
        let mut certs = self.tls.clone().expect("a certificate came by TLS");
        while certs.borrow_and_update().trusts_gateway(chain) {
            tokio::select! {
                Ok(()) = certs.changed() => {}
                () = sleep(VERIFY_EVERY) => {}
            }
        }
    }
}

/// An answer's body, as its connection takes it.
struct Sending {
    body: Body,
    /// A stream, such as a backup, is under way until its end.
    _call: Option<Call>,
    unsent: Option<(Arc<Unsent>, Arc<Connection>)>,
}

impl HttpBody for Sending {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        polled.map_ok(|frame| match &self.unsent {
            Some((unsent, connection)) => frame.map_data(|data| unsent.count(data, connection)),
            None => frame,
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

fn with_id(mut response: Response, id: RequestId) -> Response {
    if let Some(failure) = response.extensions_mut().remove::<Failure>() {
        let body = failure.body(id.as_str());
        span::failed(&body.error.code);
        *response.body_mut() = json::body(&body);
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, json::MEDIA_TYPE);
        // The router set it for the body that was not there yet.
        headers.remove(CONTENT_LENGTH);
    }
    response.headers_mut().insert(X_REQUEST_ID, id.0);
    response
}
