//! How much of a limit is used, as callers are told it.

use serde::{Deserialize, Serialize};

use crate::ledger::{Key, Time};
use crate::policy::MAX_COUNT;

/// Adds counts, stopping at the largest that an answer can carry.
pub fn add(count: u64, more: u64) -> u64 {
    count.saturating_add(more).min(MAX_COUNT)
}

/// Where one counter stands.
#[derive(Debug, Clone, PartialEq)]
pub struct Standing {
    /// A position in the policy's limits.
    pub limit: usize,
    pub part: usize,
    pub key: Key,
    pub level: Level,
    /// What the request asked of it.
    pub amount: u64,
    /// The limit is in shadow, and would have refused the request.
    pub would_refuse: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Level {
    /// `None`, like `remaining`, when there is no limit.
    pub allowance: Option<u64>,
    pub remaining: Option<u64>,
    /// Confirmed and reserved together.
    pub used: u64,
    pub reserved: u64,
    pub reset_at: Option<Time>,
    /// The part of both `used` and `allowance` that is of earlier grants. Warnings leave it out.
    pub past: u64,
}

/// What its grants do for a quota's open period.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Credit {
    /// What they add to its limit: what they have paid in it, and what they have left.
    pub units: u64,
    pub left: u64,
    /// See [`Level::past`].
    pub past: u64,
    /// Of a grant that has yet to start.
    pub next_start: Option<Time>,
}

impl Level {
    pub fn add(&mut self, amount: u64) {
        self.used += amount;
        self.remaining = self.remaining.map(|left| left.saturating_sub(amount));
    }

    /// As it would be with nothing reserved.
    pub fn confirmed(self) -> Level {
        Level {
            past: self.past,
            ..Level::new(self.allowance, self.used - self.reserved, self.reset_at)
        }
    }

    /// What is used and what is allowed, apart from earlier grants.
    pub fn present(&self) -> Option<(u64, u64)> {
        Some((
            self.used.saturating_sub(self.past),
            self.allowance?.saturating_sub(self.past),
        ))
    }

    /// Whether some is used, and at least this share of the allowance.
    pub fn has_passed(&self, percent: u32) -> bool {
        self.present().is_some_and(|(used, allowance)| {
            used > 0 && u128::from(used) * 100 >= u128::from(percent) * u128::from(allowance)
        })
    }

    pub fn new(allowance: Option<u64>, used: u64, reset_at: Option<Time>) -> Level {
        Level {
            allowance,
            remaining: allowance.map(|allowance| allowance.saturating_sub(used)),
            used,
            reserved: 0,
            past: 0,
            reset_at,
        }
    }
}

/// One period of a quota. Its bounds are stored when it opens, and only a new calendar moves its end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct PeriodUsage {
    pub start: Time,
    pub end: Time,
    pub confirmed: u64,
    pub reserved: u64,
    pub top_up: u64,
    /// The limit, with the top-up, when the period was last changed while open. For the history.
    pub last_limit: Option<u64>,
}

impl PeriodUsage {
    pub fn unused(start: Time, end: Time) -> PeriodUsage {
        PeriodUsage {
            start,
            end,
            ..PeriodUsage::default()
        }
    }

    pub fn used(&self) -> u64 {
        add(self.confirmed, self.reserved)
    }

    /// Adds a later period's figures to this one's.
    pub fn absorb(&mut self, later: PeriodUsage) {
        self.confirmed = add(self.confirmed, later.confirmed);
        self.reserved = self.reserved.saturating_add(later.reserved);
        self.top_up = add(self.top_up, later.top_up);
        self.last_limit = later.last_limit;
    }
}
