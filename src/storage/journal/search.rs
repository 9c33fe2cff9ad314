//! Finding the next charges that a reader asks for. It never passes over one that this node lacks.

use std::sync::Arc;

use super::files::Journal;
use super::index::{Mark, Page};
use crate::env::courtesy::{Throttle, make_way};
use crate::ledger::{Block, Charge, Erased, Line as _, Manifest, Segment, Time};
use crate::policy::ACCOUNT_KEY;
use crate::storage::Error;

#[derive(Debug, Clone)]
pub struct Query {
    /// The number of the last charge that the reader has passed.
    pub after: u64,
    pub account: Option<Arc<str>>,
    /// A quota's.
    pub name: Option<String>,
    pub from: Time,
    /// The first time that is left out.
    pub to: Time,
    pub most: usize,
}

#[derive(Debug)]
pub struct Line {
    pub number: u64,
    pub block: Block,
    pub charge: Charge,
}

#[derive(Debug)]
pub struct Found {
    pub lines: Vec<Line>,
    /// Every charge up to this number has been looked at.
    pub passed: u64,
    /// What stopped the search, if it was not the end or a full page.
    pub hole: Option<Hole>,
}

#[derive(Debug, Clone, Copy)]
pub struct Hole {
    pub segment: Segment,
    /// The number of the last charge in it.
    pub last: u64,
}

impl Query {
    fn overlaps(&self, earliest: Time, latest: Time) -> bool {
        self.from <= latest && earliest < self.to
    }

    fn matches(&self, charge: &Charge) -> bool {
        self.overlaps(charge.at, charge.at)
            && (self.account.as_deref()).is_none_or(|it| charge.keys.get(ACCOUNT_KEY) == Some(it))
            && (self.name.as_deref())
                .is_none_or(|name| charge.quotas.iter().any(|it| *it.0 == *name))
    }
}

struct Search<'a> {
    journal: &'a Journal,
    query: &'a Query,
    erased: &'a Erased,
    marks: Vec<Mark>,
    throttle: Throttle,
    found: Found,
}

/// It blocks.
pub fn search(
    journal: &Journal,
    manifest: &Manifest,
    erased: &Erased,
    query: &Query,
) -> Result<Found, Error> {
    journal.flush()?;
    let texts = query
        .account
        .as_deref()
        .into_iter()
        .chain(query.name.as_deref());
    let mut search = Search {
        journal,
        query,
        erased,
        marks: texts.map(Mark::of).collect(),
        throttle: Throttle::start(),
        found: Found {
            lines: Vec::new(),
            passed: query.after,
            hole: None,
        },
    };
    for segment in manifest.segments.iter().filter(|it| query.after < it.last) {
        if query.overlaps(segment.earliest, segment.latest) {
            search.segment(segment)?;
        }
        if search.has_stopped() {
            break;
        }
        search.found.passed = segment.last;
    }
    Ok(search.found)
}

impl Search<'_> {
    fn has_stopped(&self) -> bool {
        self.found.hole.is_some() || self.found.lines.len() >= self.query.most
    }

    fn segment(&mut self, segment: &Segment) -> Result<(), Error> {
        if self.journal.holes(segment).is_empty() {
            if self.by_index(segment)? {
                return Ok(());
            }
            self.journal.distrust(segment.first)?;
        }
        self.take(
            segment,
            &self.journal.read(segment.first, 0..segment.bytes)?,
            segment.last,
        );
        Ok(())
    }

    /// Says whether the segment was as its index has it.
    fn by_index(&mut self, segment: &Segment) -> Result<bool, Error> {
        let Some(index) = self.journal.index(segment, || self.throttle.step())? else {
            return Ok(false);
        };
        // The index may be ahead of the manifest.
        for page in index
            .pages
            .iter()
            .take_while(|it| it.place.start < segment.bytes)
        {
            let last = page.last.min(segment.last);
            if self.found.passed < last && self.may_match(page) {
                let (place, had) = (
                    page.place.start..page.place.end.min(segment.bytes),
                    self.found.lines.len(),
                );
                self.take(segment, &self.journal.read(segment.first, place)?, last);
                if self.found.hole.take().is_some() {
                    return Ok(false);
                } else if self.has_stopped() {
                    break;
                } else if had == self.found.lines.len() {
                    // What a page holds is bounded, but not the search for it.
                    self.throttle.step();
                }
            }
            self.found.passed = self.found.passed.max(last);
        }
        Ok(true)
    }

    fn may_match(&self, page: &Page) -> bool {
        self.query.overlaps(page.earliest, page.latest)
            && self.marks.iter().all(|it| page.may_have(*it))
    }

    /// Goes through bytes that should have every charge up to the number `last`.
    fn take(&mut self, segment: &Segment, bytes: &[u8], last: u64) {
        let segment = *segment;
        let blocks = Block::find(bytes).filter_map(|it| Block::read::<Charge>(&bytes[it]).ok());
        for (block, charges) in blocks {
            make_way();
            if self.found.passed + 1 < block.first {
                return self.found.hole = Some(Hole {
                    segment,
                    last: block.first - 1,
                });
            }
            let passed = self.found.passed;
            for (number, charge) in (block.first..).zip(charges).filter(|it| passed < it.0) {
                self.found.passed = number;
                let is_hidden =
                    || (charge.account()).is_some_and(|id| self.erased.hides(number, id));
                if self.query.matches(&charge) && !charge.is_erased() && !is_hidden() {
                    self.found.lines.push(Line {
                        number,
                        block,
                        charge,
                    });
                }
                if self.has_stopped() {
                    return;
                }
            }
        }
        self.found.hole = (self.found.passed < last).then_some(Hole { segment, last });
    }
}
