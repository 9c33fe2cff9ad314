//! A backup: one frozen view of the ledger, and the journal as far as that view has it.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::Admin;
use crate::consensus::{Consensus, Mended, Unavailable};
use crate::env::courtesy::{Throttle, make_way};
use crate::ledger::{Append, Segment};
use crate::limiter::Error;
use crate::limiter::handle::{READER_PATIENCE, deadline};
use crate::storage::{backup, on_disk};

impl Admin {
    /// All that was decided before the call: the index of its last entry, and its bytes.
    pub async fn backup(&self) -> Result<(u64, mpsc::Receiver<Vec<u8>>), Error> {
        let turn =
            (self.backups.clone().try_acquire_owned()).map_err(|_| Unavailable::Overloaded)?;
        let consensus = self.ledger.consensus.clone();
        consensus.catch_up(deadline()).await?;
        let (pin, journal) = (consensus.journal().pin(), consensus.journal().clone());
        let (index, taken_at, frozen, segments, erased) = {
            let (ledger, now) = self.ledger.proven()?;
            (
                consensus.index_of(&ledger),
                now.earliest,
                ledger.freeze().in_steps(make_way),
                Vec::from_iter(ledger.segments().copied()),
                ledger.erased(),
            )
        };
        on_disk(move || journal.flush())
            .await
            .map_err(|_| Error::ShuttingDown)?;
        // Charges that no member has must not stand in the way of saving the rest.
        for segment in &segments {
            if consensus.mend(*segment).await == Mended::Unknown {
                return Err(Error::JournalUnavailable);
            }
        }
        let (sender, receiver) = mpsc::channel(2);
        let runtime = Handle::current();
        tokio::task::spawn_blocking(move || {
            let (_held, has_failed, mut throttle) =
                ((turn, pin), AtomicBool::new(false), Throttle::start());
            let pieces = segments.into_iter().flat_map(|segment| {
                let pieces = read_whole(&consensus, &runtime, segment);
                has_failed.fetch_or(pieces.is_none(), Ordering::Relaxed);
                pieces.unwrap_or_default()
            });
            // This node may not have scrubbed its files yet.
            let pieces = pieces.map(|mut piece| {
                for (start, block) in erased.patches(piece.segment, &piece.bytes, make_way) {
                    piece.bytes[start..start + block.len()].copy_from_slice(&block);
                }
                piece
            });
            // One that is cut short has no end, and so passes for no backup.
            backup::write(index, taken_at, frozen, pieces)
                .take_while(|_| !has_failed.load(Ordering::Relaxed))
                .inspect(|_| throttle.step())
                .try_for_each(|bytes| runtime.block_on(sender.send_timeout(bytes, READER_PATIENCE)))
                .ok();
        });
        Ok((index, receiver))
    }
}

/// All that the cluster has of a segment. It blocks, and mends any damage that it meets.
fn read_whole(consensus: &Consensus, runtime: &Handle, segment: Segment) -> Option<Vec<Append>> {
    let journal = consensus.journal();
    let read = || {
        let (mut pieces, mut offset) = (Vec::new(), 0);
        while let Some(piece) = journal.piece(segment.first, offset..segment.bytes).ok()? {
            offset = piece.offset + piece.bytes.len() as u64;
            pieces.push(piece);
        }
        Some(pieces)
    };
    let pieces = read()?;
    if pieces.iter().map(|it| it.bytes.len() as u64).sum::<u64>() == segment.bytes {
        return Some(pieces);
    }
    journal.distrust(segment.first).ok()?;
    (runtime.block_on(consensus.mend(segment)) != Mended::Unknown).then(read)?
}
