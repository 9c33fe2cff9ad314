//! A check, a reserve or a record, from its first attempt to its last.
//!
//! A key must be on the first attempt to be of use, so every call gets one unless the caller says
//! otherwise. A request that can have none is not sent again once it may have been applied.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use ulid::Ulid;

use super::call::{ATTEMPT_TIMEOUT, Call, Shared};
use super::decided::{Decided, Held};
use super::request::to_ms;
use super::{Admission, Error, Recorded, Request, Reservation};
use crate::client::outliving::Outliving;
use crate::client::transport::{self, Reply};
use crate::wire::{CheckBody, Code, RETRY_KEY_PREFIX};

const MAX_RATE_REFUSALS: u32 = 3;
/// Half of what a key for retries lasts. A call that may go on for longer gets one that lasts a day.
const BRIEF_CALL: Duration = Duration::from_secs(150);

pub async fn decide(
    client: &Arc<Shared>,
    name: &'static str,
    request: &Request,
) -> Result<(Admission, Option<Held>), Error> {
    let wait = Duration::from_millis(request.body.wait_ms.unwrap_or(0));
    let deadline = request
        .deadline
        .unwrap_or(client.deadline.saturating_add(wait));
    let mut call = Call::new(name, deadline);
    let result = if deadline.is_zero() {
        Err(Error::Unavailable {
            message: "the deadline passed before anything was sent".to_owned(),
            may_have_spent: false,
        })
    } else {
        ask(client, &mut call, request).await
    };
    call.finish(result)
}

/// The work is done, so it neither waits nor is paced, and no limit refuses it.
pub async fn record(client: Arc<Shared>, request: Request) -> Result<Recorded, Error> {
    let mut call = Call::new("record", request.deadline.unwrap_or(client.deadline));
    let body = keyed(&request, &call);
    let mut post = call.post(&["v1", "record"]).json(&body);
    post.request_id = request.request_id;
    let read = |reply: Reply| match reply.status.is_success() {
        true => Decided::read(reply, false, true),
        false => Err(reply.into_error()),
    };
    let decided = call.repeat(&client, post, read).await;
    call.finish(decided.map(|it| it.recorded(request.body.idempotency_key.is_some())))
}

/// The request's body, with the key that all the call's attempts are to have.
fn keyed(request: &Request, call: &Call) -> CheckBody {
    let mut body = request.body.clone();
    if body.idempotency_key.is_none() && !request.is_rates_only {
        let is_brief = call.spare() <= BRIEF_CALL;
        let prefix = if is_brief { RETRY_KEY_PREFIX } else { "" };
        body.idempotency_key = Some(format!("{prefix}{}", Ulid::generate()));
    }
    body
}

async fn ask(
    client: &Arc<Shared>,
    call: &mut Call,
    request: &Request,
) -> Result<(Admission, Option<Held>), Error> {
    let mut booked = Vec::new();
    if let Some(pacer) = &client.pacer {
        let turn = pacer
            .lock()
            .book(&request.body, Instant::now(), call.spare());
        let turn = turn.map_err(|wait| Error::Paced { wait })?;
        if !turn.wait.is_zero() {
            sleep(turn.wait).await;
        }
        booked = turn.limits;
    }
    let has_callers_key = request.body.idempotency_key.is_some();
    let mut body = keyed(request, call);
    let mut rate_refusals = 0;
    loop {
        body.wait_ms = body.wait_ms.map(|ms| ms.min(to_ms(call.spare())));
        let decided = match round(client, call, request, &body).await {
            Ok(decided) => decided,
            Err(error)
                if error.is(Code::IdempotencyUnsupported)
                    && !has_callers_key
                    && body.idempotency_key.take().is_some() =>
            {
                // No attempt with the key can have been applied, and this one was not a failure.
                call.tally.is_in_doubt = false;
                call.tally.attempts -= 1;
                continue;
            }
            Err(error) => {
                call.back_off(client, error).await?;
                continue;
            }
        };
        if let Some(pacer) = &client.pacer {
            let (decision, headers) = (&decided.decision, &decided.headers);
            pacer
                .lock()
                .learn(&request.body, &booked, decision, headers, Instant::now());
        }
        let result = decided.admitted(has_callers_key, call.tally.is_in_doubt);
        let Err(Error::RateLimited(refusal)) = &result else {
            return result;
        };
        rate_refusals += 1;
        let may_retry = request.waits_out_rates && rate_refusals < MAX_RATE_REFUSALS;
        match refusal.retry_after {
            Some(wait) if may_retry && wait <= call.spare() => sleep(wait).await,
            _ => return result,
        }
    }
}

async fn round(
    client: &Arc<Shared>,
    call: &mut Call,
    request: &Request,
    body: &CheckBody,
) -> Result<Decided, transport::Error> {
    let mut post = call.post(&["v1", call.name]).json(body);
    post.is_repeatable = body.idempotency_key.is_some() || request.is_rates_only;
    post.request_id = request.request_id.clone();
    post.allow_wait(body.wait_ms);
    let (sender, mut tally, reserves) = (client.clone(), call.tally, call.name == "reserve");
    let had_key = body.idempotency_key.is_some();
    let answer = async move {
        let read = |reply| Decided::read(reply, reserves, had_key);
        let result = sender.transport.round(&post, &mut tally, read).await;
        (result, tally)
    };
    let result;
    (result, call.tally) = if reserves {
        // If the caller stops waiting, a task hears the answer out and releases what it holds, which
        // would otherwise keep its units and slot until it expired.
        let (client, has_callers_key) = (client.clone(), request.body.idempotency_key.is_some());
        let unfinished = client.unfinished.subscribe();
        let release = move |(result, _): (Result<Decided, _>, _)| {
            let _unfinished = unfinished;
            if let Ok(decided) = result
                && let Ok((admission, Some(held))) = decided.admitted(has_callers_key, false)
            {
                // No work was begun, so no guess was made.
                Reservation::new(client, held, admission).set_strike(false);
            }
        };
        Outliving::new(answer, ATTEMPT_TIMEOUT, release).await
    } else {
        answer.await
    };
    result
}
