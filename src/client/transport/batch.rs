//! Calls that are made at the same time share a request.
//!
//! A call to a node that has no other under way is sent at once. Any further one joins a batch, which
//! leaves as soon as the runtime has nobody left to add to it. Nothing waits for a timer, or for the
//! answer to an earlier call.

use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{RequestBuilder, StatusCode};
use serde_json::value::RawValue;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use super::Error;
use super::reply::Reply;
use crate::wire::{
    Answers, BatchAnswer, BatchBody, BatchCall, Code, MAX_BATCH_BYTES, MAX_BATCH_CALLS,
};

/// More than the JSON around a call's path, body and id.
const CALL_BYTES: usize = 64;

/// `None` says to send the call alone: it has not been decided.
pub type Answer = Option<Result<Reply, Error>>;

pub struct Call {
    pub path: String,
    pub body: Box<RawValue>,
    pub request_id: String,
    pub timeout: Duration,
}

#[derive(Default)]
struct Batch {
    calls: Vec<(Call, oneshot::Sender<Answer>)>,
    bytes: usize,
    /// That of the task that will send it, until it has left. Another runtime's calls must not wait for it.
    runtime: Option<runtime::Id>,
}

#[derive(Default)]
pub struct Batcher {
    under_way: AtomicUsize,
    /// It belongs to the task that sends it, and goes with that if its runtime is shut down.
    open: Mutex<Weak<Mutex<Batch>>>,
}

/// A call that is under way.
pub struct Turn<'a> {
    batcher: &'a Batcher,
    pub is_alone: bool,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.batcher.under_way.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Batcher {
    pub fn begin(&self) -> Turn<'_> {
        Turn {
            batcher: self,
            is_alone: self.under_way.fetch_add(1, Ordering::Relaxed) == 0,
        }
    }

    /// Adds a call to the open batch, or to a new one that `post` gives the request for.
    pub fn join(
        &self,
        call: Call,
        url: &str,
        post: impl FnOnce() -> RequestBuilder,
    ) -> oneshot::Receiver<Answer> {
        let bytes = CALL_BYTES + call.path.len() + call.body.get().len() + call.request_id.len();
        let (sender, answer) = oneshot::channel();
        let (mut open, runtime) = (self.open.lock(), Some(Handle::current().id()));
        if let Some(batch) = open.upgrade() {
            let mut batch = batch.lock();
            let fits = batch.calls.len() < MAX_BATCH_CALLS
                && batch.bytes + bytes + CALL_BYTES <= MAX_BATCH_BYTES;
            if fits && batch.runtime == runtime {
                batch.bytes += bytes;
                batch.calls.push((call, sender));
                return answer;
            }
        }
        let batch = Arc::new(Mutex::new(Batch {
            calls: vec![(call, sender)],
            bytes,
            runtime,
        }));
        *open = Arc::downgrade(&batch);
        tokio::spawn(send(batch, url.to_owned(), post()));
        answer
    }
}

async fn send(batch: Arc<Mutex<Batch>>, url: String, post: RequestBuilder) {
    let mut size = 0;
    while mem::replace(&mut size, batch.lock().calls.len()) < size {
        tokio::task::yield_now().await;
    }
    let mut calls = mem::take(&mut *batch.lock()).calls;
    calls.retain(|(_, caller)| !caller.is_closed());
    let (calls, callers): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
    let answers = match calls.len() {
        0 | 1 => vec![None],
        _ => exchange(&calls, &url, post).await,
    };
    for (caller, answer) in callers.into_iter().zip(answers) {
        caller.send(answer).ok();
    }
}

async fn exchange(calls: &[Call], url: &str, post: RequestBuilder) -> Vec<Answer> {
    let listed = calls.iter().map(|call| BatchCall {
        path: call.path.as_str().into(),
        body: Some(&call.body),
        request_id: Some(call.request_id.clone()),
    });
    let body = BatchBody {
        calls: listed.collect(),
        headers: true,
        return_waits: true,
    };
    let post = (post.header(CONTENT_TYPE, "application/json"))
        .body(serde_json::to_vec(&body).expect("a batch is plain JSON"))
        .timeout(
            calls
                .iter()
                .map(|call| call.timeout)
                .max()
                .unwrap_or_default(),
        );
    let error = match Reply::to(post, url).await {
        // It was turned away whole, perhaps by a node or a proxy that knows no batches.
        Ok(reply) if reply.status.is_client_error() => return vec![None; calls.len()],
        Ok(reply) => match serde_json::from_str::<Answers>(&reply.body) {
            Ok(it) if it.answers.len() == calls.len() => {
                return it.answers.into_iter().map(|it| read(it, url)).collect();
            }
            _ => reply.into_error(),
        },
        Err(error) => error,
    };
    // It found no room. Alone, a call is refused only if its own account sends too much.
    let is_crowded_out = error.is(Code::Overloaded);
    vec![(!is_crowded_out).then_some(Err(error)); calls.len()]
}

fn read(answer: BatchAnswer, url: &str) -> Answer {
    let headers = answer.headers.into_iter().flatten();
    let headers =
        headers.filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
    let status = StatusCode::from_u16(answer.status).unwrap_or(StatusCode::BAD_GATEWAY);
    let reply = Reply::new(
        url,
        status,
        HeaderMap::from_iter(headers),
        answer.body.get().to_owned(),
    );
    let would_wait =
        status == Code::WouldWait.status() && reply.clone().into_error().is(Code::WouldWait);
    (!would_wait).then_some(Ok(reply))
}
