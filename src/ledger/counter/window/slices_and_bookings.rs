//! What a fixed window has promised: slices to nodes, and places in later windows to delayed requests.

use std::borrow::Cow;
use std::slice;

use serde::{Deserialize, Serialize, Serializer};

use crate::ledger::{Incarnation, SliceId, Time};
use crate::policy::{Algorithm, Rate};

/// How long requests wait for a recalled slice. After that it counts as spent, until it comes back.
const RECALL_WAIT_MS: u64 = 400;

/// Units of a window that one node may admit without asking.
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

/// It takes no memory while it is empty, and one small allocation for one slice. The form is not
/// part of the encoding, which is always that of [`Full`].
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "Full")]
pub struct SlicesAndBookings(Option<Box<Form>>);

#[derive(Debug, Clone)]
enum Form {
    /// Lending has never been paused, and nothing is booked.
    OneSlice(Slice),
    Full(Full),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Full {
    loans: Option<Loans>,
    rare: Option<Box<Rare>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Rare {
    booked: Option<Booked>,
    original: Option<Original>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Loans {
    /// At most one for each incarnation.
    pub slices: Vec<Slice>,
    pub paused_until: Time,
}

impl SlicesAndBookings {
    pub fn new(loans: Option<Loans>, booked: Option<Booked>, original: Option<Original>) -> Self {
        let is_rare = booked.is_some() || original.is_some();
        let rare = is_rare.then(|| Box::new(Rare { booked, original }));
        Full { loans, rare }.into()
    }

    pub fn loans(&self) -> Option<Cow<'_, Loans>> {
        match self.0.as_deref()? {
            Form::OneSlice(slice) => Some(Cow::Owned(Loans {
                slices: vec![slice.clone()],
                paused_until: Time(0),
            })),
            Form::Full(full) => full.loans.as_ref().map(Cow::Borrowed),
        }
    }

    fn rare(&self) -> Option<&Rare> {
        self.full()?.rare.as_deref()
    }

    fn rare_mut(&mut self) -> &mut Rare {
        self.make_full().rare.get_or_insert_default()
    }

    fn full(&self) -> Option<&Full> {
        match self.0.as_deref()? {
            Form::OneSlice(_) => None,
            Form::Full(full) => Some(full),
        }
    }

    fn make_full(&mut self) -> &mut Full {
        if self.full().is_none() {
            let loans = self.loans().map(Cow::into_owned);
            self.0 = Some(Box::new(Form::Full(Full { loans, rare: None })));
        }
        match self.0.as_deref_mut() {
            Some(Form::Full(full)) => full,
            _ => unreachable!("it was just made full"),
        }
    }

    fn loans_mut(&mut self) -> &mut Loans {
        self.make_full().loans.get_or_insert_default()
    }

    pub fn slices(&self) -> &[Slice] {
        match self.0.as_deref() {
            Some(Form::OneSlice(slice)) => slice::from_ref(slice),
            Some(Form::Full(full)) => full.loans.as_ref().map_or(&[], |loans| &loans.slices),
            None => &[],
        }
    }

    pub fn slices_mut(&mut self) -> &mut [Slice] {
        match self.0.as_deref_mut() {
            Some(Form::OneSlice(slice)) => slice::from_mut(slice),
            Some(Form::Full(Full {
                loans: Some(loans), ..
            })) => &mut loans.slices,
            _ => &mut [],
        }
    }

    pub fn add_slice(&mut self, slice: Slice) {
        if self.slices().is_empty() && self.paused_until() == Time(0) && self.rare().is_none() {
            self.0 = Some(Box::new(Form::OneSlice(slice)));
            return;
        }
        let slices = &mut self.loans_mut().slices;
        slices.reserve_exact(1);
        slices.push(slice);
    }

    pub fn remove_slice(&mut self, index: usize) {
        let slices = &mut self.loans_mut().slices;
        slices.remove(index);
        slices.shrink_to_fit();
    }

    pub fn paused_until(&self) -> Time {
        let loans = self.full().and_then(|full| full.loans.as_ref());
        loans.map_or(Time(0), |loans| loans.paused_until)
    }

    pub fn pause_until(&mut self, until: Time) {
        self.loans_mut().paused_until = until;
    }

    pub fn booked(&self) -> Option<&Booked> {
        self.rare()?.booked.as_ref()
    }

    pub(super) fn booked_mut(&mut self) -> &mut Option<Booked> {
        &mut self.rare_mut().booked
    }

    pub(super) fn original(&self) -> Option<Original> {
        self.rare()?.original
    }

    pub(super) fn original_mut(&mut self) -> &mut Option<Original> {
        &mut self.rare_mut().original
    }
}

impl From<Full> for SlicesAndBookings {
    fn from(mut full: Full) -> SlicesAndBookings {
        let form = match (&mut full.loans, &full.rare) {
            (None, None) => return SlicesAndBookings(None),
            (Some(loans), None) if loans.slices.len() == 1 && loans.paused_until == Time(0) => {
                Form::OneSlice(loans.slices.remove(0))
            }
            _ => Form::Full(full),
        };
        SlicesAndBookings(Some(Box::new(form)))
    }
}

impl Serialize for SlicesAndBookings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.as_deref() {
            None => Full::default().serialize(serializer),
            Some(Form::Full(full)) => full.serialize(serializer),
            Some(Form::OneSlice(_)) => {
                (Some((self.slices(), Time(0))), None::<Rare>).serialize(serializer)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::codec;

    fn slice() -> Slice {
        Slice {
            id: SliceId(1),
            holder: Incarnation(2),
            units: 4,
            spent: 3,
            recalled_at: None,
        }
    }

    #[test]
    fn one_slice_takes_48_bytes_and_is_encoded_as_the_full_form() {
        assert_eq!(size_of::<Form>(), 48);
        let mut promised = SlicesAndBookings::default();
        promised.add_slice(slice());
        let bytes = codec::encode(&promised);
        let decoded: SlicesAndBookings = codec::decode(&bytes).unwrap();
        for mut promised in [promised, decoded] {
            assert!(matches!(promised.0.as_deref(), Some(Form::OneSlice(_))));
            assert_eq!(codec::encode(promised.make_full()), bytes);
        }
    }

    #[test]
    fn a_pause_outlasts_the_slices_and_a_reload() {
        let mut promised = SlicesAndBookings::default();
        promised.add_slice(slice());
        promised.pause_until(Time(7));
        promised.remove_slice(0);
        promised.add_slice(slice());
        let promised: SlicesAndBookings = codec::decode(&codec::encode(&promised)).unwrap();
        assert_eq!(
            (promised.slices().len(), promised.paused_until()),
            (1, Time(7))
        );
    }
}
