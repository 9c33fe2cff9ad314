//! Batches: calls that share a request, and are each decided alone.

use std::future::{pending, poll_fn};
use std::io::Write;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::{Serialize, Serializer};
use serde_json::json;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::check::{self, CHECK, Verb};
use super::reservations::{self, Answer};
use crate::api::access::{RequestId, Role, Token, X_REQUEST_ID};
use crate::api::failure::Failure;
use crate::api::route::{JSON, Route, examples, schemas};
use crate::api::{decision, json};
use crate::env::clock::{Instant, sleep, timeout};
use crate::env::courtesy::pass;
use crate::env::random;
use crate::limiter::{Decisions, Error, Order};
use crate::wire::{self, BatchBody, BatchCall, CheckBody, Code, MAX_BATCH_BYTES, MAX_BATCH_CALLS};

pub const BATCH: &str = "/v1/batch";

/// A little over what the answer to a check with one limit takes.
const ANSWER_BYTES: usize = 320;

/// Other requests get the core between so many calls.
const CALLS_IN_STEP: usize = 128;
/// A batch too is answered within 2 s. So after this long the other calls all begin, and a late one lets none pass.
const STEPS_FOR: Duration = Duration::from_millis(100);
const LATE: Duration = Duration::from_millis(1500);

/// The memory that the large batches under way may take together. Others wait unread.
const ROOM_BYTES: usize = 32 << 20;
const ROOM_TIMEOUT: Duration = Duration::from_secs(1);
/// A body that takes longer than this gives its room up, if another waits for it.
const SLOW_BODY: Duration = Duration::from_millis(500);
/// A body of up to this size needs no room.
const SMALL_BYTES: usize = 8 << 10;

pub struct Room(Semaphore);

impl Default for Room {
    fn default() -> Room {
        Room(Semaphore::new(ROOM_BYTES))
    }
}

impl Room {
    /// For a body of this length, if that is known.
    async fn take(&self, length: Option<u64>) -> Result<Option<SemaphorePermit<'_>>, Failure> {
        let length = length.map_or(MAX_BATCH_BYTES, |it| it as usize);
        if !(SMALL_BYTES..=MAX_BATCH_BYTES).contains(&length) {
            return Ok(None);
        }
        // The keys are held twice, and a call takes about 1 KiB while it is decided.
        let bytes = 2 * length + ((length / 64).min(MAX_BATCH_CALLS) << 10);
        let taken = timeout(ROOM_TIMEOUT, self.0.acquire_many(bytes as u32)).await;
        Ok(taken.map_err(|_| Code::Overloaded)?.ok())
    }

    async fn is_wanted_back(&self) {
        sleep(SLOW_BODY).await;
        // One that waits has taken all that is free.
        while self.0.available_permits() > 0 {
            sleep(SLOW_BODY / 5).await;
        }
    }
}

pub fn route() -> Route {
    let call = json!({"path": CHECK, "body": {"operation": "search", "keys": {"account": "acme"}}});
    let answer = json!({"status": 200, "body": examples::admission("search", 1)});
    Route::direct("POST", BATCH, "batch")
        .needs(Role::Check)
        .without_quorum()
        .summary("Make up to 1,000 calls at once")
        .note("Each is decided on its own, and none may wait. Whatever becomes of them, the batch is a 200.")
        .fails([Code::Overloaded])
        .takes_json::<BatchBody>(true)
        .takes(json!({"calls": [call]}))
        .with_schema::<wire::Answers>()
        .with_body(200, JSON, schemas::named("Answers"))
        .gives("Each call has its own status.", json!({"answers": [answer]}))
}

pub async fn decide(
    decisions: &Decisions,
    room: &Room,
    token: &Token,
    id: &RequestId,
    body: impl json::Source,
) -> Result<Response, Failure> {
    let taken = match room.take(body.size_hint().upper()).await {
        Ok(taken) => taken,
        Err(failure) => {
            json::discard(body);
            return Err(failure);
        }
    };
    let wanted_back = async {
        match &taken {
            Some(_) => room.is_wanted_back().await,
            None => pending().await,
        }
        Code::Overloaded.into()
    };
    let bytes = json::read_bytes_unless(body, MAX_BATCH_BYTES, wanted_back).await?;
    let batch: BatchBody = json::parse(&bytes)?;
    if batch.calls.len() > MAX_BATCH_CALLS {
        let message = format!("calls: more than {MAX_BATCH_CALLS} calls");
        return Err(Failure::invalid(message));
    }
    let own_id = |call: &BatchCall| {
        let given = (call.request_id.as_deref()).map(|it| HeaderValue::try_from(it).ok());
        given.map(|it| RequestId(wire::request_id(it.as_ref(), random::ulid)))
    };
    let ids = Vec::from_iter(batch.calls.iter().map(own_id));
    let id_of = |number: usize| ids[number].as_ref().unwrap_or(id);
    let order = Order::default();
    let answer = |number: usize| {
        answer(
            decisions,
            &order,
            token,
            &batch.calls[number],
            id_of(number),
            batch.return_waits,
        )
    };
    let started = Instant::now();
    let answers = join_in_order((0..batch.calls.len()).map(answer), started).await;

    let mut text = Vec::with_capacity(ANSWER_BYTES * batch.calls.len() + 16);
    let mut headers = batch.headers.then(HeaderMap::new);
    text.extend(br#"{"answers":["#);
    for (number, answer) in answers.enumerate() {
        if number > 0 && number.is_multiple_of(CALLS_IN_STEP) && started.elapsed() < LATE {
            pass().await;
        }
        text.extend((number > 0).then_some(b','));
        write(&mut text, answer, id_of(number), headers.as_mut());
    }
    text.extend(b"]}\n");
    Ok(([(CONTENT_TYPE, json::MEDIA_TYPE)], text).into_response())
}

/// Unlike `join_all`, this polls in order, so that calls reach the ledger in order, and again after a
/// recall. One that is done at once keeps no room.
async fn join_in_order<F: Future>(
    futures: impl ExactSizeIterator<Item = F>,
    started: Instant,
) -> impl Iterator<Item = F::Output> {
    let mut new = futures.map(Box::pin).enumerate();
    let (mut outputs, mut running) = (Vec::with_capacity(new.len()), Vec::new());
    let done = poll_fn(|context| {
        let mut is_pending = |(number, future): &mut (usize, Pin<Box<F>>)| {
            outputs.resize_with(outputs.len().max(*number + 1), || None);
            let polled = future.as_mut().poll(context);
            polled
                .map(|output| outputs[*number] = Some(output))
                .is_pending()
        };
        running.retain_mut(&mut is_pending);
        let step = (&mut new).take(match started.elapsed() < STEPS_FOR {
            true => CALLS_IN_STEP,
            false => MAX_BATCH_CALLS,
        });
        running.extend(step.filter_map(|mut it| is_pending(&mut it).then_some(it)));
        if new.len() > 0 {
            context.waker().wake_by_ref();
        }
        match running.is_empty() && new.len() == 0 {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    });
    tokio::task::unconstrained(done).await;
    outputs.into_iter().flatten()
}

async fn answer(
    decisions: &Decisions,
    order: &Order,
    token: &Token,
    call: &BatchCall<'_>,
    id: &RequestId,
    return_waits: bool,
) -> Result<Answer, Failure> {
    let body = call.body.map_or(&[][..], |body| body.get().as_bytes());
    if body.len() > wire::MAX_BODY_BYTES {
        return Err(json::too_large(wire::MAX_BODY_BYTES));
    }
    let Some(verb) = Verb::of(&call.path) else {
        let settled = Box::pin(reservations::settle_at(decisions, token, &call.path, body)).await;
        let message = "path: a batch takes /v1/check, /v1/reserve, /v1/record, and a reservation's confirm, release and extend";
        return settled.unwrap_or_else(|| Err(Failure::new(Code::NotFound, message)));
    };
    let body: CheckBody = json::parse(body)?;
    let decided = decisions.decide_in(Some(order), |policy| {
        let mut request = check::request(policy, &body, verb, id.as_str())?;
        token.admit_parts(&request.parts)?;
        let by_default =
            || u64::from(return_waits && verb != Verb::Record) * request.parts[0].operation.wait_ms;
        if request.wait_ms.unwrap_or_else(by_default) > 0 {
            return Err(Error::WouldWait);
        }
        request.wait_ms = Some(0);
        Ok(request)
    });
    let (decision, dry_run) = (decided.await?, body.dry_run);
    Ok(Answer::Decided { decision, dry_run })
}

/// Adds a [`wire::BatchAnswer`]. With a map to make them in, it has headers.
fn write(
    text: &mut Vec<u8>,
    answer: Result<Answer, Failure>,
    id: &RequestId,
    mut headers: Option<&mut HeaderMap>,
) {
    fn begin(text: &mut Vec<u8>, status: StatusCode, body: &impl Serialize) {
        for part in [r#"{"status":"#, status.as_str(), r#","body":"#] {
            text.extend(part.as_bytes());
        }
        json::append(text, body);
    }
    match answer {
        Ok(Answer::Decided { decision, dry_run }) => {
            decision::log(&decision, id);
            let (status, body) = check::describe(&decision, id.as_str(), dry_run);
            begin(text, status, &body);
            if let Some(headers) = &mut headers {
                decision::write_headers(headers, &decision, usize::MAX);
            }
        }
        Ok(Answer::Settled(body)) => begin(text, StatusCode::OK, &body),
        Err(failure) => {
            headers
                .iter_mut()
                .for_each(|it| it.extend(failure.headers()));
            begin(text, failure.status, &failure.body(id.as_str()));
        }
    }
    if let Some(headers) = headers {
        headers.insert(X_REQUEST_ID, id.0.clone());
        text.extend(br#","headers":"#);
        let pairs = headers
            .iter()
            .map(|(name, value)| (spelt(name), value.to_str().ok()));
        let written = serde_json::Serializer::new(text.by_ref()).collect_map(pairs);
        written.expect("names are text");
        headers.clear();
    }
    text.push(b'}');
}

/// As the manual writes it, since a name in JSON is found only by its exact spelling.
fn spelt(name: &HeaderName) -> String {
    let mut spelt = String::with_capacity(name.as_str().len());
    for word in name.as_str().split_inclusive('-') {
        let start = spelt.len();
        spelt.push_str(word);
        spelt[start..=start].make_ascii_uppercase();
        if word.starts_with("ratelimit") {
            spelt[start + "rate".len()..][..1].make_ascii_uppercase();
        }
    }
    spelt
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn calls_begin_in_order_and_in_steps_until_that_has_taken_too_long() {
        let begun = Cell::new(0);
        let calls = (0..1000).map(async |_| begun.replace(begun.get() + 1));
        let mut joined = pin!(join_in_order(calls, Instant::now()));
        for steps in 1..=2 {
            assert!((&mut joined).now_or_never().is_none());
            assert_eq!(begun.get(), steps * CALLS_IN_STEP);
        }
        sleep(STEPS_FOR).await;
        assert!(joined.now_or_never().unwrap().eq(0..1000));
    }
}
