//! A hash table that can be frozen cheaply and knows which record is due next.
//!
//! Records live in copy-on-write shards of bounded size, split one at a time (linear hashing). So
//! neither growth nor a checkpoint ever copies much at once. Hash order differs from node to node
//! and must never decide anything; the order of expiry is by time and key, the same everywhere.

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

pub type Shard<K, V> = Arc<HashTable<(K, V)>>;

/// The records alone. A clone is a frozen view that costs one pointer a shard.
#[derive(Debug, Clone)]
pub struct View<K, V> {
    hasher: RandomState,
    shards: Vec<Shard<K, V>>,
}

impl<K: Hash + Eq, V> View<K, V> {
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let hash = self.hasher.hash_one(key);
        let shard = &self.shards[shard_of(hash, self.shards.len())];
        let (_, value) = shard.find(hash, |record| record.0.borrow() == key)?;
        Some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(K, V)> {
        self.shards.iter().flat_map(|shard| shard.iter())
    }

    pub fn shards(&self) -> impl Iterator<Item = Shard<K, V>> {
        self.shards.iter().cloned()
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
                shards: vec![Shard::default()],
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

    pub fn insert(&mut self, key: &K, value: V) -> Option<V> {
        self.edit(key, |slot| slot.replace(value))
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.edit(key, Option::take)
    }

    /// Lets `change` create, alter or remove a record, and keeps the index true.
    pub fn edit<R>(&mut self, key: &K, change: impl FnOnce(&mut Option<V>) -> R) -> R {
        let View { hasher, shards } = &mut self.view;
        let rehash = |record: &(K, V)| hasher.hash_one(&record.0);
        let hash = hasher.hash_one(key);
        let index = shard_of(hash, shards.len());
        let shard = Arc::make_mut(&mut shards[index]);

        let (key, mut slot) = match shard.find_entry(hash, |record| record.0 == *key) {
            Ok(entry) => {
                let ((key, value), _) = entry.remove();
                self.len -= 1;
                (key, Some(value))
            }
            Err(_) => (key.clone(), None),
        };
        let was_due = slot.as_ref().map_or(Time::NEVER, V::due);
        let result = change(&mut slot);
        let slot = slot.filter(|value| !value.is_void());

        let due = slot.as_ref().map_or(Time::NEVER, V::due);
        if due != was_due && was_due != Time::NEVER {
            self.due.remove(&(was_due, key.clone()));
        }
        if due != was_due && due != Time::NEVER {
            self.due.insert((due, key.clone()));
        }
        if let Some(value) = slot {
            shard.insert_unique(hash, (key, value), rehash);
            self.len += 1;
        } else if shard.capacity() > 64 + 4 * shard.len() {
            shard.shrink_to_fit(rehash);
        }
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
        let old = Arc::make_mut(&mut shards[source]);
        let mut new = HashTable::with_capacity(old.len() / 2);
        for record in old.extract_if(|record| shard_of(rehash(record), count) != source) {
            new.insert_unique(rehash(&record), record, rehash);
        }
        old.shrink_to_fit(rehash);
        shards.push(Arc::new(new));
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
        assert!(table.view().shards().all(|shard| shard.capacity() < 128));
        assert_eq!(frozen.iter().count(), 5_000);
        assert!((0..5_000).all(|key| frozen.get(&key) == Some(&Time(key))));
    }
}
