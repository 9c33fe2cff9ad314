//! Reading the audit trail. As with the charges, every node gives the same pages.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::error::{Cursor, Error};
use super::handle::{LedgerHandle, deadline, in_turn};
use super::journal::cursor;
use super::keys::shown;
use crate::consensus::Mended;
use crate::env::courtesy::make_way;
use crate::ledger::{Manifest, Segment};
use crate::storage::journal::{Entry, entries};
use crate::wire;

const READS_AT_ONCE: usize = 2;
/// A page ends once so much has been read for it.
const PAGE_BYTES: u64 = 4 << 20;

/// An entry, with its keys made fit to be shown.
pub struct Audited {
    pub id: Cursor,
    pub keys: wire::Keys,
    pub entry: Entry,
}

pub struct AuditPage {
    pub entries: Vec<Audited>,
    pub next: Cursor,
    pub has_more: bool,
}

pub struct Audit {
    ledger: Arc<LedgerHandle>,
    reads: Arc<Semaphore>,
}

impl Audit {
    pub(super) fn new(ledger: Arc<LedgerHandle>) -> Audit {
        let reads = Arc::new(Semaphore::new(READS_AT_ONCE));
        Audit { ledger, reads }
    }

    /// The entries that come after the cursor or, `backwards`, before it.
    pub async fn page(
        &self,
        from: Option<Cursor>,
        backwards: bool,
        most: usize,
    ) -> Result<AuditPage, Error> {
        self.ledger.catch_up(deadline()).await?;
        self.ledger.require_metering("the audit trail")?;
        let _pin = self.ledger.consensus.journal().pin();
        let manifest = self.ledger.read()?.audit().clone();
        let (dropped, last, most) = (manifest.dropped(), manifest.charges, most as u64);
        match from {
            Some(it) if !manifest.continues(it.cluster, it.number) => {
                return Err(Error::ForeignCursor);
            }
            Some(it) if it.number < dropped && !backwards => {
                return Err(Error::JournalTrimmed(format!(
                    "after: the next {} entries have left the audit trail; leave `after` out to go on from its start",
                    dropped - it.number
                )));
            }
            _ => {}
        }
        let mut passed = from.map_or(if backwards { last + 1 } else { dropped }, |it| it.number);
        let wanted = match backwards {
            true => passed - most..=passed - 1,
            false => passed + 1..=passed + most,
        };
        let mut segments = Vec::from_iter(&manifest.segments);
        segments.retain(|it| *wanted.start() <= it.last && it.first <= *wanted.end());
        if backwards {
            segments.reverse();
        }
        let (mut found, mut bytes) = (Vec::<Entry>::new(), 0);
        for segment in segments {
            let numbers = segment.first.max(*wanted.start())..=segment.last.min(*wanted.end());
            let (mut more, mended) = self.read(*segment, numbers.clone()).await?;
            let mut numbers = Vec::from_iter(numbers);
            if backwards {
                more.reverse();
                numbers.reverse();
            }
            // What comes before a hole is given first, so a hole is an error only where nothing does.
            let whole = (more.iter().zip(&numbers)).take_while(|it| it.0.number == *it.1);
            let whole = whole.count();
            if found.is_empty() && whole == 0 {
                let next = more.first().map(|it| it.number);
                let lost = numbers.iter().take_while(|it| Some(**it) != next);
                return Err(lack(
                    &manifest,
                    lost.last().copied().unwrap_or(passed),
                    mended,
                ));
            }
            found.extend(more.into_iter().take(whole));
            bytes += segment.bytes;
            if whole < numbers.len() || bytes >= PAGE_BYTES {
                break;
            }
        }
        passed = found.last().map_or(passed.min(last), |it| it.number);
        let audited = |entry: Entry| {
            make_way();
            let (ledger, change) = (self.ledger.read()?, &entry.change);
            let keys = change.keys.under(ledger.policy(), &change.credentials);
            Ok(Audited {
                id: cursor(&manifest, entry.number),
                keys: shown(&ledger, &keys),
                entry,
            })
        };
        Ok(AuditPage {
            entries: found
                .into_iter()
                .map(audited)
                .collect::<Result<_, Error>>()?,
            next: cursor(&manifest, passed),
            has_more: match backwards {
                true => dropped + 1 < passed,
                false => passed < last,
            },
        })
    }

    /// Fetches what this node lacks of them, and says what came of that.
    async fn read(
        &self,
        segment: Segment,
        numbers: RangeInclusive<u64>,
    ) -> Result<(Vec<Entry>, Mended), Error> {
        let read = || async {
            let journal = self.ledger.consensus.journal().clone();
            let (erased, numbers) = (self.ledger.read()?.erased(), numbers.clone());
            let read = move || entries(&journal, &segment, &erased, numbers);
            in_turn(&self.reads, read).await?.map_err(|error| {
                tracing::error!("{error}");
                Error::JournalUnavailable
            })
        };
        let found = read().await?;
        if found.len() == numbers.clone().count() {
            return Ok((found, Mended::Whole));
        }
        let mended = self.ledger.consensus.mend(segment).await;
        Ok((read().await?, mended))
    }
}

fn lack(manifest: &Manifest, last: u64, mended: Mended) -> Error {
    match mended {
        Mended::Lost => Error::ChargesLost(cursor(manifest, last)),
        Mended::Whole | Mended::Unknown => Error::JournalUnavailable,
    }
}
