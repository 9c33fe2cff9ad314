//! The ledger, as far as this node may use it: read only under a quorum proof, and changed only
//! through the log.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::RwLockReadGuard;
use tokio::sync::Semaphore;

use super::error::Error;
use super::turns::Turns;
use crate::consensus::{Asker, Consensus, Unavailable};
use crate::env::clock::{Instant, sleep, timeout, timeout_at};
use crate::env::threads::blocking;
use crate::ledger::{Command, Ledger, Now, Outcome, Place, RECALL_WAIT_MS, Time};

/// What a request may take, apart from its `wait_ms`: the promised 2 s, less time to answer.
pub const PATIENCE: Duration = Duration::from_millis(1800);

/// A frozen view costs memory as the ledger moves on, so a reader that has stopped is not waited for.
pub const READER_PATIENCE: Duration = Duration::from_secs(30);

/// A little over what the ledger allows, since cluster time may run slow.
const RECALL_WAIT: Duration = Duration::from_millis(RECALL_WAIT_MS + 15);

pub type LedgerGuard<'a> = RwLockReadGuard<'a, Ledger>;

pub fn deadline() -> Instant {
    Instant::now() + PATIENCE
}

pub fn unexpected(outcome: &Outcome) -> ! {
    unreachable!(
        "the ledger gave a command another kind's outcome: {:?}",
        std::mem::discriminant(outcome)
    )
}

pub struct LedgerHandle {
    pub consensus: Consensus,
    /// The policy for a cluster that has none, or empty.
    pub seed: String,
    pub is_closing: AtomicBool,
    /// Lets one `scan` run at a time.
    pub scans: Arc<Semaphore>,
    /// The same for checking a new policy, which no reader should hold up.
    pub policy_checks: Arc<Semaphore>,
    pub turns: Turns,
}

impl LedgerHandle {
    pub fn readiness(&self) -> Result<(), Error> {
        match self.is_closing() {
            true => Err(Error::ShuttingDown),
            false => self.proven().map(drop),
        }
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.load(Ordering::Relaxed)
    }

    /// The replica and cluster time, if this node may decide by them. Without a proof taken under
    /// the same lock, the replica may be stale, or empty while a snapshot loads.
    pub fn proven(&self) -> Result<(LedgerGuard<'_>, Now), Error> {
        let ledger = self.consensus.ledger();
        let is_seeded =
            ledger.salt().is_some() && (ledger.policy_version() > 0 || self.seed.is_empty());
        let now = self.consensus.proof().filter(|_| is_seeded);
        Ok((ledger, now.ok_or(Unavailable::NoQuorum)?))
    }

    pub fn read(&self) -> Result<LedgerGuard<'_>, Error> {
        Ok(self.proven()?.0)
    }

    /// For a command that is no account's, and so is never shed.
    pub async fn submit(
        &self,
        command: Command,
        deadline: Instant,
    ) -> Result<(Outcome, Place), Error> {
        self.submit_for(None, command, deadline).await
    }

    /// For an operator's change, which the audit trail is to have under the token's name `by`.
    pub async fn submit_by(
        &self,
        by: &str,
        command: Command,
        deadline: Instant,
    ) -> Result<(Outcome, Place), Error> {
        let is_audited = self.read()?.format().audits();
        let command = match is_audited {
            true => Command::By {
                by: by.into(),
                edit: None,
                command: command.into(),
            },
            false => command,
        };
        self.submit(command, deadline).await
    }

    /// Has the ledger carry out a command, trying again for as long as shares are on their way back.
    pub async fn submit_for(
        &self,
        asker: Option<Asker>,
        command: Command,
        deadline: Instant,
    ) -> Result<(Outcome, Place), Error> {
        let mut pause = Duration::from_millis(2);
        loop {
            let executed = self
                .consensus
                .propose(command.clone(), asker, deadline)
                .await?;
            let (outcome, place) = (executed.outcome, executed.place);
            // So that, once the caller has its answer, no node admits as if this had not happened.
            let has_waited = (executed.has_recalled || matches!(outcome, Outcome::Recalled))
                && self.await_answers(deadline - pause).await;
            match outcome {
                Outcome::Recalled if Instant::now() + pause >= deadline => {
                    return Err(Unavailable::Overloaded.into());
                }
                Outcome::Recalled if has_waited => {}
                Outcome::Recalled => sleep(pause).await,
                Outcome::Rejected(rejection) => {
                    return Err(Error::Rejected(rejection, Some(place)));
                }
                // This process may have been paused since the outcome came.
                _ if self.consensus.proof().is_none() => return Err(Unavailable::Unknown.into()),
                outcome => return Ok((outcome, place)),
            }
            pause = (pause * 2).min(Duration::from_millis(50));
        }
    }

    /// Waits until every holder has answered the recalls so far, or has had its time. Says whether
    /// there was any to wait for, which in format 1 there never is.
    pub async fn await_answers(&self, deadline: Instant) -> bool {
        let mut applied = self.consensus.applied();
        let recalls = self.consensus.ledger().holders().recalls;
        let is_awaited =
            || (self.consensus.ledger().holders().active()).any(|it| it.answered < recalls);
        if !is_awaited() {
            return false;
        }
        let answered = async { while applied.changed().await.is_ok() && is_awaited() {} };
        timeout_at(deadline.min(Instant::now() + RECALL_WAIT), answered)
            .await
            .ok();
        true
    }

    /// Catches up, and gives the time to read the ledger at.
    pub async fn catch_up(&self, deadline: Instant) -> Result<Time, Error> {
        let now = self.consensus.catch_up(deadline).await?.earliest;
        if self.read()?.next_expiry() <= now {
            // The leader has yet to notice, and any entry will do.
            self.submit(Command::NOTHING, deadline).await?;
        }
        Ok(now.max(self.read()?.stamp().now))
    }

    /// Runs a walk over a frozen view away from the threads that decide, one walk at a time.
    pub async fn scan<T: Send + 'static>(
        &self,
        walk: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        in_turn(&self.scans, walk).await
    }
}

/// The turn lasts as long as the work, even if its caller has hung up.
pub async fn in_turn<T: Send + 'static>(
    turns: &Arc<Semaphore>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let turn = timeout(READER_PATIENCE, turns.clone().acquire_owned()).await;
    let turn = turn.map_err(|_| Unavailable::Overloaded)?;
    let done = blocking(move || (work(), drop(turn)).0).await;
    done.map_err(|_| Error::ShuttingDown)
}
