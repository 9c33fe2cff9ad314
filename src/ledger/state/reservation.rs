//! Reservations: units, slots and strikes that are held until the caller says how the work ended.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::idempotency::IdempotencyRecord;
use crate::ledger::counter::{Ending, HeldAmount};
use crate::ledger::table::Record;
use crate::ledger::{CounterId, Digest, Keys, Settled, State, Time};

/// How long an expired reservation takes a confirm.
pub const LATE_MS: u64 = 60 * 60_000;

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
}

/// How a reservation ends: its last state, the units that it is charged, and what its counters are told.
pub type Fate = (State, u64, Ending);

impl Reservation {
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
}

impl Record for Arc<Reservation> {
    fn due(&self) -> Time {
        self.expires_at
    }
}

impl Record for Ended {
    fn due(&self) -> Time {
        self.until
    }
}
