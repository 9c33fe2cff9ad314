//! The quorum proof: this node's licence to decide.
//!
//! Hearing from a leader proves nothing, since a deposed one still sends heartbeats. A proof is a
//! round trip: the leader confirms with a majority that it still leads, and names the last entry
//! committed; this node applies that entry; and the proof's second runs from when it was asked for.
//!
//! Between distant nodes that takes half of the second, so an attempt does not wait for the last one
//! to end. That also gets past a connection that has died unnoticed.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::cluster_time::{ClockReading, PROOF_LIFE, Proof};
use crate::consensus::Unavailable;
use crate::env::clock::{Instant, Moment, sleep_until, timeout};
use crate::ledger::{Now, Time};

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
                let has_proof = life_left.is_some_and(|it| !it.is_zero());
                return Err(if has_proof {
                    Unavailable::Overloaded
                } else {
                    Unavailable::NoQuorum
                });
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

    fn keep(&self, reading: ClockReading, attempt: u64) {
        let mut held = self.held.lock();
        if reading.asked < held.turned_back {
            self.wanted.notify_one();
            return;
        }
        held.proof = Some(Proof::new(reading, held.proof, Moment::now()));
        drop(held);
        self.succeeded.send_replace(attempt);
    }

    /// Keeps the proof alive, with the answers that `obtain` gets from one leader.
    pub async fn renew<F: Future<Output = Option<ClockReading>>>(&self, obtain: impl Fn() -> F) {
        let mut attempts = FuturesUnordered::new();
        loop {
            let newest = self.started.fetch_add(1, Ordering::SeqCst) + 1;
            // However slow the links, an answer is of no use once its proof would have lapsed.
            let reading = timeout(PROOF_LIFE, obtain());
            attempts.push(reading.map(move |reading| (newest, reading.ok().flatten())));
            let mut next = Instant::now() + OVERLAP_AFTER;
            let mut is_resting = false;
            loop {
                let (attempt, reading) = tokio::select! {
                    biased;
                    Some(ended) = attempts.next() => ended,
                    () = sleep_until(next) => break,
                    () = self.wanted.notified(), if is_resting => break,
                };
                let is_overtaken = attempt < *self.succeeded.borrow();
                if let Some(reading) = reading.filter(|_| !is_overtaken) {
                    self.keep(reading, attempt);
                }
                if attempt == newest {
                    is_resting = reading.is_some();
                    next = Instant::now()
                        + reading.map_or(RETRY_AFTER, |reading| {
                            RENEW_EVERY.saturating_sub(Moment::now().since(reading.asked))
                        });
                }
            }
        }
    }
}
