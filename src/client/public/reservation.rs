//! The guard of an open reservation.
//!
//! The same ending twice counts once, so a settlement is always safe to send again. Each runs as a
//! task, which outlives a caller who stops waiting. There is one for a reservation, until the
//! deadline at most, and a cluster that is out of reach makes no new reservations.

use std::time::Duration;
use std::{fmt, mem};

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::answer::Held;
use super::call::Call;
use super::{Admission, Client, Error, to_ms};
use crate::client::transport::Reply;
use crate::wire::{self, ConfirmBody, ExtendBody, MAX_RESULT_BYTES, ReleaseBody};

/// A held charge. [Confirm](Reservation::confirm) it, or it is released when it is dropped.
///
/// A drop does not block, and works on any thread: the release runs on the runtime that made the
/// reservation. If that has shut down, the reservation is left to expire. So call
/// [`release`](Reservation::release) where the program is about to end.
#[must_use = "a reservation is released when it is dropped"]
pub struct Reservation {
    client: Client,
    id: String,
    ttl: Duration,
    admission: Admission,
    units: Option<u64>,
    result: Option<Box<RawValue>>,
    strike: bool,
    releases_on_drop: bool,
    runtime: Handle,
}

impl Reservation {
    pub(super) fn new(client: Client, held: Held, admission: Admission) -> Reservation {
        Reservation {
            client,
            id: held.id,
            ttl: held.ttl,
            admission,
            units: None,
            result: None,
            strike: true,
            releases_on_drop: true,
            runtime: Handle::current(),
        }
    }

    /// Its id in the HTTP API.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The decision that made it.
    pub fn admission(&self) -> &Admission {
        &self.admission
    }

    /// Makes the confirm charge `units`, in place of those reserved.
    pub fn set_units(&mut self, units: u64) {
        self.units = Some(units);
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
        self.result = Some(json);
        Ok(())
    }

    /// Whether a lockout counts a release or a drop as a failed guess, as it does by default.
    pub fn set_strike(&mut self, strike: bool) {
        self.strike = strike;
    }

    /// Charges the reservation, once however often it is sent.
    ///
    /// Once polled, the confirm goes on even if the future is dropped, and a drop of the guard no
    /// longer releases: the work was done. After [`Error::Unavailable`], confirm again, or leave it
    /// to the operation's `on_expiry`. Only after [`Error::DoesNotFit`] or [`Error::Invalid`] is the
    /// guard as it was before, to confirm with fewer units or to drop.
    pub async fn confirm(&mut self) -> Result<(), Error> {
        let released_on_drop = mem::replace(&mut self.releases_on_drop, false);
        let body = ConfirmBody {
            units: self.units,
            result: self.result.clone(),
        };
        let result = join(tokio::spawn(self.settle("confirm", &body))).await;
        if let Err(Error::DoesNotFit { .. } | Error::Invalid { .. }) = result {
            self.releases_on_drop = released_on_drop;
        }
        result
    }

    /// Gives back the units and slots. Rates keep their count. It is no error if it has expired
    /// uncharged.
    pub async fn release(mut self) -> Result<(), Error> {
        self.releases_on_drop = false;
        join(tokio::spawn(self.releasing())).await
    }

    /// Makes it expire `ttl` from now.
    pub async fn extend(&self, ttl: Duration) -> Result<(), Error> {
        let ttl_ms = to_ms(ttl);
        self.settle("extend", &ExtendBody { ttl_ms }).await
    }

    /// How long it was to last, after any delay.
    pub(in crate::client) fn ttl(&self) -> Duration {
        self.ttl
    }

    /// Releases it in the background, even after a confirm that had no clear answer.
    pub(in crate::client) fn abandon(mut self) {
        (self.strike, self.releases_on_drop) = (false, true);
    }

    fn releasing(&self) -> impl Future<Output = Result<(), Error>> + use<> {
        let strike = Some(self.strike);
        self.settle("release", &ReleaseBody { strike })
    }

    fn settle<B: Serialize>(
        &self,
        name: &'static str,
        body: &B,
    ) -> impl Future<Output = Result<(), Error>> + use<B> {
        let (client, id) = (self.client.clone(), self.id.clone());
        let body = to_raw_value(body).expect("a settlement is plain JSON");
        async move {
            let mut call = Call::new(name, client.0.deadline);
            let result = match send(&client, &mut call, &id, &body).await {
                Err(Error::Ended { code, .. }) if name == "release" && code == "expired" => Ok(()),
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
            .field("id", &self.id)
            .field("admission", &self.admission)
            .finish_non_exhaustive()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.releases_on_drop {
            self.runtime.spawn(self.releasing());
        }
    }
}

async fn send(client: &Client, call: &mut Call, id: &str, body: &RawValue) -> Result<(), Error> {
    let mut post = call
        .post(&["v1", "reservations", id, call.name])
        .json(&body);
    post.is_repeatable = true;
    let read = |reply: Reply| match serde_json::from_str::<wire::Reservation>(&reply.body) {
        Ok(_) if reply.status.is_success() => Ok(()),
        _ => Err(reply.into_error()),
    };
    while let Err(error) = client.0.transport.round(&post, &mut call.tally, read).await {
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
