//! Reservations: units, slots and strikes that are held until the caller says how the work ended.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::idempotency::IdempotencyRecord;
use crate::ledger::counter::{Ending, HeldAmount};
use crate::ledger::table::Record;
use crate::ledger::{CounterId, Digest, Key, Keys, Settled, Size, State, Tenant, Time};

/// How long an expired reservation takes a confirm.
pub const LATE_MS: u64 = 60 * 60_000;

const ENDED_BYTES: u64 = 96;
/// The longest result.
const RESULT_BYTES: u64 = 4096 + 32;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reservation {
    pub operation: Arc<str>,
    pub keys: Keys,
    pub units: u64,
    /// After any delay.
    pub starts_at: Time,
    pub expires_at: Time,
    pub(in crate::ledger) confirm_on_expiry: bool,
    pub(in crate::ledger) idempotency_key: Option<Digest>,
    pub(in crate::ledger) holds: Vec<Hold>,
    /// Its idempotency key keeps no result.
    pub(in crate::ledger) has_brief_key: bool,
    pub(in crate::ledger) tenant: Tenant,
    /// Orders it among resets.
    pub(in crate::ledger) serial: u64,
}

/// How a reservation ends: its last state, the units that it is charged, and what its counters are told.
pub type Fate = (State, u64, Ending);

impl Reservation {
    /// A settlement always has room, so this covers all the bytes that one can add: a result, and a
    /// counter for each of the `holds`, which a hold of nothing has not made and an expiry may free.
    pub(in crate::ledger) fn size_of<'a>(
        operation: &str,
        keys: &Keys,
        holds: impl Iterator<Item = &'a Key>,
        keeps_result: bool,
    ) -> Size {
        let holds = holds.map(|key| Size::part(416 + 3 * key.heap_bytes()));
        let texts = Size::text_bytes(operation) + keys.heap_bytes();
        let result = RESULT_BYTES * u64::from(keeps_result);
        Size::record(192 + ENDED_BYTES + texts + result) + holds.sum()
    }

    pub fn as_settled(&self) -> Settled {
        Settled {
            state: State::Open,
            units: self.units,
            expires_at: Some(self.expires_at),
        }
    }

    /// How it ends if nobody settles it.
    pub(in crate::ledger) fn on_expiry(&self) -> Fate {
        let failed_at = Some(self.expires_at);
        match self.confirm_on_expiry {
            true => (State::Confirmed, self.units, Ending::Used),
            false => (State::Expired, 0, Ending::Unused { failed_at }),
        }
    }
}

/// What a reservation has in one counter.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hold {
    pub counter: CounterId,
    pub held: HeldAmount,
    pub counts_units: bool,
}

impl Hold {
    pub fn amount_for(&self, units: u64) -> u64 {
        if self.counts_units { units } else { 1 }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ended {
    pub state: State,
    pub units: u64,
    pub until: Time,
    /// What a late confirm would correct, if one is still taken.
    pub late: Option<Arc<Reservation>>,
    /// The idempotency key that the expiry freed, for a late confirm to take again.
    pub freed: Option<Box<IdempotencyRecord>>,
    pub tenant: Tenant,
}

impl Record for Arc<Reservation> {
    fn tenant(&self) -> Tenant {
        self.tenant
    }

    fn size(&self, _: u64) -> Size {
        let holds = self.holds.iter().map(|hold| &hold.counter.key);
        let keeps_result = self.idempotency_key.is_some() && !self.has_brief_key;
        Reservation::size_of(&self.operation, &self.keys, holds, keeps_result)
    }

    fn due(&self) -> Time {
        self.expires_at
    }
}

impl Record for Ended {
    fn tenant(&self) -> Tenant {
        self.tenant
    }

    fn size(&self, _: u64) -> Size {
        let own = (self.late.as_ref()).map_or(Size::record(ENDED_BYTES), |late| late.size(0));
        own + Size::part(self.freed.as_ref().map_or(0, |key| key.size(0).bytes))
    }

    fn due(&self) -> Time {
        self.until
    }
}
