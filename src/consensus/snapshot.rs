//! Sending a checkpoint to a peer whose entries have been purged.
//!
//! It goes a chunk at a time from one disk to the other. The sender keeps both the checkpoint and
//! the log after it until the peer has moved on, or a slow transfer would only ever end in another.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::Snapshot;
use tokio::sync::Mutex;

use super::Core;
use super::link::{Peer, allowance};
use super::machine::on_disk;
use super::message::{Reply, Request, Step};
use super::retention::PATIENCE;
use crate::storage::{Ballot, Checkpoint, Draft};

const STEP_TIMEOUT: Duration = Duration::from_secs(5);
/// The slowest that a peer is expected to load a checkpoint.
const LOAD_BYTES_PER_MS: u64 = 2000;
const ABANDONED_AFTER: Duration = Duration::from_secs(300);

/// `Done` means installed.
pub async fn send(
    peer: &Arc<Peer>,
    ballot: Ballot,
    checkpoint: &Arc<Checkpoint>,
) -> io::Result<Reply> {
    let transfer = rand::random();
    let call = async |step, limit| {
        peer.call(&Request::Snapshot { transfer, step }, limit)
            .await
    };
    let summary = checkpoint.summary().clone();
    let (index, chunks) = (summary.index(), checkpoint.chunks());
    let keep_log = |duration| {
        let until = Instant::now() + duration;
        peer.retention.lock().sending_snapshot(index, until);
    };
    keep_log(STEP_TIMEOUT);
    let begun = call(Step::Begin { ballot, summary }, STEP_TIMEOUT).await;
    // A peer that is down is tried again and again, and must not hold the log meanwhile.
    let mut reply = begun.inspect_err(|_| keep_log(Duration::ZERO))?;

    for number in 0..=chunks {
        if !matches!(reply, Reply::Done) {
            break;
        }
        let (step, limit) = if number < chunks {
            let checkpoint = checkpoint.clone();
            let bytes = on_disk(move || checkpoint.chunk(number)).await?;
            let limit = allowance(STEP_TIMEOUT, bytes.len());
            (Step::Chunk { number, bytes }, limit)
        } else {
            let load = Duration::from_millis(checkpoint.bytes() / LOAD_BYTES_PER_MS);
            (Step::Install { ballot, chunks }, STEP_TIMEOUT + load)
        };
        keep_log(limit);
        let result = call(step, limit).await;
        keep_log(PATIENCE);
        reply = result?;
    }
    Ok(reply)
}

/// The one snapshot that this node is receiving. A new transfer displaces it.
#[derive(Default)]
pub struct Inbound(Arc<Mutex<Option<Receipt>>>);

struct Receipt {
    transfer: u64,
    draft: Draft,
    touched: Instant,
}

pub async fn receive(core: &Arc<Core>, transfer: u64, step: Step) -> Reply {
    let Ok(mut slot) = core.inbound.0.clone().try_lock_owned() else {
        return Reply::Declined;
    };
    // In a task of its own, so that steps never overlap, even if the sender hangs up during one.
    let core = core.clone();
    let take = async move { take_step(&core, &mut slot, transfer, step).await };
    let reply = tokio::spawn(take).await;
    reply.ok().flatten().unwrap_or(Reply::Declined)
}

async fn take_step(
    core: &Core,
    slot: &mut Option<Receipt>,
    transfer: u64,
    step: Step,
) -> Option<Reply> {
    let mut resume = |chunks| {
        let receipt = slot.take_if(|receipt| receipt.transfer == transfer)?;
        (receipt.draft.chunks() == chunks).then_some(receipt.draft)
    };
    let draft = match step {
        Step::Begin { ballot, summary } => {
            if let Some(higher) = core.store.vote().filter(|vote| *vote > ballot) {
                return Some(Reply::Outvoted(higher));
            }
            let root = core.me.directory.path().to_owned();
            on_disk(move || Draft::begin(&root, summary)).await
        }
        Step::Chunk { number, bytes } => {
            let mut draft = resume(number)?;
            on_disk(move || draft.push(&bytes).map(|()| draft)).await
        }
        Step::Install { ballot, chunks } => return install(core, ballot, resume(chunks)?).await,
    };
    *slot = Some(Receipt {
        transfer,
        draft: draft.ok()?,
        touched: Instant::now(),
    });
    Some(Reply::Done)
}

async fn install(core: &Core, ballot: Ballot, draft: Draft) -> Option<Reply> {
    // openraft can panic if it takes a snapshot while one of its commands waits for the log's disk.
    core.store.synced().await.ok()?;
    let checkpoint = Arc::new(on_disk(move || draft.finish()).await.ok()?);
    let snapshot = Snapshot {
        meta: checkpoint.summary().clone().into(),
        snapshot: checkpoint,
    };
    let response = core
        .raft
        .install_full_snapshot(ballot.into(), snapshot)
        .await;
    Some(match Ballot::from(response.ok()?.vote) {
        higher if higher > ballot => Reply::Outvoted(higher),
        _ => Reply::Done,
    })
}

/// Frees the disk of a transfer whose sender never came back.
pub async fn drop_abandoned(core: Arc<Core>) {
    loop {
        tokio::time::sleep(ABANDONED_AFTER).await;
        if let Ok(mut slot) = core.inbound.0.try_lock() {
            slot.take_if(|receipt| receipt.touched.elapsed() > ABANDONED_AFTER);
        }
    }
}
