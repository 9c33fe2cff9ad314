//! The bans. A request is looked up once for each *shape*, a set of key names that some ban has, so
//! the cost does not grow with their number.

use std::collections::BTreeMap;

use crate::ledger::table::{Record, Table, View};
use crate::ledger::{Ban, Key, Keys, Size, Time};

const MAX_SHAPES: usize = 32;

impl Record for Ban {
    fn due(&self) -> Time {
        self.expires_at
    }

    fn size(&self, key_bytes: u64) -> Size {
        Size::part(88 + key_bytes + self.note.as_deref().map_or(0, Size::text_bytes))
    }
}

#[derive(Debug, Default)]
pub struct Bans {
    /// By names and values in turn, in the order of the names.
    pub(in crate::ledger) table: Table<Key, Ban>,
    /// How many have each. It follows from the table, and is not stored.
    shapes: BTreeMap<Vec<String>, usize>,
}

fn shape(pairs: &Key) -> Vec<String> {
    pairs.parts().step_by(2).map(str::to_owned).collect()
}

impl Bans {
    pub fn is_empty(&self) -> bool {
        self.shapes.is_empty()
    }

    /// The names of the keys that bans have, some of them more than once.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.shapes.keys().flatten()
    }

    /// Whether the keys include all those of some ban.
    pub fn cover(&self, keys: &Keys, now: Time) -> bool {
        self.shapes.keys().any(|names| {
            let parts = names.iter().flat_map(|it| [Some(&**it), keys.get(it)]);
            let pairs: Option<Key> = parts.collect();
            (pairs.and_then(|it| self.table.get(&it))).is_some_and(|it| now < it.expires_at)
        })
    }

    pub fn view(&self) -> View<Key, Ban> {
        self.table.view().clone()
    }

    pub(in crate::ledger) fn has_room_for(&self, pairs: &Key) -> bool {
        self.shapes.len() < MAX_SHAPES || self.shapes.contains_key(&shape(pairs))
    }

    /// Gives the one that was there.
    pub(in crate::ledger) fn set(&mut self, pairs: &Key, ban: Option<Ban>) -> Option<Ban> {
        let added = usize::from(ban.is_some());
        let old = self.table.edit(pairs, |slot| std::mem::replace(slot, ban));
        let shape = shape(pairs);
        let count = self.shapes.remove(&shape).unwrap_or(0) + added - usize::from(old.is_some());
        self.shapes.extend((count > 0).then_some((shape, count)));
        old
    }

    pub(in crate::ledger) fn sweep(&mut self, now: Time, budget: &mut usize) {
        while *budget > 0
            && let Some(pairs) = self.table.first_due(now).cloned()
        {
            *budget -= 1;
            self.set(&pairs, None);
        }
    }
}
