//! Which charges each page of a segment holds: their numbers, their times and, in a Bloom filter, their
//! accounts and quotas. It follows from the segment, so a damaged one is made anew.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::ledger::{AUDIT_BASE, Block, Charge, Time};
use crate::policy::ACCOUNT_KEY;

/// About 60 charges, for which the filter is wrong once in 400 times.
const PAGE_BYTES: u64 = 6 << 10;
const WORDS: usize = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Index {
    /// How much of the segment it covers.
    pub bytes: u64,
    pub pages: Vec<Page>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Page {
    pub place: Range<u64>,
    /// The number of its last charge.
    pub last: u64,
    pub earliest: Time,
    pub latest: Time,
    filter: [u64; WORDS],
}

/// The bits that stand for an account or a quota.
#[derive(Clone, Copy)]
pub struct Mark([usize; 4]);

impl Mark {
    pub fn of(text: &str) -> Mark {
        let hash = u64::from(crc32fast::hash(text.as_bytes())).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Mark([54, 44, 34, 24].map(|shift| (hash >> shift) as usize % (WORDS * 64)))
    }
}

impl Page {
    pub fn may_have(&self, Mark(bits): Mark) -> bool {
        bits.iter()
            .all(|bit| self.filter[bit / 64] >> (bit % 64) & 1 == 1)
    }

    fn add(&mut self, charge: &Charge) {
        (self.earliest, self.latest) = (self.earliest.min(charge.at), self.latest.max(charge.at));
        let texts = charge
            .quotas
            .iter()
            .map(|it| &*it.0)
            .chain(charge.keys.get(ACCOUNT_KEY));
        for bit in texts.flat_map(|text| Mark::of(text).0) {
            self.filter[bit / 64] |= 1 << (bit % 64);
        }
    }
}

impl Index {
    /// Takes in the bytes that come next, up to any hole. It calls `rest` between small steps.
    /// A segment of the audit trail has no pages: its index only says that it is whole.
    pub fn extend(&mut self, segment: u64, bytes: &[u8], mut rest: impl FnMut()) {
        let start = self.bytes;
        for place in Block::find(bytes) {
            let follows = start + place.start as u64 == self.bytes;
            if follows && segment > AUDIT_BASE {
                self.bytes = start + place.end as u64;
                continue;
            }
            let Some((block, charges)) = Block::read::<Charge>(&bytes[place.clone()])
                .ok()
                .filter(|_| follows)
            else {
                return;
            };
            if (self.pages.last()).is_none_or(|it| it.place.end - it.place.start >= PAGE_BYTES) {
                rest();
                self.pages.push(Page {
                    place: self.bytes..self.bytes,
                    last: 0,
                    earliest: Time::NEVER,
                    latest: Time(0),
                    filter: [0; WORDS],
                });
            }
            let page = self.pages.last_mut().expect("there is one now");
            charges.iter().for_each(|charge| page.add(charge));
            self.bytes = start + place.end as u64;
            (page.place.end, page.last) = (self.bytes, block.first + charges.len() as u64 - 1);
        }
    }
}
