//! One shard's records, packed with no gaps, and a hash index of their places.
//!
//! The half-empty slots that a hash table needs cost three bytes each here, not a record's size.
//! Pages all have one size, so growth copies no record and leaves the allocator no odd pieces.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use hashbrown::HashTable;

use crate::env::random::Keyed;
use crate::ledger::{CounterId, Digest, Key, ReservationId, Size, Tenant, Time};

/// One of the allocator's own sizes. It would round any other up, by as much as a quarter.
const PAGE_BYTES: usize = 4096;

pub trait Record: Clone {
    /// When the record stops mattering, or [`Time::NEVER`].
    fn due(&self) -> Time {
        Time::NEVER
    }

    /// Whether the record says no more than its absence would.
    fn is_void(&self) -> bool {
        false
    }

    fn tenant(&self) -> Tenant {
        Tenant::NONE
    }

    /// What counts against the caps, under a key of these [`TableKey::heap_bytes`]. It covers whatever
    /// the record may yet add with no check for room.
    fn size(&self, _key_bytes: u64) -> Size {
        Size::ZERO
    }
}

pub trait TableKey: Hash + Ord + Clone {
    fn heap_bytes(&self) -> u64 {
        0
    }
}

impl TableKey for Key {
    fn heap_bytes(&self) -> u64 {
        Key::heap_bytes(self)
    }
}

impl TableKey for CounterId {
    fn heap_bytes(&self) -> u64 {
        self.key.heap_bytes()
    }
}

impl TableKey for Arc<str> {
    fn heap_bytes(&self) -> u64 {
        Size::text_bytes(self)
    }
}

impl TableKey for ReservationId {}

impl TableKey for Digest {}

pub fn due_of<V: Record>(slot: &Option<V>) -> Time {
    slot.as_ref().map_or(Time::NEVER, V::due)
}

/// A record's position in its shard.
pub type Place = u16;

/// The value is `None` only during an edit, or in a patch, where it stands for a removal.
pub type Entry<K, V> = (K, Option<V>);

#[derive(Debug, Clone)]
pub struct Records<K, V> {
    /// All but the last are full, and none is empty.
    pages: Vec<Vec<Entry<K, V>>>,
    index: HashTable<Place>,
}

impl<K, V> Default for Records<K, V> {
    fn default() -> Self {
        Records::with_capacity(0)
    }
}

impl<K, V> Records<K, V> {
    /// How many records a page holds.
    pub const PAGE: usize = PAGE_BYTES / size_of::<Entry<K, V>>();

    pub fn with_capacity(records: usize) -> Self {
        Records {
            pages: Vec::with_capacity(records.div_ceil(Self::PAGE)),
            index: HashTable::with_capacity(records),
        }
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    /// In the order of their places.
    pub fn iter(&self) -> impl Iterator<Item = &Entry<K, V>> {
        self.pages.iter().flatten()
    }

    pub fn into_entries(self) -> impl Iterator<Item = Entry<K, V>> {
        self.pages.into_iter().flatten()
    }

    #[cfg(test)]
    pub fn slots(&self) -> usize {
        self.pages.iter().map(Vec::capacity).sum()
    }

    #[cfg(test)]
    pub fn room(&self) -> usize {
        self.slots().max(self.index.capacity())
    }
}

impl<K: Hash + Eq, V> Records<K, V> {
    pub fn find<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<Place>
    where
        K: Borrow<Q>,
    {
        let is_it = |place: &Place| self[*place].0.borrow() == key;
        self.index.find(hash, is_it).copied()
    }

    /// Adds a record whose key is not here yet.
    pub fn push(&mut self, hasher: &Keyed, hash: u64, entry: Entry<K, V>) -> Place {
        let place = Place::try_from(self.len()).expect("a keyed hash spreads records over shards");
        // Left to itself, an index that removals have clogged would double.
        if self.len() == self.index.capacity() {
            self.reindex(hasher);
        }
        match self.pages.last_mut() {
            Some(page) if page.len() < Self::PAGE => {
                // Only a first page, or a copy of one, has less than a page's room.
                if page.len() == page.capacity() {
                    page.reserve_exact(page.len().min(Self::PAGE - page.len()));
                }
                page.push(entry);
            }
            last => {
                let mut page = Vec::with_capacity(if last.is_some() { Self::PAGE } else { 1 });
                page.push(entry);
                self.pages.push(page);
            }
        }
        self.index.insert_unique(hash, place, has_room);
        place
    }

    /// Removes a record. If the last one moves to fill the gap, it gives the place that one left.
    pub fn remove(&mut self, hasher: &Keyed, hash: u64, place: Place) -> Option<Place> {
        let found = self.index.find_entry(hash, |other| *other == place);
        found.expect("every record is indexed").remove();
        let last = self.pages.last_mut().and_then(Vec::pop);
        let last = last.expect("no page is empty");
        self.pages.pop_if(|page| page.is_empty());

        let left = Some(self.len() as Place).filter(|left| *left != place);
        if let Some(left) = left {
            let hash = hasher.hash_one(&last.0);
            let found = self.index.find_mut(hash, |other| *other == left);
            *found.expect("every record is indexed") = place;
            self[place] = last;
        }
        if self.index.num_buckets() > 4 * self.len() + 16 {
            self.reindex(hasher);
        }
        left
    }

    fn reindex(&mut self, hasher: &Keyed) {
        let mut index = HashTable::with_capacity(self.len() + self.len() / 8 + 1);
        for (entry, place) in self.iter().zip(0..) {
            index.insert_unique(hasher.hash_one(&entry.0), place, has_room);
        }
        self.index = index;
    }
}

fn has_room(_: &Place) -> u64 {
    unreachable!("the index is rebuilt before it is full")
}

impl<K, V> Index<Place> for Records<K, V> {
    type Output = Entry<K, V>;

    fn index(&self, place: Place) -> &Entry<K, V> {
        &self.pages[usize::from(place) / Self::PAGE][usize::from(place) % Self::PAGE]
    }
}

impl<K, V> IndexMut<Place> for Records<K, V> {
    fn index_mut(&mut self, place: Place) -> &mut Entry<K, V> {
        &mut self.pages[usize::from(place) / Self::PAGE][usize::from(place) % Self::PAGE]
    }
}
