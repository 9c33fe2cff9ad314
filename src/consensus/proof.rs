//! The quorum proof: this node's licence to decide.
//!
//! Hearing from a leader proves nothing, since a deposed one still sends heartbeats. A proof is a
//! round trip: the leader confirms with a majority that it still leads, and names the last entry
//! committed; this node applies that entry; and the proof's second runs from when it was asked for.
//!
//! Between distant nodes that takes half of the second, so an attempt does not wait for the last one
//! to end. That also gets past a connection that has died unnoticed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{self, sleep_until, timeout};

use super::clock::Moment;
use super::message::{Reply, Request};
use super::time::{PROOF_LIFE, Proof, Reading};
use super::{Core, Unavailable, election, leader};
use crate::ledger::{Now, Time};
use crate::storage::{Ballot, NodeId};

const RENEW_EVERY: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_millis(20);
/// An attempt that takes this long is joined by another.
const OVERLAP_AFTER: Duration = Duration::from_millis(150);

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
    /// When cluster time last went back here. A proof that was asked for before may not show it.
    turned_back: Moment,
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

    /// Follows the undoing of a leap, which has taken cluster time back to `now`.
    pub fn turn_back(&self, now: Time, back_ms: u64) {
        let mut held = self.held.lock();
        held.proof = held.proof.map(|proof| proof.turned_back(now, back_ms));
        held.turned_back = Moment::now();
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
        if reading.asked < held.turned_back {
            self.wanted.notify_one();
            return;
        }
        held.proof = Some(Proof::new(reading, held.proof, Moment::now()));
        drop(held);
        self.succeeded.send_replace(attempt);
    }
}

pub async fn renew(core: Arc<Core>) {
    election::for_each_leader(&core, |leader| renew_from(&core, leader)).await;
}

async fn renew_from(core: &Core, leader: Ballot) {
    let proofs = &core.replica.proofs;
    let mut attempts = FuturesUnordered::new();
    loop {
        let newest = proofs.started.fetch_add(1, Ordering::SeqCst) + 1;
        // However slow the links, an answer is of no use once its proof would have lapsed.
        let reading = timeout(PROOF_LIFE, obtain(core, leader.node));
        attempts.push(reading.map(move |reading| (newest, reading.ok().flatten())));
        let mut next = time::Instant::now() + OVERLAP_AFTER;
        let mut is_resting = false;
        loop {
            let (attempt, reading) = tokio::select! {
                biased;
                Some(ended) = attempts.next() => ended,
                () = sleep_until(next) => break,
                () = proofs.wanted.notified(), if is_resting => break,
            };
            let is_overtaken = attempt < *proofs.succeeded.borrow();
            if let Some(reading) = reading.filter(|_| !is_overtaken) {
                proofs.keep(reading, attempt);
            }
            if attempt == newest {
                is_resting = reading.is_some();
                next = time::Instant::now()
                    + reading.map_or(RETRY_AFTER, |reading| {
                        RENEW_EVERY.saturating_sub(Moment::now().since(reading.asked))
                    });
            }
        }
    }
}

async fn obtain(core: &Core, leader: NodeId) -> Option<Reading> {
    let asked = Moment::now();
    let reply = match leader == core.me.node {
        true => leader::prove(core).await,
        false => core
            .peers
            .by_node(leader)?
            .call(&Request::Prove, PROOF_LIFE)
            .await
            .ok()?,
    };
    let Reply::Proof { index, time } = reply else {
        return None;
    };
    let received = Moment::now();
    let mut applied = core.replica.applied();
    let caught_up = applied.wait_for(|applied| *applied >= index);
    caught_up.await.ok()?;
    Some(Reading {
        time,
        asked,
        received,
    })
}
