//! `GET /v1/backup`.

use std::convert::Infallible;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::stream;

use super::access::Detail;
use super::{Failure, Shared};

pub async fn backup(State(limiter): Shared) -> Result<Response, Failure> {
    let (index, mut bytes) = limiter.admin.backup().await?;
    let body = stream::poll_fn(move |context| {
        (bytes.poll_recv(context)).map(|bytes| bytes.map(Ok::<_, Infallible>))
    });
    let detail = Extension(Detail(format!("up to entry {index}")));
    let headers = [(CONTENT_TYPE, "application/octet-stream")];
    Ok((detail, headers, Body::from_stream(body)).into_response())
}
