//! Keeping this node's journal as its ledger says it should be: written, indexed, no longer than is
//! kept, with its holes filled from the other members, and with no line of an erased account.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::raft::Replica;
use super::transport::message::{Reply, Rpc};
use super::transport::{Peers, allowance};
use crate::env::clock::{Instant, sleep};
use crate::env::landmark;
use crate::ledger::{Manifest, Segment};
use crate::storage::on_disk;

/// What is appended meanwhile shares a write. A reader does not wait for it.
const WRITE_AFTER: Duration = Duration::from_millis(100);
const TEND_EVERY: Duration = Duration::from_secs(1);
/// Scrubbing reads the whole journal, so it rests for this many times as long as it took, up to an hour.
const SCRUB_REST_TIMES: u32 = 10;
const MAX_SCRUB_REST: Duration = Duration::from_secs(3600);
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
const REPLY_BYTES: usize = 1 << 20;

/// What came of filling a segment's holes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mended {
    Whole,
    /// Every other member has said that it lacks them too.
    Lost,
    /// A member that may have them did not answer.
    Unknown,
}

pub struct Keeper {
    pub replica: Arc<Replica>,
    pub peers: Arc<Peers>,
}

impl Keeper {
    pub async fn write(self: Arc<Self>) {
        loop {
            let journal = self.replica.journal.clone();
            journal.has_pending.notified().await;
            sleep(WRITE_AFTER).await;
            on_disk(move || journal.flush()).await.ok();
        }
    }

    pub async fn tend(self: Arc<Self>) {
        let tend = async {
            loop {
                self.tend_once().await.ok();
                sleep(TEND_EVERY).await;
            }
        };
        let scrub = async {
            let mut has_failed = false;
            loop {
                let started = Instant::now();
                let scrubbed = self.scrub().await;
                if !std::mem::replace(&mut has_failed, scrubbed.is_err())
                    && let Err(error) = scrubbed
                {
                    tracing::warn!("an erased account is still on this disk: {error}");
                }
                let rest = started.elapsed() * SCRUB_REST_TIMES;
                sleep(rest.clamp(TEND_EVERY, MAX_SCRUB_REST)).await;
            }
        };
        futures_util::future::join(tend, scrub).await;
    }

    /// A start knows of no segment that it is scrubbed, so it reads those from before the last erasure once.
    async fn scrub(&self) -> io::Result<()> {
        let journal = &self.replica.journal;
        let (index, erased, segments) = {
            let ledger = self.replica.try_read();
            let Some(ledger) = ledger.filter(|it| it.erased_index() > 0) else {
                return Ok(());
            };
            let (index, erased) = (ledger.erased_index(), ledger.erased());
            let due = (ledger.segments())
                .filter(|it| erased.reaches(it.first) && !journal.is_scrubbed(it, index));
            let due = Vec::from_iter(due.map(|it| it.first));
            (index, erased, due)
        };
        // One that cannot be read must not keep the later ones from it.
        let mut result = Ok(());
        for segment in segments {
            let (journal, erased) = (journal.clone(), erased.clone());
            let scrub = move || {
                journal.flush()?;
                journal.scrub(segment, &erased, index)
            };
            result = result.and(on_disk(scrub).await);
        }
        result
    }

    /// The manifests, with all of them written that this node was given.
    async fn survey(&self) -> io::Result<[Manifest; 2]> {
        let replica = self.replica.clone();
        let survey = on_disk(move || {
            let manifests = replica.read().manifests().map(Manifest::clone);
            replica.journal.flush()?;
            (replica.journal).prune(manifests.each_ref().map(Manifest::dropped))?;
            Ok(manifests)
        });
        survey.await
    }

    /// How many bytes this node lacks now. `None` if it cannot tell, as while it loads a snapshot.
    pub async fn lack(&self) -> Option<u64> {
        let had_proof = self.replica.proofs.now().is_some();
        let manifests = self.survey().await.ok().filter(|_| had_proof)?;
        Some((self.replica).lack(manifests.iter().flat_map(|it| &it.segments)))
    }

    async fn tend_once(&self) -> io::Result<()> {
        let (manifests, replica) = (self.survey().await?, &self.replica);
        let (journal, missing) = (&replica.journal, &replica.missing_journal_bytes);
        let runs = manifests.iter().map(|it| &it.segments);
        missing.store(replica.lack(runs.clone().flatten()), Ordering::Relaxed);
        // The newest are the likeliest to be read.
        for (age, &segment) in runs.flat_map(|it| it.iter().rev().enumerate()) {
            let before = replica.lack([&segment]);
            if self.mend(&segment).await? != Mended::Whole {
                continue;
            }
            let less = |it: u64| Some(it.saturating_sub(before));
            missing
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, less)
                .ok();
            if age > 0 && !journal.is_sealed(&segment) {
                let journal = journal.clone();
                on_disk(move || journal.seal(&segment)).await?;
                landmark::reached(landmark::JOURNAL_SEALED);
            }
        }
        Ok(())
    }

    pub async fn mend(&self, segment: &Segment) -> io::Result<Mended> {
        let (journal, mut has_heard_all) = (&self.replica.journal, true);
        if journal.holes(segment).is_empty() {
            return Ok(Mended::Whole);
        }
        let mut has_fetched = false;
        for peer in self.peers.all() {
            for mut range in journal.holes(segment) {
                while !range.is_empty() {
                    let rpc = Rpc::Journal {
                        segment: segment.first,
                        range: range.clone(),
                    };
                    let reply = match peer.is_reachable() {
                        true => peer
                            .call(&rpc, allowance(CALL_TIMEOUT, REPLY_BYTES))
                            .await
                            .ok(),
                        false => None,
                    };
                    let Some(Reply::Journal(piece)) = reply else {
                        has_heard_all = false;
                        break;
                    };
                    let Some(piece) = piece else { break };
                    range.start = (piece.offset + piece.bytes.len() as u64).max(range.start + 1);
                    metrics::counter!("quorate_journal_fetched_bytes_total")
                        .increment(piece.bytes.len() as u64);
                    let journal = journal.clone();
                    has_fetched |= on_disk(move || journal.fill(&piece)).await?;
                }
            }
        }
        if has_fetched {
            // No replay writes these again, and the peer may be replaced once none is missing here.
            let journal = journal.clone();
            on_disk(move || journal.sync()).await?;
            landmark::reached(landmark::JOURNAL_FETCHED);
        }
        Ok(match (journal.holes(segment).is_empty(), has_heard_all) {
            (true, _) => Mended::Whole,
            (false, true) => Mended::Lost,
            (false, false) => Mended::Unknown,
        })
    }

    /// Answers a peer that lacks a stretch. `None` if this node cannot tell yet whether it has it.
    pub async fn serve(&self, segment: u64, range: Range<u64>) -> Option<Reply> {
        let replica = self.replica.clone();
        let piece = on_disk(move || {
            let has_applied = {
                let ledger = replica.read();
                let mut own = ledger.manifests().into_iter().filter(|it| it.owns(segment));
                own.any(|manifest| {
                    let last = manifest.segments.back().map(|it| (it.first, it.bytes));
                    Some((segment, range.end)) <= last || segment <= manifest.dropped()
                })
            };
            replica.journal.flush()?;
            let piece = replica.journal.piece(segment, range)?;
            Ok((piece.is_some() || has_applied).then_some(piece))
        });
        piece.await.ok()?.map(Reply::Journal)
    }
}
