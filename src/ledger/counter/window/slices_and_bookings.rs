//! What a fixed window has promised: places in later windows to delayed requests, and in format 1
//! slices to nodes.

use serde::{Deserialize, Serialize};

use crate::ledger::{Incarnation, SliceId, Time};
use crate::policy::{Algorithm, Rate};

/// How long requests wait for a recalled slice. After that it counts as spent, until it comes back.
const RECALL_WAIT_MS: u64 = 400;

/// Units of a window that one node of the last release may admit without asking.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WindowSlice {
    pub id: SliceId,
    pub holder: Incarnation,
    pub units: u64,
    /// As last reported.
    pub spent: u64,
    pub recalled_at: Option<Time>,
}

impl WindowSlice {
    pub fn unspent(&self) -> u64 {
        debug_assert!(self.spent <= self.units, "a slice is never overspent");
        self.units - self.spent
    }

    pub fn is_forfeit(&self, now: Time) -> bool {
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

/// How windows are laid out in time. It is stored.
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
    pub fn end_from(self, now: Time) -> Time {
        match self.is_aligned {
            true => now.plus(self.window_ms - now.0 % self.window_ms),
            false => now.plus(self.window_ms),
        }
    }
}

/// The window that was open at an edit, kept until its own end in case the edit is undone.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Original {
    pub span: Span,
    pub end: Time,
    /// In the windows that have ended since.
    pub used: u64,
}

/// Neighbouring windows with equal use, so that a long queue of like requests takes no room.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Run {
    pub windows: u64,
    pub used: u64,
}

impl Booked {
    pub fn length_ms(&self) -> u64 {
        let windows = self.runs.iter().map(|run| run.windows);
        (windows.fold(0, u64::saturating_add)).saturating_mul(self.window_ms)
    }

    /// If the first starts at `start`: the end and the use of the one that is open at `now`, and
    /// those that follow it.
    pub fn open_at(&self, start: Time, now: Time) -> Option<(Time, u64, Option<Booked>)> {
        let window_ms = self.window_ms;
        let (position, mut passed) = (now.since(start) / window_ms, 0);
        let index = self.runs.iter().position(|run| {
            passed += run.windows;
            passed > position
        })?;
        let mut runs = self.runs[index..].to_vec();
        runs[0].windows = passed - position - 1;
        runs.retain(|run| run.windows > 0);
        let later = (!runs.is_empty()).then_some(Booked { window_ms, runs });
        let end = start.plus((position + 1) * window_ms);
        Some((end, self.runs[index].used, later))
    }

    /// Changes the use of the window at `position`, counted from 0.
    pub fn change(&mut self, mut position: u64, change: impl FnOnce(u64) -> u64) {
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
        let Run { windows, used } = self.runs[index];
        let after = windows - position - 1;
        let pieces = [(position, used), (1, change(used)), (after, used)];
        let pieces = pieces.into_iter().filter(|piece| piece.0 > 0);
        let pieces = pieces.map(|(windows, used)| Run { windows, used });
        self.runs.splice(index..=index, pieces);
        self.runs.dedup_by(|next, run| {
            let is_alike = next.used == run.used;
            run.windows += if is_alike { next.windows } else { 0 };
            is_alike
        });
    }
}

/// It takes no memory while it is empty.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SlicesAndBookings(Option<Box<Promised>>);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Promised {
    loans: Option<Loans>,
    booked: Option<Booked>,
    original: Option<Original>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Loans {
    /// At most one for each incarnation.
    pub slices: Vec<WindowSlice>,
    pub paused_until: Time,
}

impl SlicesAndBookings {
    pub fn new(loans: Option<Loans>, booked: Option<Booked>, original: Option<Original>) -> Self {
        let is_empty = loans.is_none() && booked.is_none() && original.is_none();
        let promised = Promised {
            loans,
            booked,
            original,
        };
        SlicesAndBookings((!is_empty).then(|| Box::new(promised)))
    }

    pub fn loans(&self) -> Option<&Loans> {
        self.0.as_ref()?.loans.as_ref()
    }

    pub fn loans_mut(&mut self) -> &mut Loans {
        (self.0.get_or_insert_default().loans).get_or_insert_default()
    }

    pub fn booked(&self) -> Option<&Booked> {
        self.0.as_ref()?.booked.as_ref()
    }

    pub(super) fn booked_mut(&mut self) -> &mut Option<Booked> {
        &mut self.0.get_or_insert_default().booked
    }

    pub(super) fn original(&self) -> Option<Original> {
        self.0.as_ref()?.original
    }

    pub(super) fn original_mut(&mut self) -> &mut Option<Original> {
        &mut self.0.get_or_insert_default().original
    }
}
