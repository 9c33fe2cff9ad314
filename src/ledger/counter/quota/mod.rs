//! A quota: units confirmed and reserved in the open period, and the closed periods before it.

mod grants;
mod periods;
mod recalendar;

pub use self::periods::{Periods, Unpacked};
pub use self::recalendar::NewCalendar;
use super::types::{ChargedSpan, Fit, HeldAmount, UNCERTAIN_WAIT_MS};
use crate::ledger::value::usage::add;
use crate::ledger::{Calendar, Credit, Demand, Level, PeriodUsage, Time};
use crate::policy::Period;

const DAY_MS: u64 = 24 * 3_600_000;

/// By default history reaches back this many periods, and far enough to bill the last month by day.
const HISTORY_PERIODS: u32 = 13;
const HISTORY_MS: u64 = 62 * DAY_MS;

impl PeriodUsage {
    fn limit(&self, demand: &Demand) -> Option<u64> {
        Some(add(demand.allowance?, self.top_up))
    }

    /// Of the open period.
    fn limit_with_grants(&self, demand: &Demand) -> Option<u64> {
        Some(add(self.limit(demand)?, demand.credit.units))
    }

    fn has_room(&self, demand: &Demand) -> bool {
        self.limit_with_grants(demand)
            .is_none_or(|limit| self.used() + demand.amount <= limit)
    }

    fn mark(&self) -> ChargedSpan {
        let PeriodUsage { start, end, .. } = *self;
        ChargedSpan { start, end }
    }
}

fn calendar(demand: &Demand) -> Calendar {
    Calendar::new(&demand.rules.zones, demand.quota(), demand.account)
}

/// How far history reaches back: a number of periods, and a time, whichever is more.
fn reach(demand: &Demand) -> (u32, u64) {
    match demand.quota().history {
        Some(periods) => (periods, 0),
        None if demand.rules.format.keeps_whole_history() => (HISTORY_PERIODS, HISTORY_MS),
        None => (HISTORY_PERIODS, 0),
    }
}

/// When a period with this end is surely too old for the history.
fn too_old_at(demand: &Demand, end: Time) -> Time {
    let (periods, ms) = reach(demand);
    // What it left over is worked out from it.
    let periods = periods.max(demand.quota().rollover.map_or(0, |it| it.periods));
    // An export goes by the quota's own zone, which an account's may be ahead of.
    let zones_ms = 26 * 3_600_000 * u64::from(demand.rules.format.meters());
    end.plus(ms.max(u64::from(periods) * Calendar::longest_ms(demand.quota().period)) + zones_ms)
}

fn keep_for_history(periods: &mut Unpacked, demand: &Demand, end: Time) {
    periods.keep_until = periods.keep_until.max(too_old_at(demand, end));
}

/// Makes room for a new period. Nothing goes that a leap of the clocks has only made look old.
fn forget_old(periods: &mut Unpacked, demand: &Demand, now: Time) {
    let mut count = periods.list.len().saturating_sub(reach(demand).0 as usize);
    if demand.rules.format.keeps_whole_history() {
        let now = now.minus(demand.rules.undoable_ms);
        let is_too_old = |it: &PeriodUsage| too_old_at(demand, it.end) <= now;
        count = count.min(periods.list.partition_point(is_too_old));
        let kept_from = periods.list.get(count).map_or(Time::NEVER, |it| it.start);
        periods.undo.forget_old(now, kept_from);
    }
    periods.list.drain(..count);
}

/// The period of a mark. A counter that holds nothing is not stored, so it may have to be made.
fn period_of<'a>(
    periods: &'a mut Unpacked,
    demand: &Demand,
    mark: ChargedSpan,
) -> &'a mut PeriodUsage {
    let index = position(&periods.list, mark).unwrap_or_else(|index| {
        let mut period = PeriodUsage::unused(mark.start, mark.end);
        period.last_limit = demand.allowance;
        periods.list.reserve_exact(1);
        periods.list.insert(index, period);
        keep_for_history(periods, demand, mark.end);
        index
    });
    &mut periods.list[index]
}

/// The stored period that holds `at`, or else the calendar's, as far as the others leave it room.
fn mark_at(periods: &[PeriodUsage], demand: &Demand, at: Time) -> ChargedSpan {
    let (earlier, later) = periods.split_at(periods.partition_point(|it| it.end <= at));
    if let Some(period) = later.first().filter(|it| it.start <= at) {
        return period.mark();
    }
    let (start, end) = calendar(demand).bounds(at);
    ChargedSpan {
        start: earlier.last().map_or(start, |period| period.end.max(start)),
        end: later.first().map_or(end, |period| period.start.min(end)),
    }
}

/// Where the period of a mark is, or would go.
fn position(periods: &[PeriodUsage], mark: ChargedSpan) -> Result<usize, usize> {
    let index = periods.partition_point(|it| it.end <= mark.start);
    match periods.get(index).is_some_and(|it| it.start < mark.end) {
        true => Ok(index),
        false => Err(index),
    }
}

impl Periods {
    pub fn open_at(&self, demand: &Demand, now: Time) -> PeriodUsage {
        let last = self.read(|list| list.last().copied().unwrap_or_default());
        if now < last.end {
            return last;
        }
        let (start, end) = calendar(demand).bounds(now);
        PeriodUsage::unused(start.max(last.end), end)
    }

    /// Changes the open period, after storing it if it is new.
    fn change_open(
        &mut self,
        demand: &Demand,
        now: Time,
        change: impl FnOnce(&mut PeriodUsage),
    ) -> ChargedSpan {
        let mut period = self.open_at(demand, now);
        change(&mut period);
        period.last_limit = period.limit(demand);
        self.change(|periods| match periods.list.last_mut() {
            Some(last) if last.start == period.start => *last = period,
            _ => {
                forget_old(periods, demand, now);
                periods.list.reserve_exact(1);
                periods.list.push(period);
                keep_for_history(periods, demand, period.end);
            }
        });
        period.mark()
    }

    /// From when the demand's rules keep every period. `None` for a quota that has no periods.
    pub fn history_from(demand: &Demand, now: Time) -> Option<Time> {
        let (calendar, (periods, ms)) = (calendar(demand), reach(demand));
        let from = (calendar.start_before(now, periods)).min(calendar.bounds(now.minus(ms)).0);
        let kept_in_format_1 = calendar.start_before(demand.rules.history_from, HISTORY_PERIODS);
        (calendar.period != Period::Forever).then_some(from.max(kept_in_format_1))
    }

    /// The closed periods that reach past `from`, and older ones up to the number kept. Newest first.
    pub fn history(&self, demand: &Demand, from: Option<Time>, now: Time) -> Vec<PeriodUsage> {
        self.read(|list| {
            let closed = (0..).zip(list.iter().rev().filter(|it| it.end <= now));
            let shown =
                closed.take_while(|(age, it)| *age < reach(demand).0 || from < Some(it.end));
            shown.map(|(_, period)| *period).collect()
        })
    }

    /// For a counter that has come due: keeps it on if today's rules want its history for longer.
    pub fn renew(&mut self, demand: &Demand, now: Time) {
        self.change(|periods| {
            let last_end = periods.list.last().map_or(Time(0), |period| period.end);
            let until = too_old_at(demand, last_end).max(periods.undo.until());
            // A leap may be undone, or stand, long before the history would be too old without it.
            let by_leap = until.plus(demand.rules.undoable_ms).min(now.plus(DAY_MS));
            periods.keep_until = until.max(by_leap);
        });
    }

    /// Moves what was counted in periods after `now` to those that hold the times that `real` gives.
    pub fn turn_back(&mut self, demand: &Demand, now: Time, real: impl Fn(Time) -> Time) {
        self.change(|periods| {
            let first = periods.list.partition_point(|it| it.start <= now);
            let future: Vec<_> = periods.list.drain(first..).collect();
            if !future.is_empty() {
                periods.keep_until = Time(0);
                periods.undo.forget_after(now);
            }
            for period in future {
                let mark = mark_at(&periods.list, demand, real(period.start));
                let real = period_of(periods, demand, mark);
                real.absorb(period);
                real.last_limit = real.limit(demand);
            }
        });
        self.renew(demand, now);
    }

    pub fn mark_at(&self, demand: &Demand, at: Time) -> ChargedSpan {
        self.read(|list| mark_at(list, demand, at))
    }

    pub(super) fn fit(&self, demand: &Demand, allowance: u64, now: Time) -> Fit {
        let period = self.open_at(demand, now);
        let if_released = PeriodUsage {
            reserved: 0,
            ..period
        };
        let Credit {
            left, next_start, ..
        } = demand.credit;
        let or_sooner = |at: Time| next_start.map_or(at, |start| start.min(at));
        Fit::At(match period.has_room(demand) {
            true => now,
            false if if_released.has_room(demand) && demand.rules.format.goes_by_confirmed() => {
                now.plus(UNCERTAIN_WAIT_MS)
            }
            false if demand.amount > allowance + left => or_sooner(Time::NEVER),
            false => or_sooner(period.end),
        })
    }

    /// The period of a mark, stored or not.
    pub fn period(&self, demand: &Demand, mark: ChargedSpan) -> PeriodUsage {
        let stored = self.read(|list| position(list, mark).map(|index| list[index]));
        stored.unwrap_or(PeriodUsage {
            last_limit: demand.allowance,
            ..PeriodUsage::unused(mark.start, mark.end)
        })
    }

    pub(super) fn level(&self, demand: &Demand, now: Time) -> Level {
        let period = self.open_at(demand, now);
        let end = Some(period.end).filter(|end| *end != Time::NEVER);
        Level {
            reserved: period.reserved.min(period.used()),
            past: demand.credit.past,
            ..Level::new(period.limit_with_grants(demand), period.used(), end)
        }
    }

    pub(super) fn charge(&mut self, demand: &Demand, now: Time, reserves: bool) -> ChargedSpan {
        self.change_open(demand, now, |period| match reserves {
            true => period.reserved = period.reserved.saturating_add(demand.amount),
            false => period.confirmed = add(period.confirmed, demand.amount),
        })
    }

    /// Puts `amount` in the place of what is held, in the period of the reserve.
    pub(super) fn settle(&mut self, demand: &Demand, held: HeldAmount, amount: u64) {
        self.change(|periods| {
            let period = period_of(periods, demand, held.mark);
            match held.open {
                true => period.reserved = period.reserved.saturating_sub(held.amount),
                false => period.confirmed = period.confirmed.saturating_sub(held.amount),
            }
            period.confirmed = add(period.confirmed, amount);
        });
    }

    /// Makes what is held the demand's amount.
    pub fn resize(&mut self, demand: &Demand, held: HeldAmount) {
        self.change(|periods| {
            let period = period_of(periods, demand, held.mark);
            period.reserved = period.reserved.saturating_sub(held.amount) + demand.amount;
        });
    }

    /// Puts `units` in the place of as many as were `confirmed` in the open period.
    pub fn replace(&mut self, demand: &Demand, now: Time, confirmed: u64, units: u64) {
        self.change_open(demand, now, |it| {
            it.confirmed = add(it.confirmed - confirmed, units)
        });
    }

    /// Takes back the settling of an open hold for `amount`.
    pub fn reopen(&mut self, demand: &Demand, held: HeldAmount, amount: u64) {
        self.change(|periods| {
            let period = period_of(periods, demand, held.mark);
            period.confirmed = period.confirmed.saturating_sub(amount);
            period.reserved = period.reserved.saturating_add(held.amount);
        });
    }

    /// Gives back up to `units` confirmed in the period that holds `at`, and says how many.
    pub fn refund(&mut self, units: u64, at: Time) -> u64 {
        self.change(|periods| {
            let mut list = periods.list.iter_mut();
            let period = list.find(|it| it.start <= at && at < it.end);
            period.map_or(0, |period| {
                let units = units.min(period.confirmed);
                period.confirmed -= units;
                units
            })
        })
    }

    /// Where the period that holds `at` would start, if the calendar had always been as it is.
    pub fn calendar_start(demand: &Demand, at: Time) -> Time {
        calendar(demand).bounds(at).0
    }

    pub fn top_up(&mut self, demand: &Demand, now: Time, units: u64) {
        self.change_open(demand, now, |it| it.top_up = add(it.top_up, units));
    }

    pub(super) fn is_void(&self) -> bool {
        let is_blank = |period: &PeriodUsage| period.used() == 0 && period.top_up == 0;
        self.read(|list| list.iter().all(is_blank))
    }
}
