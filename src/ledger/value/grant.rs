//! Units that one counter of a quota has beside its allowance.
//!
//! Only what was spent and reserved is stored. What is left, expired or voided follows from the time,
//! so the four always add up, and undoing a leap has nothing to put back.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::time::Time;

/// The ids of the grants that `rollover` makes begin so, and no other may.
pub const ROLLOVER_PREFIX: &str = "rollover:";

/// What is given, as a caller states it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GrantTerms {
    pub id: Arc<str>,
    pub units: u64,
    pub priority: i32,
    /// `None` for when it is made.
    pub starts_at: Option<Time>,
    /// May be [`Time::NEVER`].
    pub expires_at: Time,
    pub note: Option<Arc<str>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub terms: GrantTerms,
    /// Its number among its counter's grants, from 1.
    pub serial: u32,
    /// Of a rollover, the start of the period that it comes from.
    pub made_at: Time,
    pub spent: u64,
    pub reserved: u64,
    /// When it last paid for something.
    pub spent_at: Time,
    pub voided_at: Option<Time>,
    /// Its receiver has been told that it is about to expire.
    pub is_announced: bool,
}

impl Grant {
    pub fn is_rollover(&self) -> bool {
        self.terms.id.starts_with(ROLLOVER_PREFIX)
    }

    pub fn start(&self) -> Time {
        self.terms.starts_at.unwrap_or(self.made_at)
    }

    /// The least is spent first.
    pub fn order(&self) -> (i32, Time, Time, u32) {
        (
            self.terms.priority,
            self.terms.expires_at,
            self.made_at,
            self.serial,
        )
    }

    pub fn has_ended(&self, now: Time) -> bool {
        self.voided_at.is_some() || self.terms.expires_at <= now
    }

    pub fn is_live(&self, now: Time) -> bool {
        self.start() <= now && !self.has_ended(now)
    }

    /// Once it has ended, these are what expired or was voided.
    pub fn unused(&self) -> u64 {
        self.terms.units.saturating_sub(self.spent + self.reserved)
    }

    pub fn remaining(&self, now: Time) -> u64 {
        self.unused() * u64::from(!self.has_ended(now))
    }

    pub fn is_used_up(&self) -> bool {
        self.spent >= self.terms.units
    }
}
