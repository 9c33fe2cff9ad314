//! A counter: what one limit has admitted for one list of key values.
//!
//! A counter never holds its limit's value, so a change of policy, plan or seats keeps what was
//! used. Each kind answers the same questions: when does a demand fit, where does it stand, and what
//! does a charge or the end of a reservation do to it.

mod bucket;
pub mod evaluate;
mod lockout;
mod quota;
mod size;
mod sliding;
mod types;
mod window;

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use self::bucket::Bucket;
pub use self::lockout::Strikes;
pub use self::quota::{NewCalendar, Periods, Unpacked};
pub use self::sliding::{Log, Sliding};
pub use self::types::{ChargedSpan, Ending, Fit, HeldAmount};
use self::types::{MAX_PARTS, UNCERTAIN_WAIT_MS};
pub use self::window::{Booked, Loans, Run, SlicesAndBookings, Span, Window, WindowSlice};
use super::demand::SAME_KIND;
use super::table::Record;
use super::{Demand, Level, ReservationId, Size, Spend, Stamp, Standing, Tenant, Time};
use crate::policy::{Algorithm, Kind, MAX_COUNT};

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
    pub revision: u32,
    /// The last that was charged to it.
    pub tenant: Tenant,
}

impl Counter {
    /// A counter that has counted nothing. No table keeps one.
    pub fn blank(kind: &Kind) -> Counter {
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
            let blank = Counter::blank(&demand.limit.kind);
            return Counter::fit(Some(&blank), demand, stamp, from);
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

    pub fn standing(counter: Option<&Counter>, demand: &Demand, now: Time) -> Standing {
        let level = Counter::level(counter, demand, now);
        debug_assert!(level.reserved <= level.used, "reserved is part of used");
        demand.standing(level)
    }

    /// Counts an admitted demand, whose work starts at `start`. With an `id` it is held for that
    /// reservation, and must be settled.
    pub fn charge(
        &mut self,
        demand: &Demand,
        stamp: Stamp,
        start: Time,
        id: Option<ReservationId>,
    ) -> (Standing, ChargedSpan) {
        let (now, may_delay) = (stamp.now, demand.max_delay_ms() > 0);
        let start = if may_delay { start } else { now };
        let would_refuse = self.would_refuse(demand, stamp);
        let mut mark = ChargedSpan::default();
        match self {
            _ if !demand.is_counted() => {}
            Counter::Window(window) => mark = window.charge(demand, stamp, start),
            Counter::Sliding(sliding) => mark = sliding.charge(demand, now, start),
            Counter::Bucket(bucket) => mark = bucket.charge(demand, now, start, id),
            Counter::Quota(periods) => mark = periods.charge(demand, now, id.is_some()),
            Counter::Slots(slots) if slots.len() < MAX_PARTS => slots.extend(id),
            Counter::Lockout(strikes) if !would_refuse => strikes.charge(now, id),
            Counter::Slots(_) | Counter::Lockout(_) => {}
        }
        let mut standing = Counter::standing(Some(self), demand, now);
        standing.would_refuse = would_refuse;
        (standing, mark)
    }

    fn would_refuse(&self, demand: &Demand, stamp: Stamp) -> bool {
        let fit = || Counter::fit(Some(self), demand, stamp, stamp.now);
        demand.limit.shadow && matches!(fit(), Fit::At(at) if at > stamp.now)
    }

    /// The standing that [`Counter::charge`] would give. It copies none of the counter's many parts.
    pub fn as_if_charged(
        &self,
        demand: &Demand,
        stamp: Stamp,
        start: Time,
        id: Option<ReservationId>,
    ) -> Standing {
        let charge = |mut copy: Counter| copy.charge(demand, stamp, start, id).0;
        let is_held = id.is_some() && demand.is_counted();
        let mut standing = match self {
            Counter::Window(_) | Counter::Quota(_) => return charge(self.clone()),
            Counter::Bucket(it) => return charge(Counter::Bucket(it.without_holds().into())),
            _ => Counter::standing(Some(self), demand, stamp.now),
        };
        standing.would_refuse = self.would_refuse(demand, stamp);
        let level = &mut standing.level;
        match self {
            Counter::Sliding(_) if demand.is_counted() && demand.amount > 0 => {
                let start = if demand.max_delay_ms() > 0 {
                    start
                } else {
                    stamp.now
                };
                let end = Some(start.plus(demand.rate().window_ms));
                level.reset_at = level.reset_at.filter(|_| level.used > 0).min(end).or(end);
                level.add(demand.amount.min(MAX_COUNT - level.used));
            }
            Counter::Lockout(_) if standing.would_refuse => {}
            Counter::Slots(_) | Counter::Lockout(_) if is_held && level.used < MAX_PARTS as u64 => {
                level.add(1);
                level.reserved += 1;
            }
            _ => {}
        }
        standing
    }

    /// Counts what a holder of a rate has admitted, whether it fits or not.
    pub(super) fn count(&mut self, demand: &Demand, spend: Spend) {
        match self {
            Counter::Window(window) => window.count(demand, spend),
            Counter::Sliding(sliding) => sliding.count(demand, spend),
            Counter::Bucket(bucket) => bucket.count(demand, spend.latest(), spend.units),
            _ => unreachable!("{SAME_KIND}"),
        }
    }

    /// A rate's level once these spends are counted too.
    pub fn level_with(
        counter: Option<&Counter>,
        demand: &Demand,
        now: Time,
        spends: impl Iterator<Item = Spend>,
    ) -> Level {
        if let Algorithm::TokenBucket { .. } = demand.rate().algorithm {
            let mut bucket = match counter {
                Some(Counter::Bucket(bucket)) => bucket.without_holds(),
                _ => Bucket::default(),
            };
            spends.for_each(|spend| bucket.count(demand, spend.at, spend.units));
            return bucket.level(demand, now);
        }
        let mut level = Counter::level(counter, demand, now);
        for spend in spends.filter(|spend| now < spend.until()) {
            if level.used == 0 {
                level.reset_at = level.reset_at.and(Some(spend.until()));
            }
            level.add(spend.units);
        }
        level
    }

    /// Whether what a rate holds at `mark` can grow by the demand's amount. `Fit::At(now)` is yes.
    pub fn fit_more(
        counter: Option<&Counter>,
        demand: &Demand,
        stamp: Stamp,
        mark: ChargedSpan,
    ) -> Fit {
        let now = stamp.now;
        let fits = |yes| Fit::At(if yes { now } else { Time::NEVER });
        if mark.end <= now {
            return fits(true);
        }
        let from = mark.start.max(now);
        match Counter::fit(counter, demand, stamp, from) {
            Fit::At(at) => fits(at == from),
            other => other,
        }
    }

    /// Ends a hold, and says how much the counter still counts for it.
    pub fn settle(
        &mut self,
        demand: &Demand,
        stamp: Stamp,
        held: HeldAmount,
        ending: Ending,
    ) -> u64 {
        let amount = match (ending, &demand.limit.kind) {
            (Ending::Used, _) => demand.amount,
            (_, Kind::Rate(_)) if !demand.rules.format.charges_only_work() => held.amount,
            (Ending::Unused { .. }, _) => 0,
        };
        let now = stamp.now;
        match self {
            Counter::Window(window) => return window.correct(demand, stamp, held, amount),
            Counter::Sliding(sliding) => return sliding.correct(demand, now, held, amount),
            Counter::Bucket(bucket) => return bucket.correct(demand, now, held, amount),
            Counter::Quota(periods) => periods.settle(demand, held, amount),
            Counter::Lockout(strikes) => strikes.settle(demand, now, held.id, ending),
            Counter::Slots(slots) => drop(slots.remove(&held.id)),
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
    pub(super) fn locked_until(&self) -> Time {
        match self {
            Counter::Lockout(strikes) => strikes.locked_until,
            _ => Time(0),
        }
    }

    pub fn window(&self) -> Option<&Window> {
        match self {
            Counter::Window(window) => Some(window),
            _ => None,
        }
    }

    /// Of a quota's counter, stored or not.
    pub(super) fn periods_of(counter: Option<&Counter>) -> Cow<'_, Periods> {
        match counter {
            Some(Counter::Quota(periods)) => Cow::Borrowed(periods),
            _ => Cow::default(),
        }
    }

    pub(super) fn periods(&mut self) -> &mut Periods {
        match self {
            Counter::Quota(periods) => periods,
            _ => unreachable!("{SAME_KIND}"),
        }
    }
}

impl Record for Stored {
    fn tenant(&self) -> Tenant {
        self.tenant
    }

    fn size(&self, key_bytes: u64) -> Size {
        self.counter.size(key_bytes)
    }

    fn due(&self) -> Time {
        match &self.counter {
            Counter::Window(window) => window.due(),
            Counter::Sliding(sliding) => sliding.due(),
            Counter::Bucket(bucket) => bucket.due(),
            Counter::Quota(periods) => periods.keep_until(),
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
