//! How a window's slices, its bookings and what an edit cut short are held: in no memory if it has none, and in one small
//! allocation if it has lent one slice.
//!
//! The form is not part of the encoding, which is always that of [`Full`].

use std::borrow::Cow;
use std::{mem, slice};

use serde::{Deserialize, Serialize, Serializer};

use super::window::{Booked, Original, Slice};
use crate::ledger::Time;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "Full")]
pub struct Extras(Option<Box<Form>>);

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
    /// At most one for each process.
    pub slices: Vec<Slice>,
    pub paused_until: Time,
}

impl Extras {
    pub fn new(loans: Option<Loans>, booked: Option<Booked>, original: Option<Original>) -> Extras {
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
        let blank = || Form::Full(Full::default());
        let form = &mut **self.0.get_or_insert_with(|| Box::new(blank()));
        *form = match mem::replace(form, blank()) {
            Form::OneSlice(slice) => Form::Full(Full {
                loans: Some(Loans {
                    slices: vec![slice],
                    paused_until: Time(0),
                }),
                rare: None,
            }),
            full => full,
        };
        match form {
            Form::OneSlice(_) => unreachable!("it was just replaced"),
            Form::Full(full) => full,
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

    pub(super) fn set_original(&mut self, original: Option<Original>) {
        self.rare_mut().original = original;
    }
}

impl From<Full> for Extras {
    fn from(mut full: Full) -> Extras {
        let form = match (&mut full.loans, &full.rare) {
            (None, None) => return Extras(None),
            (Some(loans), None) if loans.slices.len() == 1 && loans.paused_until == Time(0) => {
                Form::OneSlice(loans.slices.remove(0))
            }
            _ => Form::Full(full),
        };
        Extras(Some(Box::new(form)))
    }
}

impl Serialize for Extras {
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
    use crate::ledger::{Incarnation, SliceId, codec};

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
        let mut extras = Extras::default();
        extras.add_slice(slice());
        let bytes = codec::encode(&extras);
        let decoded: Extras = codec::decode(&bytes).unwrap();
        for mut extras in [extras, decoded] {
            assert!(matches!(extras.0.as_deref(), Some(Form::OneSlice(_))));
            assert_eq!(codec::encode(extras.make_full()), bytes);
        }
    }

    #[test]
    fn a_pause_outlasts_the_slices_and_a_reload() {
        let mut extras = Extras::default();
        extras.add_slice(slice());
        extras.pause_until(Time(7));
        extras.remove_slice(0);
        extras.add_slice(slice());
        let extras: Extras = codec::decode(&codec::encode(&extras)).unwrap();
        assert_eq!((extras.slices().len(), extras.paused_until()), (1, Time(7)));
    }
}
