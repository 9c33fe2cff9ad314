//! One node's address, as people type it, and the connections to it.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::HeaderMap;
use reqwest::{Certificate, Method, Proxy, RequestBuilder, Url, redirect};

use super::Error;
use super::batch::Batcher;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// A connection can go dead while its node answers on others, and must not use up a whole deadline.
const DEAD_AFTER: Duration = Duration::from_secs(4);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub(super) struct Node {
    url: Url,
    http: reqwest::Client,
    answered_at: Mutex<Option<Instant>>,
    pub batcher: Batcher,
}

impl Node {
    pub fn new(
        address: &str,
        headers: HeaderMap,
        authorities: &[Certificate],
        proxy: Option<&Proxy>,
    ) -> Result<Node, Error> {
        let url = parse_url(address, !authorities.is_empty())?;
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("quorate/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(DEAD_AFTER / 2)
            .tcp_keepalive_interval(DEAD_AFTER / 4)
            .tcp_keepalive_retries(2)
            // A proxy in the environment is there for other traffic, and would see the token.
            .no_proxy()
            .redirect(redirect::Policy::none());
        #[cfg(target_os = "linux")]
        {
            builder = builder.tcp_user_timeout(DEAD_AFTER);
        }
        // Otherwise it loads the machine's authorities, and fails where there are none.
        if url.scheme() == "http" && proxy.is_none() || !authorities.is_empty() {
            builder = builder.tls_certs_only(authorities.iter().cloned());
        }
        if let Some(proxy) = proxy {
            builder = builder.proxy(proxy.clone());
        }
        let http = builder.build();
        let http = http.map_err(|error| Error::invalid(error.to_string()))?;
        Ok(Node {
            url,
            http,
            answered_at: Mutex::default(),
            batcher: Batcher::default(),
        })
    }

    pub fn url(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    pub fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder, Error> {
        let mut url = self.url().to_owned();
        for segment in path {
            // However these are encoded, a URL's reader takes them for another route.
            if ["", ".", ".."].contains(segment) {
                return Err(Error::invalid(format!("`{segment}` cannot be a name")));
            }
            url.push('/');
            url.extend(utf8_percent_encode(segment, ESCAPED));
        }
        Ok(self.http.request(method, url))
    }

    pub fn post_batch(&self) -> RequestBuilder {
        self.http.post(format!("{}/v1/batch", self.url()))
    }

    pub fn note_answer(&self) {
        *self.answered_at.lock() = Some(Instant::now());
    }

    pub fn has_answered_within(&self, span: Duration) -> bool {
        let answered_at = *self.answered_at.lock();
        answered_at.is_some_and(|at| at.elapsed() < span)
    }

    /// Whether it has answered anything in the last `span`, or does so now.
    pub async fn is_alive(&self, span: Duration) -> bool {
        if self.has_answered_within(span) {
            return true;
        }
        let probe = self.http.get(format!("{}/healthz", self.url()));
        let answer = probe.timeout(PROBE_TIMEOUT).send().await;
        let is_alive = answer.is_ok_and(|answer| answer.status().is_success());
        if is_alive {
            self.note_answer();
        }
        is_alive
    }
}

#[cfg(feature = "server")]
pub fn is_loopback_host(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<std::net::IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback(),
        Err(_) => host.eq_ignore_ascii_case("localhost"),
    }
}

/// The error does not quote the URL, which may hold a password.
pub(super) fn parse_proxy(url: &str) -> Result<Proxy, Error> {
    let is_http = url
        .split_once("://")
        .is_none_or(|(scheme, _)| ["http", "https"].contains(&scheme));
    let proxy = Proxy::all(url).ok().filter(|_| is_http);
    proxy.ok_or_else(|| Error::invalid("the proxy is not an http:// or https:// URL"))
}

fn parse_url(address: &str, prefers_tls: bool) -> Result<Url, Error> {
    // These two do not quote the address, since that is where people put a token.
    if address.contains('@') {
        return Err(Error::invalid("a URL takes no user name or password"));
    }
    if address.contains(['?', '#']) {
        return Err(Error::invalid(
            "a node's URL must end before the `?` or `#`",
        ));
    }
    let refuse = |why: &str| Error::invalid(format!("`{address}` is not a node's URL: {why}"));
    let url = if address.contains("://") {
        Url::parse(address)
    } else {
        let scheme = if prefers_tls { "https" } else { "http" };
        Url::parse(&format!("{scheme}://{address}"))
    };
    let url = url.map_err(|error| refuse(&error.to_string()))?;
    if !["http", "https"].contains(&url.scheme()) {
        return Err(refuse("only http:// and https:// are supported"));
    }
    Ok(url)
}
