//! What the ledger keeps of a request and its response, so that a repeat gets the same.
//!
//! Applications of different versions share these records for 24 hours, so a change of
//! either form turns their repeats into conflicts.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{CACHE_CONTROL, CONTENT_LENGTH};
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};
use http_body::Body as _;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;
use tower::BoxError;

use super::Body;
use crate::client::public::Reservation;
use crate::wire::MAX_RESULT_BYTES;

/// So much of a request's body is held before it is admitted. Its length stands for the rest.
const HASHED_BYTES: usize = 64 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// Those that describe the content. A cookie is never stored.
const KEPT_HEADERS: [&str; 8] = [
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "etag",
    "last-modified",
    "location",
];

#[derive(Serialize, Deserialize)]
struct Stored {
    status: u16,
    headers: BTreeMap<String, String>,
    body: Content,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Content {
    Text(String),
    Base64(String),
}

/// A hash of the method, the path, the query and the body.
pub async fn fingerprint(head: &Parts, body: &mut Body) -> Result<String, BoxError> {
    let start = timeout(READ_TIMEOUT, body.peek(HASHED_BYTES)).await??;
    let length = head
        .headers
        .get(CONTENT_LENGTH)
        .filter(|_| start.len() > HASHED_BYTES);
    Ok(hash([
        head.method.as_str().as_bytes(),
        head.uri.path().as_bytes(),
        head.uri.query().unwrap_or("").as_bytes(),
        length.map_or(&[][..], HeaderValue::as_bytes),
        &start[..start.len().min(HASHED_BYTES)],
    ]))
}

pub fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut hash = Context::new(&SHA256);
    for part in parts {
        hash.update(&(part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    BASE64_STANDARD.encode(hash.finish())
}

/// Makes the response the reservation's result, if it fits and may be stored. A stream is never waited for.
pub async fn keep(
    response: &mut Response<Body>,
    reservation: &mut Reservation,
) -> Result<(), BoxError> {
    let most = response.body().size_hint().upper();
    let controls = response.headers().get_all(CACHE_CONTROL).iter();
    let is_secret = controls
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .any(|directive| directive.trim_ascii().eq_ignore_ascii_case(b"no-store"));
    if is_secret || most.is_none_or(|bytes| bytes > MAX_RESULT_BYTES as u64) {
        return Ok(());
    }
    let content = response.body_mut().peek(MAX_RESULT_BYTES).await?;
    let body = match str::from_utf8(content) {
        Ok(text) => Content::Text(text.to_owned()),
        Err(_) => Content::Base64(BASE64_STANDARD.encode(content)),
    };
    let headers = KEPT_HEADERS.iter().filter_map(|&name| {
        let value = str::from_utf8(response.headers().get(name)?.as_bytes()).ok()?;
        Some((name.to_owned(), value.to_owned()))
    });
    let stored = Stored {
        status: response.status().as_u16(),
        headers: headers.collect(),
        body,
    };
    // One that is too long with its headers is charged all the same, and only its repeats lose.
    let _ = reservation.set_result(&stored);
    Ok(())
}

/// `None` if the result is not a response that [`keep`] stored.
pub fn restore(result: &Value) -> Option<Response<Body>> {
    let stored = Stored::deserialize(result).ok()?;
    let content = match stored.body {
        Content::Text(text) => text.into_bytes(),
        Content::Base64(text) => BASE64_STANDARD.decode(text).ok()?,
    };
    let mut response = Response::new(Body::whole(content));
    *response.status_mut() = StatusCode::from_u16(stored.status).ok()?;
    for name in KEPT_HEADERS {
        if let Some(value) = stored.headers.get(name) {
            response.headers_mut().insert(name, value.parse().ok()?);
        }
    }
    Some(response)
}
