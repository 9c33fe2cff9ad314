//! Long answers that their callers have yet to read.
//!
//! A short request can have an answer of megabytes, and one connection thousands of requests. So such an
//! answer stays here, and its connection gets a piece at a time. When they take too much memory
//! together, one is cut off: one whose caller has stalled, or else the longest.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, HttpBody, to_bytes};
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;

use crate::env::clock::Instant;

pub const PIECE_BYTES: usize = 16 << 10;
const MAX_BYTES: usize = 64 << 20;
const STALLED_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Unread(Arc<Mutex<Answers>>);

#[derive(Default)]
struct Answers {
    /// Each goes to the end whenever a piece of it is read.
    by_place: BTreeMap<u64, (Answer, Instant)>,
    last_place: u64,
    bytes: usize,
}

#[derive(Clone)]
struct Answer {
    whole: Bytes,
    /// What it takes of memory, which for a buffer that has grown is up to twice its length.
    bytes: usize,
}

impl Answer {
    fn of(whole: Bytes) -> Answer {
        let (bytes, whole) = match whole.try_into_mut() {
            Ok(own) => (own.capacity(), own.freeze()),
            Err(shared) => (shared.len(), shared),
        };
        Answer { whole, bytes }
    }
}

impl Answers {
    fn push(&mut self, answer: Answer) -> u64 {
        (self.last_place, self.bytes) = (self.last_place + 1, self.bytes + answer.bytes);
        self.by_place
            .insert(self.last_place, (answer, Instant::now()));
        self.last_place
    }

    fn take(&mut self, place: u64) -> Option<Answer> {
        let (answer, _) = self.by_place.remove(&place)?;
        self.bytes -= answer.bytes;
        Some(answer)
    }

    fn cut_one(&mut self) -> Option<Answer> {
        let stalled = self
            .by_place
            .first_key_value()
            .filter(|(_, it)| it.1.elapsed() >= STALLED_AFTER);
        let longest = || self.by_place.iter().rev().max_by_key(|(_, it)| it.0.bytes);
        let place = *stalled.or_else(longest)?.0;
        self.take(place)
    }
}

impl Unread {
    /// Not a stream, which makes its next piece only when that is read.
    pub fn is_for(body: &Body) -> bool {
        body.size_hint().exact() > Some(PIECE_BYTES as u64)
    }

    pub async fn hold(&self, body: Body) -> Body {
        let answer = to_bytes(body, usize::MAX).await;
        let answer = Answer::of(answer.expect("a body of a known length is in memory"));
        // These are freed once the lock is let go.
        let mut cut = Vec::new();
        let (mut answers, length) = (self.0.lock(), answer.whole.len());
        while answers.bytes + answer.bytes > MAX_BYTES
            && let Some(other) = answers.cut_one()
        {
            cut.push(other);
            metrics::counter!("quorate_answers_cut_total").increment(1);
        }
        Body::new(Reading {
            unread: self.clone(),
            place: answers.push(answer),
            left: length,
        })
    }
}

struct Reading {
    unread: Unread,
    place: u64,
    left: usize,
}

impl Reading {
    fn next_piece(&mut self) -> Result<Bytes, &'static str> {
        let mut answers = self.unread.0.lock();
        let answer = answers.take(self.place).ok_or("it was not read in time")?;
        self.place = answers.push(answer.clone());
        drop(answers);
        // A slice would keep all of it in memory.
        let piece = &answer.whole[answer.whole.len() - self.left..][..self.left.min(PIECE_BYTES)];
        self.left -= piece.len();
        Ok(Bytes::copy_from_slice(piece))
    }
}

impl HttpBody for Reading {
    type Data = Bytes;
    type Error = &'static str;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, &'static str>>> {
        Poll::Ready((self.left > 0).then(|| self.next_piece().map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.left == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left as u64)
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        // It is freed once the lock is let go.
        let _answer = self.unread.0.lock().take(self.place);
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;

    use super::*;

    #[tokio::test]
    async fn the_answer_that_has_gone_unread_for_longest_makes_room() {
        let unread = Unread::default();
        let text = Bytes::from((0..=250).collect::<Vec<u8>>().repeat(MAX_BYTES / 600));
        let hold = || unread.hold(text.clone().into());
        let (mut slow, stalled) = (hold().await, hold().await);
        let first = slow.frame().await.unwrap().unwrap().into_data().unwrap();
        let last = hold().await;

        assert!(stalled.collect().await.is_err());
        let rest = slow.collect().await.unwrap().to_bytes();
        assert!([first, rest].concat() == text);
        assert_eq!(unread.0.lock().bytes, text.len());
        drop(last);
        assert_eq!(unread.0.lock().bytes, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_short_answer_outlasts_long_ones_unless_its_caller_has_stalled() {
        for has_stalled in [false, true] {
            let (unread, long) = (Unread::default(), Bytes::from(vec![0; MAX_BYTES / 4]));
            let short = unread.hold(long.slice(..1 << 20).into()).await;
            tokio::time::sleep(STALLED_AFTER * u32::from(has_stalled)).await;
            let mut flood = Vec::new();
            for _ in 0..20 {
                flood.push(unread.hold(long.clone().into()).await);
            }
            assert_eq!(short.collect().await.is_err(), has_stalled);
        }
    }

    #[tokio::test]
    async fn an_answer_counts_with_the_spare_room_of_its_buffer() {
        let (unread, mut text) = (Unread::default(), Vec::with_capacity(1 << 20));
        text.resize(600_000, 7);
        let _held = unread.hold(text.into()).await;
        assert_eq!(unread.0.lock().bytes, 1 << 20);
    }

    #[tokio::test]
    async fn one_that_is_longer_than_all_may_be_is_still_sent() {
        let held = Unread::default().hold(vec![7; MAX_BYTES + 1].into()).await;
        let read = held.collect().await.unwrap().to_bytes();
        assert_eq!(read.len(), MAX_BYTES + 1);
    }
}
