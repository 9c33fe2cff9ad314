//! Reservations: units, slots and strikes that are held until the caller says how the work ended.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::idempotency::IdempotencyRecord;
use crate::ledger::counter::{Ending, HeldAmount};
use crate::ledger::table::Record;
use crate::ledger::value::wallet::Draws;
use crate::ledger::{
    Amounts, Charge, ChargeKind, CounterId, Digest, Key, Keys, Reference, ReservationId, Settled,
    Size, State, Tenant, Time, Work,
};
use crate::policy::Limit;

/// How long an expired reservation takes a confirm.
pub const LATE_MS: u64 = 60 * 60_000;

const ENDED_BYTES: u64 = 128;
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
    pub amounts: Amounts,
    pub reference: Option<Arc<Reference>>,
    /// A time in all the periods that it is charged to. Format 1 has none.
    pub(in crate::ledger) reserved_at: Option<Time>,
}

/// How a reservation ends: its last state, the work that it is charged, and what its counters are told.
pub type Fate = (State, Work, Ending);

impl Reservation {
    /// A settlement always has room, so this covers all the bytes that one can add: a result, and a
    /// counter for each of the `holds`, which a hold of nothing has not made and an expiry may free.
    pub(in crate::ledger) fn size_of<'a>(
        operation: &str,
        keys: &Keys,
        holds: impl Iterator<Item = &'a Key>,
        (amounts, reference): (&Amounts, Option<&Reference>),
        keeps_result: bool,
    ) -> Size {
        let holds = holds.map(Hold::size);
        let texts = Size::text_bytes(operation)
            + keys.heap_bytes()
            + amounts.heap_bytes()
            + reference.map_or(0, Reference::heap_bytes);
        let result = RESULT_BYTES * u64::from(keeps_result);
        Size::record(232 + ENDED_BYTES + texts + result) + holds.sum()
    }

    pub fn as_settled(&self) -> Settled {
        Settled {
            state: State::Open,
            units: self.units,
            expires_at: Some(self.expires_at),
            amounts: self.amounts.clone(),
            uncharged: Amounts::default(),
        }
    }

    /// What it holds.
    pub fn work(&self) -> Work {
        let (units, amounts) = (self.units, self.amounts.clone());
        Work { units, amounts }
    }

    /// Its line in the journal, as yet with no quotas.
    pub(in crate::ledger) fn charge(
        &self,
        kind: ChargeKind,
        id: ReservationId,
        work: &Work,
        at: Time,
    ) -> Charge {
        Charge {
            operation: Some(self.operation.clone()),
            reservation: Some(id),
            amounts: work.amounts.clone(),
            ..Charge::new(kind, at, &self.keys, &self.reference)
        }
    }

    /// How it ends if nobody settles it.
    pub(in crate::ledger) fn on_expiry(&self) -> Fate {
        let failed_at = Some(self.expires_at);
        match self.confirm_on_expiry {
            true => (State::Confirmed, self.work(), Ending::Used),
            false => (
                State::Expired,
                Work::default(),
                Ending::Unused { failed_at },
            ),
        }
    }
}

/// What a reservation has in one counter.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hold {
    pub counter: CounterId,
    pub held: HeldAmount,
    pub counts_units: bool,
    /// The allowance that the request stated.
    pub stated: Option<u64>,
    pub band: Band,
    /// What a quota's wallet has paid of it.
    pub draws: Draws,
}

/// Which of a reservation's units a hold is for. One that grows in a rate has a hold for each time
/// that its units count from.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Band {
    pub from: u64,
    /// `None` for all the rest.
    pub to: Option<u64>,
}

impl Hold {
    pub fn size(key: &Key) -> Size {
        Size::part(480 + 3 * key.heap_bytes())
    }

    pub fn amount_for(&self, limit: &Limit, work: &Work) -> u64 {
        let Band { from, to } = self.band;
        match self.counts_units {
            true => work
                .count_for(limit)
                .min(to.unwrap_or(u64::MAX))
                .saturating_sub(from),
            false => 1,
        }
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
    pub amounts: Amounts,
    pub uncharged: Amounts,
}

impl Record for Arc<Reservation> {
    fn tenant(&self) -> Tenant {
        self.tenant
    }

    fn size(&self, _: u64) -> Size {
        let holds = self.holds.iter().map(|hold| &hold.counter.key);
        let keeps_result = self.idempotency_key.is_some() && !self.has_brief_key;
        let said = (&self.amounts, self.reference.as_deref());
        Reservation::size_of(&self.operation, &self.keys, holds, said, keeps_result)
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
        let freed = self.freed.as_ref().map_or(0, |key| key.size(0).bytes);
        own + Size::part(freed + self.amounts.heap_bytes() + self.uncharged.heap_bytes())
    }

    fn due(&self) -> Time {
        self.until
    }
}
