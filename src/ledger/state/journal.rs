//! What the ledger knows of the journal: which segments there are, and how long each is.
//!
//! The charges themselves are only on disk. But the ledger decides every byte and its place, so all
//! nodes have the same files, a replay writes what was there already, and a node can tell what it lacks.
//!
//! The audit trail has a manifest of its own, in which a *charge* is one of its changes.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::ledger::{AUDIT_BASE, Block, Line, Time};
use crate::policy::Journal;

/// A whole segment is dropped at once, so each has a small part of `max_bytes` and of `keep`.
const SEGMENTS_IN_BYTES: u64 = 32;
const SEGMENTS_IN_KEEP: u64 = 40;
const MAX_SEGMENT_BYTES: u64 = 8 << 20;
/// The audit trail is read a whole segment at a time.
const MAX_AUDIT_SEGMENT_BYTES: u64 = 1 << 20;
/// A reader decodes whole blocks.
const BLOCK_BYTES: u64 = 4 << 10;
const USUAL_LINE_BYTES: usize = 128;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// How many there have ever been, and so the number of the last.
    pub charges: u64,
    /// Oldest first. Only the last grows.
    pub segments: VecDeque<Segment>,
    /// Their sum.
    pub bytes: u64,
    /// The latest `at` among the charges that were dropped, or never written.
    pub dropped_until: Option<Time>,
    /// Each cluster that this ledger has been in, with how many charges it had when it came there.
    clusters: Vec<(u64, u64)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    /// The number of its first charge, which names it.
    pub first: u64,
    pub last: u64,
    pub bytes: u64,
    pub opened_at: Time,
    pub written_at: Time,
    /// The least and the greatest `at` of its charges.
    pub earliest: Time,
    pub latest: Time,
}

/// Whole blocks, and where they belong.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Append {
    pub segment: u64,
    pub offset: u64,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

impl Manifest {
    pub(in crate::ledger) fn of_audit() -> Manifest {
        Manifest {
            charges: AUDIT_BASE,
            ..Manifest::default()
        }
    }

    /// Whether a line or a segment with this number would be one of its own.
    pub fn owns(&self, number: u64) -> bool {
        (number >= AUDIT_BASE) == (self.charges >= AUDIT_BASE)
    }

    pub(in crate::ledger) fn enter(&mut self, cluster: u64) {
        if self.clusters.last().is_none_or(|it| it.0 != cluster) {
            self.clusters.push((cluster, self.charges));
        }
    }

    /// Notes that a charge of this time is not in it.
    pub(in crate::ledger) fn lack(&mut self, at: Time) {
        self.dropped_until = self.dropped_until.max(Some(at));
    }

    /// The cluster that made the charge with this number.
    pub fn cluster_of(&self, number: u64) -> u64 {
        let found = self.clusters.iter().rfind(|it| it.1 < number);
        found.or(self.clusters.first()).map_or(0, |it| it.0)
    }

    /// Whether this journal, up to the charge with this number, is the one that `cluster` had.
    pub fn continues(&self, cluster: u64, number: u64) -> bool {
        let ends = self
            .clusters
            .iter()
            .skip(1)
            .map(|it| it.1)
            .chain([self.charges]);
        (self.clusters.iter().zip(ends)).any(|(it, end)| it.0 == cluster && number <= end)
    }

    /// How many charges are gone.
    pub fn dropped(&self) -> u64 {
        self.segments
            .front()
            .map_or(self.charges, |it| it.first - 1)
    }

    pub(in crate::ledger) fn append(
        &mut self,
        mut charges: &[impl Line],
        log_index: u64,
        now: Time,
        settings: Journal,
    ) -> Vec<Append> {
        let mut appended = Vec::<Append>::new();
        let most = match self.owns(AUDIT_BASE) {
            true => MAX_AUDIT_SEGMENT_BYTES,
            false => MAX_SEGMENT_BYTES,
        };
        let full = (settings.max_bytes / SEGMENTS_IN_BYTES).clamp(1, most);
        let open_ms = (settings.keep_ms / SEGMENTS_IN_KEEP).max(1000);
        while !charges.is_empty() {
            let first = self.charges + 1;
            if (self.segments.back())
                .is_none_or(|it| it.bytes >= full || now.since(it.opened_at) >= open_ms)
            {
                self.segments.push_back(Segment {
                    first,
                    last: first,
                    bytes: 0,
                    opened_at: now,
                    written_at: now,
                    earliest: Time::NEVER,
                    latest: Time(0),
                });
            }
            let segment = self.segments.back_mut().expect("there is one now");
            let block = Block {
                first,
                log_index,
                decided_at: now,
            };
            if appended.last().is_none_or(|it| it.segment != segment.first) {
                appended.push(Append {
                    segment: segment.first,
                    offset: segment.bytes,
                    bytes: Vec::with_capacity(charges.len() * USUAL_LINE_BYTES),
                });
            }
            let bytes = &mut appended.last_mut().expect("there is one now").bytes;
            let start = bytes.len();
            let count = block.write(bytes, charges, BLOCK_BYTES.min(full) as usize);
            for charge in charges.split_off(..count).unwrap_or_default() {
                segment.earliest = segment.earliest.min(charge.at());
                segment.latest = segment.latest.max(charge.at());
            }
            let (offset, length) = (segment.bytes, (bytes.len() - start) as u64);
            (self.charges, self.bytes) = (self.charges + count as u64, self.bytes + length);
            (segment.last, segment.bytes, segment.written_at) =
                (self.charges, offset + length, now);
        }
        appended
    }

    /// Drops the oldest segments, as far as the settings ask by the time `steady`.
    pub(in crate::ledger) fn trim(&mut self, steady: Time, settings: Journal) {
        while (self.bytes > settings.max_bytes && self.segments.len() > 1
            || self.next_due(settings) <= steady)
            && let Some(oldest) = self.segments.pop_front()
        {
            self.bytes -= oldest.bytes;
            // What was charged in a leap that is undone has a time that has not come.
            self.lack(oldest.latest.min(oldest.written_at));
        }
    }

    pub(in crate::ledger) fn next_due(&self, settings: Journal) -> Time {
        (self.segments.front()).map_or(Time::NEVER, |it| it.written_at.plus(settings.keep_ms))
    }

    /// What was written during a leap must not be kept until that time really comes.
    pub(in crate::ledger) fn turn_back(&mut self, now: Time) {
        for segment in &mut self.segments {
            (segment.opened_at, segment.written_at) =
                (segment.opened_at.min(now), segment.written_at.min(now));
        }
        self.dropped_until = self.dropped_until.map(|it| it.min(now));
    }
}
