//! A hash table that can be frozen cheaply and knows which record is due next.
//!
//! Records live in shards of bounded size, split one at a time (linear hashing), so growth never
//! moves much at once. While a frozen view shares a shard, changes go to a patch beside it, so a
//! checkpoint costs a copy of only the records that change meanwhile. Hash order differs from node
//! to node and must never decide anything; the order of expiry is by time and key, the same
//! everywhere.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;

use hashbrown::HashTable;

use super::Time;

const RECORDS_PER_SHARD: usize = 1024;

pub trait Record: Clone {
    /// When the record stops mattering, or [`Time::NEVER`].
    fn due(&self) -> Time;

    /// Whether the record says no more than its absence would.
    fn is_void(&self) -> bool {
        false
    }
}

#[derive(Debug, Clone)]
struct Shard<K, V> {
    records: Arc<HashTable<(K, V)>>,
    /// What has changed while `records` was shared. `None` is a removal.
    patch: Option<Arc<Patch<K, V>>>,
}

type Patch<K, V> = HashTable<(K, Option<V>)>;

impl<K, V> From<HashTable<(K, V)>> for Shard<K, V> {
    fn from(records: HashTable<(K, V)>) -> Self {
        Shard {
            records: Arc::new(records),
            patch: None,
        }
    }
}

impl<K: Hash + Eq + Clone, V: Clone> Shard<K, V> {
    /// The records with the patch worked in, after a copy if they are still shared.
    fn own(&mut self, hasher: &RandomState) -> &mut HashTable<(K, V)> {
        let records = Arc::make_mut(&mut self.records);
        for (key, value) in self.patch.take().into_iter().flat_map(Arc::unwrap_or_clone) {
            edit_in(records, hasher, hasher.hash_one(&key), &key, |_, slot| {
                *slot = value
            });
        }
        records
    }

    /// Gives `change` the stored copy of the key, which shares its memory, and the record.
    fn edit<R>(
        &mut self,
        hasher: &RandomState,
        hash: u64,
        key: &K,
        change: impl FnOnce(&K, &mut Option<V>) -> R,
    ) -> R {
        if Arc::get_mut(&mut self.records).is_some() {
            return edit_in(self.own(hasher), hasher, hash, key, change);
        }
        let patch = Arc::make_mut(self.patch.get_or_insert_default());
        let entry = patch.entry(
            hash,
            |record| record.0 == *key,
            |record| hasher.hash_one(&record.0),
        );
        let entry =
            entry.or_insert_with(
                || match self.records.find(hash, |record| record.0 == *key) {
                    Some((key, value)) => (key.clone(), Some(value.clone())),
                    None => (key.clone(), None),
                },
            );
        let (key, slot) = entry.into_mut();
        change(key, slot)
    }
}

fn edit_in<K: Hash + Eq + Clone, V, R>(
    records: &mut HashTable<(K, V)>,
    hasher: &RandomState,
    hash: u64,
    key: &K,
    change: impl FnOnce(&K, &mut Option<V>) -> R,
) -> R {
    let rehash = |record: &(K, V)| hasher.hash_one(&record.0);
    let found = records.find_entry(hash, |record| record.0 == *key);
    let (key, mut slot) = match found.ok().map(|entry| entry.remove().0) {
        Some((key, value)) => (key, Some(value)),
        None => (key.clone(), None),
    };
    let result = change(&key, &mut slot);
    if let Some(value) = slot {
        records.insert_unique(hash, (key, value), rehash);
    } else if records.capacity() > 64 + 4 * records.len() {
        records.shrink_to_fit(rehash);
    }
    result
}

/// The records alone. A clone is a frozen view that costs two pointers a shard.
#[derive(Debug, Clone)]
pub struct View<K, V> {
    hasher: RandomState,
    shards: Vec<Shard<K, V>>,
}

impl<K: Hash + Eq + Clone, V: Clone> View<K, V> {
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let hash = self.hasher.hash_one(key);
        let shard = &self.shards[shard_of(hash, self.shards.len())];
        let patch = shard.patch.as_ref();
        match patch.and_then(|patch| patch.find(hash, |record| record.0.borrow() == key)) {
            Some((_, changed)) => changed.as_ref(),
            None => Some(
                &shard
                    .records
                    .find(hash, |record| record.0.borrow() == key)?
                    .1,
            ),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.shards
            .iter()
            .flat_map(move |Shard { records, patch }| {
                let is_patched = move |key: &K| {
                    patch.iter().any(|patch| {
                        patch
                            .find(self.hasher.hash_one(key), |record| record.0 == *key)
                            .is_some()
                    })
                };
                let kept = records.iter().filter(move |record| !is_patched(&record.0));
                let changed = patch.iter().flat_map(|patch| patch.iter());
                kept.map(|(key, value)| (key, value))
                    .chain(changed.filter_map(|(key, value)| Some((key, value.as_ref()?))))
            })
    }

    /// A view of each shard, so that a long walk can let go of what it has passed.
    pub fn pieces(&self) -> impl Iterator<Item = View<K, V>> {
        self.shards.iter().map(|shard| View {
            hasher: self.hasher.clone(),
            shards: vec![shard.clone()],
        })
    }
}

fn shard_of(hash: u64, shards: usize) -> usize {
    // A shard's own table uses the lowest and the highest bits.
    let span = shards.next_power_of_two();
    let index = (hash >> 24) as usize & (span - 1);
    if index < shards {
        index
    } else {
        index - span / 2
    }
}

#[derive(Debug)]
pub struct Table<K, V> {
    view: View<K, V>,
    len: usize,
    due: BTreeSet<(Time, K)>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Table {
            view: View {
                hasher: RandomState::new(),
                shards: vec![HashTable::new().into()],
            },
            len: 0,
            due: BTreeSet::new(),
        }
    }
}

impl<K: Hash + Ord + Clone, V: Record> Table<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn view(&self) -> &View<K, V> {
        &self.view
    }

    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.view.get(key)
    }

    pub fn insert(&mut self, key: &K, value: V) {
        self.edit(key, |slot| *slot = Some(value));
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.edit(key, Option::take)
    }

    /// Lets `change` create, alter or remove a record, and keeps the index true.
    pub fn edit<R>(&mut self, key: &K, change: impl FnOnce(&mut Option<V>) -> R) -> R {
        let View { hasher, shards } = &mut self.view;
        let hash = hasher.hash_one(key);
        let index = shard_of(hash, shards.len());
        let result = shards[index].edit(hasher, hash, key, |key, slot| {
            let due_of = |slot: &Option<V>| slot.as_ref().map_or(Time::NEVER, V::due);
            let was_due = due_of(slot);
            self.len -= usize::from(slot.is_some());
            let result = change(slot);
            slot.take_if(|value| value.is_void());
            self.len += usize::from(slot.is_some());

            let due = due_of(slot);
            if due != was_due && was_due != Time::NEVER {
                self.due.remove(&(was_due, key.clone()));
            }
            if due != was_due && due != Time::NEVER {
                self.due.insert((due, key.clone()));
            }
            result
        });
        if self.len > shards.len() * RECORDS_PER_SHARD {
            self.split();
        }
        result
    }

    fn split(&mut self) {
        let View { hasher, shards } = &mut self.view;
        let rehash = |record: &(K, V)| hasher.hash_one(&record.0);
        let count = shards.len() + 1;
        let source = shards.len() - count.next_power_of_two() / 2;
        let old = shards[source].own(hasher);
        let mut new = HashTable::with_capacity(old.len() / 2);
        for record in old.extract_if(|record| shard_of(rehash(record), count) != source) {
            new.insert_unique(rehash(&record), record, rehash);
        }
        old.shrink_to_fit(rehash);
        shards.push(new.into());
    }

    pub fn next_due(&self) -> Time {
        self.due.first().map_or(Time::NEVER, |first| first.0)
    }

    /// Takes out the record that was due first, if it was due by `now`.
    pub fn pop_due(&mut self, now: Time) -> Option<(K, V)> {
        let (_, key) = self.due.first().filter(|first| first.0 <= now)?.clone();
        let value = self.remove(&key)?;
        Some((key, value))
    }

    /// Drops what was due by `now`, as far as `budget` goes.
    pub fn sweep(&mut self, now: Time, budget: &mut usize) {
        while *budget > 0 && self.pop_due(now).is_some() {
            *budget -= 1;
        }
    }
}

impl<K: Hash + Ord + Clone, V: Record> Extend<(K, V)> for Table<K, V> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, records: I) {
        for (key, value) in records {
            self.insert(&key, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Record for Time {
        fn due(&self) -> Time {
            *self
        }
    }

    #[test]
    fn a_frozen_view_outlasts_growth_change_and_expiry() {
        let mut table = Table::default();
        for key in 0..5_000_u64 {
            table.insert(&key, Time(key));
        }
        let frozen = table.view().clone();
        table.remove(&0);
        table.insert(&1, Time(7));
        let patched = table.view().clone();
        for key in 0..20_000_u64 {
            table.insert(&key, Time(20_000 - key));
        }
        assert_eq!(table.len(), 20_000);
        for key in (0..20_000).rev() {
            assert_eq!(table.pop_due(Time(19_999 - key)), None);
            let due = Time(20_000 - key);
            assert_eq!(table.pop_due(due), Some((key, due)));
        }
        assert_eq!((table.len(), table.next_due()), (0, Time::NEVER));
        assert_eq!(table.view().iter().count(), 0);
        assert!(
            table
                .view
                .shards
                .iter()
                .all(|shard| shard.records.capacity() < 128)
        );
        assert_eq!(
            patched
                .pieces()
                .map(|piece| piece.iter().count())
                .sum::<usize>(),
            4_999
        );
        assert_eq!(
            [0, 1, 2].map(|key| patched.get(&key).copied()),
            [None, Some(Time(7)), Some(Time(2))]
        );
        assert_eq!(frozen.iter().count(), 5_000);
        assert!((0..5_000).all(|key| frozen.get(&key) == Some(&Time(key))));
    }

    #[test]
    fn a_change_under_a_frozen_view_copies_that_record_alone() {
        let shared = Arc::new(crate::ledger::tests::account());
        let mut table = Table::default();
        table.extend((0..3_000_u64).map(|key| (key, shared.clone())));
        let frozen = table.view().clone();
        (0..10).for_each(|key| table.edit(&key, |_| {}));
        assert_eq!(Arc::strong_count(&shared), 1 + 3_000 + 10);
        drop(frozen);
        (0..10).for_each(|key| table.edit(&key, |_| {}));
        assert_eq!(Arc::strong_count(&shared), 1 + 3_000);
    }
}
