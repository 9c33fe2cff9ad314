//! A body whose start can be read without taking it from its real reader.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, mem};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use tower::BoxError;

/// The body of a request or a response that has passed a [`LimitLayer`](super::LimitLayer).
pub struct Body {
    start: Bytes,
    /// `None` once it has been read to its end.
    rest: Option<UnsyncBoxBody<Bytes, BoxError>>,
    trailers: Option<HeaderMap>,
}

impl Body {
    pub(super) fn new(
        body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ) -> Body {
        Body {
            rest: Some(body.map_err(Into::into).boxed_unsync()),
            ..Body::whole("")
        }
    }

    pub(super) fn whole(content: impl Into<Bytes>) -> Body {
        Body {
            start: content.into(),
            rest: None,
            trailers: None,
        }
    }

    /// Reads to the end, or until it has more than `bytes`.
    pub(super) async fn peek(&mut self, bytes: usize) -> Result<&[u8], BoxError> {
        let mut start = BytesMut::from(mem::take(&mut self.start));
        while let Some(rest) = self.rest.as_mut().filter(|_| start.len() <= bytes) {
            match rest.frame().await.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => start.extend_from_slice(&data),
                Some(Err(last)) => (self.rest, self.trailers) = (None, last.into_trailers().ok()),
                None => self.rest = None,
            }
        }
        self.start = start.freeze();
        Ok(&self.start)
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if !self.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(mem::take(&mut self.start)))));
        }
        match &mut self.rest {
            Some(rest) => Pin::new(rest).poll_frame(context),
            None => Poll::Ready(self.trailers.take().map(|it| Ok(Frame::trailers(it)))),
        }
    }

    fn is_end_stream(&self) -> bool {
        let is_rest_over = self.rest.as_ref().is_none_or(|rest| rest.is_end_stream());
        self.start.is_empty() && is_rest_over && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map(|rest| rest.size_hint());
        let (rest, start) = (
            rest.unwrap_or(SizeHint::with_exact(0)),
            self.start.len() as u64,
        );
        let mut hint = SizeHint::new();
        hint.set_lower(rest.lower().saturating_add(start));
        if let Some(upper) = rest.upper() {
            hint.set_upper(upper.saturating_add(start));
        }
        hint
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Body").finish_non_exhaustive()
    }
}
