//! One walk over the ledger for what an operator should look at: the quotas that are nearest their
//! limit, the counters that refuse, and the oldest open reservations.
//!
//! It walks frozen views, one limit at a time, and rests as a checkpoint does.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Error, Limiter};
use crate::consensus::Pace;
use crate::ledger::{Key, Level, Reservation, ReservationId, Time, Usage};
use crate::policy::{Kind, Limit};

/// The length of each list.
const MOST: usize = 50;
/// Few enough for the pace, and enough that reading the clock costs little.
const RECORDS_PER_STEP: usize = 128;

pub struct Highlights {
    pub at: Time,
    /// Counters of all quotas, by the share of its own limit that each has used.
    pub nearest: Vec<Usage>,
    /// How many counters of quotas have used 80% or more.
    pub from_80: usize,
    pub from_95: usize,
    /// The limits take turns, so that a flood against one does not hide the others.
    pub refusing: Vec<Usage>,
    pub all_refusing: usize,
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
    let parts = u128::from(level.used) * WHOLE;
    Some(parts.checked_div(level.allowance?.into()).unwrap_or(WHOLE))
}

/// Whether the ledger has its counters, and they can refuse or near a quota.
fn is_walked(limit: &Limit) -> bool {
    match &limit.kind {
        Kind::Size => false,
        Kind::Quota(_) => true,
        Kind::Rate(rate) => rate.shared && !limit.shadow,
        Kind::Lockout(_) | Kind::Concurrency => !limit.shadow,
    }
}

/// Ends early if the node stops.
fn paced<T>(limiter: &Limiter, all: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    let mut pace = Pace::start();
    all.enumerate().map_while(move |(number, record)| {
        if number.is_multiple_of(RECORDS_PER_STEP) {
            pace.step();
        }
        (!limiter.is_closing()).then_some(record)
    })
}

impl Highlights {
    /// It blocks.
    pub(super) fn of(limiter: &Limiter) -> Result<Highlights, Error> {
        let (policy, at) = {
            let (ledger, now) = limiter.proven()?;
            (ledger.policy().clone(), now.earliest)
        };
        let (mut nearest, mut refusing) = (First::new(), First::new());
        let (mut from_80, mut from_95, mut all_refusing) = (0, 0, 0);
        for limit in policy.limits.iter().filter(|limit| is_walked(limit)) {
            let (counters, now) = {
                let (ledger, now) = limiter.proven()?;
                let now = now.earliest.max(ledger.stamp().now);
                (ledger.counters(&limit.name), now)
            };
            // A new policy may have removed the limit meanwhile.
            let Ok(counters) = counters else { continue };
            let mut spent = First::new();
            for usage in paced(limiter, counters.into_usages(now)) {
                let level = usage.standing.level;
                let Some(share) = share(level).filter(|_| level.used > 0) else {
                    continue;
                };
                if level.remaining == Some(0) && !limit.shadow {
                    all_refusing += 1;
                    spent.offer(rank(level.used.into(), &usage), || usage.clone());
                }
                if matches!(limit.kind, Kind::Quota(_)) {
                    from_80 += usize::from(share >= WHOLE / 100 * 80);
                    from_95 += usize::from(share >= WHOLE / 100 * 95);
                    nearest.offer(rank(share, &usage), || usage);
                }
            }
            for (turn, usage) in spent.into_list().into_iter().enumerate() {
                refusing.offer((turn, &limit.name), || usage);
            }
        }

        let open = limiter.ledger()?.open_reservations();
        let (mut reservations, mut all_reservations) = (First::new(), 0);
        for (id, held) in paced(limiter, open.iter()) {
            all_reservations += 1;
            reservations.offer(*id, || (*id, held.clone()));
        }
        if limiter.is_closing() {
            return Err(Error::ShuttingDown);
        }
        Ok(Highlights {
            at,
            nearest: nearest.into_list(),
            from_80,
            from_95,
            refusing: refusing.into_list(),
            all_refusing,
            reservations: reservations.into_list(),
            all_reservations,
        })
    }
}
