//! A quota: units confirmed and reserved in the open period, and the closed periods before it.

use serde::{Deserialize, Serialize};

use super::tabs::{Packed, Tabs};
use super::{Fit, Mark, Stake, add};
use crate::ledger::{Calendar, Claim, Level, Time};
use crate::policy::Kind;

const HISTORY: usize = 13;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Periods(pub(super) Packed);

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

    fn limit(&self, claim: &Claim) -> Option<u64> {
        claim.allowance.map(|allowance| add(allowance, self.top_up))
    }

    fn has_room(&self, claim: &Claim) -> bool {
        self.limit(claim)
            .is_none_or(|limit| self.used() + claim.amount <= limit)
    }
}

fn calendar(claim: &Claim) -> Calendar {
    match &claim.limit.kind {
        Kind::Quota(quota) => Calendar::new(quota, claim.account),
        _ => unreachable!("a limit's counters are dropped when its kind changes"),
    }
}

fn keep_for_history(tabs: &mut Tabs, calendar: &Calendar, end: Time) {
    let until = end.plus(HISTORY as u64 * calendar.longest_period_ms());
    tabs.keep_until = tabs.keep_until.max(until);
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
    pub fn open_at(&self, claim: &Claim, now: Time) -> Tab {
        let last = self.0.read(|tabs| tabs.last().copied().unwrap_or_default());
        if now < last.end {
            return last;
        }
        let (start, end) = calendar(claim).bounds(now);
        Tab {
            start: start.max(last.end),
            end,
            ..Tab::default()
        }
    }

    /// Changes the open period, after storing it if it is new.
    fn change_open(&mut self, claim: &Claim, now: Time, change: impl FnOnce(&mut Tab)) -> Mark {
        let mut tab = self.open_at(claim, now);
        change(&mut tab);
        tab.last_limit = tab.limit(claim);
        self.0.change(|tabs| match tabs.list.last_mut() {
            Some(last) if last.start == tab.start => *last = tab,
            _ => {
                tabs.list.drain(..tabs.list.len().saturating_sub(HISTORY));
                tabs.list.reserve_exact(1);
                tabs.list.push(tab);
                keep_for_history(tabs, &calendar(claim), tab.end);
            }
        });
        Mark {
            start: tab.start,
            end: tab.end,
        }
    }

    /// The latest closed periods, newest first.
    pub fn history(&self, now: Time) -> Vec<Tab> {
        self.0.read(|tabs| {
            let closed = tabs.iter().rev().filter(|tab| tab.end <= now);
            closed.take(HISTORY).copied().collect()
        })
    }

    pub(super) fn fit(&self, claim: &Claim, allowance: u64, now: Time) -> Fit {
        let tab = self.open_at(claim, now);
        Fit::At(match tab.has_room(claim) {
            true => now,
            false if claim.amount > allowance => Time::NEVER,
            false => tab.end,
        })
    }

    pub(super) fn fits_more(&self, claim: &Claim, mark: Mark) -> bool {
        let tab = self
            .0
            .read(|tabs| position(tabs, mark).map(|index| tabs[index]));
        tab.unwrap_or_default().has_room(claim)
    }

    pub(super) fn level(&self, claim: &Claim, now: Time) -> Level {
        let tab = self.open_at(claim, now);
        let end = Some(tab.end).filter(|end| *end != Time::NEVER);
        Level {
            reserved: tab.reserved.min(tab.used()),
            ..Level::new(tab.limit(claim), tab.used(), end)
        }
    }

    pub(super) fn charge(&mut self, claim: &Claim, now: Time, reserves: bool) -> Mark {
        self.change_open(claim, now, |tab| match reserves {
            true => tab.reserved = tab.reserved.saturating_add(claim.amount),
            false => tab.confirmed = add(tab.confirmed, claim.amount),
        })
    }

    /// Puts `amount` in the stake's place, in the period of the reserve.
    pub(super) fn settle(&mut self, claim: &Claim, stake: Stake, amount: u64) {
        let change = |tab: &mut Tab| {
            let held = if stake.open {
                &mut tab.reserved
            } else {
                &mut tab.confirmed
            };
            *held = held.saturating_sub(stake.amount);
            tab.confirmed = add(tab.confirmed, amount);
        };
        self.0.change(|tabs| {
            let index = position(&tabs.list, stake.mark).unwrap_or_else(|index| {
                // A counter that holds nothing is not stored, though a stake of 0 may belong to it.
                let Mark { start, end } = stake.mark;
                let last_limit = claim.allowance;
                tabs.list.reserve_exact(1);
                tabs.list.insert(
                    index,
                    Tab {
                        start,
                        end,
                        last_limit,
                        ..Tab::default()
                    },
                );
                keep_for_history(tabs, &calendar(claim), end);
                index
            });
            change(&mut tabs.list[index]);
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

    pub fn top_up(&mut self, claim: &Claim, now: Time, units: u64) {
        self.change_open(claim, now, |tab| tab.top_up = add(tab.top_up, units));
    }

    /// Runs the open period on to the calendar's first boundary at or past its end, and gives that.
    pub fn follow(&mut self, calendar: &Calendar, now: Time) -> Option<Time> {
        self.0.change(|tabs| {
            let tab = tabs.list.last_mut();
            let tab = tab.filter(|tab| now < tab.end && tab.end != Time::NEVER)?;
            // A quota that has become `forever` has no boundary to run on to.
            let end =
                Some(calendar.first_boundary_from(tab.end)).filter(|it| *it != Time::NEVER)?;
            tab.end = end;
            keep_for_history(tabs, calendar, end);
            Some(end)
        })
    }

    pub(super) fn due(&self) -> Time {
        self.0.keep_until()
    }

    pub(super) fn is_void(&self) -> bool {
        let is_blank = |tab: &Tab| tab.used() == 0 && tab.top_up == 0;
        self.0.read(|tabs| tabs.iter().all(is_blank))
    }
}
