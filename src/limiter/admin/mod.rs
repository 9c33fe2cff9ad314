//! What an operator asks for: changes of the policy, of accounts, of counters and of the membership,
//! and backups.

mod accounts;
mod adjust;
mod policy;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};

pub use self::adjust::Adjusting;
use super::Error;
use super::handle::{LedgerHandle, deadline};
use crate::consensus::{Change, ChangeResult, Unavailable};
use crate::env::clock::Throttle;
use crate::storage::backup;

/// A frozen view costs memory as the ledger moves on, so a reader that has stopped is not waited for.
const READER_PATIENCE: Duration = Duration::from_secs(30);
const BACKUPS_AT_ONCE: usize = 2;

pub struct Admin {
    ledger: Arc<LedgerHandle>,
    backups: Arc<Semaphore>,
}

impl Admin {
    pub(super) fn new(ledger: Arc<LedgerHandle>) -> Admin {
        let backups = Arc::new(Semaphore::new(BACKUPS_AT_ONCE));
        Admin { ledger, backups }
    }

    pub async fn change_members(&self, change: Change) -> Result<ChangeResult, Error> {
        self.ledger.readiness()?;
        Ok(self.ledger.consensus.change(change).await?)
    }

    /// All that was decided before the call: the index of its last entry, and its bytes.
    pub async fn backup(&self) -> Result<(u64, mpsc::Receiver<Vec<u8>>), Error> {
        let turn =
            (self.backups.clone().try_acquire_owned()).map_err(|_| Unavailable::Overloaded)?;
        self.ledger.consensus.catch_up(deadline()).await?;
        let (index, taken_at, frozen) = {
            let (ledger, now) = self.ledger.proven()?;
            (
                self.ledger.consensus.index_of(&ledger),
                now.earliest,
                ledger.freeze(),
            )
        };
        let (sender, receiver) = mpsc::channel(2);
        let runtime = Handle::current();
        tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let send = |bytes| runtime.block_on(sender.send_timeout(bytes, READER_PATIENCE));
            let mut throttle = Throttle::start();
            backup::write(index, taken_at, frozen)
                .inspect(|_| throttle.step())
                .try_for_each(send)
                .ok();
        });
        Ok((index, receiver))
    }
}
