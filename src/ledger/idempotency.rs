//! What the ledger remembers of a request that had an idempotency key.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::reservation::Reservation;
use super::table::Record;
use super::{
    Admission, Digest, Idempotency, Ledger, Rejection, Replay, ReservationId, State, Time,
};

const MEMO_MS: u64 = 24 * 3_600_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Memo {
    pub content: Digest,
    pub cost: u64,
    pub is_cost_stated: bool,
    pub until: Time,
    /// What an adjustment moved.
    pub units: u64,
    pub delay_ms: u64,
    pub reservation: Option<(ReservationId, Time)>,
    pub state: State,
    pub result: Option<Arc<str>>,
}

impl Memo {
    pub fn new(idempotency: Idempotency, units: u64, admission: &Admission, now: Time) -> Memo {
        Memo {
            content: idempotency.content,
            cost: idempotency.cost,
            is_cost_stated: idempotency.is_cost_stated,
            until: now.plus(MEMO_MS),
            units,
            delay_ms: admission.delay_ms,
            reservation: admission.reservation,
            state: admission
                .reservation
                .map_or(State::Confirmed, |_| State::Open),
            result: None,
        }
    }

    fn is_repeated_by(&self, repeat: Idempotency) -> bool {
        let is_same_cost =
            self.cost == repeat.cost || !(self.is_cost_stated || repeat.is_cost_stated);
        self.content == repeat.content && is_same_cost
    }

    pub fn replay(&self) -> Admission {
        Admission {
            delay_ms: self.delay_ms,
            reservation: self.reservation,
            replay: Some(Replay {
                cost: self.cost,
                state: self.state,
                result: self.result.clone(),
            }),
        }
    }
}

impl Record for Memo {
    fn due(&self) -> Time {
        self.until
    }

    /// Work that was not done frees its key.
    fn is_void(&self) -> bool {
        matches!(self.state, State::Released | State::Expired)
    }
}

impl Ledger {
    pub fn remembers(&self, idempotency: Idempotency) -> bool {
        self.recall_memo(Some(idempotency)) != Ok(None)
    }

    /// The first request under this key, if it is still remembered.
    pub(super) fn recall_memo(
        &self,
        idempotency: Option<Idempotency>,
    ) -> Result<Option<&Memo>, Rejection> {
        let Some(repeat) = idempotency else {
            return Ok(None);
        };
        match self
            .memos
            .get(&repeat.key)
            .filter(|memo| self.stamp.now < memo.until)
        {
            Some(memo) if !memo.is_repeated_by(repeat) => Err(Rejection::IdempotencyConflict),
            memo => Ok(memo),
        }
    }

    /// A reservation's memo, unless its key has since passed to another request.
    pub(super) fn memo_of(&self, id: ReservationId, reservation: &Reservation) -> Option<&Memo> {
        let memo = self.memos.get(reservation.memo.as_ref()?);
        memo.filter(|memo| memo.reservation.is_some_and(|held| held.0 == id))
    }

    /// Changes a reservation's memo, unless its key has since passed to another request.
    pub(super) fn edit_memo(
        &mut self,
        id: ReservationId,
        reservation: &Reservation,
        change: impl FnOnce(&mut Memo),
    ) {
        let Some(key) = &reservation.memo else { return };
        self.memos.edit(key, |slot| {
            let is_ours = |memo: &&mut Memo| memo.reservation.is_some_and(|held| held.0 == id);
            slot.as_mut().filter(is_ours).map(change)
        });
    }
}
