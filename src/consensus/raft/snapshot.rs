//! Sending a checkpoint to a peer whose entries have been purged.
//!
//! It goes a chunk at a time from one disk to the other. The sender keeps both the checkpoint and
//! the log after it until the peer has moved on, or a slow transfer would only ever end in another.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::machine::{Raft, snapshot};
use super::retention::{PATIENCE, Retention};
use crate::consensus::transport::message::{Reply, Rpc, SnapshotStep};
use crate::consensus::transport::{Peer, allowance};
use crate::env::clock::{Instant, sleep};
use crate::env::courtesy::{at_worst, making_way};
use crate::env::random;
use crate::storage::{Checkpoint, Draft, Pace, Store, Vote, on_disk};

const STEP_TIMEOUT: Duration = Duration::from_secs(5);
/// The slowest that a peer is expected to load a checkpoint.
const LOAD_BYTES_PER_MS: u64 = 2000;
const ABANDONED_AFTER: Duration = Duration::from_secs(300);

/// `Done` means installed.
pub async fn send(
    peer: &Arc<Peer>,
    retention: &parking_lot::Mutex<Retention>,
    vote: Vote,
    checkpoint: &Arc<Checkpoint>,
) -> io::Result<Reply> {
    let transfer = random::draw();
    let call = async |step, limit| peer.call(&Rpc::Snapshot { transfer, step }, limit).await;
    let meta = checkpoint.meta().clone();
    let (index, chunks) = (meta.index(), checkpoint.chunks());
    let is_new = peer.node.is_some_and(|node| !meta.membership.has(node));
    let keep_log = |duration| {
        let until = Instant::now() + duration;
        retention.lock().sending_snapshot(index, until);
    };
    keep_log(STEP_TIMEOUT);
    let begun = call(SnapshotStep::Begin { vote, meta }, STEP_TIMEOUT).await;
    // A peer that is down is tried again and again, and must not hold the log meanwhile.
    let mut reply = begun.inspect_err(|_| keep_log(Duration::ZERO))?;

    for number in 0..=chunks {
        if !matches!(reply, Reply::Done) {
            break;
        }
        let (step, limit) = if number < chunks {
            let checkpoint = checkpoint.clone();
            let read = move || checkpoint.chunk(number);
            let bytes = on_disk(move || if is_new { making_way(read) } else { read() }).await?;
            let limit = allowance(STEP_TIMEOUT, bytes.len());
            (SnapshotStep::Chunk { number, bytes }, limit)
        } else {
            let load = Duration::from_millis(checkpoint.bytes() / LOAD_BYTES_PER_MS);
            let load = if is_new { at_worst(load) } else { load };
            (SnapshotStep::Install { vote, chunks }, STEP_TIMEOUT + load)
        };
        keep_log(limit);
        let result = call(step, limit).await;
        keep_log(PATIENCE);
        reply = result?;
    }
    Ok(reply)
}

pub struct Arrival {
    transfer: u64,
    draft: Draft,
    touched: Instant,
}

/// The one snapshot that this node is receiving. A new transfer displaces it.
pub struct Inbound {
    pub raft: Raft,
    pub store: Store,
    /// The data directory.
    pub root: PathBuf,
    pub slot: Arc<Mutex<Option<Arrival>>>,
}

impl Inbound {
    pub async fn receive(self: &Arc<Self>, transfer: u64, step: SnapshotStep) -> Reply {
        let Ok(mut slot) = self.slot.clone().try_lock_owned() else {
            return Reply::Declined;
        };
        // In a task of its own, so that steps never overlap, even if the sender hangs up during one.
        let inbound = self.clone();
        let take = async move { inbound.take_step(&mut slot, transfer, step).await };
        let reply = tokio::spawn(take).await;
        reply.ok().flatten().unwrap_or(Reply::Declined)
    }

    async fn take_step(
        &self,
        slot: &mut Option<Arrival>,
        transfer: u64,
        step: SnapshotStep,
    ) -> Option<Reply> {
        let mut resume = |chunks| {
            let arrival = slot.take_if(|arrival| arrival.transfer == transfer)?;
            (arrival.draft.chunks() == chunks).then_some(arrival.draft)
        };
        let draft = match step {
            SnapshotStep::Begin { vote, meta } => {
                if let Some(higher) = self.store.vote().filter(|last| *last > vote) {
                    return Some(Reply::Outvoted(higher));
                }
                let root = self.root.clone();
                // Only a new node takes its time, since a quorum may be waiting for a member.
                let pace = (!meta.membership.has(*self.raft.node_id())).then(Pace::brisk);
                on_disk(move || Ok(Draft::begin(&root, meta)?.at_pace(pace))).await
            }
            SnapshotStep::Chunk { number, bytes } => {
                let mut draft = resume(number)?;
                on_disk(move || draft.push(&bytes).map(|()| draft)).await
            }
            SnapshotStep::Install { vote, chunks } => {
                return self.install(vote, resume(chunks)?).await;
            }
        };
        *slot = Some(Arrival {
            transfer,
            draft: draft.ok()?,
            touched: Instant::now(),
        });
        Some(Reply::Done)
    }

    async fn install(&self, vote: Vote, draft: Draft) -> Option<Reply> {
        // openraft can panic if it takes a snapshot while one of its commands waits for the log's disk.
        self.store.synced().await.ok()?;
        let checkpoint = Arc::new(on_disk(move || draft.finish()).await.ok()?);
        let response = self
            .raft
            .install_full_snapshot(vote.into(), snapshot(checkpoint))
            .await;
        Some(match Vote::from(response.ok()?.vote) {
            higher if higher > vote => Reply::Outvoted(higher),
            _ => Reply::Done,
        })
    }

    /// Frees the disk of a transfer whose sender never came back.
    pub async fn drop_abandoned(self: Arc<Self>) {
        loop {
            sleep(ABANDONED_AFTER).await;
            if let Ok(mut slot) = self.slot.try_lock() {
                slot.take_if(|arrival| arrival.touched.elapsed() > ABANDONED_AFTER);
            }
        }
    }
}
