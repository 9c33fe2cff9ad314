//! A quota: units confirmed and reserved in the open period, and the closed periods before it.

use serde::{Deserialize, Serialize};

use super::tabs::{Packed, Tabs};
use super::{Fit, HeldAmount, Mark, UNCERTAIN_WAIT_MS, add};
use crate::ledger::{Calendar, Demand, Level, Time};
use crate::policy::{Kind, Period, Quota};

const DAY_MS: u64 = 24 * 3_600_000;

/// By default history reaches back this many periods, and far enough to bill the last month by day.
const HISTORY_PERIODS: u32 = 13;
const HISTORY_MS: u64 = 62 * DAY_MS;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Periods(pub Packed);

/// One period. Its bounds are stored when it opens, and only a new calendar moves its end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tab {
    pub start: Time,
    pub end: Time,
    pub confirmed: u64,
    pub reserved: u64,
    pub top_up: u64,
    /// The limit, with the top-up, when the period was last changed while open. For the history.
    pub last_limit: Option<u64>,
}

impl Tab {
    pub fn used(&self) -> u64 {
        add(self.confirmed, self.reserved)
    }

    /// Adds a later period's figures to this one's.
    pub(super) fn absorb(&mut self, later: Tab) {
        self.confirmed = add(self.confirmed, later.confirmed);
        self.reserved = self.reserved.saturating_add(later.reserved);
        self.top_up = add(self.top_up, later.top_up);
        self.last_limit = later.last_limit;
    }

    /// Parts with a first period that it had absorbed. Settling and refunds may have lowered it since.
    pub(super) fn give_up(&mut self, mut part: Tab) -> Tab {
        for (own, its) in [
            (&mut self.confirmed, &mut part.confirmed),
            (&mut self.reserved, &mut part.reserved),
            (&mut self.top_up, &mut part.top_up),
        ] {
            *its = (*its).min(*own);
            *own -= *its;
        }
        self.start = part.end;
        part
    }

    /// Parts with as much of its top-up as is unused, and says how much that is.
    pub(super) fn give_up_top_up(&mut self) -> u64 {
        let room = self
            .last_limit
            .map(|limit| limit.saturating_sub(self.used()));
        let unused = room.unwrap_or(self.top_up).min(self.top_up);
        self.top_up -= unused;
        self.last_limit = self.last_limit.map(|limit| limit - unused);
        unused
    }

    fn limit(&self, demand: &Demand) -> Option<u64> {
        demand
            .allowance
            .map(|allowance| add(allowance, self.top_up))
    }

    fn has_room(&self, demand: &Demand) -> bool {
        self.limit(demand)
            .is_none_or(|limit| self.used() + demand.amount <= limit)
    }
}

fn quota_of<'a>(demand: &Demand<'a>) -> &'a Quota {
    match &demand.limit.kind {
        Kind::Quota(quota) => quota,
        _ => unreachable!("a limit's counters are dropped when its kind changes"),
    }
}

fn calendar(demand: &Demand) -> Calendar {
    Calendar::new(&demand.rules.zones, quota_of(demand), demand.account)
}

/// How far history reaches back: a number of periods, and a time, whichever is more.
fn reach(demand: &Demand) -> (u32, u64) {
    match quota_of(demand).history {
        Some(periods) => (periods, 0),
        None if demand.rules.format.keeps_whole_history() => (HISTORY_PERIODS, HISTORY_MS),
        None => (HISTORY_PERIODS, 0),
    }
}

/// When a period with this end is surely too old for the history.
fn too_old_at(demand: &Demand, end: Time) -> Time {
    let (periods, ms) = reach(demand);
    end.plus(ms.max(u64::from(periods) * Calendar::longest_ms(quota_of(demand).period)))
}

fn keep_for_history(tabs: &mut Tabs, demand: &Demand, end: Time) {
    tabs.keep_until = tabs.keep_until.max(too_old_at(demand, end));
}

/// Makes room for a new period. Nothing goes that a leap of the clocks has only made look old.
fn forget_old(tabs: &mut Tabs, demand: &Demand, now: Time) {
    let mut count = tabs.list.len().saturating_sub(reach(demand).0 as usize);
    if demand.rules.format.keeps_whole_history() {
        let now = now.minus(demand.rules.undoable_ms);
        count = count.min(
            tabs.list
                .partition_point(|tab| too_old_at(demand, tab.end) <= now),
        );
        let kept_from = tabs.list.get(count).map_or(Time::NEVER, |tab| tab.start);
        tabs.undo.forget_old(now, kept_from);
    }
    tabs.list.drain(..count);
}

/// The period of a mark. A counter that holds nothing is not stored, so it may have to be made.
fn tab_of<'a>(tabs: &'a mut Tabs, demand: &Demand, mark: Mark) -> &'a mut Tab {
    let index = position(&tabs.list, mark).unwrap_or_else(|index| {
        let tab = Tab {
            start: mark.start,
            end: mark.end,
            last_limit: demand.allowance,
            ..Tab::default()
        };
        tabs.list.reserve_exact(1);
        tabs.list.insert(index, tab);
        keep_for_history(tabs, demand, mark.end);
        index
    });
    &mut tabs.list[index]
}

/// The stored period that holds `at`, or else the calendar's, as far as the others leave it room.
fn mark_at(tabs: &[Tab], demand: &Demand, at: Time) -> Mark {
    let (earlier, later) = tabs.split_at(tabs.partition_point(|tab| tab.end <= at));
    if let Some(&Tab { start, end, .. }) = later.first().filter(|tab| tab.start <= at) {
        return Mark { start, end };
    }
    let (start, end) = calendar(demand).bounds(at);
    Mark {
        start: earlier.last().map_or(start, |tab| tab.end.max(start)),
        end: later.first().map_or(end, |tab| tab.start.min(end)),
    }
}

/// Where the period of a mark is, or would go.
fn position(tabs: &[Tab], mark: Mark) -> Result<usize, usize> {
    let index = tabs.partition_point(|tab| tab.end <= mark.start);
    match tabs.get(index).is_some_and(|tab| tab.start < mark.end) {
        true => Ok(index),
        false => Err(index),
    }
}

impl Periods {
    pub fn open_at(&self, demand: &Demand, now: Time) -> Tab {
        let last = self.0.read(|tabs| tabs.last().copied().unwrap_or_default());
        if now < last.end {
            return last;
        }
        let (start, end) = calendar(demand).bounds(now);
        Tab {
            start: start.max(last.end),
            end,
            ..Tab::default()
        }
    }

    /// Changes the open period, after storing it if it is new.
    fn change_open(&mut self, demand: &Demand, now: Time, change: impl FnOnce(&mut Tab)) -> Mark {
        let mut tab = self.open_at(demand, now);
        change(&mut tab);
        tab.last_limit = tab.limit(demand);
        self.0.change(|tabs| match tabs.list.last_mut() {
            Some(last) if last.start == tab.start => *last = tab,
            _ => {
                forget_old(tabs, demand, now);
                tabs.list.reserve_exact(1);
                tabs.list.push(tab);
                keep_for_history(tabs, demand, tab.end);
            }
        });
        Mark {
            start: tab.start,
            end: tab.end,
        }
    }

    /// From when no period is missing from the history. `None` for a quota that has no periods.
    pub fn history_from(demand: &Demand, now: Time) -> Option<Time> {
        let (calendar, (periods, ms)) = (calendar(demand), reach(demand));
        let from = (calendar.start_before(now, periods)).min(calendar.bounds(now.minus(ms)).0);
        let kept_in_format_1 = calendar.start_before(demand.rules.history_from, HISTORY_PERIODS);
        (calendar.period != Period::Forever).then_some(from.max(kept_in_format_1))
    }

    /// The closed periods that reach past `from`, and older ones up to the number kept. Newest first.
    pub fn history(&self, demand: &Demand, from: Option<Time>, now: Time) -> Vec<Tab> {
        self.0.read(|tabs| {
            let closed = (0..).zip(tabs.iter().rev().filter(|tab| tab.end <= now));
            let shown = closed
                .take_while(|(number, tab)| *number < reach(demand).0 || from < Some(tab.end));
            shown.map(|(_, tab)| *tab).collect()
        })
    }

    /// For a counter that has come due: keeps it on if today's rules want its history for longer.
    pub fn renew(&mut self, demand: &Demand, now: Time) {
        self.0.change(|tabs| {
            let last_end = tabs.list.last().map_or(Time(0), |tab| tab.end);
            let until = too_old_at(demand, last_end).max(tabs.undo.until());
            // A leap may be undone, or stand, long before the history would be too old without it.
            let by_leap = until.plus(demand.rules.undoable_ms).min(now.plus(DAY_MS));
            tabs.keep_until = until.max(by_leap);
        });
    }

    /// Moves what was counted in periods after `now` to those that hold the times that `real` gives.
    pub fn turn_back(&mut self, demand: &Demand, now: Time, real: impl Fn(Time) -> Time) {
        self.0.change(|tabs| {
            let first = tabs.list.partition_point(|tab| tab.start <= now);
            let future: Vec<_> = tabs.list.drain(first..).collect();
            if !future.is_empty() {
                tabs.keep_until = Time(0);
                tabs.undo.forget_after(now);
            }
            for tab in future {
                let mark = mark_at(&tabs.list, demand, real(tab.start));
                let real = tab_of(tabs, demand, mark);
                real.absorb(tab);
                real.last_limit = real.limit(demand);
            }
        });
        self.renew(demand, now);
    }

    pub fn mark_at(&self, demand: &Demand, at: Time) -> Mark {
        self.0.read(|tabs| mark_at(tabs, demand, at))
    }

    pub(super) fn fit(&self, demand: &Demand, allowance: u64, now: Time) -> Fit {
        let tab = self.open_at(demand, now);
        let if_released = Tab { reserved: 0, ..tab };
        Fit::At(match tab.has_room(demand) {
            true => now,
            false if if_released.has_room(demand) && demand.rules.format.goes_by_confirmed() => {
                now.plus(UNCERTAIN_WAIT_MS)
            }
            false if demand.amount > allowance => Time::NEVER,
            false => tab.end,
        })
    }

    pub(super) fn fits_more(&self, demand: &Demand, mark: Mark) -> bool {
        let tab = self
            .0
            .read(|tabs| position(tabs, mark).map(|index| tabs[index]));
        tab.unwrap_or_default().has_room(demand)
    }

    pub(super) fn level(&self, demand: &Demand, now: Time) -> Level {
        let tab = self.open_at(demand, now);
        let end = Some(tab.end).filter(|end| *end != Time::NEVER);
        Level {
            reserved: tab.reserved.min(tab.used()),
            ..Level::new(tab.limit(demand), tab.used(), end)
        }
    }

    pub(super) fn charge(&mut self, demand: &Demand, now: Time, reserves: bool) -> Mark {
        self.change_open(demand, now, |tab| match reserves {
            true => tab.reserved = tab.reserved.saturating_add(demand.amount),
            false => tab.confirmed = add(tab.confirmed, demand.amount),
        })
    }

    /// Puts `amount` in the stake's place, in the period of the reserve.
    pub(super) fn settle(&mut self, demand: &Demand, stake: HeldAmount, amount: u64) {
        self.0.change(|tabs| {
            let tab = tab_of(tabs, demand, stake.mark);
            let held = if stake.open {
                &mut tab.reserved
            } else {
                &mut tab.confirmed
            };
            *held = held.saturating_sub(stake.amount);
            tab.confirmed = add(tab.confirmed, amount);
        });
    }

    /// Takes back the settling of an open stake for `amount`.
    pub fn reopen(&mut self, demand: &Demand, stake: HeldAmount, amount: u64) {
        self.0.change(|tabs| {
            let tab = tab_of(tabs, demand, stake.mark);
            tab.confirmed = tab.confirmed.saturating_sub(amount);
            tab.reserved = tab.reserved.saturating_add(stake.amount);
        });
    }

    /// Gives back up to `units` confirmed in the period that holds `at`, and says how many.
    pub fn refund(&mut self, units: u64, at: Time) -> u64 {
        self.0.change(|tabs| {
            let tab = tabs
                .list
                .iter_mut()
                .find(|tab| tab.start <= at && at < tab.end);
            tab.map_or(0, |tab| {
                let units = units.min(tab.confirmed);
                tab.confirmed -= units;
                units
            })
        })
    }

    pub fn top_up(&mut self, demand: &Demand, now: Time, units: u64) {
        self.change_open(demand, now, |tab| tab.top_up = add(tab.top_up, units));
    }

    pub(super) fn due(&self) -> Time {
        self.0.keep_until()
    }

    pub(super) fn is_void(&self) -> bool {
        let is_blank = |tab: &Tab| tab.used() == 0 && tab.top_up == 0;
        self.0.read(|tabs| tabs.iter().all(is_blank))
    }
}
