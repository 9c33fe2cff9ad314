//! The guard of an open reservation.
//!
//! The same ending twice counts once, so a settlement is always safe to send again. Each runs as a
//! task, which outlives a caller who stops waiting. A reservation has two at most, for a
//! bounded time, and a cluster that is out of reach makes no new reservations.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::call::{Call, Shared};
use super::decided::Held;
use super::request::to_ms;
use super::{Admission, Error};
use crate::client::transport::Reply;
use crate::wire::{self, Code, ConfirmBody, ExtendBody, MAX_RESULT_BYTES, ReleaseBody};

/// How long after its expiry the cluster still takes a reservation's confirm.
const LATE_CONFIRM: Duration = Duration::from_hours(1);

enum OnDrop {
    Release,
    /// The work was done, and the cluster is not known to have charged it.
    Confirm,
    Nothing,
}

/// A held charge. [Confirm](Reservation::confirm) it, or it is released when it is dropped.
///
/// A drop does not block, and works on any thread: the release runs on the runtime that made the
/// reservation. If that has shut down, the reservation is left to expire. So call
/// [`release`](Reservation::release) where the program is about to end.
#[must_use = "a reservation is released when it is dropped"]
pub struct Reservation {
    client: Arc<Shared>,
    held: Held,
    admission: Admission,
    to_confirm: ConfirmBody,
    strike: bool,
    on_drop: OnDrop,
    runtime: Handle,
}

impl Reservation {
    pub(super) fn new(client: Arc<Shared>, held: Held, admission: Admission) -> Reservation {
        Reservation {
            client,
            held,
            admission,
            to_confirm: ConfirmBody::default(),
            strike: true,
            on_drop: OnDrop::Release,
            runtime: Handle::current(),
        }
    }

    /// Its id in the HTTP API.
    pub fn id(&self) -> &str {
        &self.held.id
    }

    /// The decision that made it.
    pub fn admission(&self) -> &Admission {
        &self.admission
    }

    /// Makes the confirm charge `units`, in place of those reserved.
    pub fn set_units(&mut self, units: u64) {
        self.to_confirm.units = Some(units);
    }

    /// Makes the confirm store `result`, for repeats of the caller's own idempotency key.
    ///
    /// Over 4 KiB of JSON is [`Error::Invalid`], and the reservation can be confirmed without it.
    pub fn set_result(&mut self, result: &impl Serialize) -> Result<(), Error> {
        let json = to_raw_value(result).map_err(|why| Error::invalid(format!("result: {why}")))?;
        if json.get().len() > MAX_RESULT_BYTES {
            let message = format!("result: longer than {MAX_RESULT_BYTES} bytes (4 KiB)");
            return Err(Error::invalid(message));
        }
        self.to_confirm.result = Some(json);
        Ok(())
    }

    /// Whether a lockout counts a release or a drop as a failed guess, as it does by default.
    pub fn set_strike(&mut self, strike: bool) {
        self.strike = strike;
    }

    /// Charges the reservation, once however often it is sent.
    ///
    /// Once it is polled the work counts as done, and a drop of the guard no longer releases. If it
    /// fails or is cancelled, a drop goes on confirming in the background for an hour. Where the
    /// cluster refuses the units or the result, that charges the units reserved.
    pub async fn confirm(&mut self) -> Result<(), Error> {
        self.on_drop = OnDrop::Confirm;
        let confirming = self.settle("confirm", &self.to_confirm, self.client.deadline);
        let result = join(tokio::spawn(confirming)).await;
        if let Ok(()) | Err(Error::Ended { .. }) = result {
            self.on_drop = OnDrop::Nothing;
        }
        result
    }

    /// Gives back the units and slots. A rate that counts requests keeps its count. It is no error
    /// if it has expired uncharged.
    pub async fn release(mut self) -> Result<(), Error> {
        self.on_drop = OnDrop::Nothing;
        join(tokio::spawn(self.releasing())).await
    }

    /// Makes it expire `ttl` from now.
    pub async fn extend(&self, ttl: Duration) -> Result<(), Error> {
        let body = ExtendBody {
            ttl_ms: Some(to_ms(ttl)),
            ..ExtendBody::default()
        };
        self.settle("extend", &body, self.client.deadline).await
    }

    /// How long it was to last, after any delay.
    pub(in crate::client) fn ttl(&self) -> Duration {
        self.held.ttl
    }

    pub(in crate::client) fn may_have_lockout(&self) -> bool {
        self.held.may_have_lockout
    }

    /// Releases it in the background, even after a confirm that had no clear answer.
    pub(in crate::client) fn abandon(mut self) {
        (self.strike, self.on_drop) = (false, OnDrop::Release);
    }

    fn releasing(&self) -> impl Future<Output = Result<(), Error>> + use<> {
        let strike = Some(self.strike);
        self.settle("release", &ReleaseBody { strike }, self.client.deadline)
    }

    fn confirming_at_length(&self) -> impl Future<Output = ()> + use<> {
        let patience = self.held.ttl + LATE_CONFIRM;
        let as_asked = self.settle("confirm", &self.to_confirm, patience);
        let as_reserved = self.settle("confirm", &ConfirmBody::default(), patience);
        async move {
            if let Err(Error::DoesNotFit { .. } | Error::Invalid { .. }) = as_asked.await {
                let _ = as_reserved.await;
            }
        }
    }

    fn settle<B: Serialize>(
        &self,
        name: &'static str,
        body: &B,
        deadline: Duration,
    ) -> impl Future<Output = Result<(), Error>> + use<B> {
        let (client, id) = (self.client.clone(), self.held.id.clone());
        let body = to_raw_value(body).expect("a settlement is plain JSON");
        async move {
            let mut call = Call::new(name, deadline);
            let result = match send(&client, &mut call, &id, &body).await {
                Err(Error::Ended { code, .. })
                    if name == "release" && code == Code::Expired.name() =>
                {
                    Ok(())
                }
                result => result,
            };
            call.finish(result)
        }
    }
}

/// It leaves out the result, which may hold a secret.
impl fmt::Debug for Reservation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Reservation")
            .field("id", &self.held.id)
            .field("admission", &self.admission)
            .finish_non_exhaustive()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        match self.on_drop {
            OnDrop::Release => drop(self.runtime.spawn(self.releasing())),
            OnDrop::Confirm => drop(self.runtime.spawn(self.confirming_at_length())),
            OnDrop::Nothing => {}
        }
    }
}

async fn send(client: &Shared, call: &mut Call, id: &str, body: &RawValue) -> Result<(), Error> {
    let mut post = call
        .post(&["v1", "reservations", id, call.name])
        .json(&body);
    post.is_repeatable = true;
    let read = |reply: Reply| match serde_json::from_str::<wire::Reservation>(&reply.body) {
        Ok(_) if reply.status.is_success() => Ok(()),
        _ => Err(reply.into_error()),
    };
    while let Err(error) = client.transport.round(&post, &mut call.tally, read).await {
        call.back_off(error).await?;
    }
    Ok(())
}

async fn join(task: JoinHandle<Result<(), Error>>) -> Result<(), Error> {
    task.await.unwrap_or_else(|error| {
        Err(Error::Unavailable {
            message: error.to_string(),
            may_have_spent: true,
        })
    })
}
