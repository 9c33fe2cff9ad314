//! The terms in which every kind of counter answers, and the bounds on its size.

use serde::{Deserialize, Serialize};

use crate::ledger::{ReservationId, Time};

/// The most entries, slots or strikes in one counter, which has to fit in a checkpoint's chunk.
pub const MAX_PARTS: usize = 250_000;

/// The most separate places that one counter books ahead.
pub const MAX_BOOKINGS: usize = 10_000;

/// The wait advertised when room depends on how open reservations end.
pub const UNCERTAIN_WAIT_MS: u64 = 1000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fit {
    /// The first time, from the one asked about, at which there is room. May be [`Time::NEVER`].
    At(Time),
    /// There is room only if nodes hand their shares back.
    Lent,
    /// The counter can hold no more parts.
    Full,
}

/// The span that a charge was counted in, by which a settlement finds it again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct ChargedSpan {
    pub start: Time,
    pub end: Time,
}

/// What a reservation, or a node's own tentative charge, has in one counter.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct HeldAmount {
    pub id: ReservationId,
    pub mark: ChargedSpan,
    /// The amount that the counter holds for it.
    pub amount: u64,
    /// Whether a quota holds the amount as reserved, not yet as confirmed.
    pub open: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    /// The work was done, and came to the demand's amount.
    Used,
    /// The work was not done. A lockout counts that as a failure if it is given a time.
    Unused { failed_at: Option<Time> },
}
