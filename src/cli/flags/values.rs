//! Values as they are typed on a command line.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use bytesize::ByteSize;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp};
use serde_json::{Value, json};

use crate::cli::failure::misuse;
use crate::wire::Keys;

pub fn duration_ms(text: &str) -> Result<u64, String> {
    if text == "0" {
        return Ok(0);
    }
    let read = || {
        let span: Span = text.parse().ok()?;
        let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        u64::try_from(duration.as_millis()).ok()
    };
    read().ok_or_else(|| "write a number and its unit, such as 500ms, 30s or 10min".to_owned())
}

/// As RFC 3339 text: from a time with its offset, a date in UTC, or a duration from now.
pub fn instant(text: &str) -> Result<String, String> {
    let from_date = || {
        // A time with no offset would pass for its date.
        let date: Date = text
            .parse()
            .ok()
            .filter(|_| !text.contains(['T', 't', ' ']))?;
        TimeZone::UTC.to_timestamp(date.into()).ok()
    };
    let from_now = || {
        let duration =
            Duration::from_millis(duration_ms(text).ok().filter(|_| !text.contains(':'))?);
        Timestamp::now().checked_add(duration).ok()
    };
    let time = text.parse().ok().or_else(from_date).or_else(from_now);
    let forms = "write a date (2027-02-01), a time with its offset (2027-02-01T09:00:00Z) or a duration from now (30d)";
    time.map(|it| format!("{it:.3}"))
        .ok_or_else(|| forms.to_owned())
}

/// As in a policy, it may have `_` between its digits.
pub fn count(text: &str) -> Result<u64, String> {
    let count = text.trim().replace('_', "").parse();
    count.map_err(|_| "write a whole number, such as 5000 or 20_000_000".to_owned())
}

/// A limit's value as a policy writes it, or as the commands show it. The cluster judges it.
pub fn limit_value(text: &str) -> Value {
    let text = text.trim();
    match text.parse::<toml::Value>() {
        Ok(value) => json!(value),
        Err(_) => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
    }
}

pub fn size_bytes(text: &str) -> Result<u64, String> {
    let size = text.parse::<ByteSize>().map(|size| size.as_u64());
    size.map_err(|_| "write a number of bytes, or a size such as 128KiB or 100MB".to_owned())
}

/// Of a name's addresses it takes an IPv4 one first, which is where clients look by default.
pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let address = text.to_socket_addrs().ok().and_then(Iterator::min);
    address.ok_or_else(|| "write an address and a port, such as 127.0.0.1:7400".to_owned())
}

/// Reads `KEY=VALUE` words. No message repeats a value, which may be a secret.
pub fn keys<'a>(words: impl IntoIterator<Item = &'a String>) -> anyhow::Result<Keys> {
    let mut keys = Keys::default();
    for word in words {
        let Some((name, value)) = word.split_once('=').filter(|(name, _)| !name.is_empty()) else {
            return Err(misuse("write each key as KEY=VALUE, such as account=acme"));
        };
        if keys.0.iter().any(|(earlier, _)| earlier == name) {
            return Err(misuse(format!("the key `{name}` is given twice")));
        }
        keys.0.push((name.to_owned(), value.to_owned()));
    }
    Ok(keys)
}
