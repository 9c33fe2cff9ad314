//! Bodies: read within a bound, parsed with errors that name the field, and written.

use std::time::Duration;

use axum::BoxError;
use axum::body::{Body, HttpBody};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use bytes::Bytes;
use bytesize::ByteSize;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Failure;
use crate::wire::MAX_BODY_BYTES;

pub const MEDIA_TYPE: HeaderValue = HeaderValue::from_static("application/json");
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// A request's body, as hyper or the router hands it over.
pub trait Source: HttpBody<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static {}

impl<B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static> Source for B {}

pub async fn read_bytes(mut body: impl Source, most: usize) -> Result<Bytes, Failure> {
    if body.size_hint().lower() <= most as u64 {
        match tokio::time::timeout(READ_TIMEOUT, Limited::new(&mut body, most).collect()).await {
            Ok(Ok(whole)) => return Ok(whole.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {}
            Ok(Err(error)) => {
                return Err(Failure::invalid(format!(
                    "the body could not be read: {error}"
                )));
            }
            Err(_) => {
                return Err(Failure::new(
                    StatusCode::REQUEST_TIMEOUT,
                    "body_timeout",
                    "the body did not arrive in time",
                ));
            }
        }
    }
    // Closing on a caller who is still sending would reset the connection before it reads the answer.
    tokio::spawn(tokio::time::timeout(DISCARD_TIMEOUT, async move {
        while body.frame().await.is_some_and(|frame| frame.is_ok()) {}
    }));
    let message = format!(
        "the body is larger than {most} bytes ({:.0})",
        ByteSize(most as u64)
    );
    Err(Failure::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        "body_too_large",
        message,
    ))
}

/// Reads a JSON object. An empty body is an empty object.
pub async fn read<T: DeserializeOwned>(body: impl Source) -> Result<T, Failure> {
    parse(&read_bytes(body, MAX_BODY_BYTES).await?)
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Failure> {
    let broken = |message| Failure::new(StatusCode::BAD_REQUEST, "invalid_json", message);
    let bytes = match bytes.trim_ascii_start() {
        [] => b"{}",
        [b'{', ..] => bytes,
        _ => return Err(broken("the body must be a JSON object".to_owned())),
    };
    serde_json::from_slice(bytes).map_err(|error| {
        if !error.is_data() {
            return broken(format!("the body is not valid JSON: {error}"));
        }
        // Keeping track of the path is slow, so it is done only to explain an error.
        let traced = serde_path_to_error::deserialize::<_, T>(
            &mut serde_json::Deserializer::from_slice(bytes),
        );
        let cause = traced
            .err()
            .map_or_else(|| error.to_string(), |error| error.to_string());
        Failure::invalid(cause.replace(
            "expected a JSON number",
            "expected a whole number, 0 or more",
        ))
    })
}

pub fn body(value: &impl Serialize) -> Body {
    let mut bytes = Vec::with_capacity(512);
    serde_json::to_writer(&mut bytes, value).expect("answers have only string keys");
    bytes.push(b'\n');
    bytes.into()
}

pub fn answer(value: &impl Serialize) -> Response {
    let mut response = Response::new(body(value));
    response.headers_mut().insert(CONTENT_TYPE, MEDIA_TYPE);
    response
}
