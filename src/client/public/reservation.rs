//! The guard of an open reservation.
//!
//! The same ending twice counts once, so a settlement is always safe to send again. Each runs as a
//! task, which outlives a caller who stops waiting. A reservation has two at most, for a
//! bounded time, and a cluster that is out of reach makes no new reservations.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::to_raw_value;
use tokio::runtime::Handle;

use super::call::{Call, Shared};
use super::decided::{Decided, Held};
use super::request::to_ms;
use super::{Admission, Error};
use crate::client::transport::{self, Reply};
use crate::wire::{self, Code, ConfirmBody, ExtendBody, MAX_RESULT_BYTES, ReleaseBody};

/// How long after its expiry the cluster still takes a reservation's confirm.
const LATE_CONFIRM: Duration = Duration::from_hours(1);

type Uncharged = BTreeMap<String, u64>;

enum OnDrop {
    Release,
    /// The work was done, and the cluster is not known to have charged it.
    Confirm,
    Nothing,
}

/// What an [extend](Reservation::extend) changes: the expiry, the totals held, or both.
#[derive(Debug, Default)]
#[must_use]
pub struct Hold(ExtendBody);

impl Hold {
    /// Leaves everything as it is. An extend needs at least one change.
    pub fn new() -> Hold {
        Hold::default()
    }

    /// Makes it expire this long from now.
    pub fn ttl(mut self, ttl: Duration) -> Hold {
        self.0.ttl_ms = Some(to_ms(ttl));
        self
    }

    /// The new total of units.
    pub fn units(mut self, units: u64) -> Hold {
        self.0.units = Some(units);
        self
    }

    /// The new total of one of the policy's amounts.
    pub fn amount(mut self, name: impl Into<String>, count: u64) -> Hold {
        self.0.amounts.insert(name.into(), count);
        self
    }
}

impl From<Duration> for Hold {
    fn from(ttl: Duration) -> Hold {
        Hold::new().ttl(ttl)
    }
}

/// A held charge. [Confirm](Reservation::confirm) it, or it is released when it is dropped.
///
/// A drop does not block, and works on any thread: the release runs on the runtime that made the
/// reservation. If that has shut down, the reservation is left to expire. So call
/// [`flush`](super::Client::flush) where the program is about to end.
#[must_use = "a reservation is released when it is dropped"]
pub struct Reservation {
    client: Arc<Shared>,
    held: Held,
    admission: Admission,
    to_confirm: ConfirmBody,
    /// The totals that it was extended to. A confirm states them, since an attempt at an earlier
    /// extend may reach the cluster late, and set the hold back.
    extended: Mutex<ExtendBody>,
    uncharged: BTreeMap<String, u64>,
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
            extended: Mutex::default(),
            uncharged: BTreeMap::new(),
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

    /// Makes the confirm charge `count` of one of the policy's amounts, in place of that reserved.
    pub fn set_amount(&mut self, name: impl Into<String>, count: u64) {
        self.to_confirm.amounts.insert(name.into(), count);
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
    /// cluster refuses the units, the amounts or the result, that charges what was reserved.
    pub async fn confirm(&mut self) -> Result<(), Error> {
        self.on_drop = OnDrop::Confirm;
        let body = self.confirm_body(&self.to_confirm);
        let confirming = self.settle("confirm", &body, self.client.deadline);
        let result = self.client.see_through(confirming).await;
        if let Ok(_) | Err(Error::Ended { .. }) = result {
            self.on_drop = OnDrop::Nothing;
        }
        self.uncharged = result?;
        Ok(())
    }

    /// After the confirm: by quota with `overage = "cap"`, the units that did not fit.
    pub fn uncharged(&self) -> &BTreeMap<String, u64> {
        &self.uncharged
    }

    /// Gives back the units and slots. A rate that counts requests keeps its count. It is no error
    /// if it has expired uncharged.
    pub async fn release(mut self) -> Result<(), Error> {
        self.on_drop = OnDrop::Nothing;
        self.client.see_through(self.releasing()).await.map(drop)
    }

    /// Makes it expire a [`Duration`] from now, or changes what a [`Hold`] names.
    ///
    /// If a new total does not fit, the error is that limit's refusal, and nothing has changed.
    pub async fn extend(&self, hold: impl Into<Hold>) -> Result<(), Error> {
        let Hold(body) = hold.into();
        self.settle("extend", &body, self.client.deadline).await?;
        let mut extended = self.extended.lock();
        extended.units = body.units.or(extended.units);
        extended.amounts.extend(body.amounts);
        Ok(())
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

    /// With the extended totals for those that `stated` leaves out.
    fn confirm_body(&self, stated: &ConfirmBody) -> ConfirmBody {
        let extended = self.extended.lock();
        let mut amounts = extended.amounts.clone();
        amounts.extend(stated.amounts.clone());
        ConfirmBody {
            units: stated.units.or(extended.units),
            amounts,
            result: stated.result.clone(),
        }
    }

    fn releasing(&self) -> impl Future<Output = Result<Uncharged, Error>> + use<> {
        let strike = Some(self.strike);
        self.settle("release", &ReleaseBody { strike }, self.client.deadline)
    }

    fn confirming_at_length(&self) -> impl Future<Output = ()> + use<> {
        let patience = self.held.ttl + LATE_CONFIRM;
        let as_reserved = ConfirmBody::default();
        let as_extended = self.confirm_body(&as_reserved);
        let choices = [
            self.confirm_body(&self.to_confirm),
            as_extended,
            as_reserved,
        ];
        let confirms = choices.map(|body| self.settle("confirm", &body, patience));
        async move {
            for confirm in confirms {
                let Err(Error::DoesNotFit { .. } | Error::Invalid { .. }) = confirm.await else {
                    return;
                };
            }
        }
    }

    fn settle<B: Serialize>(
        &self,
        name: &'static str,
        body: &B,
        deadline: Duration,
    ) -> impl Future<Output = Result<Uncharged, Error>> + use<B> {
        let (client, id) = (self.client.clone(), self.held.id.clone());
        let body = to_raw_value(body).expect("a settlement is plain JSON");
        async move {
            let mut call = Call::new(name, deadline);
            let post = call.post(&["v1", "reservations", &id, name]).json(&body);
            let settled = call.repeat(&client, post, read_settled).await;
            let result = match settled.flatten() {
                Err(Error::Ended { code, .. })
                    if name == "release" && code == Code::Expired.name() =>
                {
                    Ok(Uncharged::new())
                }
                result => result.map(|reservation| reservation.uncharged),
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
        let (client, runtime) = (&self.client, &self.runtime);
        match self.on_drop {
            OnDrop::Release => drop(client.spawn(runtime, self.releasing())),
            OnDrop::Confirm => drop(client.spawn(runtime, self.confirming_at_length())),
            OnDrop::Nothing => {}
        }
    }
}

/// An answer that is as final as a success: the refusal of an extend that does not fit.
type Settled = Result<wire::Reservation, Error>;

fn read_settled(reply: Reply) -> Result<Settled, transport::Error> {
    match reply.value() {
        Some(reservation) => Ok(Ok(reservation)),
        None if reply.status.is_success() => Err(reply.into_error()),
        None => {
            let refused = Decided::read(reply, false, false)?.admitted(false, false);
            Ok(Err(refused.expect_err("only a 200 is read as an admission")))
        }
    }
}
