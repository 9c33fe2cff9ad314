//! The order in which one shard's records are due: by time, then by key, in two bytes a record.
//!
//! It is always sorted, so a million records that are due together cost no more each than one.

use std::collections::{BTreeSet, VecDeque};

use super::records::{Place, Record, Records, due_of};
use crate::ledger::Time;

/// Each record that is ever due is in just one of the two collections.
#[derive(Debug)]
pub struct Queue<K> {
    places: VecDeque<Place>,
    /// Records in the shard's patch whose time the frozen copy, if there is one, does not tell.
    pub patched: BTreeSet<(Time, K)>,
    /// This shard's entry among the table's firsts.
    pub listed: Option<(Time, K)>,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        Queue {
            places: VecDeque::new(),
            patched: BTreeSet::new(),
            listed: None,
        }
    }
}

fn rank<K, V: Record>(records: &Records<K, V>, place: Place) -> (Time, &K) {
    let (key, value) = &records[place];
    (due_of(value), key)
}

impl<K: Ord> Queue<K> {
    /// Orders all the records of a shard with no patch. It is quick if they lie in sorted runs.
    pub fn sort<V: Record>(&mut self, records: &Records<K, V>) {
        let mut ranks = Vec::with_capacity(records.len());
        let all = (0..).take(records.len());
        ranks.extend(all.map(|place| (rank(records, place), place)));
        ranks.retain(|((due, _), _)| *due != Time::NEVER);
        ranks.sort();
        self.places = ranks.iter().map(|(_, place)| *place).collect();
    }

    pub fn first<'a, V: Record>(&'a self, records: &'a Records<K, V>) -> Option<(Time, &'a K)> {
        let kept = self.places.front().map(|place| rank(records, *place));
        let patched = self.patched.first().map(|(due, key)| (*due, key));
        kept.into_iter().chain(patched).min()
    }

    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.places.iter().copied()
    }

    pub fn insert<V: Record>(&mut self, records: &Records<K, V>, place: Place) {
        let position = self.search(records, rank(records, place));
        if self.places.len() == self.places.capacity() {
            self.places.reserve_exact(self.places.len() / 4 + 4);
        }
        self.places.insert(position, place);
    }

    /// How many records come before `new`. The cost is in waiting for each to come from memory.
    fn search<V: Record>(&self, records: &Records<K, V>, new: (Time, &K)) -> usize {
        let is_earlier = |place: &Place| rank(records, *place) < new;
        // A record that lasts a fixed time from now belongs at the end, or close to it.
        let mut last = self.places.iter().rev().take(3);
        match last.position(is_earlier) {
            Some(later) => self.places.len() - later,
            None => self.places.partition_point(is_earlier),
        }
    }

    pub fn remove(&mut self, place: Place) {
        let position = self.position(place);
        self.places
            .remove(position.expect("a record that is due is queued"));
        if self.places.capacity() > 2 * self.places.len() + 16 {
            self.places
                .shrink_to(self.places.len() + self.places.len() / 4);
        }
    }

    /// Follows a record to another place, if it is queued.
    pub fn follow(&mut self, from: Place, to: Place) {
        if let Some(position) = self.position(from) {
            self.places[position] = to;
        }
    }

    /// A scan of a few kilobytes is quicker than a search that reads records.
    fn position(&self, place: Place) -> Option<usize> {
        let (front, back) = self.places.as_slices();
        let mut passed = 0;
        // `contains` compares many at a time, which `position` does not.
        for chunk in front.chunks(64).chain(back.chunks(64)) {
            if chunk.contains(&place) {
                return Some(passed + chunk.iter().position(|other| *other == place)?);
            }
            passed += chunk.len();
        }
        None
    }
}

#[cfg(test)]
impl<K> Queue<K> {
    pub fn room(&self) -> usize {
        self.places.capacity()
    }
}
