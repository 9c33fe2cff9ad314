//! A counter: what one limit has admitted for one list of key values.
//!
//! A counter never holds its limit's value, so a change of policy, plan or seats keeps what was
//! used. Each kind answers the same questions: when does a demand fit, where does it stand, and what
//! does a charge or the end of a reservation do to it.

mod bucket;
mod extras;
mod lockout;
mod quota;
mod recalendar;
mod sliding;
mod tabs;
mod window;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub(super) use self::bucket::Bucket;
pub(super) use self::extras::{Extras, Loans};
pub(super) use self::lockout::Strikes;
pub(super) use self::quota::Periods;
pub use self::quota::Tab;
pub(super) use self::recalendar::NewCalendar;
pub(super) use self::sliding::Sliding;
pub(super) use self::tabs::Tabs;
pub(super) use self::window::{Booked, Run, Span};
pub use self::window::{Slice, SliceId, Window};
use super::table::Record;
use super::{Demand, Level, ReservationId, Stamp, Standing, Time};
use crate::policy::{Algorithm, Kind};

/// The most entries, slots or strikes in one counter, which has to fit in a checkpoint's chunk.
const MAX_PARTS: usize = 250_000;

/// The most separate places that one counter books ahead.
const MAX_BOOKINGS: usize = 10_000;

/// The wait advertised when room depends on how open reservations end.
const UNCERTAIN_WAIT_MS: u64 = 1000;

/// Every record is as large as the largest kind, so what is large or rare is boxed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Counter {
    Window(Window),
    Sliding(Box<Sliding>),
    Bucket(Box<Bucket>),
    Quota(Periods),
    Slots(BTreeSet<ReservationId>),
    Lockout(Box<Strikes>),
}

/// A counter as a table holds it. Edits of its window or calendar reach it only when it is next read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stored {
    pub counter: Counter,
    /// It has followed the edits up to this one.
    pub revision: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fit {
    /// The first time, from the one asked about, at which there is room. May be [`Time::NEVER`].
    At(Time),
    /// There is room only if nodes hand their slices back.
    Lent,
    /// The counter can hold no more parts.
    Full,
}

/// The span that a charge was counted in, by which a settlement finds it again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub start: Time,
    pub end: Time,
}

/// What a reservation, or a node's own tentative charge, has in one counter.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct HeldAmount {
    pub id: ReservationId,
    pub mark: Mark,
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

impl Counter {
    fn blank(kind: &Kind) -> Counter {
        match kind {
            Kind::Rate(rate) => match rate.algorithm {
                Algorithm::Fixed { .. } => Counter::Window(Window::default()),
                Algorithm::Sliding => Counter::Sliding(Box::default()),
                Algorithm::TokenBucket { .. } => Counter::Bucket(Box::default()),
            },
            Kind::Quota(_) => Counter::Quota(Periods::default()),
            Kind::Lockout(_) => Counter::Lockout(Box::default()),
            // A size is never counted, so it fits whenever it is within the allowance.
            Kind::Concurrency | Kind::Size => Counter::Slots(BTreeSet::new()),
        }
    }

    /// When the demand fits, from `from` on. Only a rate is asked about a time after now.
    pub fn fit(counter: Option<&Counter>, demand: &Demand, stamp: Stamp, from: Time) -> Fit {
        let Some(counter) = counter else {
            return Counter::fit(
                Some(&Counter::blank(&demand.limit.kind)),
                demand,
                stamp,
                from,
            );
        };
        if matches!(counter, Counter::Slots(slots) if slots.len() >= MAX_PARTS) {
            return Fit::Full;
        }
        let Some(allowance) = demand.allowance.filter(|_| demand.amount > 0) else {
            return Fit::At(from);
        };
        match counter {
            Counter::Bucket(bucket) => bucket.fit(demand, stamp.now, from),
            Counter::Quota(periods) => periods.fit(demand, allowance, stamp.now),
            _ if demand.amount > allowance => Fit::At(Time::NEVER),
            Counter::Window(window) => window.fit(demand.amount, allowance, stamp, from),
            Counter::Sliding(sliding) => sliding.fit(demand.amount, allowance, stamp.now, from),
            Counter::Slots(slots) if (slots.len() as u64) < allowance => Fit::At(from),
            Counter::Slots(_) => Fit::At(from.plus(UNCERTAIN_WAIT_MS)),
            Counter::Lockout(strikes) => strikes.fit(allowance, stamp.now),
        }
    }

    pub fn level(counter: Option<&Counter>, demand: &Demand, now: Time) -> Level {
        match counter {
            None => Counter::level(Some(&Counter::blank(&demand.limit.kind)), demand, now),
            Some(Counter::Window(window)) => window.level(demand, now),
            Some(Counter::Sliding(sliding)) => sliding.level(demand, now),
            Some(Counter::Bucket(bucket)) => bucket.level(demand, now),
            Some(Counter::Quota(periods)) => periods.level(demand, now),
            Some(Counter::Lockout(strikes)) => strikes.level(demand, now),
            Some(Counter::Slots(slots)) => Level {
                reserved: slots.len() as u64,
                ..Level::new(demand.allowance, slots.len() as u64, None)
            },
        }
    }

    /// Counts an admitted demand, whose work starts at `start`. With an `id` it is held for that
    /// reservation, and must be settled.
    pub fn charge(
        slot: &mut Option<Counter>,
        demand: &Demand,
        stamp: Stamp,
        start: Time,
        id: Option<ReservationId>,
    ) -> (Standing, Mark) {
        let now = stamp.now;
        let would_refuse = demand.limit.shadow
            && matches!(Counter::fit(slot.as_ref(), demand, stamp, now), Fit::At(at) if at > now);
        let start = if demand.max_delay_ms() > 0 {
            start
        } else {
            now
        };
        let mut mark = Mark::default();
        if demand.is_counted() {
            match slot.get_or_insert_with(|| Counter::blank(&demand.limit.kind)) {
                Counter::Window(window) => mark = window.charge(demand, now, start),
                Counter::Sliding(sliding) => mark = sliding.charge(demand, now, start),
                Counter::Bucket(bucket) => mark = bucket.charge(demand, now, start, id),
                Counter::Quota(periods) => mark = periods.charge(demand, now, id.is_some()),
                Counter::Slots(slots) if slots.len() < MAX_PARTS => slots.extend(id),
                Counter::Lockout(strikes) if !would_refuse => strikes.charge(now, id),
                Counter::Slots(_) | Counter::Lockout(_) => {}
            }
        }
        let standing = Standing {
            would_refuse,
            ..demand.standing(slot.as_ref(), now)
        };
        (standing, mark)
    }

    /// Whether a stake can grow by the demand's amount where it was counted. `Fit::At(now)` is yes.
    pub fn fit_more(counter: Option<&Counter>, demand: &Demand, stamp: Stamp, mark: Mark) -> Fit {
        let now = stamp.now;
        let fits = |yes| Fit::At(if yes { now } else { Time::NEVER });
        match (&demand.limit.kind, counter) {
            (_, Some(Counter::Quota(periods))) => fits(periods.fits_more(demand, mark)),
            (Kind::Rate(_), _) if mark.end <= now => fits(true),
            _ => {
                let from = mark.start.max(now);
                match Counter::fit(counter, demand, stamp, from) {
                    Fit::At(at) => fits(at == from),
                    other => other,
                }
            }
        }
    }

    /// Ends a stake, and says how much of it the counter still holds.
    pub fn settle(
        slot: &mut Option<Counter>,
        demand: &Demand,
        stamp: Stamp,
        stake: HeldAmount,
        ending: Ending,
    ) -> u64 {
        let amount = match (ending, &demand.limit.kind) {
            (Ending::Used, _) => demand.amount,
            (_, Kind::Rate(_)) if !demand.rules.format.charges_only_work() => stake.amount,
            (Ending::Unused { .. }, _) => 0,
        };
        let now = stamp.now;
        match slot.get_or_insert_with(|| Counter::blank(&demand.limit.kind)) {
            Counter::Window(window) => return window.correct(demand, stamp, stake, amount),
            Counter::Sliding(sliding) => return sliding.correct(demand, now, stake, amount),
            Counter::Bucket(bucket) => return bucket.correct(demand, now, stake, amount),
            Counter::Quota(periods) => periods.settle(demand, stake, amount),
            Counter::Lockout(strikes) => strikes.settle(demand, now, stake.id, ending),
            Counter::Slots(slots) => drop(slots.remove(&stake.id)),
        }
        amount
    }

    /// Moves all its times `ms` earlier. A quota's periods belong to its calendar, and stay.
    pub(super) fn shift_back(&mut self, ms: u64) {
        match self {
            Counter::Window(window) => window.shift_back(ms),
            Counter::Sliding(sliding) => sliding.shift_back(ms),
            Counter::Bucket(bucket) => bucket.shift_back(ms),
            Counter::Lockout(strikes) => strikes.shift_back(ms),
            Counter::Quota(_) | Counter::Slots(_) => {}
        }
    }

    /// The end of a lockout's lock, or a time in the past.
    pub(super) fn locked_until(counter: Option<&Counter>) -> Time {
        match counter {
            Some(Counter::Lockout(strikes)) => strikes.locked_until,
            _ => Time(0),
        }
    }

    pub fn window(&self) -> Option<&Window> {
        match self {
            Counter::Window(window) => Some(window),
            _ => None,
        }
    }

    pub(super) fn periods(slot: &mut Option<Counter>) -> &mut Periods {
        match slot.get_or_insert_with(|| Counter::Quota(Periods::default())) {
            Counter::Quota(periods) => periods,
            _ => unreachable!("a limit's counters are dropped when its kind changes"),
        }
    }
}

impl Record for Stored {
    fn due(&self) -> Time {
        match &self.counter {
            Counter::Window(window) => window.due(),
            Counter::Sliding(sliding) => sliding.due(),
            Counter::Bucket(bucket) => bucket.due(),
            Counter::Quota(periods) => periods.due(),
            Counter::Slots(_) => Time::NEVER,
            Counter::Lockout(strikes) => strikes.due(),
        }
    }

    fn is_void(&self) -> bool {
        match &self.counter {
            Counter::Window(window) => window.is_void(),
            Counter::Sliding(sliding) => sliding.is_void(),
            Counter::Bucket(bucket) => bucket.is_void(),
            Counter::Quota(periods) => periods.is_void(),
            Counter::Slots(slots) => slots.is_empty(),
            Counter::Lockout(strikes) => strikes.is_void(),
        }
    }
}

fn rate_of<'a>(demand: &Demand<'a>) -> &'a crate::policy::Rate {
    match &demand.limit.kind {
        Kind::Rate(rate) => rate,
        _ => unreachable!("a limit's counters are dropped when its kind changes"),
    }
}

/// Adds counts, stopping at the largest that an answer can carry.
fn add(count: u64, more: u64) -> u64 {
    count.saturating_add(more).min(crate::policy::MAX_COUNT)
}
