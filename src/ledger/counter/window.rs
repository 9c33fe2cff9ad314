//! A fixed window, the slices lent out of it, and the places booked in the windows after it.
//!
//! What is used and what is lent never add up to more than the allowance at the time of lending,
//! which is why holders can spend with no message and the window is still never over.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::extras::Extras;
use super::{Fit, HeldAmount, MAX_BOOKINGS, Mark, add, rate_of};
use crate::ledger::{Demand, Incarnation, Level, Stamp, Time};
use crate::policy::{Algorithm, Rate};

/// How long requests wait for a recalled slice. After that it counts as spent, until it comes back.
const RECALL_WAIT_MS: u64 = 400;

/// No slice is lent this soon after a recall, so that what comes back goes to those who waited.
const LENDING_PAUSE_MS: u64 = 100;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Window {
    pub end: Time,
    /// Charged by the ledger, or reported spent out of a slice.
    pub(in crate::ledger) used: u64,
    pub(in crate::ledger) extras: Extras,
}

/// Never used twice in one cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SliceId(pub u64);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Slice {
    pub id: SliceId,
    pub holder: Incarnation,
    pub units: u64,
    /// As last reported.
    pub spent: u64,
    pub recalled_at: Option<Time>,
}

impl Slice {
    fn is_forfeit(&self, now: Time) -> bool {
        self.recalled_at
            .is_some_and(|at| now.since(at) >= RECALL_WAIT_MS)
    }
}

/// The windows that follow the open one without a gap.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Booked {
    pub window_ms: u64,
    pub runs: Vec<Run>,
}

/// How windows are laid out in time.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub window_ms: u64,
    pub is_aligned: bool,
}

impl Span {
    pub fn of(rate: &Rate) -> Span {
        Span {
            window_ms: rate.window_ms,
            is_aligned: rate.algorithm == Algorithm::Fixed { align: true },
        }
    }

    /// The end that a window opened at `now` would have.
    fn end_from(self, now: Time) -> Time {
        let passed_ms = if self.is_aligned {
            now.0 % self.window_ms
        } else {
            0
        };
        now.plus(self.window_ms - passed_ms)
    }
}

/// The window that was open at an edit, kept until its own end in case the edit is undone.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Original {
    span: Span,
    end: Time,
    /// In the windows that have ended since.
    used: u64,
}

/// Neighbouring windows with equal use, so that a long queue of like requests takes no room.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Run {
    pub windows: u64,
    pub used: u64,
}

impl Booked {
    /// Changes the use of the window at `position`, counted from 0.
    fn change(&mut self, mut position: u64, change: impl FnOnce(u64) -> u64) {
        let mut index = 0;
        while let Some(run) = self.runs.get(index).filter(|run| position >= run.windows) {
            position -= run.windows;
            index += 1;
        }
        if index == self.runs.len() {
            self.runs.push(Run {
                windows: position + 1,
                used: 0,
            });
        }
        let run = self.runs[index];
        let pieces = [
            Run {
                windows: position,
                ..run
            },
            Run {
                windows: 1,
                used: change(run.used),
            },
            Run {
                windows: run.windows - position - 1,
                ..run
            },
        ];
        self.runs.splice(
            index..=index,
            pieces.into_iter().filter(|run| run.windows > 0),
        );
        self.runs.dedup_by(|next, run| {
            let is_alike = next.used == run.used;
            run.windows += if is_alike { next.windows } else { 0 };
            is_alike
        });
    }
}

impl Window {
    /// The window that is open at `now`, whose `end` is 0 if there is none.
    fn open_at(&self, now: Time) -> Cow<'_, Window> {
        if now < self.end {
            return Cow::Borrowed(self);
        }
        let original = self
            .extras
            .original()
            .filter(|it| now < it.end)
            .map(|it| Original {
                used: add(it.used, self.used),
                ..it
            });
        let none = || {
            Cow::Owned(Window {
                extras: Extras::new(None, None, original),
                ..Window::default()
            })
        };
        let Some(booked) = self.extras.booked() else {
            return none();
        };
        let position = now.since(self.end) / booked.window_ms;
        let mut passed = 0;
        for (index, run) in booked.runs.iter().enumerate() {
            passed += run.windows;
            if passed > position {
                let mut runs = booked.runs[index..].to_vec();
                runs[0].windows = passed - position - 1;
                runs.retain(|run| run.windows > 0);
                let window_ms = booked.window_ms;
                let booked = (!runs.is_empty()).then_some(Booked { window_ms, runs });
                return Cow::Owned(Window {
                    end: self.end.plus((position + 1) * window_ms),
                    used: run.used,
                    extras: Extras::new(None, booked, original),
                });
            }
        }
        none()
    }

    fn roll(&mut self, now: Time) {
        if let Cow::Owned(open) = self.open_at(now) {
            *self = open;
        }
    }

    fn end_from(demand: &Demand, now: Time) -> Time {
        Span::of(rate_of(demand)).end_from(now)
    }

    /// Whether cluster time has jumped past its end, and a holder that has not heard may spend on.
    /// Until that is over, nothing may open the next window.
    pub(in crate::ledger) fn is_held_over(&self, stamp: Stamp) -> bool {
        stamp.known < self.end && self.end <= stamp.now && !self.slices().is_empty()
    }

    pub(in crate::ledger) fn slices(&self) -> &[Slice] {
        self.extras.slices()
    }

    pub fn slice_of(&self, holder: Incarnation) -> Option<&Slice> {
        self.slices().iter().find(|slice| slice.holder == holder)
    }

    /// What is used, and what the slices picked by `counts` may yet add to it.
    fn committed(&self, counts: impl Fn(&Slice) -> bool) -> u64 {
        let slices = self.slices().iter().filter(|slice| counts(slice));
        self.used + slices.map(|slice| slice.units - slice.spent).sum::<u64>()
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
        if let Some(booked) = open.extras.booked() {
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
        let end = if now < open.end {
            open.end
        } else {
            Window::end_from(demand, now)
        };
        let used = open.committed(|slice| slice.is_forfeit(now));
        Level::new(demand.allowance, used, demand.allowance.map(|_| end))
    }

    pub(super) fn charge(&mut self, demand: &Demand, now: Time, start: Time) -> Mark {
        self.roll(now);
        if self.end <= now {
            self.end = Window::end_from(demand, now);
        }
        let end = self.change(demand, start, |used| add(used, demand.amount));
        Mark { start, end }
    }

    /// Changes the use of the open or booked window that holds `at`, and gives that window's end.
    fn change(&mut self, demand: &Demand, at: Time, change: impl FnOnce(u64) -> u64) -> Time {
        if at < self.end {
            self.used = change(self.used);
            return self.end;
        }
        let booked = self.extras.booked_mut().get_or_insert_with(|| Booked {
            window_ms: rate_of(demand).window_ms,
            runs: Vec::new(),
        });
        let position = at.since(self.end) / booked.window_ms;
        booked.change(position, change);
        self.end
            .plus((position + 1).saturating_mul(booked.window_ms))
    }

    /// Says how much of the stake it still holds.
    pub(super) fn correct(
        &mut self,
        demand: &Demand,
        stamp: Stamp,
        stake: HeldAmount,
        amount: u64,
    ) -> u64 {
        let (format, now, mark) = (demand.rules.format, stamp.now, stake.mark);
        let has_ended = mark.end <= now && !format.charges_all_work();
        let must_stay = self.is_held_over(stamp) && format.guards_lent_windows();
        if amount == stake.amount || has_ended || must_stay {
            return stake.amount;
        }
        self.roll(now);
        // An edit may have moved the end of the stake's window, but not the time of its charge.
        let reaches = |end: Time, window_ms| end <= mark.start.plus(window_ms);
        let was_moved = reaches(self.end, rate_of(demand).window_ms)
            && (self.extras.original()).is_none_or(|it| reaches(it.end, it.span.window_ms));
        let holds_stake = now < self.end && (mark.end == self.end || was_moved);
        if self.end <= now {
            // A stake of 0 opened no window, and a reset may have cleared it.
            let end = Window::end_from(demand, now);
            self.end = if now < mark.end {
                end.min(mark.end)
            } else {
                end
            };
        }
        if holds_stake || !format.follows_edits() {
            self.change(demand, mark.start, |used| {
                add(used.saturating_sub(stake.amount), amount)
            });
            return amount;
        }
        self.used = add(self.used, amount.saturating_sub(stake.amount));
        amount.max(stake.amount)
    }

    /// Follows an edit at `at`: the open window keeps its use, and ends as the new span would end it.
    pub(in crate::ledger) fn retime(&mut self, at: Time, before: Span, after: Span) {
        self.roll(at);
        match self.extras.original().filter(|it| at < it.end) {
            Some(original) if original.span == after => {
                (self.end, self.used) = (original.end, add(self.used, original.used));
                self.extras.set_original(None);
            }
            original if at < self.end => {
                let (span, end) = (before, self.end);
                self.extras
                    .set_original(original.or(Some(Original { span, end, used: 0 })));
                self.end = match after.is_aligned {
                    true => after.end_from(at),
                    false => end.plus(after.window_ms).minus(before.window_ms).max(at),
                };
            }
            _ => return,
        }
        if let Some(booked) = self.extras.booked_mut() {
            booked.window_ms = after.window_ms;
        }
    }

    pub(super) fn shift_back(&mut self, ms: u64) {
        self.end = self.end.minus(ms);
        if let Some(original) = self.extras.original() {
            let end = original.end.minus(ms);
            self.extras.set_original(Some(Original { end, ..original }));
        }
    }

    /// Counts every slice as spent, so that no holder finds one in a window that has come back.
    pub(in crate::ledger) fn forfeit_slices(&mut self) {
        while let Some(&Slice { id, units, .. }) = self.slices().first() {
            self.take_report(id, units, true);
        }
    }

    /// The slice that `holder` may spend from at `now`. There is none once the allowance has
    /// dropped below what is out, so a change of policy or account needs no recall of its own.
    pub fn spendable(&self, holder: Incarnation, allowance: u64, now: Time) -> Option<&Slice> {
        let slice = self.slice_of(holder)?;
        let is_sound = now < self.end && self.committed(|_| true) <= allowance;
        (is_sound && slice.recalled_at.is_none()).then_some(slice)
    }

    /// Lends a third of what is neither used nor lent, if that covers `least`.
    pub(in crate::ledger) fn lend(
        &mut self,
        id: SliceId,
        holder: Incarnation,
        allowance: u64,
        least: u64,
        now: Time,
    ) -> bool {
        let units = allowance.saturating_sub(self.committed(|_| true)) / 3;
        let is_paused = now < self.extras.paused_until();
        let holds_one = self.slice_of(holder).is_some();
        let lends = units >= least.max(1) && !is_paused && !holds_one && self.used > 0;
        if lends {
            self.extras.add_slice(Slice {
                id,
                holder,
                units,
                spent: 0,
                recalled_at: None,
            });
        }
        lends
    }

    /// Marks every slice as recalled, and tells `notify` of those that were not yet.
    pub(in crate::ledger) fn recall(&mut self, now: Time, mut notify: impl FnMut(&Slice)) {
        let is_out = |slice: &Slice| slice.recalled_at.is_none();
        if self.slices().iter().any(is_out) {
            self.extras.pause_until(now.plus(LENDING_PAUSE_MS));
        }
        for slice in self
            .extras
            .slices_mut()
            .iter_mut()
            .filter(|slice| is_out(slice))
        {
            slice.recalled_at = Some(now);
            notify(slice);
        }
    }

    /// Whether some holder has yet to answer a recall, or to be sent one.
    pub(in crate::ledger) fn awaits_slices(&self, stamp: Stamp) -> bool {
        stamp.known < self.end
            && self
                .slices()
                .iter()
                .any(|slice| !slice.is_forfeit(stamp.now))
    }

    pub(in crate::ledger) fn take_report(&mut self, id: SliceId, spent: u64, hand_back: bool) {
        let Some(index) = self.slices().iter().position(|slice| slice.id == id) else {
            return;
        };
        let slice = &mut self.extras.slices_mut()[index];
        let spent = spent.clamp(slice.spent, slice.units);
        self.used = add(self.used, spent - slice.spent);
        slice.spent = spent;
        if hand_back || spent == slice.units {
            self.extras.remove_slice(index);
        }
    }

    pub(super) fn due(&self) -> Time {
        let last_end = self.extras.booked().map_or(self.end, |booked| {
            let windows = booked
                .runs
                .iter()
                .map(|run| run.windows)
                .fold(0, u64::saturating_add);
            self.end.plus(windows.saturating_mul(booked.window_ms))
        });
        last_end.max(self.extras.original().map_or(Time(0), |it| it.end))
    }

    pub(super) fn is_void(&self) -> bool {
        let has_past = self.extras.original().is_some_and(|it| it.used > 0);
        self.used == 0 && self.slices().is_empty() && self.extras.booked().is_none() && !has_past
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
        let extras = Extras::new(None, Some(Booked { window_ms: 1, runs }), None);
        assert_eq!(
            Window {
                extras,
                ..Window::default()
            }
            .due(),
            Time::NEVER
        );
    }
}
