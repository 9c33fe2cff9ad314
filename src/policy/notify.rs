//! `[notify]`: where events are sent.
//!
//! A receiver's URL often holds a token, so no message or list of changes repeats it.

use http::Uri;
use serde_json::Value;

use super::fields::{Entry, Fields};
use super::problem::{Fault, Report};
use super::value;

#[derive(Clone, PartialEq)]
pub struct Notify {
    pub url: String,
    host: String,
}

impl Notify {
    pub(super) fn read(report: &mut Report, entry: &Entry) -> Option<Notify> {
        let mut fields = Fields::open(report, "table", entry, &["url"])?;
        fields.require("url", r#""https://example.com/hooks""#, read_url)
    }
}

/// The host, and a fingerprint that tells two URLs apart.
impl std::fmt::Debug for Notify {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let fingerprint = blake3::hash(self.url.as_bytes()).to_hex();
        write!(formatter, "{} (#{})", self.host, &fingerprint[..6])
    }
}

fn read_url(value: &Value) -> Result<Notify, Fault> {
    let url = value::text(value)?.trim();
    let fault = |message: &str, fix: &str| Err(Fault::new(message).fix(fix));
    let scheme = url.split_once("://").map(|it| it.0.to_ascii_lowercase());
    if !matches!(scheme.as_deref(), Some("http" | "https")) {
        return fault(
            "expected a web address",
            "begin it with https:// or http://",
        );
    }
    let uri = url.parse::<Uri>().ok();
    let authority = uri.as_ref().and_then(Uri::authority);
    let Some(authority) = authority.filter(|it| !it.host().is_empty()) else {
        return fault(
            "this is not a valid URL",
            "give it a host, and percent-encode any space or special character",
        );
    };
    let host = authority.host();
    if !authority.as_str().ends_with(host) && authority.port_u16().is_none_or(|port| port == 0) {
        return fault("the URL's port is not valid", "use one from 1 to 65535");
    }
    Ok(Notify {
        url: url.to_owned(),
        host: host.to_owned(),
    })
}
