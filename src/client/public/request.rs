//! What a caller asks for.

use std::fmt;
use std::time::Duration;

use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{HeaderValue, Method};

use crate::wire::overrides::{OVERRIDE, method_overrides};
use crate::wire::{CheckBody, Keys, MAX_REQUEST_ID_BYTES, StatedLimit};

/// A request to check, reserve or record. The cluster judges its values when it is sent.
#[derive(Clone)]
#[must_use]
pub struct Request {
    pub(in crate::client) body: CheckBody,
    pub(in crate::client) request_id: Option<HeaderValue>,
    pub(super) deadline: Option<Duration>,
    pub(super) waits_out_rates: bool,
    pub(super) is_rates_only: bool,
}

impl Request {
    fn new(body: CheckBody) -> Request {
        Request {
            body,
            request_id: None,
            deadline: None,
            waits_out_rates: false,
            is_rates_only: false,
        }
    }

    /// A request for an operation of the policy.
    pub fn operation(name: impl Into<String>) -> Request {
        Request::new(CheckBody {
            operation: Some(name.into()),
            ..CheckBody::default()
        })
    }

    /// A request for the operation whose route matches. The path's parameters become keys.
    pub fn route(method: &Method, path: impl Into<String>) -> Request {
        Request::new(CheckBody {
            method: Some(method.to_string()),
            path: Some(path.into()),
            ..CheckBody::default()
        })
    }

    /// The [route](Request::route) of an HTTP request, [with](Request::with_http) its headers.
    pub fn from_http(head: &Parts) -> Request {
        Request::route(&head.method, head.uri.path()).with_http(head)
    }

    /// Takes an HTTP request's `Content-Length` as the size, its `X-Request-Id`, and its
    /// `Idempotency-Key` unless the method is a safe one, such as GET. A request by route
    /// also takes its method overrides, so that it is never cheaper than a route that they name.
    pub fn with_http(mut self, head: &Parts) -> Request {
        if let Some(path) = &mut self.body.path {
            let query = head.uri.query().unwrap_or_default();
            for method in method_overrides(head.method.as_str(), query, &head.headers) {
                let separator = if path.contains('?') { '&' } else { '?' };
                *path += &format!("{separator}{OVERRIDE}={method}");
            }
        }
        let header = |name| head.headers.get(name).filter(|value| !value.is_empty());
        let text =
            |name| header(name).map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned());
        let size = text(CONTENT_LENGTH.as_str()).and_then(|size| size.parse().ok());
        let key = text("idempotency-key").filter(|_| !head.method.is_safe());
        let id = header("x-request-id").filter(|id| id.len() <= MAX_REQUEST_ID_BYTES);
        self.body.size = size.or(self.body.size);
        self.body.idempotency_key = key.or(self.body.idempotency_key);
        self.request_id = id.cloned();
        self
    }

    /// Sets one of the keys that limits count by, such as `account`.
    pub fn key(mut self, name: impl Into<String>, value: impl fmt::Display) -> Request {
        set(&mut self.body.keys, name.into(), value.to_string());
        self
    }

    /// The units to charge, in place of the operation's cost.
    pub fn cost(mut self, units: u64) -> Request {
        self.body.cost = Some(units);
        self
    }

    /// Sets one of the policy's amounts, such as `input_tokens`.
    pub fn amount(mut self, name: impl Into<String>, count: u64) -> Request {
        self.body.amounts.insert(name.into(), count);
        self
    }

    /// Sets a short text that the journal keeps with the charge. A request has up to 8.
    pub fn label(mut self, name: impl Into<String>, text: impl fmt::Display) -> Request {
        set(&mut self.body.labels, name.into(), text.to_string());
        self
    }

    /// States the value of a limit that has `from_request`.
    pub fn limit(mut self, name: impl Into<String>, value: u64) -> Request {
        self.stated(name.into()).limit = Some(value);
        self
    }

    /// States the window of a rate that has `from_request`. Each length has its own counter.
    pub fn window(mut self, name: impl Into<String>, window: Duration) -> Request {
        self.stated(name.into()).window_ms = Some(to_ms(window));
        self
    }

    fn stated(&mut self, name: String) -> &mut StatedLimit {
        self.body.limits.entry(name).or_default()
    }

    /// For a [record](super::Client::record): when the work was done, in RFC 3339.
    pub fn at(mut self, time: impl Into<String>) -> Request {
        self.body.at = Some(time.into());
        self
    }

    /// The size, for a size limit.
    pub fn size(mut self, bytes: u64) -> Request {
        self.body.size = Some(bytes);
        self
    }

    /// How long a reservation stays open, in place of the operation's `ttl`.
    pub fn ttl(mut self, ttl: Duration) -> Request {
        self.body.ttl_ms = Some(to_ms(ttl));
        self
    }

    /// How long the node may queue the request for room, up to 60 s, in place of the operation's
    /// `wait`. It is added to the client's deadline, and cut short by the request's own.
    pub fn wait(mut self, wait: Duration) -> Request {
        self.body.wait_ms = Some(to_ms(wait));
        self
    }

    /// The caller's own key, in place of the ULID that the client makes for each call. For 24 hours
    /// a repeat of an admitted request is [`Error::Replayed`](super::Error::Replayed).
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Request {
        self.body.idempotency_key = Some(key.into());
        self
    }

    /// Stands for the request's content. A repeat of the idempotency key with another fingerprint
    /// is [`Error::Conflict`](super::Error::Conflict).
    pub fn fingerprint(mut self, fingerprint: impl Into<String>) -> Request {
        self.body.fingerprint = Some(fingerprint.into());
        self
    }

    /// Says that the operation has only rate and size limits, so the client makes no key for it.
    ///
    /// A node drops the client's key from such a check by itself, so this matters only for a reserve
    /// or a deadline of over 150 s. Retries go on as before, so if the operation does have a quota
    /// or a lockout, one of them may count twice.
    pub fn rates_only(mut self) -> Request {
        self.is_rates_only = true;
        self
    }

    /// After a rate's refusal, waits for the advertised time and asks again. The refusal is
    /// returned if it is the third, or if the wait would not fit the deadline.
    pub fn wait_out_rates(mut self) -> Request {
        self.waits_out_rates = true;
        self
    }

    /// How long this call may take, in place of the client's deadline.
    pub fn deadline(mut self, deadline: Duration) -> Request {
        self.deadline = Some(deadline);
        self
    }
}

/// It leaves out the keys' values and the path, since any of them may be a secret.
impl fmt::Debug for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let names: Vec<_> = self.body.keys.0.iter().map(|(name, _)| name).collect();
        formatter
            .debug_struct("Request")
            .field("operation", &self.body.operation)
            .field("method", &self.body.method)
            .field("keys", &names)
            .field("cost", &self.body.cost)
            .finish_non_exhaustive()
    }
}

/// In order of name, so that the pacer knows the same keys however they were given.
fn set(Keys(pairs): &mut Keys, name: String, value: String) {
    match pairs.binary_search_by(|(other, _)| other.cmp(&name)) {
        Ok(index) => pairs[index].1 = value,
        Err(index) => pairs.insert(index, (name, value)),
    }
}

/// Rounded up, so that a time that is not zero stays so.
pub(super) fn to_ms(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}
