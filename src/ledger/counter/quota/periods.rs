//! How a quota's periods are held. One plain period, the usual case, needs no allocation.
//!
//! The form is not part of the encoding, which always has the fields of [`Unpacked`].

use std::mem;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use crate::ledger::{PeriodUsage, Time};
use crate::policy::Period;

/// The form to work on.
#[derive(Debug, Clone, Default)]
pub struct Unpacked {
    /// The periods that saw any use, oldest first. Only the last can be open.
    pub list: SmallVec<[PeriodUsage; 1]>,
    /// When the last of them is too old for the history.
    pub keep_until: Time,
    pub undo: Undo,
}

/// What undoing edits needs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Undo {
    /// At most one for each length of period.
    pub(super) origins: Vec<Origin>,
    /// Closed periods that are now part of a longer one, oldest first.
    pub(super) joined: Vec<PeriodUsage>,
}

/// A period as it was before any edit.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Origin {
    pub start: Time,
    pub end: Time,
    pub period: Period,
    /// Of the first edit that met it.
    pub revision: u32,
}

/// The form to keep.
#[derive(Debug, Clone)]
pub enum Periods {
    /// One period with nothing reserved and no top-up.
    Plain {
        start: Second,
        end: Second,
        keep_until: Second,
        confirmed: u64,
        is_limited: bool,
        last_limit: u64,
    },
    Any {
        list: Box<[PeriodUsage]>,
        keep_until: Time,
    },
    /// With edits to undo.
    Edited(Box<Unpacked>),
}

/// A whole second before the year 2106, or [`Time::NEVER`].
#[derive(Debug, Clone, Copy)]
pub struct Second(u32);

impl Second {
    fn exactly(time: Time) -> Option<Second> {
        let second = Second(u32::try_from(time.0 / 1000).unwrap_or(u32::MAX));
        (second.time() == time).then_some(second)
    }

    fn time(self) -> Time {
        match self.0 {
            u32::MAX => Time::NEVER,
            second => Time(u64::from(second) * 1000),
        }
    }
}

impl Periods {
    fn plain(list: &[PeriodUsage], keep_until: Time) -> Option<Periods> {
        let [period] = list else { return None };
        if period.reserved > 0 || period.top_up > 0 {
            return None;
        }
        Some(Periods::Plain {
            start: Second::exactly(period.start)?,
            end: Second::exactly(period.end)?,
            keep_until: Second::exactly(keep_until)?,
            confirmed: period.confirmed,
            is_limited: period.last_limit.is_some(),
            last_limit: period.last_limit.unwrap_or(0),
        })
    }

    pub fn keep_until(&self) -> Time {
        match *self {
            Periods::Plain { keep_until, .. } => keep_until.time(),
            Periods::Any { keep_until, .. } => keep_until,
            Periods::Edited(ref periods) => periods.keep_until,
        }
    }

    pub fn read<R>(&self, read: impl FnOnce(&[PeriodUsage]) -> R) -> R {
        match *self {
            Periods::Plain {
                start,
                end,
                confirmed,
                is_limited,
                last_limit,
                ..
            } => read(&[PeriodUsage {
                confirmed,
                last_limit: is_limited.then_some(last_limit),
                ..PeriodUsage::unused(start.time(), end.time())
            }]),
            Periods::Any { ref list, .. } => read(list),
            Periods::Edited(ref periods) => read(&periods.list),
        }
    }

    pub fn change<R>(&mut self, change: impl FnOnce(&mut Unpacked) -> R) -> R {
        let keep_until = self.keep_until();
        let mut periods = Unpacked {
            keep_until,
            ..Unpacked::default()
        };
        match self {
            Periods::Plain { .. } => periods.list = self.read(SmallVec::from_slice),
            Periods::Any { list, .. } => periods.list = mem::take(list).into_vec().into(),
            Periods::Edited(edited) => periods = mem::take(edited),
        }
        let result = change(&mut periods);
        *self = periods.into();
        result
    }
}

impl From<Unpacked> for Periods {
    fn from(periods: Unpacked) -> Periods {
        if !(periods.undo.origins.is_empty() && periods.undo.joined.is_empty()) {
            return Periods::Edited(Box::new(periods));
        }
        let (list, keep_until) = (periods.list, periods.keep_until);
        Periods::plain(&list, keep_until).unwrap_or_else(|| Periods::Any {
            // `into_boxed_slice` would allocate room for several and then shrink it.
            list: match list.spilled() {
                true => list.into_boxed_slice(),
                false => list.as_slice().into(),
            },
            keep_until,
        })
    }
}

impl Default for Periods {
    fn default() -> Periods {
        Periods::Any {
            list: Box::default(),
            keep_until: Time(0),
        }
    }
}

impl Serialize for Periods {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let undo = match self {
            Periods::Edited(periods) => Some(&periods.undo),
            _ => None,
        };
        self.read(|list| (list, self.keep_until(), undo).serialize(serializer))
    }
}

impl<'de> Deserialize<'de> for Periods {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Periods, D::Error> {
        let (list, keep_until, undo): (_, _, Option<Undo>) =
            Deserialize::deserialize(deserializer)?;
        let undo = undo.unwrap_or_default();
        Ok(Periods::from(Unpacked {
            list,
            keep_until,
            undo,
        }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::ledger::codec;
    use crate::ledger::counter::Counter;
    use crate::ledger::tests::Scene;
    use crate::ledger::{Demand, Key};

    #[test]
    fn a_first_period_of_any_length_needs_no_allocation() {
        for period in ["day", "week", "month", "year", "forever"] {
            let limit = format!("kind = 'quota', period = '{period}', limit = 9000000000000");
            let mut scene = Scene::with(&[&limit]);
            scene.wait(1).check(5_000_000_000);
            let demand = Demand::new(scene.ledger.rules(), 0, Key::default(), None, 0);
            let counter = scene.ledger.counter(&demand);
            let Some(Counter::Quota(periods)) = counter.as_deref() else {
                panic!("{period}: nothing was counted");
            };
            assert!(matches!(periods, Periods::Plain { .. }), "{period}");
        }
    }

    fn time() -> impl Strategy<Value = Time> {
        let last = u64::from(u32::MAX) * 1000;
        let whole = select(vec![0, 1000, last - 1000, u64::MAX]);
        let other = select(vec![1, last, last + 1000, u64::MAX - 1]);
        prop_oneof![5 => whole, 1 => other].prop_map(Time)
    }

    fn period() -> impl Strategy<Value = PeriodUsage> {
        let count = || select(vec![0, 0, 0, 1, u64::MAX]);
        let counts = (count(), count(), count(), prop::option::of(count()));
        (time(), time(), counts).prop_map(|(start, end, counts)| PeriodUsage {
            start,
            end,
            confirmed: counts.0,
            reserved: counts.1,
            top_up: counts.2,
            last_limit: counts.3,
        })
    }

    proptest! {
        #[test]
        fn packing_loses_nothing(list in prop::collection::vec(period(), 0..3), keep_until in time()) {
            let bytes = codec::encode(&(list, keep_until, None::<Undo>));
            let mut packed: Periods = codec::decode(&bytes).unwrap();
            packed.change(|_| {});
            prop_assert_eq!(codec::encode(&packed), bytes);
        }
    }
}
