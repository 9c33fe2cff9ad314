//! What the ledger remembers of a request that had an idempotency key.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ledger::table::Record;
use crate::ledger::{
    Admission, Amounts, Digest, Idempotency, Replay, ReservationId, Rules, Size, State, Tenant,
    Time,
};

const KEEP_MS: u64 = 24 * 3_600_000;
const KEEP_BRIEF_MS: u64 = 5 * 60_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct IdempotencyRecord {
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
    pub tenant: Tenant,
    pub uncharged: Amounts,
    /// See [`Rules::tenant_check`]. An erasure goes by it and the tenant.
    pub tenant_check: [u8; 2],
    pub is_brief: bool,
}

impl IdempotencyRecord {
    /// With no result.
    pub const SIZE: Size = Size::record(160);

    pub fn new(
        idempotency: Idempotency,
        (rules, asker): (&Rules, Option<(&str, &str)>),
        units: u64,
        admission: &Admission,
        now: Time,
    ) -> Self {
        IdempotencyRecord {
            content: idempotency.content,
            cost: idempotency.cost,
            is_cost_stated: idempotency.is_cost_stated,
            until: now.plus(if idempotency.is_brief {
                KEEP_BRIEF_MS
            } else {
                KEEP_MS
            }),
            units,
            delay_ms: admission.delay_ms,
            reservation: admission.reservation,
            state: match admission.reservation {
                Some(_) => State::Open,
                None => State::Confirmed,
            },
            result: None,
            is_brief: idempotency.is_brief,
            tenant: rules.tenant(asker),
            tenant_check: rules.tenant_check(asker),
            uncharged: admission.uncharged.clone(),
        }
    }

    pub fn is_repeated_by(&self, repeat: Idempotency) -> bool {
        let is_same_cost =
            self.cost == repeat.cost || !(self.is_cost_stated || repeat.is_cost_stated);
        self.content == repeat.content && is_same_cost
    }

    /// Whether it is this reservation's, whose key may since have passed to another request.
    pub fn is_for(&self, id: ReservationId) -> bool {
        self.reservation.is_some_and(|it| it.0 == id)
    }

    pub fn replay(&self) -> Admission {
        Admission {
            delay_ms: self.delay_ms,
            reservation: self.reservation,
            uncharged: self.uncharged.clone(),
            replay: Some(Replay {
                cost: self.cost,
                state: self.state,
                result: self.result.clone(),
            }),
        }
    }
}

impl Record for IdempotencyRecord {
    fn tenant(&self) -> Tenant {
        self.tenant
    }

    fn size(&self, _: u64) -> Size {
        let result = self.result.as_deref().map_or(0, Size::text_bytes);
        Self::SIZE + Size::part(result + self.uncharged.heap_bytes())
    }

    fn due(&self) -> Time {
        self.until
    }

    /// Work that was not done frees its key. A client's own stays, since an attempt that it has
    /// given up on may arrive after the release, and must then hold nothing.
    fn is_void(&self) -> bool {
        self.state == State::Expired || self.state == State::Released && !self.is_brief
    }
}
