//! The one decision path, which every front end calls.
//!
//! A request is decided by [`Burst`] if it can be, and by the ledger otherwise. Either way the node
//! must hold a quorum proof when it decides, and again when it answers.
//!
//! Locks are taken in one order: the ledger, then the burst state, then the waiting lines.

mod accounts;
mod admin;
mod decide;
mod gateway;
mod highlights;
mod idempotency;
mod lines;
mod meters;
mod operate;
mod outbox;
mod overview;
mod read;
mod recent;
mod refusing;
mod request;
mod sealed;
mod secrets;
mod upgrade;
mod upkeep;
mod wait;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLockReadGuard};
use tokio::sync::{Notify, Semaphore};

pub use self::admin::Adjusting;
pub use self::decide::Ruled;
pub use self::gateway::{Hits, Picked};
pub use self::highlights::Highlights;
use self::lines::Lines;
pub use self::outbox::{OutboxStatus, Outgoing};
pub use self::read::Status;
pub use self::request::{SECRET_PREFIX, is_counted_by};
pub use self::upgrade::Pending;
use crate::burst::Burst;
use crate::consensus::{self, Consensus, Notice, Unavailable};
use crate::ledger::{Command, Decided, Ledger, Now, Outcome, Place, ProcessId, Rejection};
use crate::policy::Problems;

/// What a request may take, apart from its `wait_ms`: the promised 2 s, less time to answer.
const PATIENCE: Duration = Duration::from_millis(1800);

type Replica<'a> = RwLockReadGuard<'a, Ledger>;

#[derive(Debug)]
pub enum Error {
    /// The message names the field.
    Invalid(String),
    NoRoute(String),
    MissingKey(String),
    /// With none, all of a gateway's requests would pass unmatched.
    NoPolicy,
    /// No operation takes a gateway's request.
    Unmatched {
        is_refused: bool,
    },
    UnknownAccount,
    BadPolicy(Problems),
    /// With a place if the ledger, and not this node, rejected it.
    Rejected(Rejection, Option<Place>),
    /// It needs a newer format than the cluster is at.
    UpgradePending(Pending),
    /// The ledger rejected it, and in a newer format would not have.
    RejectedUntil(Rejection, Place, Pending),
    Unavailable(Unavailable),
    ShuttingDown,
}

impl From<Rejection> for Error {
    fn from(rejection: Rejection) -> Error {
        Error::Rejected(rejection, None)
    }
}

impl From<Unavailable> for Error {
    fn from(unavailable: Unavailable) -> Error {
        Error::Unavailable(unavailable)
    }
}

pub struct Limiter {
    consensus: Consensus,
    slices: Arc<Slices>,
    lines: Lines,
    scans: Arc<Semaphore>,
    backups: Arc<Semaphore>,
    overviews: overview::Kept,
    /// The policy for a cluster that has none, or empty.
    seed: String,
    is_closing: AtomicBool,
}

struct Slices {
    burst: Mutex<Burst>,
    /// Wakes the reporter early, because someone is waiting for a hand-back.
    recalled: Notify,
}

impl Limiter {
    pub async fn start(
        settings: consensus::Settings,
        seed: String,
    ) -> anyhow::Result<Arc<Limiter>> {
        // The process id is known only once consensus has started, and until then nothing is lent.
        let burst = Mutex::new(Burst::new(ProcessId(0)));
        let slices = Arc::new(Slices {
            burst,
            recalled: Notify::new(),
        });
        metrics::counter!("quorate_slice_recalls_total").increment(0);
        metrics::counter!("quorate_unmatched_total").increment(0);
        let holder = slices.clone();
        let notice = move |ledger: &Ledger, notice| {
            match notice {
                Notice::Recalls(recalls) => {
                    metrics::counter!("quorate_slice_recalls_total")
                        .increment(recalls.len() as u64);
                    holder.burst.lock().hand_back(ledger, recalls);
                }
                Notice::Replaced => holder.burst.lock().hand_back_all(ledger),
            }
            holder.recalled.notify_one();
        };
        let consensus = Consensus::start(settings, Box::new(notice)).await?;
        *slices.burst.lock() = Burst::new(consensus.process());
        let limiter = Limiter {
            consensus,
            slices,
            lines: Lines::default(),
            scans: Arc::new(Semaphore::new(1)),
            backups: Arc::new(Semaphore::new(2)),
            overviews: overview::Kept::default(),
            seed,
            is_closing: AtomicBool::new(false),
        };
        Ok(Arc::new(limiter))
    }

    /// Whether callers should send this node their requests, and if not, why.
    pub fn readiness(&self) -> Result<(), Error> {
        match self.is_closing() {
            true => Err(Error::ShuttingDown),
            false => self.proven().map(drop),
        }
    }

    fn is_closing(&self) -> bool {
        self.is_closing.load(Ordering::Relaxed)
    }

    /// The replica and cluster time, if this node may decide by them. Without a proof taken under
    /// the same lock, the replica may be stale, or empty while a snapshot loads.
    fn proven(&self) -> Result<(Replica<'_>, Now), Error> {
        let ledger = self.consensus.ledger();
        let is_seeded =
            ledger.salt().is_some() && (ledger.policy_version() > 0 || self.seed.is_empty());
        let now = self.consensus.proof().filter(|_| is_seeded);
        Ok((ledger, now.ok_or(Unavailable::NoQuorum)?))
    }

    fn ledger(&self) -> Result<Replica<'_>, Error> {
        Ok(self.proven()?.0)
    }

    async fn submit(&self, command: Command, deadline: Instant) -> Result<(Outcome, Place), Error> {
        submit(&self.consensus, command, deadline).await
    }
}

/// Has the ledger carry out a command, trying again for as long as slices are on their way back.
async fn submit(
    consensus: &Consensus,
    command: Command,
    deadline: Instant,
) -> Result<(Outcome, Place), Error> {
    let mut pause = Duration::from_millis(2);
    loop {
        let Decided { outcome, place } = consensus.propose(command.clone(), deadline).await?;
        match outcome {
            Outcome::Recalled if Instant::now() + pause >= deadline => {
                return Err(Unavailable::Overloaded.into());
            }
            Outcome::Recalled => tokio::time::sleep(pause).await,
            Outcome::Rejected(rejection) => {
                return Err(Error::Rejected(rejection, Some(place)));
            }
            // This process may have been paused since the outcome came.
            _ if consensus.proof().is_none() => return Err(Unavailable::Unknown.into()),
            outcome => return Ok((outcome, place)),
        }
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

fn deadline() -> Instant {
    Instant::now() + PATIENCE
}

fn unexpected(outcome: &Outcome) -> ! {
    unreachable!(
        "the ledger gave a command another kind's outcome: {:?}",
        std::mem::discriminant(outcome)
    )
}
