use std::collections::BTreeMap;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::ledger::Key;
use crate::ledger::counter::{Counter, Stored};

impl TableKey for u64 {}

impl TableKey for u32 {}

impl Record for Time {
    fn due(&self) -> Time {
        *self
    }
}

/// How many records the table has set memory aside for.
fn room<K, V>(table: &Table<K, V>) -> usize {
    let shards = table.view.shards.iter().zip(&table.queues);
    shards
        .map(|(shard, queue)| shard.records.room().max(queue.room()))
        .sum()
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
    assert!(room(&table) < 128);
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
    (0..3_000_u64).for_each(|key| table.insert(&key, shared.clone()));
    let frozen = table.view().clone();
    (0..10).for_each(|key| table.edit(&key, |_| {}));
    assert_eq!(Arc::strong_count(&shared), 1 + 3_000 + 10);
    drop(frozen);
    (0..10).for_each(|key| table.edit(&key, |_| {}));
    assert_eq!(Arc::strong_count(&shared), 1 + 3_000);
}

#[test]
fn a_counter_and_its_key_take_64_bytes_and_its_revision_8_more() {
    assert_eq!((size_of::<Key>(), size_of::<Counter>()), (32, 32));
    assert_eq!(size_of::<records::Entry<Key, Counter>>(), 64);
    assert_eq!(size_of::<records::Entry<Key, Stored>>(), 72);
}

#[test]
fn room_follows_the_number_of_records_up_and_down() {
    let mut table = Table::default();
    let is_tight = |table: &Table<u64, Time>| {
        let shards = &table.view.shards;
        let slots: usize = shards.iter().map(|shard| shard.records.slots()).sum();
        slots <= table.len() + shards.len() * Records::<u64, Time>::PAGE
            && shards.len() <= 2 + table.len() / (RECORDS_PER_SHARD / 4)
            && room(table) <= 5 * table.len() + shards.len() * Records::<u64, Time>::PAGE
    };
    for key in 0..6_000 {
        table.insert(&key, Time(key));
        assert!(is_tight(&table), "{key} in");
    }
    while let Some((key, _)) = table.pop_due(Time(6_000)) {
        assert!(is_tight(&table), "{key} out");
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Note {
    due: Time,
    value: u8,
}

impl Record for Note {
    fn due(&self) -> Time {
        self.due
    }

    fn is_void(&self) -> bool {
        self.value == 0
    }
}

#[derive(Default)]
struct Model {
    notes: BTreeMap<u32, Note>,
    due: BTreeSet<(Time, u32)>,
}

impl Model {
    fn set(&mut self, key: u32, note: Option<Note>) -> Option<Note> {
        let old = self.notes.remove(&key);
        old.map(|old| self.due.remove(&(old.due, key)));
        if let Some(note) = note.filter(|note| note.value != 0) {
            self.notes.insert(key, note);
            self.due
                .extend((note.due != Time::NEVER).then_some((note.due, key)));
        }
        old
    }

    fn pop_due(&mut self, now: Time) -> Option<(u32, Note)> {
        let (_, key) = *self.due.first().filter(|first| first.0 <= now)?;
        Some((key, self.set(key, None)?))
    }
}

fn assert_shows(view: &View<u32, Note>, notes: &BTreeMap<u32, Note>) {
    let mut listed = Vec::new();
    for piece in view.pieces() {
        listed.extend(piece.iter().map(|(key, note)| (*key, *note)));
    }
    listed.sort_by_key(|record| record.0);
    assert_eq!(listed, Vec::from_iter(notes.clone()));
    assert!(notes.iter().all(|(key, note)| view.get(key) == Some(note)));
}

fn loaded(view: &View<u32, Note>) -> Table<u32, Note> {
    let mut table = Table::default();
    view.iter().for_each(|(key, note)| table.load(*key, *note));
    table.finish_loading();
    table
}

#[test]
fn a_table_agrees_with_a_sorted_map_as_it_grows_freezes_and_shrinks() {
    // Few keys are changed again and again under one view; many make shards split and join.
    for (seed, keys, steps) in [(1, 8, 1_000), (2, 200, 2_000), (3, 8_000, 12_000)] {
        let mut random = StdRng::seed_from_u64(seed);
        let (mut table, mut model) = (Table::default(), Model::default());
        let mut frozen = Vec::new();
        let mut shards = Vec::new();
        for (phase, writes) in [0.95, 0.05, 0.9, 0.0].into_iter().enumerate() {
            for _ in 0..steps {
                let key = random.random_range(0..keys);
                let time = Time(random.random_range(0..20));
                assert_eq!(table.get(&key), model.notes.get(&key));
                if random.random_bool(writes) {
                    let due = match (random.random_range(0..10), table.get(&key)) {
                        (0, _) => Time::NEVER,
                        (1..4, Some(old)) => old.due,
                        _ => time,
                    };
                    let value = random.random_range(0..20);
                    let note = Note { due, value };
                    let old = table.edit(&key, |slot| slot.replace(note));
                    assert_eq!(old, model.set(key, Some(note)));
                } else if random.random_bool(0.4) {
                    assert_eq!(table.remove(&key), model.set(key, None));
                } else {
                    assert_eq!(table.pop_due(time), model.pop_due(time));
                }
                let next_due = model.due.first().map_or(Time::NEVER, |first| first.0);
                assert_eq!(table.next_due(), next_due);
                assert_eq!(table.len(), model.notes.len());

                match random.random_range(0..keys / 2 + 10) {
                    0 => frozen.push((table.view().clone(), model.notes.clone())),
                    1 | 2 if !frozen.is_empty() => {
                        let (view, notes) = frozen.remove(random.random_range(0..frozen.len()));
                        assert_shows(&view, &notes);
                    }
                    _ => {}
                }
            }
            assert_shows(table.view(), &model.notes);
            shards.push(table.view.shards.len());
            if phase == 2 {
                table = loaded(table.view());
            }
        }
        frozen
            .iter()
            .for_each(|(view, notes)| assert_shows(view, notes));
        assert!(keys < 8_000 || shards[1] < shards[0], "{shards:?}");
    }
}
