//! One attempt to deliver one event.

use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, StatusCode};
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::Offset;

use super::Signer;
use crate::env::web::{NoAnswer, Web};
use crate::ledger::{News, Spending, Time};
use crate::limiter::Outgoing;
use crate::wire::{self, EventKind};

/// Every event waits behind a `Retry-After`, so a mistaken one must not last.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
const MAX_REASON_CHARACTERS: usize = 200;

pub struct Failed {
    /// Holds nothing of the URL or of the receiver's answer but its status.
    pub why: String,
    pub blame: Blame,
    /// How long the receiver asked to be left alone.
    pub retry_after: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Blame {
    /// It would take no other event either.
    Receiver,
    /// It might take another.
    Unknown,
    /// It answers, and does not want this one.
    Event,
    /// It says that it is gone for good.
    Gone,
}

impl Blame {
    fn of(status: StatusCode, is_unreachable: bool) -> Blame {
        match status.as_u16() {
            410 => Blame::Gone,
            429 | 503 => Blame::Receiver,
            // A proxy says this of a receiver that is down, and of one that this event crashes.
            502 | 504 if !is_unreachable => Blame::Receiver,
            400..500 => Blame::Event,
            _ => Blame::Unknown,
        }
    }
}

impl From<NoAnswer> for Failed {
    fn from(failure: NoAnswer) -> Failed {
        Failed {
            why: failure.why.chars().take(MAX_REASON_CHARACTERS).collect(),
            blame: match failure.may_have_arrived {
                true => Blame::Unknown,
                false => Blame::Receiver,
            },
            retry_after: Duration::ZERO,
        }
    }
}

/// `Retry-After` holds seconds or a date.
fn retry_after(headers: &HeaderMap, now: Time) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let wait = text.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = DateTimeParser::new().parse_timestamp(text).ok()?;
        date.duration_since(now.timestamp()).try_into().ok()
    });
    Some(wait?.min(MAX_RETRY_AFTER))
}

pub struct Poster {
    signer: Signer,
    web: Web,
}

impl Poster {
    pub fn new(signer: Signer) -> Poster {
        let web = Web::default();
        Poster { signer, web }
    }

    pub async fn post(&mut self, outgoing: &Outgoing, now: Time) -> Result<(), Failed> {
        if self.signer.is_empty() {
            return Err(Failed {
                why: "the leader has no --webhook-secret, and sends nothing unsigned".to_owned(),
                blame: Blame::Receiver,
                retry_after: Duration::ZERO,
            });
        }
        let id = format!("evt_{}", ulid::Ulid::from_bytes(outgoing.id));
        let timestamp_s = now.0 / 1000;
        let body = serde_json::to_string(&payload(outgoing)).expect("an event is JSON");
        let signature = self.signer.sign(&id, timestamp_s, &body);
        let value = |text: String| HeaderValue::try_from(text).expect("it is plain ASCII");
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert("webhook-signature", value(signature));
        headers.insert("webhook-id", value(id));
        headers.insert("webhook-timestamp", timestamp_s.into());
        match self.web.post(&outgoing.url, headers, body).await? {
            (status, _) if status.is_success() => Ok(()),
            (status, headers) => Err(Failed {
                why: format!("the receiver answered {status}"),
                blame: Blame::of(status, outgoing.health.is_unreachable()),
                retry_after: retry_after(&headers, now).unwrap_or_default(),
            }),
        }
    }
}

/// An event as its receiver sees it.
fn payload(Outgoing { event, keys, .. }: &Outgoing) -> wire::Event {
    let (kind, threshold, spending, locked_until) = match event.news {
        News::Warning(at, spending) => (EventKind::Warning, Some(at), Some(spending), None),
        News::Exhausted(spending) => (EventKind::Exhausted, None, Some(spending), None),
        News::Locked { until } => (EventKind::Locked, None, None, Some(until)),
        News::Expiring { .. } => (EventKind::Expiring, None, None, None),
    };
    let mut payload = wire::Event {
        kind,
        timestamp: instant(event.at),
        data: wire::EventData {
            name: event.limit.to_string(),
            keys: keys.clone(),
            limit: Some(event.allowance),
            used: spending.map(|it| it.used),
            remaining: spending.map(|it| event.allowance.saturating_sub(it.used)),
            threshold,
            reset_at: spending.and_then(reset_at),
            locked_until: locked_until.map(instant),
            grant: None,
            expires_at: None,
        },
    };
    if let News::Expiring {
        id,
        remaining,
        expires_at,
    } = &event.news
    {
        let data = &mut payload.data;
        (data.grant, data.expires_at) = (Some(id.to_string()), Some(instant(*expires_at)));
        (data.used, data.remaining) = (Some(event.allowance - remaining), Some(*remaining));
    }
    payload
}

fn instant(time: Time) -> String {
    format!("{:.3}", time.timestamp())
}

fn reset_at(spending: Spending) -> Option<String> {
    let (at, offset_s) = spending.reset_at?;
    let offset = Offset::from_seconds(offset_s).ok()?;
    Some(DateTimePrinter::new().timestamp_with_offset_to_string(&at.timestamp(), offset))
}
