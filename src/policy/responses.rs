//! `[responses]`: which headers tell a caller about its limits.

use serde_json::Value;

use super::fields::{Entry, Fields};
use super::key::read_header;
use super::problem::{Fault, Report, quote};
use super::value::{Choices, choice};

pub(super) const RATE_HEADERS: &Choices<RateHeaders> = &[
    ("draft-6", RateHeaders::Draft6),
    ("draft-10", RateHeaders::Draft10),
    ("x-ratelimit", RateHeaders::XRateLimit),
    ("none", RateHeaders::None),
];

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

impl Responses {
    pub(super) fn read(report: &mut Report, entry: &Entry) -> Option<Responses> {
        let known = ["rate_headers", "quota_headers", "subject_headers"];
        let mut fields = Fields::open(report, "table", entry, &known)?;
        let default = Responses::default();
        let rate_headers = fields.read("rate_headers", default.rate_headers, |value| {
            choice(value, RATE_HEADERS)
        });
        let quota_prefix = fields.read_or("quota_headers", default.quota_prefix, |value| {
            read_quota_prefix(value, rate_headers.unwrap_or(RateHeaders::None))
        });
        let subject_prefix = fields.read_or("subject_headers", None, |value| {
            read_prefix(value).map(Some)
        });
        Some(Responses {
            rate_headers: rate_headers?,
            quota_prefix,
            subject_prefix,
        })
    }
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
        return Err(Fault::new(format!(
            "{} would be followed by a second `-`",
            quote(&prefix)
        ))
        .fix("remove the last `-`"));
    }
    if prefix.eq_ignore_ascii_case("none") {
        return Err(
            Fault::new("this is a prefix, so it would send headers named `none-...`")
                .fix("leave it out, or write a prefix such as `Acme-Units`"),
        );
    }
    Ok(prefix)
}
