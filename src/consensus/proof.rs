//! The quorum proof: this node's licence to decide.
//!
//! Hearing from a leader proves nothing, since a deposed one still sends heartbeats. A proof is a
//! round trip: the leader confirms with a majority that it still leads, and names the last entry
//! committed; this node applies that entry; and the proof's second runs from when it was asked for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::clock::Moment;
use super::message::{Reply, Request};
use super::time::{PROOF_LIFE, Proof, Reading};
use super::{Core, Unavailable, election, leader};
use crate::ledger::Now;
use crate::storage::{Ballot, NodeId};

const RENEW_EVERY: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_millis(20);
/// Leaves time to try again on a new connection before the last proof lapses.
const CALL_TIMEOUT: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct Proofs {
    held: Mutex<Held>,
    /// Attempts are numbered as they start.
    started: AtomicU64,
    succeeded: watch::Sender<u64>,
    wanted: Notify,
}

#[derive(Default)]
struct Held {
    proof: Option<Proof>,
    /// How many reasons there are not to use the proof.
    withheld: u32,
}

impl Proofs {
    pub fn now(&self) -> Option<Now> {
        self.usable()?.at(Moment::now())
    }

    /// The last proof, live or not.
    pub fn last(&self) -> Option<Proof> {
        self.held.lock().proof
    }

    /// Acts as if there were no proof, until [`Self::release`].
    pub fn withhold(&self) {
        self.held.lock().withheld += 1;
    }

    pub fn release(&self) {
        self.held.lock().withheld -= 1;
    }

    /// Waits for a proof that is asked for after this call. Callers that wait together share one.
    pub async fn fresh(&self, deadline: Instant) -> Result<Now, Unavailable> {
        let wanted = self.started.load(Ordering::SeqCst) + 1;
        let mut succeeded = self.succeeded.subscribe();
        loop {
            let life_left = self.usable().map(|proof| proof.life_left(Moment::now()));
            let patience = deadline.saturating_duration_since(Instant::now());
            let patience = patience.min(life_left.unwrap_or_default());
            if patience.is_zero() {
                return Err(Unavailable::NoQuorum);
            }
            self.wanted.notify_one();
            let done = succeeded.wait_for(|attempt| *attempt >= wanted);
            if timeout(patience, done).await.is_ok() {
                return self.now().ok_or(Unavailable::NoQuorum);
            }
        }
    }

    fn usable(&self) -> Option<Proof> {
        let held = self.held.lock();
        held.proof.filter(|_| held.withheld == 0)
    }

    fn keep(&self, reading: Reading, attempt: u64) {
        let mut held = self.held.lock();
        held.proof = Some(Proof::new(reading, held.proof, Moment::now()));
        drop(held);
        self.succeeded.send_replace(attempt);
    }
}

/// However slow the links, an answer is of no use once its proof would have lapsed.
pub fn call_timeout(core: &Core) -> Duration {
    core.stretch(CALL_TIMEOUT).min(PROOF_LIFE)
}

pub async fn renew(core: Arc<Core>) {
    election::for_each_leader(&core, |leader| renew_from(&core, leader)).await;
}

async fn renew_from(core: &Core, leader: Ballot) {
    let proofs = &core.replica.proofs;
    loop {
        let attempt = proofs.started.fetch_add(1, Ordering::SeqCst) + 1;
        let Some(reading) = obtain(core, leader.node).await else {
            sleep(RETRY_AFTER).await;
            continue;
        };
        proofs.keep(reading, attempt);
        let rest = RENEW_EVERY.saturating_sub(Moment::now().since(reading.asked));
        timeout(rest, proofs.wanted.notified()).await.ok();
    }
}

async fn obtain(core: &Core, leader: NodeId) -> Option<Reading> {
    let asked = Moment::now();
    let reply = match leader == core.me.node {
        true => leader::prove(core).await,
        false => core
            .peers
            .by_node(leader)?
            .call(&Request::Prove, call_timeout(core))
            .await
            .ok()?,
    };
    let Reply::Proof { index, time } = reply else {
        return None;
    };
    let received = Moment::now();
    let mut applied = core.replica.applied();
    let caught_up = applied.wait_for(|applied| *applied >= index);
    timeout(PROOF_LIFE, caught_up).await.ok()?.ok()?;
    Some(Reading {
        time,
        asked,
        received,
    })
}
