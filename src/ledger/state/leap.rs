//! Leaps of cluster time, and what is kept to undo them.
//!
//! When a majority of clocks jump far ahead, nothing tells that from a cluster that was switched off
//! for as long, so cluster time follows: periods end and holds expire. But for a week the ledger keeps
//! what the leap would destroy. If the clocks come back, so does cluster time, and with it all that
//! was kept. What was admitted meanwhile stays counted.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::idempotency::IdempotencyRecord;
use super::reservation::{Ended, LATE_MS, Reservation};
use crate::ledger::counter::Stored;
use crate::ledger::table::{Record, Table, TableKey};
use crate::ledger::{Account, CounterId, Digest, ReservationId, Time};

/// A jump of more than this is a leap: an hour, and what reading two clocks may add to it.
pub const LEAP_MS: u64 = 3_600_500;

/// How long a leap can be undone, not counting later leaps: seven days, and time to notice.
const UNDOABLE_MS: u64 = 7 * 24 * 3_600_000 + LEAP_MS;

/// Beyond this many, the second oldest can be undone only together with the first.
pub const MAX_LEAPS: usize = 8;

pub type Undoable = [u64; MAX_LEAPS];

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Leap {
    pub from: Time,
    pub to: Time,
    /// How far cluster time is ahead of where it would be without this leap and those after it.
    pub ahead_ms: u64,
}

impl Leap {
    pub fn undoable_until(&self) -> Time {
        self.from.plus(UNDOABLE_MS).plus(self.ahead_ms)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Leaps {
    /// As in the last batch.
    pub leapt_ms: i64,
    /// Those that can still be undone, oldest first.
    pub pending: Vec<Leap>,
    /// The last one that was, and when.
    pub undone: Option<(Leap, Time)>,
}

impl Leaps {
    /// How far back each pending leap would take cluster time. The unused places hold 0.
    pub fn undoable(&self) -> Undoable {
        std::array::from_fn(|index| self.pending.get(index).map_or(0, |leap| leap.ahead_ms))
    }

    /// The leap that an operator should know of, and when it was undone if it was.
    pub fn latest(&self, now: Time) -> Option<(Leap, Option<Time>)> {
        let undone = self.undone.filter(|(_, at)| now < at.plus(UNDOABLE_MS));
        let undone = undone.map(|(leap, at)| (leap, Some(at)));
        let pending = self.pending.last().map(|leap| (*leap, None));
        (pending.into_iter().chain(undone)).max_by_key(|(leap, _)| leap.from)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum KeptId {
    Counter(CounterId),
    Reservation(ReservationId),
    Idempotency(Digest),
    Account(Arc<str>),
}

impl TableKey for KeptId {}

/// A record as it was before a leap. It is due by the time that it would be without the leap. It
/// counts against no cap, or a long outage would leave no room for anyone.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Kept {
    /// A rate's or a lockout's. A quota's periods stay where they are.
    Counter(Stored),
    /// One that was open at the leap, and has expired since.
    Expired(Arc<Reservation>),
    Ended(Ended),
    Idempotency(Box<IdempotencyRecord>),
    /// One whose scheduled change the leap has made, and that nobody has changed since.
    Account(Arc<Account>),
}

impl Record for Kept {
    fn due(&self) -> Time {
        match self {
            Kept::Counter(stored) => stored.due(),
            Kept::Expired(reservation) => reservation.expires_at.plus(LATE_MS),
            Kept::Ended(ended) => ended.due(),
            Kept::Idempotency(record) => record.due(),
            Kept::Account(account) => account.due(),
        }
    }
}

pub type KeptTable = Table<KeptId, Kept>;
