//! A sliding window's amounts, in the order of their ends.
//!
//! They lie in blocks that each know their sum, so no question reads, and no change moves, more than
//! one block's entries. The blocks are no part of the encoding, which is the list of entries.

use std::collections::VecDeque;

use serde::ser::SerializeSeq;
use serde::{Deserialize, Serialize, Serializer};
use smallvec::SmallVec;

use crate::ledger::Time;

/// A longer block is halved, and two that would be no more than half of this are joined.
const BLOCK: usize = 512;

/// When an amount stops counting.
pub type Entry = (Time, u64);

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "Vec<Entry>")]
pub struct Log {
    /// None is empty.
    blocks: SmallVec<[Block; 1]>,
    len: usize,
}

#[derive(Debug, Clone, Default)]
struct Block {
    sum: u64,
    entries: VecDeque<Entry>,
}

impl Block {
    fn of(entries: VecDeque<Entry>) -> Block {
        let sum = (entries.iter()).fold(0, |sum: u64, entry| sum.saturating_add(entry.1));
        Block { sum, entries }
    }

    fn last_end(&self) -> Time {
        self.entries.back().map_or(Time(0), |entry| entry.0)
    }
}

impl Log {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn iter(&self) -> impl Iterator<Item = Entry> {
        (self.blocks.iter()).flat_map(|block| block.entries.iter().copied())
    }

    pub fn last_end(&self) -> Time {
        self.blocks.last().map_or(Time(0), Block::last_end)
    }

    pub fn has_ended(&self, now: Time) -> bool {
        self.iter().next().is_some_and(|first| first.0 <= now)
    }

    /// The sum of what has ended by `now`, and the next end after that.
    pub fn ended_by(&self, now: Time) -> (u64, Option<Time>) {
        let whole = self.blocks.partition_point(|it| it.last_end() <= now);
        let mut sum = self.blocks[..whole].iter().map(|it| it.sum).sum();
        for &(end, amount) in self.blocks.get(whole).iter().flat_map(|it| &it.entries) {
            if now < end {
                return (sum, Some(end));
            }
            sum += amount;
        }
        (sum, None)
    }

    /// When `units` have ended, or all if it has fewer.
    pub fn end_of(&self, mut units: u64) -> Time {
        if units == 0 {
            return Time(0);
        }
        let mut is_reached = |amount: u64| {
            let is_reached = units <= amount;
            units -= if is_reached { 0 } else { amount };
            is_reached
        };
        let block = self.blocks.iter().find(|block| is_reached(block.sum));
        let entry = block.and_then(|it| it.entries.iter().find(|entry| is_reached(entry.1)));
        entry.map_or(self.last_end(), |entry| entry.0)
    }

    /// The block in which `end` belongs, and where it is or would go there.
    fn find(&self, end: Time) -> Option<(usize, Result<usize, usize>)> {
        let later = self.blocks.partition_point(|it| it.last_end() < end);
        let number = later.min(self.blocks.len().checked_sub(1)?);
        let entries = &self.blocks[number].entries;
        Some((number, entries.binary_search_by_key(&end, |entry| entry.0)))
    }

    /// With `most` entries, it counts neighbours together for as long as the later one: never over.
    pub fn put(&mut self, end: Time, amount: u64, most: usize) {
        let (number, place) = self.find(end).unwrap_or_else(|| {
            self.blocks.push(Block::default());
            (0, Err(0))
        });
        let Block { sum, entries } = &mut self.blocks[number];
        *sum += amount;
        match place {
            Ok(index) => entries[index].1 += amount,
            Err(index) if self.len < most => {
                entries.insert(index, (end, amount));
                self.len += 1;
            }
            Err(index) => {
                let last = entries.len() - 1;
                let entry = &mut entries[index.min(last)];
                *entry = (entry.0.max(end), entry.1 + amount);
            }
        }
        if entries.len() > BLOCK {
            let later = Block::of(entries.split_off(BLOCK / 2));
            entries.shrink_to_fit();
            *sum -= later.sum;
            self.blocks.insert(number + 1, later);
        }
    }

    /// Takes up to `most` from the entry that has this end, and says how much.
    pub fn take(&mut self, end: Time, most: u64) -> u64 {
        let Some((number, Ok(index))) = self.find(end) else {
            return 0;
        };
        let Block { sum, entries } = &mut self.blocks[number];
        let taken = entries[index].1.min(most);
        (*sum, entries[index].1) = (*sum - taken, entries[index].1 - taken);
        if entries[index].1 == 0 {
            entries.remove(index);
            self.shrink(number);
        }
        taken
    }

    pub fn pop_ended(&mut self, now: Time) -> Option<Entry> {
        let first = self.blocks.first_mut()?;
        let ended = first.entries.pop_front_if(|entry| entry.0 <= now)?;
        first.sum -= ended.1;
        self.shrink(0);
        Some(ended)
    }

    /// Follows the removal of an entry from a block, so that memory goes by the entries that are left.
    fn shrink(&mut self, number: usize) {
        self.len -= 1;
        let entries = &mut self.blocks[number].entries;
        if entries.is_empty() {
            self.blocks.remove(number);
        } else if entries.capacity() > 3 * entries.len() + 4 {
            entries.shrink_to_fit();
        }
        for later in [number + 1, number] {
            if later > 0
                && let Some([first, second]) = self.blocks.get_mut(later - 1..=later)
                && first.entries.len() + second.entries.len() <= BLOCK / 2
            {
                first.sum += second.sum;
                first.entries.append(&mut second.entries);
                self.blocks.remove(later);
            }
        }
    }
}

impl From<Vec<Entry>> for Log {
    fn from(entries: Vec<Entry>) -> Log {
        let blocks = entries
            .chunks(BLOCK)
            .map(|it| Block::of(it.to_vec().into()));
        Log {
            blocks: blocks.collect(),
            len: entries.len(),
        }
    }
}

impl Serialize for Log {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(self.len))?;
        self.iter().try_for_each(|it| list.serialize_element(&it))?;
        list.end()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::ledger::codec;

    #[test]
    fn it_answers_as_a_plain_list_does_and_its_blocks_stay_few_and_short() {
        let (mut random, mut log) = (StdRng::seed_from_u64(1), Log::default());
        let mut plain = BTreeMap::<Time, u64>::new();
        for step in 0..24_000 {
            let (end, amount) = (
                Time(random.random_range(1..3000)),
                random.random_range(1..4),
            );
            // It grows to several blocks, and is emptied again.
            if step < 5000 {
                log.put(end, amount, usize::MAX);
                *plain.entry(end).or_default() += amount;
            } else if step % 50 == 0 {
                let first = plain.first_entry().filter(|it| *it.key() <= end);
                assert_eq!(log.pop_ended(end), first.map(|it| it.remove_entry()));
            } else {
                let held = plain.remove(&end).unwrap_or(0);
                assert_eq!(log.take(end, amount), held.min(amount));
                plain.extend((held > amount).then(|| (end, held - amount)));
            }
            if step % 100 > 0 {
                continue;
            }
            let list = Vec::from_iter(plain.clone());
            assert_eq!(codec::encode(&log), codec::encode(&list));
            let ended: u64 = plain.range(..=end).map(|it| it.1).sum();
            let next = plain.range(end.plus(1)..).next().map(|it| *it.0);
            assert_eq!(log.ended_by(end), (ended, next));
            assert_eq!(log.end_of(ended + 1), next.unwrap_or(log.last_end()));
            assert!(log.blocks.iter().all(|it| it.entries.len() <= BLOCK));
            assert!(log.blocks.len() <= 1 + 4 * log.len() / BLOCK);
        }
    }
}
