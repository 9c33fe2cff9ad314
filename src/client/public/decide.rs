//! A check or a reserve, from its first attempt to its last.
//!
//! A key must be on the first attempt to be of use, so every call gets one unless the caller says
//! otherwise. A request that can have none is not sent again once it may have been applied.

use std::pin::Pin;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};
use ulid::Ulid;

use super::answer::{Decided, Held};
use super::call::{ATTEMPT_TIMEOUT, Call};
use super::{Admission, Client, Error, Request, Reservation, to_ms};
use crate::client::transport::{self, Tally};
use crate::wire::CheckBody;

const MAX_RATE_REFUSALS: u32 = 3;

pub async fn check(client: &Client, request: &Request) -> Result<Admission, Error> {
    let (admission, _) = decide(client, "check", request).await?;
    Ok(admission)
}

pub async fn reserve(client: &Client, request: &Request) -> Result<Reservation, Error> {
    match decide(client, "reserve", request).await? {
        (admission, Some(held)) => Ok(Reservation::new(client.clone(), held, admission)),
        (_, None) => Err(Error::Unavailable {
            message: "a reserve was admitted with no reservation".to_owned(),
            may_have_spent: true,
        }),
    }
}

async fn decide(
    client: &Client,
    name: &'static str,
    request: &Request,
) -> Result<(Admission, Option<Held>), Error> {
    let wait = Duration::from_millis(request.body.wait_ms.unwrap_or(0));
    let deadline = request
        .deadline
        .unwrap_or(client.0.deadline.saturating_add(wait));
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

async fn ask(
    client: &Client,
    call: &mut Call,
    request: &Request,
) -> Result<(Admission, Option<Held>), Error> {
    let mut booked = Vec::new();
    if let Some(pacer) = &client.0.pacer {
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
    let mut body = request.body.clone();
    if !has_callers_key && !request.is_rates_only {
        body.idempotency_key = Some(Ulid::generate().to_string());
    }
    let mut rate_refusals = 0;
    loop {
        body.wait_ms = body.wait_ms.map(|ms| ms.min(to_ms(call.spare())));
        let decided = match round(client, call, request, &body).await {
            Ok(decided) => decided,
            Err(error)
                if refuses_keys(&error)
                    && !has_callers_key
                    && body.idempotency_key.take().is_some() =>
            {
                // No attempt with the key can have been applied, and this one was not a failure.
                call.tally.is_in_doubt = false;
                call.tally.attempts -= 1;
                continue;
            }
            Err(error) => {
                call.back_off(error).await?;
                continue;
            }
        };
        if let Some(pacer) = &client.0.pacer {
            let Decided {
                decision, headers, ..
            } = &decided;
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

fn refuses_keys(error: &transport::Error) -> bool {
    matches!(error, transport::Error::Failed { failure, .. }
        if failure.error.code == "idempotency_unsupported")
}

async fn round(
    client: &Client,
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
        let result = sender.0.transport.round(&post, &mut tally, read).await;
        (result, tally)
    };
    let result;
    (result, call.tally) = if reserves {
        let mut pending = Pending {
            answer: Some(Box::pin(answer)),
            client,
            has_callers_key: request.body.idempotency_key.is_some(),
            runtime: Handle::current(),
        };
        pending.arrive().await
    } else {
        answer.await
    };
    result
}

type Round = (Result<Decided, transport::Error>, Tally);

/// A reserve on its way. If the caller stops waiting, a task hears the answer out and releases
/// what it holds, which would otherwise keep its units and slot until it expired.
struct Pending<'a> {
    answer: Option<Pin<Box<dyn Future<Output = Round> + Send>>>,
    client: &'a Client,
    has_callers_key: bool,
    runtime: Handle,
}

impl Pending<'_> {
    async fn arrive(&mut self) -> Round {
        let round = self.answer.as_mut().expect("it is awaited once").await;
        self.answer = None;
        round
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let Some(answer) = self.answer.take() else {
            return;
        };
        let (client, has_callers_key) = (self.client.clone(), self.has_callers_key);
        self.runtime.spawn(async move {
            if let Ok((Ok(decided), _)) = timeout(ATTEMPT_TIMEOUT, answer).await
                && let Ok((admission, Some(held))) = decided.admitted(has_callers_key, false)
            {
                // No work was begun, so no guess was made.
                Reservation::new(client, held, admission).set_strike(false);
            }
        });
    }
}
