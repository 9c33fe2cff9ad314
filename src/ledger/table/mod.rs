//! A compact hash table that can be frozen cheaply and knows which record is due next.
//!
//! Records live in shards of bounded size, split and joined one at a time (linear hashing), so no
//! change of size moves much at once. Each shard queues its own records, and the table orders only
//! the first of each. Hash order differs from node to node and must never decide anything; the
//! order of expiry is by time and key, the same everywhere.

mod holdings;
mod queue;
mod records;
mod shard;
#[cfg(test)]
mod tests;

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash};

pub use self::holdings::{Holdings, Lack, check_cap};
use self::queue::Queue;
pub use self::records::{Record, TableKey};
use self::records::{Records, due_of};
use self::shard::Shard;
use super::{Size, Tenant, Time};
use crate::env::courtesy::note_work;
use crate::env::random::Keyed;

/// The mean at which a shard is split. Two are joined at a quarter of it.
const RECORDS_PER_SHARD: usize = 1024;

/// The records alone. A clone is a frozen view that costs two pointers a shard.
#[derive(Debug, Clone)]
pub struct View<K, V> {
    /// Keyed at random, since callers choose the keys.
    hasher: Keyed,
    shards: Vec<Shard<K, V>>,
}

impl<K: Hash + Eq + Clone, V: Clone> View<K, V> {
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let hash = self.hasher.hash_one(key);
        self.shards[shard_of(hash, self.shards.len())].get(hash, key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let shards = self.shards.iter();
        shards.flat_map(|shard| shard.iter(&self.hasher))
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
    // A shard's own index uses the lowest and the highest bits.
    let span = shards.next_power_of_two();
    let index = (hash >> 24) as usize & (span - 1);
    if index < shards {
        index
    } else {
        index - span / 2
    }
}

/// The shard that the last of so many is split from.
fn parent_of_last(shards: usize) -> usize {
    shards - 1 - shards.next_power_of_two() / 2
}

#[derive(Debug)]
pub struct Table<K, V> {
    view: View<K, V>,
    len: usize,
    holdings: Holdings,
    /// One for each shard.
    queues: Vec<Queue<K>>,
    /// The head of each queue.
    firsts: BTreeSet<(Time, K)>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Table::new(Keyed::default())
    }
}

impl<K, V> Table<K, V> {
    pub fn new(hasher: Keyed) -> Self {
        Table {
            view: View {
                hasher,
                shards: vec![Records::default().into()],
            },
            len: 0,
            holdings: Holdings::default(),
            queues: vec![Queue::default()],
            firsts: BTreeSet::new(),
        }
    }
}

fn weigh(key: &impl TableKey, record: Option<&impl Record>) -> (Tenant, Size) {
    record.map_or_else(Default::default, |it| {
        (it.tenant(), it.size(key.heap_bytes()))
    })
}

impl<K: TableKey, V: Record> Table<K, V> {
    pub fn holdings(&self) -> &Holdings {
        &self.holdings
    }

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

    pub fn insert_if_absent(&mut self, key: &K, value: &V) {
        if self.get(key).is_none() {
            self.insert(key, value.clone());
        }
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.edit(key, Option::take)
    }

    /// Lets `change` create, alter or remove a record, and keeps the order of expiry true.
    pub fn edit<R>(&mut self, key: &K, change: impl FnOnce(&mut Option<V>) -> R) -> R {
        let View { hasher, shards } = &mut self.view;
        let hash = hasher.hash_one(key);
        let index = shard_of(hash, shards.len());
        let queue = &mut self.queues[index];
        let (result, was_due, due) = shards[index].edit(queue, hasher, hash, key, |slot| {
            let (was_due, before) = (due_of(slot), weigh(key, slot.as_ref()));
            self.len -= usize::from(slot.is_some());
            let result = change(slot);
            slot.take_if(|value| value.is_void());
            self.len += usize::from(slot.is_some());
            self.holdings.replace(before, weigh(key, slot.as_ref()));
            (result, was_due, due_of(slot))
        });
        let is_reached = |first: &(Time, K)| (was_due.min(due), key) <= (first.0, &first.1);
        if due != was_due && queue.listed.as_ref().is_none_or(is_reached) {
            self.list_first(index);
        }

        let count = self.queues.len();
        if self.len > count * RECORDS_PER_SHARD {
            self.split().into_iter().for_each(|index| self.sort(index));
        } else if self.len < (count - 1) * RECORDS_PER_SHARD / 4 {
            self.join();
        }
        result
    }

    /// The keys of the records that `is_picked`. They come in hash order, so what is done to one must
    /// not depend on the others.
    pub(super) fn keys_where(&self, is_picked: impl Fn(&K, &V) -> bool) -> Vec<K> {
        let picked = self.view.iter().filter(|(key, it)| is_picked(key, it));
        picked.map(|(key, _)| key.clone()).collect()
    }

    /// Lets `change` at each record that `is_picked`.
    pub(super) fn edit_where(
        &mut self,
        is_picked: impl Fn(&V) -> bool,
        change: impl Fn(&K, &mut V),
    ) {
        for key in self.keys_where(|_, it| is_picked(it)) {
            self.edit(&key, |slot| slot.as_mut().map(|it| change(&key, it)));
        }
    }

    /// Adds a record to a new table, which must take no edit until [`Table::finish_loading`].
    /// Sorting each shard once, while it is in the cache, is far quicker than keeping it sorted.
    pub(super) fn load(&mut self, key: K, value: V) {
        note_work(1);
        let View { hasher, shards } = &mut self.view;
        let hash = hasher.hash_one(&key);
        let index = shard_of(hash, shards.len());
        let records = shards[index].own(&mut self.queues[index], hasher);
        if value.is_void() || records.find(hash, &key).is_some() {
            return;
        }
        (self.holdings).replace(Default::default(), weigh(&key, Some(&value)));
        records.push(hasher, hash, (key, Some(value)));
        self.len += 1;
        if self.len > shards.len() * RECORDS_PER_SHARD {
            self.split();
        }
    }

    pub(super) fn finish_loading(&mut self) {
        for index in 0..self.queues.len() {
            self.sort(index);
            note_work(RECORDS_PER_SHARD as u32);
        }
    }

    fn sort(&mut self, index: usize) {
        self.queues[index].sort(&self.view.shards[index].records);
        self.list_first(index);
    }

    fn list_first(&mut self, index: usize) {
        let queue = &mut self.queues[index];
        match &queue.listed {
            // A sweep takes the first each time, which needs no search.
            Some(old) if self.firsts.first() == Some(old) => drop(self.firsts.pop_first()),
            Some(old) => drop(self.firsts.remove(old)),
            None => {}
        }
        let first = queue.first(&self.view.shards[index].records);
        queue.listed = first.map(|(due, key)| (due, key.clone()));
        self.firsts.extend(queue.listed.clone());
    }

    /// Empties a shard and its queue.
    fn drain(&mut self, index: usize) -> Vec<records::Entry<K, V>> {
        let entries = self.view.shards[index].drain(&mut self.queues[index], &self.view.hasher);
        if let Some(first) = std::mem::take(&mut self.queues[index]).listed {
            self.firsts.remove(&first);
        }
        entries
    }

    /// Adds a shard, and gives the two that are left to be sorted.
    fn split(&mut self) -> [usize; 2] {
        let count = self.queues.len() + 1;
        let parent = parent_of_last(count);
        let entries = self.drain(parent);
        let View { hasher, shards } = &mut self.view;
        let [mut kept, mut moved] = [(); 2].map(|()| Records::with_capacity(entries.len() / 2));
        for entry in entries {
            let hash = hasher.hash_one(&entry.0);
            let stays = shard_of(hash, count) == parent;
            let half = if stays { &mut kept } else { &mut moved };
            half.push(hasher, hash, entry);
        }
        shards[parent] = kept.into();
        shards.push(moved.into());
        self.queues.push(Queue::default());
        [parent, count - 1]
    }

    fn join(&mut self) {
        let count = self.queues.len();
        let parent = parent_of_last(count);
        let halves = [self.drain(parent), self.drain(count - 1)];
        let View { hasher, shards } = &mut self.view;
        let mut records = Records::with_capacity(halves.iter().map(Vec::len).sum());
        for entry in halves.into_iter().flatten() {
            records.push(hasher, hasher.hash_one(&entry.0), entry);
        }
        shards[parent] = records.into();
        shards.pop();
        self.queues.pop();
        self.sort(parent);
    }

    pub fn next_due(&self) -> Time {
        self.firsts.first().map_or(Time::NEVER, |first| first.0)
    }

    /// The record that was due first, if it was due by `now`.
    pub fn first_due(&self, now: Time) -> Option<&K> {
        let first = self.firsts.first().filter(|first| first.0 <= now);
        first.map(|(_, key)| key)
    }

    /// Takes that record out.
    pub fn pop_due(&mut self, now: Time) -> Option<(K, V)> {
        let key = self.first_due(now)?.clone();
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
