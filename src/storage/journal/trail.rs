//! Reading a stretch of the audit trail.

use std::ops::RangeInclusive;

use super::files::Journal;
use crate::env::courtesy::make_way;
use crate::ledger::{Block, Change, Erased, Line, Segment};
use crate::storage::Error;

#[derive(Debug)]
pub struct Entry {
    pub number: u64,
    pub log_index: u64,
    pub change: Change,
}

/// Those with these numbers that this node has of a segment, in order. It blocks.
pub fn entries(
    journal: &Journal,
    segment: &Segment,
    erased: &Erased,
    numbers: RangeInclusive<u64>,
) -> Result<Vec<Entry>, Error> {
    journal.flush()?;
    let (bytes, mut found) = (journal.read(segment.first, 0..segment.bytes)?, Vec::new());
    let blocks = Block::find(&bytes).map(|place| &bytes[place]);
    let blocks = Vec::from_iter(blocks.filter_map(|it| Some((Block::open(it).ok()?.0.first, it))));
    let start = blocks.partition_point(|it| it.0 <= *numbers.start());
    let wanted = blocks[start.saturating_sub(1)..].iter();
    for (_, bytes) in wanted.take_while(|it| it.0 <= *numbers.end()) {
        make_way();
        let Ok((block, changes)) = Block::read::<Change>(bytes) else {
            continue;
        };
        let numbered = (block.first..).zip(changes);
        for (number, mut change) in numbered.filter(|it| numbers.contains(&it.0)) {
            if change.account().is_some_and(|id| erased.hides(number, id)) {
                change.erase();
            }
            found.push(Entry {
                number,
                log_index: block.log_index,
                change,
            });
        }
    }
    if found.len() < numbers.count() && journal.holes(segment).is_empty() {
        journal.distrust(segment.first)?;
    }
    Ok(found)
}
