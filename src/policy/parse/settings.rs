//! Reads the sections that shape what a node sends: `[responses]`, `[errors.NAME]`, `[gateway]` and
//! `[notify]`, and those that bound what it keeps: `[journal]`, and the size in `[state]`.

use http::Uri;
use serde_json::Value;
use toml::de::DeValue;

use super::fields::{Entry, Fields, Names, Node, entries, to_json};
use super::key::{read_header, read_networks};
use super::value::{self, choice};
use crate::policy::model::settings::{RATE_HEADERS, REFUSES_UNMATCHED};
use crate::policy::model::template::{Shape, Template, split};
use crate::policy::problem::{Fault, Report, quote};
use crate::policy::{Journal, MAX_WINDOW_MS, Notify, Policy, RateHeaders, Responses};

pub fn read_responses(report: &mut Report, entry: &Entry) -> Option<Responses> {
    let known = ["rate_headers", "quota_headers", "subject_headers"];
    let mut fields = Fields::open(report, "table", entry, &known)?;
    let default = Responses::default();
    let rate_headers = fields.read("rate_headers", default.rate_headers, choice(RATE_HEADERS));
    let quota_prefix = fields.read_or("quota_headers", default.quota_prefix, |value| {
        read_quota_prefix(value, rate_headers.unwrap_or(RateHeaders::None))
    });
    let subject_prefix = fields.optional("subject_headers", read_prefix);
    Some(Responses {
        rate_headers: rate_headers?,
        quota_prefix,
        subject_prefix,
    })
}

/// Only a quota's headers share their endings with others: `-Limit`, `-Remaining` and `-Reset`.
fn read_quota_prefix(value: &Value, rate_headers: RateHeaders) -> Result<String, Fault> {
    let prefix = read_prefix(value)?;
    let taken = match rate_headers {
        RateHeaders::Draft6 => "RateLimit",
        RateHeaders::XRateLimit => "X-RateLimit",
        RateHeaders::Draft10 | RateHeaders::None => return Ok(prefix),
    };
    if prefix.eq_ignore_ascii_case(taken) {
        return Err(
            Fault::new(format!("rate limits already send `{taken}-Limit`"))
                .fix("choose another prefix, or change `rate_headers`"),
        );
    }
    Ok(prefix)
}

fn read_prefix(value: &Value) -> Result<String, Fault> {
    let prefix = read_header(value)?;
    if prefix.ends_with('-') {
        let message = format!("{} would be followed by a second `-`", quote(&prefix));
        return Err(Fault::new(message).fix("remove the last `-`"));
    }
    if prefix.eq_ignore_ascii_case("none") {
        return Err(
            Fault::new("this is a prefix, so it would send headers named `none-...`")
                .fix("leave it out, or write a prefix such as `Acme-Units`"),
        );
    }
    Ok(prefix)
}

pub fn read_template(report: &mut Report, entry: &Entry) -> Option<Template> {
    entry.children(report)?;
    // This also bounds the depth of the recursion below.
    let source = entry.read(report, |source| Ok(source.clone()))?;
    let shape = read_shape(report, entry.node);
    Some(Template { source, shape })
}

fn read_shape(report: &mut Report, node: Node) -> Shape {
    match node.get_ref() {
        DeValue::String(text) => {
            Shape::Text(report.check(node.span(), split(text)).unwrap_or_default())
        }
        DeValue::Array(items) => {
            Shape::List(items.iter().map(|it| read_shape(report, it)).collect())
        }
        DeValue::Table(table) => {
            let field = |entry: Entry| (entry.name.to_owned(), read_shape(report, entry.node));
            Shape::Object(entries(table).into_iter().map(field).collect())
        }
        _ => Shape::Constant(report.check(node.span(), to_json(node)).unwrap_or_default()),
    }
}

/// The operations must have been read already.
pub fn read_gateway(report: &mut Report, entry: &Entry, operations: &Names, policy: &mut Policy) {
    let known = ["trusted_proxies", "unmatched", "reserve"];
    let Some(mut fields) = Fields::open(report, "table", entry, &known) else {
        return;
    };
    policy.gateway.refuses_unmatched =
        fields.read_or("unmatched", false, choice(REFUSES_UNMATCHED));
    if !fields.lacks("trusted_proxies") {
        policy.gateway.trusted_proxies = read_networks(&mut fields, "trusted_proxies");
    }
    for name in fields.references("reserve", operations, value::string) {
        if let Some(operation) = policy.operations.get_mut(name.as_str()) {
            operation.gateway_reserves = true;
        }
    }
}

pub fn read_max_bytes(value: &Value) -> Result<u64, Fault> {
    match value::size_bytes(value)? {
        // A small number with no unit was surely meant in a larger one.
        bytes if bytes == 0 || bytes < 20_000 && value.is_number() => Err(Fault::new(format!(
            "{bytes} bytes would hold next to nothing"
        ))
        .fix(r#"write a size with its unit, such as "4GiB""#)),
        bytes => Ok(bytes),
    }
}

pub fn read_journal(report: &mut Report, entry: &Entry) -> Option<Journal> {
    /// The ledger lists the journal's segments.
    const MOST_BYTES: u64 = 1 << 40;
    let mut fields = Fields::open(report, "table", entry, &["enabled", "keep", "max_bytes"])?;
    let default = Journal::default();
    Some(Journal {
        is_enabled: fields.read_or("enabled", default.is_enabled, value::boolean),
        keep_ms: fields.read_or("keep", default.keep_ms, |it| {
            value::positive_duration_ms(it, MAX_WINDOW_MS)
        }),
        max_bytes: fields.read_or("max_bytes", default.max_bytes, |it| {
            match read_max_bytes(it)? {
                bytes if bytes > MOST_BYTES => {
                    Err(Fault::new("is more than 1 TiB, the most allowed"))
                }
                bytes => Ok(bytes),
            }
        }),
    })
}

pub fn read_notify(report: &mut Report, entry: &Entry) -> Option<Notify> {
    let mut fields = Fields::open(report, "table", entry, &["url"])?;
    fields.require("url", r#""https://example.com/hooks""#, read_url)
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
