//! A fixed window, the places booked in the windows after it, and the slices that format 1 lends of it.

mod slices_and_bookings;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use self::slices_and_bookings::Original;
pub use self::slices_and_bookings::{Booked, Loans, Run, SlicesAndBookings, Span, WindowSlice};
use super::types::{ChargedSpan, Fit, HeldAmount, MAX_BOOKINGS};
use crate::ledger::value::usage::add;
use crate::ledger::{Demand, Level, Spend, Stamp, Time};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Window {
    pub end: Time,
    pub(in crate::ledger) used: u64,
    pub(in crate::ledger) promised: SlicesAndBookings,
}

impl Window {
    /// The window that is open at `now`, whose `end` is 0 if there is none.
    fn open_at(&self, now: Time) -> Cow<'_, Window> {
        if now < self.end {
            return Cow::Borrowed(self);
        }
        let mut original = self.promised.original().filter(|it| now < it.end);
        if let Some(original) = &mut original {
            original.used = add(original.used, self.used);
        }
        let next = (self.promised.booked()).and_then(|booked| booked.open_at(self.end, now));
        let (end, used, booked) = next.unwrap_or_default();
        Cow::Owned(Window {
            end,
            used,
            promised: SlicesAndBookings::new(None, booked, original),
        })
    }

    fn roll(&mut self, now: Time) {
        if let Cow::Owned(open) = self.open_at(now) {
            *self = open;
        }
    }

    fn end_from(demand: &Demand, now: Time) -> Time {
        Span::of(&demand.rate()).end_from(now)
    }

    /// Whether cluster time has jumped past its end, and a holder that has not heard may spend on.
    fn is_held_over(&self, stamp: Stamp) -> bool {
        stamp.known < self.end && self.end <= stamp.now && !self.slices().is_empty()
    }

    pub(in crate::ledger) fn slices(&self) -> &[WindowSlice] {
        self.promised.loans().map_or(&[], |loans| &loans.slices)
    }

    /// What is used, and what the slices picked by `counts` may yet add to it.
    pub(in crate::ledger) fn committed(&self, counts: impl Fn(&WindowSlice) -> bool) -> u64 {
        let slices = self.slices().iter().filter(|slice| counts(slice));
        self.used + slices.map(WindowSlice::unspent).sum::<u64>()
    }

    pub(super) fn fit(&self, amount: u64, allowance: u64, stamp: Stamp, from: Time) -> Fit {
        if self.is_held_over(stamp) {
            return Fit::Lent;
        }
        let open = self.open_at(stamp.now);
        if from < open.end {
            if open.committed(|_| true) + amount <= allowance {
                return Fit::At(from);
            }
            if open.committed(|slice| slice.is_forfeit(stamp.now)) + amount <= allowance {
                return Fit::Lent;
            }
        }
        let mut start = open.end;
        if let Some(booked) = open.promised.booked() {
            if booked.runs.len() >= MAX_BOOKINGS {
                return Fit::Full;
            }
            for run in &booked.runs {
                let end = start.plus(run.windows.saturating_mul(booked.window_ms));
                if from < end && run.used + amount <= allowance {
                    break;
                }
                start = end;
            }
        }
        Fit::At(start.max(from))
    }

    pub(super) fn level(&self, demand: &Demand, now: Time) -> Level {
        let open = self.open_at(now);
        let end = match now < open.end {
            true => open.end,
            false => Window::end_from(demand, now),
        };
        let used = open.committed(|slice| slice.is_forfeit(now));
        Level::new(demand.allowance, used, demand.allowance.map(|_| end))
    }

    pub(super) fn charge(&mut self, demand: &Demand, stamp: Stamp, start: Time) -> ChargedSpan {
        self.roll(stamp.now);
        if self.end <= stamp.now {
            self.end = Window::end_from(demand, stamp.now);
        }
        let end = self.change(demand, start, |used| add(used, demand.amount));
        ChargedSpan { start, end }
    }

    /// Two nodes may each open a window for a new key. The first to report it sets the end for both.
    pub(super) fn count(&mut self, demand: &Demand, spend: Spend) {
        let (span, latest) = (Span::of(&demand.rate()), spend.latest());
        if spend.until() <= self.end.minus(span.window_ms) {
            // Its window was over before this one opened.
            return;
        }
        let opens = spend.at.max(self.end);
        self.roll(latest);
        for start in [opens, latest] {
            if self.end <= latest {
                self.end = span.end_from(start);
            }
        }
        self.used = add(self.used, spend.units);
    }

    /// Changes the use of the open or booked window that holds `at`, and gives that window's end.
    fn change(&mut self, demand: &Demand, at: Time, change: impl FnOnce(u64) -> u64) -> Time {
        if at < self.end {
            self.used = change(self.used);
            return self.end;
        }
        let booked = self.promised.booked_mut().get_or_insert_with(|| Booked {
            window_ms: demand.rate().window_ms,
            runs: Vec::new(),
        });
        let position = at.since(self.end) / booked.window_ms;
        booked.change(position, change);
        let ahead_ms = (position + 1).saturating_mul(booked.window_ms);
        self.end.plus(ahead_ms)
    }

    /// Puts `amount` in the place of what is held, and says how much it then counts for that.
    pub(super) fn correct(
        &mut self,
        demand: &Demand,
        stamp: Stamp,
        held: HeldAmount,
        amount: u64,
    ) -> u64 {
        let (format, now, mark) = (demand.rules.format, stamp.now, held.mark);
        let has_ended = mark.end <= now && !format.charges_all_work();
        if amount == held.amount || has_ended {
            return held.amount;
        }
        self.roll(now);
        // An edit may have moved the end of the hold's window, but not the time of its charge.
        let reaches = |end: Time, window_ms| end <= mark.start.plus(window_ms);
        let was_moved = reaches(self.end, demand.rate().window_ms)
            && (self.promised.original()).is_none_or(|it| reaches(it.end, it.span.window_ms));
        let has_it = now < self.end && (mark.end == self.end || was_moved);
        if self.end <= now {
            // A hold of 0 opened no window, and a reset may have cleared it.
            self.end = Window::end_from(demand, now);
            if now < mark.end {
                self.end = self.end.min(mark.end);
            }
        }
        if has_it || !format.follows_edits() {
            self.change(demand, mark.start, |used| {
                add(used.saturating_sub(held.amount), amount)
            });
            return amount;
        }
        self.used = add(self.used, amount.saturating_sub(held.amount));
        amount.max(held.amount)
    }

    /// Follows an edit at `at`: the open window keeps its use, and ends as the new span would end it.
    pub(in crate::ledger) fn retime(&mut self, at: Time, before: Span, after: Span) {
        self.roll(at);
        match self.promised.original().filter(|it| at < it.end) {
            Some(original) if original.span == after => {
                (self.end, self.used) = (original.end, add(self.used, original.used));
                *self.promised.original_mut() = None;
            }
            original if at < self.end => {
                let (span, end) = (before, self.end);
                *self.promised.original_mut() = original.or(Some(Original { span, end, used: 0 }));
                self.end = match after.is_aligned {
                    true => after.end_from(at),
                    false => end.plus(after.window_ms).minus(before.window_ms).max(at),
                };
            }
            _ => return,
        }
        if let Some(booked) = self.promised.booked_mut() {
            booked.window_ms = after.window_ms;
        }
    }

    pub(super) fn shift_back(&mut self, ms: u64) {
        self.end = self.end.minus(ms);
        if let Some(original) = self.promised.original() {
            let end = original.end.minus(ms);
            *self.promised.original_mut() = Some(Original { end, ..original });
        }
    }

    pub(super) fn due(&self) -> Time {
        let booked_ms = self.promised.booked().map_or(0, Booked::length_ms);
        let last_end = self.end.plus(booked_ms);
        last_end.max(self.promised.original().map_or(Time(0), |it| it.end))
    }

    pub(super) fn is_void(&self) -> bool {
        let has_past = self.promised.original().is_some_and(|it| it.used > 0);
        self.used == 0 && self.slices().is_empty() && self.promised.booked().is_none() && !has_past
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_bookings_of_any_length_have_an_end() {
        let runs = vec![
            Run {
                windows: u64::MAX,
                used: 1
            };
            2
        ];
        let promised = SlicesAndBookings::new(None, Some(Booked { window_ms: 1, runs }), None);
        assert_eq!(
            Window {
                promised,
                ..Window::default()
            }
            .due(),
            Time::NEVER
        );
    }
}
