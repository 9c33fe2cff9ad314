//! How much room a counter takes, and how much a charge may add.
//!
//! What an open reservation has in a counter is part of the reservation's size.

use super::Counter;
use crate::ledger::{Demand, Size, Time};

/// Its place in a table, with the index and the queue.
const RECORD: u64 = 100;
/// Each with the spare room of the list that it is in.
const LOG_ENTRY: u64 = 32;
const RUN: u64 = 32;
const FAILURE: u64 = 16;
const PERIOD: u64 = 56;
/// A set of reservations, however small.
const SET: u64 = 208;
/// The note of a quota's events, which is made with no check for room.
const ANNOUNCED: u64 = 64;

impl Counter {
    pub fn size(&self, key_bytes: u64) -> Size {
        let own = match self {
            Counter::Window(window) => {
                let booked = window.promised.booked();
                booked.map_or(0, |it| 176 + RUN * it.runs.len() as u64)
            }
            Counter::Sliding(it) => 144 + LOG_ENTRY * (it.log.len() + it.past.len()) as u64,
            Counter::Bucket(_) => 80,
            Counter::Quota(periods) => {
                let count = periods.read(|list| list.len() as u64);
                ANNOUNCED + key_bytes + PERIOD * if count > 1 { count } else { 0 }
            }
            Counter::Slots(_) => SET,
            Counter::Lockout(strikes) => 96 + SET + FAILURE * strikes.failures.len() as u64,
        };
        Size::record(RECORD + key_bytes + own)
    }

    pub fn growth(counter: Option<&Counter>, demand: &Demand, now: Time) -> Size {
        let Some(counter) = counter else {
            let blank = Counter::blank(&demand.limit.kind);
            let first_part = Size::part(LOG_ENTRY);
            return blank.size(demand.key.heap_bytes()) + first_part;
        };
        Size::part(match counter {
            // Even a charge of nothing stores its period.
            Counter::Quota(periods) => periods.read(|list| match list {
                [.., last] if now < last.end => 0,
                [_] => 2 * PERIOD,
                _ => PERIOD,
            }),
            _ if demand.amount == 0 => 0,
            // An entry that has ended makes way for the new one.
            Counter::Sliding(it) if !it.log.has_ended(now) || now < it.keep_past_until => LOG_ENTRY,
            Counter::Window(_) if demand.max_delay_ms() > 0 => RUN,
            _ => 0,
        })
    }
}
