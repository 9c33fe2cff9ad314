//! What an operator asks for: changes of the policy, of accounts, of counters and of the membership,
//! and backups.

mod accounts;
mod adjust;
mod backup;
mod grants;
mod policy;

use std::sync::Arc;

use tokio::sync::Semaphore;

pub use self::adjust::Adjusting;
pub use self::grants::Overridden;
use super::Error;
use super::handle::LedgerHandle;
use crate::consensus::{Change, ChangeResult};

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
}
