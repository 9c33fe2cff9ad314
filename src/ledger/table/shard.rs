//! A part of a table, small enough to split or copy at once.
//!
//! While a frozen view shares a shard's records, changes go to a patch beside them, so a checkpoint
//! costs a copy of only the records that change meanwhile. The first edit after that works the
//! patch in. No view needs the shard's [`Queue`], so it is never shared.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::mem;
use std::sync::Arc;

use super::queue::Queue;
use super::records::{Entry, Place, Record, Records, due_of};
use crate::env::random::Keyed;
use crate::ledger::Time;

#[derive(Debug, Clone)]
pub struct Shard<K, V> {
    pub records: Arc<Records<K, V>>,
    /// What has changed while `records` was shared.
    patch: Option<Arc<Records<K, V>>>,
}

impl<K, V> From<Records<K, V>> for Shard<K, V> {
    fn from(records: Records<K, V>) -> Self {
        Shard {
            records: Arc::new(records),
            patch: None,
        }
    }
}

impl<K: Hash + Eq, V> Shard<K, V> {
    pub fn get<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let mut layers = self.patch.iter().chain([&self.records]);
        let entry = layers.find_map(|layer| Some(&layer[layer.find(hash, key)?]))?;
        entry.1.as_ref()
    }

    pub fn iter(&self, hasher: &Keyed) -> impl Iterator<Item = (&K, &V)> {
        let patch = self.patch.as_deref();
        let is_kept = move |(key, _): &&Entry<K, V>| {
            patch.is_none_or(|patch| patch.find(hasher.hash_one(key), key).is_none())
        };
        let kept = self.records.iter().filter(is_kept);
        kept.chain(patch.into_iter().flat_map(Records::iter))
            .filter_map(|(key, value)| Some((key, value.as_ref()?)))
    }
}

impl<K: Hash + Ord + Clone, V: Record> Shard<K, V> {
    /// Lets `change` at the record, and keeps the queue true.
    pub fn edit<R>(
        &mut self,
        queue: &mut Queue<K>,
        hasher: &Keyed,
        hash: u64,
        key: &K,
        change: impl FnOnce(&mut Option<V>) -> R,
    ) -> R {
        if Arc::strong_count(&self.records) > 1 {
            return self.edit_patch(queue, hasher, hash, key, change);
        }
        let records = self.own(queue, hasher);
        let Some(place) = records.find(hash, key) else {
            let mut slot = None;
            let result = change(&mut slot);
            if let Some(due) = slot.as_ref().map(V::due) {
                let place = records.push(hasher, hash, (key.clone(), slot));
                if due != Time::NEVER {
                    queue.insert(records, place);
                }
            }
            return result;
        };
        let slot = &mut records[place].1;
        let was_due = due_of(slot);
        let result = change(slot);
        let (due, is_gone) = (due_of(slot), slot.is_none());
        if due != was_due && was_due != Time::NEVER {
            queue.remove(place);
        }
        if due != was_due && due != Time::NEVER {
            queue.insert(records, place);
        }
        if is_gone {
            remove(records, queue, hasher, hash, place);
        }
        result
    }

    fn edit_patch<R>(
        &mut self,
        queue: &mut Queue<K>,
        hasher: &Keyed,
        hash: u64,
        key: &K,
        change: impl FnOnce(&mut Option<V>) -> R,
    ) -> R {
        let frozen = self.records.find(hash, key);
        let patch = Arc::make_mut(self.patch.get_or_insert_default());
        let place = patch.find(hash, key).unwrap_or_else(|| {
            let copy = frozen.map(|place| self.records[place].clone());
            patch.push(hasher, hash, copy.unwrap_or_else(|| (key.clone(), None)))
        });
        let (key, slot) = &mut patch[place];
        let was_due = due_of(slot);
        let result = change(slot);
        let due = due_of(slot);
        let was_queued = due != was_due && was_due != Time::NEVER;
        if was_queued && !queue.patched.remove(&(was_due, key.clone())) {
            queue.remove(frozen.expect("a new record is queued with the patch"));
        }
        if due != was_due && due != Time::NEVER {
            queue.patched.insert((due, key.clone()));
        }
        // Keys that come and go under a long-lived view must not pile up.
        if slot.is_none() && frozen.is_none() {
            patch.remove(hasher, hash, place);
        }
        result
    }

    /// The records with the patch worked in, after a copy if they are still shared.
    pub fn own(&mut self, queue: &mut Queue<K>, hasher: &Keyed) -> &mut Records<K, V> {
        let records = Arc::make_mut(&mut self.records);
        let Some(patch) = self.patch.take() else {
            return records;
        };
        for (key, value) in Arc::unwrap_or_clone(patch).into_entries() {
            let hash = hasher.hash_one(&key);
            match (records.find(hash, &key), value) {
                (Some(place), None) => remove(records, queue, hasher, hash, place),
                (Some(place), value) => records[place].1 = value,
                (None, value) => drop(records.push(hasher, hash, (key, value))),
            }
        }
        for (_, key) in mem::take(&mut queue.patched) {
            let place = records.find(hasher.hash_one(&key), &key);
            queue.insert(records, place.expect("a queued record exists"));
        }
        records
    }

    /// Takes out all the records, the queued ones first and in order.
    pub fn drain(&mut self, queue: &mut Queue<K>, hasher: &Keyed) -> Vec<Entry<K, V>> {
        let records = mem::take(self.own(queue, hasher));
        let mut rest = Vec::with_capacity(records.len());
        rest.extend(records.into_entries().map(Some));
        let mut all = Vec::with_capacity(rest.len());
        let take = |place| rest[usize::from(place)].take();
        all.extend(queue.places().filter_map(take));
        all.extend(rest.into_iter().flatten());
        all
    }
}

/// Removes a record that is not queued.
fn remove<K: Hash + Ord, V>(
    records: &mut Records<K, V>,
    queue: &mut Queue<K>,
    hasher: &Keyed,
    hash: u64,
    place: Place,
) {
    if let Some(left) = records.remove(hasher, hash, place) {
        queue.follow(left, place);
    }
}
