//! What an operator asks for: changes of the policy, of accounts, of counters, of tokens and bans and
//! of the membership, and backups. Each change takes the name of its token as `by`, for the audit trail.

mod access;
mod accounts;
mod adjust;
mod backup;
mod erase;
mod grants;
mod members;
mod policy;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

pub(super) use self::accounts::{read_account, read_usage};
pub use self::adjust::Adjusting;
pub use self::grants::Overridden;
pub(super) use self::grants::read_terms;
pub use self::policy::Expected;
use super::handle::LedgerHandle;
use crate::env::clock::sleep;

const BACKUPS_AT_ONCE: usize = 2;
const TEND_EVERY: Duration = Duration::from_millis(100);

pub struct Admin {
    ledger: Arc<LedgerHandle>,
    backups: Arc<Semaphore>,
}

impl Admin {
    pub(super) fn new(ledger: Arc<LedgerHandle>) -> Admin {
        let backups = Arc::new(Semaphore::new(BACKUPS_AT_ONCE));
        Admin { ledger, backups }
    }

    /// At the leader, sees to what the ledger has as begun, for as long as it is polled. What fails is tried again.
    pub(super) async fn tend(&self) {
        loop {
            sleep(TEND_EVERY).await;
            if self.ledger.consensus.is_leader() {
                self.conclude_member_changes().await.ok();
                self.advance_erasures().await.ok();
            }
        }
    }
}
