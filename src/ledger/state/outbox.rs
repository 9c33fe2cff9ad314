//! Events that wait for the receiver of webhooks, and how sending them goes.
//!
//! An event is raised by the entry that causes it, and leaves only when a later entry says that it
//! was accepted. So a change of leader can repeat a delivery, and cannot lose one.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ledger::{Delivery, Keys, Time};

pub(in crate::ledger) const MAX_EVENTS: usize = 100_000;
/// After this many failures in a row, the receiver counts as unreachable.
pub const UNREACHABLE_AFTER: u32 = 7;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub at: Time,
    pub limit: Arc<str>,
    /// Those that the limit counts by.
    pub keys: Keys,
    pub allowance: u64,
    pub news: News,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum News {
    Warning(u32, Spending),
    Exhausted(Spending),
    Locked {
        until: Time,
    },
    /// Of a grant, whose units are the event's allowance.
    Expiring {
        id: Arc<str>,
        remaining: u64,
        expires_at: Time,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Spending {
    pub used: u64,
    /// The period's end, with the offset of the quota's zone then, in seconds.
    pub reset_at: Option<(Time, i32)>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReceiverHealth {
    /// Events ever raised, the dropped ones included. The next gets this as its number.
    pub(in crate::ledger) raised: u64,
    pub dropped: u64,
    /// In a row, up to [`UNREACHABLE_AFTER`].
    pub failures: u32,
    pub last_error: Option<Arc<str>>,
}

impl ReceiverHealth {
    pub fn is_unreachable(&self) -> bool {
        self.failures >= UNREACHABLE_AFTER
    }
}

#[derive(Debug, Default)]
pub struct Outbox {
    pub(in crate::ledger) events: BTreeMap<u64, Arc<Event>>,
    pub(in crate::ledger) health: ReceiverHealth,
}

impl Outbox {
    pub fn waiting(&self) -> usize {
        self.events.len()
    }

    pub fn health(&self) -> &ReceiverHealth {
        &self.health
    }

    /// The first event from this number on, or else the oldest.
    pub fn next_from(&self, number: u64) -> Option<(u64, Arc<Event>)> {
        let (number, event) = self.events.range(number..).chain(&self.events).next()?;
        Some((*number, event.clone()))
    }

    /// A full outbox drops the new event, since a decision must not fail for a receiver's sake.
    pub(in crate::ledger) fn raise(&mut self, event: Event) -> bool {
        let has_room = self.events.len() < MAX_EVENTS;
        if has_room {
            self.events.insert(self.health.raised, Arc::new(event));
        } else {
            self.health.dropped += 1;
        }
        self.health.raised += 1;
        has_room
    }

    pub(in crate::ledger) fn note(&mut self, delivery: &Delivery) {
        match delivery {
            Delivery::Accepted(number) => {
                self.events.remove(number);
                self.forget_failures();
            }
            // A deposed leader's failure, with nothing left whose success could clear it.
            _ if self.events.is_empty() => {}
            Delivery::Failed(why) => {
                self.health.failures = UNREACHABLE_AFTER.min(self.health.failures + 1);
                self.health.last_error = Some(why.clone());
            }
            Delivery::Gone(why) => {
                (self.health.failures, self.health.last_error) =
                    (UNREACHABLE_AFTER, Some(why.clone()));
            }
        }
    }

    pub(in crate::ledger) fn forget_failures(&mut self) {
        (self.health.failures, self.health.last_error) = (0, None);
    }
}
