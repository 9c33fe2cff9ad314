//! One walk over the ledger for what an operator should look at: the quotas that are nearest their
//! limit, and the oldest open reservations.
//!
//! It walks frozen views, one limit at a time, and rests as a checkpoint does.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::env::courtesy::throttled;
use crate::ledger::{Key, Level, Reservation, ReservationId, Time, Usage};
use crate::limiter::Error;
use crate::limiter::handle::LedgerHandle;
use crate::policy::Kind;

/// The length of each list.
pub const MOST: usize = 50;

pub struct Highlights {
    pub at: Time,
    /// It shows no account that was erased up to this entry.
    pub(super) erased_index: u64,
    /// Counters of all quotas, by the share of its own limit that each has used.
    pub nearest: Vec<Usage>,
    /// How many counters of quotas have used 80% or more.
    pub from_80: usize,
    pub from_95: usize,
    /// Oldest first.
    pub reservations: Vec<(ReservationId, Arc<Reservation>)>,
    pub all_reservations: usize,
}

/// The items that come first, of all that were offered.
struct First<Rank, T>(BTreeMap<Rank, T>);

impl<Rank: Ord, T> First<Rank, T> {
    fn new() -> Self {
        First(BTreeMap::new())
    }

    fn offer(&mut self, rank: Rank, item: impl FnOnce() -> T) {
        if self.0.len() == MOST {
            if self.0.keys().next_back().is_some_and(|last| *last < rank) {
                return;
            }
            self.0.pop_last();
        }
        self.0.insert(rank, item());
    }

    fn into_list(self) -> Vec<T> {
        self.0.into_values().collect()
    }
}

/// Counters that have used as much keep one order, so that a list stands still between walks.
type Rank = (Reverse<u128>, usize, Key);

fn rank(used: u128, usage: &Usage) -> Rank {
    let standing = &usage.standing;
    (Reverse(used), standing.limit, standing.key.clone())
}

const WHOLE: u128 = 100 << 56;

/// The share of its limit that a counter has used, in parts of [`WHOLE`]. `None` if it is unlimited.
fn share(level: Level) -> Option<u128> {
    let (used, allowance) = level.present()?;
    Some(
        (u128::from(used) * WHOLE)
            .checked_div(allowance.into())
            .unwrap_or(WHOLE),
    )
}

/// Ends early if the node stops.
fn walk<T>(handle: &LedgerHandle, all: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    throttled(all).take_while(|_| !handle.is_closing())
}

impl Highlights {
    /// It blocks.
    pub(super) fn of(handle: &LedgerHandle) -> Result<Highlights, Error> {
        let (policy, at, erased_index) = {
            let (ledger, now) = handle.proven()?;
            (ledger.policy().clone(), now.earliest, ledger.erased_index())
        };
        let mut nearest = First::new();
        let (mut from_80, mut from_95) = (0, 0);
        for limit in (policy.limits.iter()).filter(|limit| matches!(limit.kind, Kind::Quota(_))) {
            let counters = {
                let (ledger, now) = handle.proven()?;
                let now = now.earliest.max(ledger.stamp().now);
                ledger.counters(&limit.name, now)
            };
            // A new policy may have removed the limit meanwhile.
            let Ok(counters) = counters else { continue };
            for usage in walk(handle, counters) {
                let level = usage.standing.level;
                let Some(share) = share(level).filter(|_| level.used > 0) else {
                    continue;
                };
                from_80 += usize::from(share >= WHOLE / 100 * 80);
                from_95 += usize::from(share >= WHOLE / 100 * 95);
                nearest.offer(rank(share, &usage), || usage);
            }
        }

        let open = handle.read()?.open_reservations();
        let (mut reservations, mut all_reservations) = (First::new(), 0);
        for (id, held) in walk(handle, open.iter()) {
            all_reservations += 1;
            reservations.offer(*id, || (*id, held.clone()));
        }
        if handle.is_closing() {
            return Err(Error::ShuttingDown);
        }
        Ok(Highlights {
            at,
            erased_index,
            nearest: nearest.into_list(),
            from_80,
            from_95,
            reservations: reservations.into_list(),
            all_reservations,
        })
    }
}
