//! Bodies: read within a bound, parsed with errors that name the field, and written.

use std::future::pending;
use std::io;
use std::time::Duration;

use axum::BoxError;
use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use bytesize::ByteSize;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::failure::Failure;
use crate::env::clock::timeout;
use crate::env::courtesy::make_way_awake;
use crate::wire::{Code, MAX_BODY_BYTES};

pub const MEDIA_TYPE: HeaderValue = HeaderValue::from_static("application/json");
const STEP_BYTES: usize = 16 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// A request's body, as hyper or the router hands it over.
pub trait Source: HttpBody<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static {}

impl<B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static> Source for B {}

pub async fn read_bytes(body: impl Source, most: usize) -> Result<Bytes, Failure> {
    read_bytes_unless(body, most, pending()).await
}

/// The same, unless `failure` comes first.
pub async fn read_bytes_unless(
    mut body: impl Source,
    most: usize,
    failure: impl Future<Output = Failure>,
) -> Result<Bytes, Failure> {
    if body.size_hint().lower() > most as u64 {
        discard(body);
        return Err(too_large(most));
    }
    let failure = tokio::select! {
        biased;
        read = timeout(READ_TIMEOUT, Limited::new(&mut body, most).collect()) => match read {
            Ok(Ok(whole)) => return Ok(whole.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => too_large(most),
            Ok(Err(error)) => Failure::invalid(format!("the body could not be read: {error}")),
            Err(_) => Failure::new(Code::BodyTimeout, "the body did not arrive in time"),
        },
        failure = failure => failure,
    };
    discard(body);
    Err(failure)
}

/// Closing on a caller who is still sending would reset the connection before it reads the answer.
pub fn discard(mut body: impl Source) {
    tokio::spawn(timeout(DISCARD_TIMEOUT, async move {
        while body.frame().await.is_some_and(|frame| frame.is_ok()) {}
    }));
}

pub fn too_large(most: usize) -> Failure {
    let rounded = ByteSize(most as u64);
    let message = format!("the body is larger than {most} bytes ({rounded:.0})");
    Failure::new(Code::BodyTooLarge, message)
}

/// Reads a JSON object. An empty body is an empty object.
pub async fn read<T: DeserializeOwned>(body: impl Source) -> Result<T, Failure> {
    parse(&read_bytes(body, MAX_BODY_BYTES).await?)
}

pub fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Failure> {
    let broken = |message| Failure::new(Code::InvalidJson, message);
    // Some Windows programs begin a file with a byte order mark.
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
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
        let mut json = serde_json::Deserializer::from_slice(bytes);
        let traced = serde_path_to_error::deserialize::<_, T>(&mut json).err();
        let cause = traced.map_or_else(|| error.to_string(), |error| error.to_string());
        // It names the field, and the JSON may be a client library's, which the caller never saw.
        let place = format!(" at line {} column {}", error.line(), error.column());
        let cause = cause.strip_suffix(&place).unwrap_or(&cause);
        let whole = "expected a whole number, 0 or more";
        Failure::invalid(cause.replace("expected a JSON number", whole))
    })
}

pub fn append(bytes: &mut impl io::Write, value: &impl Serialize) {
    serde_json::to_writer(bytes, value).expect("answers have only string keys");
}

pub fn body(value: &impl Serialize) -> Body {
    let mut text = Vec::with_capacity(512);
    append(&mut text, value);
    line(text)
}

fn line(mut text: Vec<u8>) -> Body {
    text.push(b'\n');
    text.into()
}

/// A request's body or an answer's, in a handler's signature.
pub struct Json<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Json<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Json<T>, Failure> {
        read(request.into_body()).await.map(Json)
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        let mut text = InSteps(Vec::with_capacity(512));
        append(&mut text, &self.0);
        ([(CONTENT_TYPE, MEDIA_TYPE)], line(text.0)).into_response()
    }
}

/// An answer that makes way as it grows long.
struct InSteps(Vec<u8>);

impl io::Write for InSteps {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() % STEP_BYTES + bytes.len() >= STEP_BYTES {
            make_way_awake();
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// JSON merge patch (RFC 7396): objects merge, null removes a field, and all else replaces it.
pub fn merge(target: Value, patch: Value) -> Value {
    let Value::Object(changes) = patch else {
        return patch;
    };
    let mut fields = match target {
        Value::Object(fields) => fields,
        _ => Map::new(),
    };
    for (name, change) in changes {
        if change.is_null() {
            fields.remove(&name);
        } else {
            let field = fields.entry(name).or_insert(Value::Null);
            *field = merge(field.take(), change);
        }
    }
    fields.into()
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::future::ready;

    use super::*;
    use crate::env::clock::sleep;

    #[tokio::test(start_paused = true)]
    async fn a_caller_may_finish_sending_a_body_that_was_given_up() {
        let (sender, mut receiver) = tokio::sync::mpsc::channel::<Result<Bytes, Infallible>>(1);
        let pieces = futures_util::stream::poll_fn(move |context| receiver.poll_recv(context));
        let read = read_bytes_unless(Body::from_stream(pieces), 9, ready(Code::Overloaded.into()));
        assert!(read.await.is_err());
        for _ in 0..3 {
            assert!(sender.send(Ok("more".into())).await.is_ok());
        }
        sleep(2 * DISCARD_TIMEOUT).await;
        assert!(sender.is_closed());
    }
}
