//! A blocking HTTP client, and answers that assert on themselves.

use std::fmt;
use std::net::IpAddr;
use std::ops::Index;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use reqwest::header::HeaderMap;
use serde_json::Value;
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// For a client that uses no proxy, and trusts none of the machine's authorities.
pub fn builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}

/// Talks to one address over kept-alive connections, never through a proxy. It follows no redirect.
#[derive(Clone)]
pub struct Client {
    url: String,
    connections: reqwest::Client,
}

impl Client {
    pub fn new(address: &str) -> Client {
        Client::from_source(address, None)
    }

    /// Connects from `source`, which may be any address in 127.0.0.0/8.
    pub fn from_source(address: &str, source: Option<IpAddr>) -> Client {
        let builder = builder()
            .local_address(source)
            .redirect(reqwest::redirect::Policy::none())
            .pool_idle_timeout(Duration::from_secs(2))
            .timeout(super::PATIENCE * 2);
        Client {
            url: format!("http://{address}"),
            connections: builder.build().unwrap(),
        }
    }

    /// With TLS, as `builder` sets it up.
    pub fn secure(address: &str, builder: reqwest::ClientBuilder) -> Client {
        Client {
            url: format!("https://{address}"),
            connections: builder.timeout(super::PATIENCE * 2).build().unwrap(),
        }
    }

    pub fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl Into<Vec<u8>>,
    ) -> reqwest::Result<Answer> {
        let url = format!("{}{path}", self.url);
        let mut request = self.connections.request(method.parse().unwrap(), url);
        for (name, value) in headers {
            request = request.header(*name, value.as_bytes());
        }
        let started = Instant::now();
        RUNTIME.block_on(async {
            let response = request.body(body.into()).send().await?;
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            let text = response.text().await?;
            Ok(Answer {
                status,
                headers,
                body: serde_json::from_str(&text).unwrap_or_default(),
                text,
                took: started.elapsed(),
            })
        })
    }
}

/// Indexing an answer indexes its JSON body.
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null if the text is not JSON.
    pub body: Value,
    pub took: Duration,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The whole number at a JSON pointer, such as `/limits/0/remaining`.
    #[track_caller]
    pub fn number(&self, pointer: &str) -> u64 {
        match self.body.pointer(pointer).and_then(Value::as_u64) {
            Some(number) => number,
            None => panic!("no number at {pointer} in {self:?}"),
        }
    }

    /// The string at a JSON pointer, such as `/reservation/id`.
    #[track_caller]
    pub fn string(&self, pointer: &str) -> String {
        match self.body.pointer(pointer).and_then(Value::as_str) {
            Some(text) => text.to_owned(),
            None => panic!("no string at {pointer} in {self:?}"),
        }
    }

    /// Asserts the status.
    #[track_caller]
    pub fn is(self, status: u16) -> Answer {
        assert!(self.status == status, "expected {status}, got {self:?}");
        self
    }

    /// Asserts that the body holds `expected`, in the sense of [`holds`].
    #[track_caller]
    pub fn has(self, expected: Value) -> Answer {
        let found = holds(&self.body, &expected);
        assert!(found, "expected {expected} in {self:?}");
        self
    }

    /// Asserts the status and the error's code.
    #[track_caller]
    pub fn fails(self, status: u16, code: &str) -> Answer {
        self.is(status)
            .has(serde_json::json!({"error": {"code": code}}))
    }
}

/// Whether `actual` is `expected`, apart from further fields in objects. Null stands for absent too.
pub fn holds(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => fields
            .iter()
            .all(|(name, value)| holds(&actual[name], value)),
        (Value::Array(actual), Value::Array(items)) => {
            actual.len() == items.len() && actual.iter().zip(items).all(|(a, b)| holds(a, b))
        }
        _ => actual == expected,
    }
}

impl Index<&str> for Answer {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.body[field]
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (status, took, headers) = (self.status, self.took, &self.headers);
        write!(
            formatter,
            "{status} after {took:?} {:.3000} {headers:?}",
            self.text
        )
    }
}
