//! How a quota's periods are held. One plain period, the usual case, needs no allocation.
//!
//! The form is not part of the encoding, which always has the fields of [`Tabs`].

use std::mem;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::Tab;
use super::recalendar::Undo;
use crate::ledger::Time;

/// The form to work on.
#[derive(Debug, Clone, Default)]
pub struct Tabs {
    /// The periods that saw any use, oldest first. Only the last can be open.
    pub list: SmallVec<[Tab; 1]>,
    /// When the last of them is too old for the history.
    pub keep_until: Time,
    pub undo: Undo,
}

/// The form to keep.
#[derive(Debug, Clone)]
pub enum Packed {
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
        list: Box<[Tab]>,
        keep_until: Time,
    },
    /// With edits to undo.
    Edited(Box<Tabs>),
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

impl Packed {
    fn plain(list: &[Tab], keep_until: Time) -> Option<Packed> {
        let [tab] = list else { return None };
        if tab.reserved > 0 || tab.top_up > 0 {
            return None;
        }
        Some(Packed::Plain {
            start: Second::exactly(tab.start)?,
            end: Second::exactly(tab.end)?,
            keep_until: Second::exactly(keep_until)?,
            confirmed: tab.confirmed,
            is_limited: tab.last_limit.is_some(),
            last_limit: tab.last_limit.unwrap_or(0),
        })
    }

    pub fn keep_until(&self) -> Time {
        match *self {
            Packed::Plain { keep_until, .. } => keep_until.time(),
            Packed::Any { keep_until, .. } => keep_until,
            Packed::Edited(ref tabs) => tabs.keep_until,
        }
    }

    pub fn read<R>(&self, read: impl FnOnce(&[Tab]) -> R) -> R {
        match *self {
            Packed::Plain {
                start,
                end,
                confirmed,
                is_limited,
                last_limit,
                ..
            } => read(&[Tab {
                start: start.time(),
                end: end.time(),
                confirmed,
                last_limit: is_limited.then_some(last_limit),
                ..Tab::default()
            }]),
            Packed::Any { ref list, .. } => read(list),
            Packed::Edited(ref tabs) => read(&tabs.list),
        }
    }

    pub fn change<R>(&mut self, change: impl FnOnce(&mut Tabs) -> R) -> R {
        let keep_until = self.keep_until();
        let mut tabs = Tabs {
            keep_until,
            ..Tabs::default()
        };
        match self {
            Packed::Plain { .. } => tabs.list = self.read(SmallVec::from_slice),
            Packed::Any { list, .. } => tabs.list = mem::take(list).into_vec().into(),
            Packed::Edited(edited) => tabs = mem::take(edited),
        }
        let result = change(&mut tabs);
        *self = tabs.into();
        result
    }
}

impl From<Tabs> for Packed {
    fn from(tabs: Tabs) -> Packed {
        if !tabs.undo.is_empty() {
            return Packed::Edited(Box::new(tabs));
        }
        let Tabs {
            list, keep_until, ..
        } = tabs;
        Packed::plain(&list, keep_until).unwrap_or_else(|| Packed::Any {
            // `into_boxed_slice` would allocate room for several and then shrink it.
            list: match list.spilled() {
                true => list.into_boxed_slice(),
                false => list.as_slice().into(),
            },
            keep_until,
        })
    }
}

impl Default for Packed {
    fn default() -> Packed {
        Packed::Any {
            list: Box::default(),
            keep_until: Time(0),
        }
    }
}

impl Serialize for Packed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let undo = match self {
            Packed::Edited(tabs) => Some(&tabs.undo),
            _ => None,
        };
        self.read(|list| (list, self.keep_until(), undo).serialize(serializer))
    }
}

impl<'de> Deserialize<'de> for Packed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Packed, D::Error> {
        let (list, keep_until, undo): (_, _, Option<Undo>) =
            Deserialize::deserialize(deserializer)?;
        let undo = undo.unwrap_or_default();
        Ok(Tabs {
            list,
            keep_until,
            undo,
        }
        .into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::ledger::codec;
    use crate::ledger::tests::Scene;
    use crate::ledger::{Counter, Demand, Key};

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
            assert!(matches!(periods.0, Packed::Plain { .. }), "{period}");
        }
    }

    fn time() -> impl Strategy<Value = Time> {
        let last = u64::from(u32::MAX) * 1000;
        let whole = select(vec![0, 1000, last - 1000, u64::MAX]);
        let other = select(vec![1, last, last + 1000, u64::MAX - 1]);
        prop_oneof![5 => whole, 1 => other].prop_map(Time)
    }

    fn tab() -> impl Strategy<Value = Tab> {
        let count = || select(vec![0, 0, 0, 1, u64::MAX]);
        let counts = (count(), count(), count(), prop::option::of(count()));
        (time(), time(), counts).prop_map(|(start, end, counts)| Tab {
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
        fn packing_loses_nothing(list in prop::collection::vec(tab(), 0..3), keep_until in time()) {
            let bytes = codec::encode(&(list, keep_until, None::<Undo>));
            let mut packed: Packed = codec::decode(&bytes).unwrap();
            packed.change(|_| {});
            prop_assert_eq!(codec::encode(&packed), bytes);
        }
    }
}
