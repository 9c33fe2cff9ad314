//! The sections that a policy has once: `[responses]`, `[gateway]`, `[notify]` and `[journal]`.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};

use super::key::Networks;
use super::words::{Choices, DAY_MS};

pub const REFUSES_UNMATCHED: &Choices<bool> = &[("allow", false), ("refuse", true)];
pub const RATE_HEADERS: &Choices<RateHeaders> = &[
    ("draft-6", RateHeaders::Draft6),
    ("draft-10", RateHeaders::Draft10),
    ("x-ratelimit", RateHeaders::XRateLimit),
    ("none", RateHeaders::None),
];

/// Which headers tell a caller about its limits.
#[derive(Debug, Clone, PartialEq)]
pub struct Responses {
    pub rate_headers: RateHeaders,
    /// With `-Limit` and the like after it, a valid header name that nothing else uses.
    pub quota_prefix: String,
    /// The same, with `-Scope` and `-Subject`.
    pub subject_prefix: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RateHeaders {
    Draft6,
    Draft10,
    XRateLimit,
    None,
}

impl Default for Responses {
    fn default() -> Responses {
        Responses {
            rate_headers: RateHeaders::Draft6,
            quota_prefix: "Quota".to_owned(),
            subject_prefix: None,
        }
    }
}

/// Whom forward-auth believes, and what it does with a request that matches nothing.
#[derive(Debug, Clone, PartialEq)]
pub struct Gateway {
    pub refuses_unmatched: bool,
    pub(in crate::policy) trusted_proxies: Networks,
}

impl Default for Gateway {
    fn default() -> Gateway {
        Gateway {
            refuses_unmatched: false,
            trusted_proxies: Networks::new(vec![
                Ipv4Net::new_assert(Ipv4Addr::LOCALHOST, 8).trunc().into(),
                Ipv6Net::from(Ipv6Addr::LOCALHOST).into(),
            ]),
        }
    }
}

/// Where events are sent. The URL often holds a token, so no message or list of changes repeats it.
#[derive(Clone, PartialEq)]
pub struct Notify {
    pub url: String,
    pub(in crate::policy) host: String,
}

/// The host, and a fingerprint that tells two URLs apart.
impl fmt::Debug for Notify {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let fingerprint = blake3::hash(self.url.as_bytes()).to_hex();
        write!(formatter, "{} (#{})", self.host, &fingerprint[..6])
    }
}

/// Whether charges are written down, and how many are kept.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Journal {
    pub is_enabled: bool,
    pub keep_ms: u64,
    pub max_bytes: u64,
}

impl Default for Journal {
    fn default() -> Journal {
        Journal {
            is_enabled: true,
            keep_ms: 40 * DAY_MS,
            max_bytes: 4 << 30,
        }
    }
}
