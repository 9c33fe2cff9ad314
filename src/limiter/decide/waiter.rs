//! A request is looked up among the bans when it arrives, and again for as long as it waits.

use crate::ledger::{Keys, Now, Time};
use crate::limiter::handle::LedgerGuard;
use crate::policy::ACCOUNT_KEY;

/// Who is waiting, and may be banned or erased meanwhile.
pub struct Waiter {
    pub keys: Vec<Keys>,
    pub since: Time,
}

impl Waiter {
    pub fn is_banned(&self, (ledger, now): (LedgerGuard<'_>, Now)) -> bool {
        // Only the head of a line looks, so a whole erasure may have passed unseen.
        let was_erased = |id: &str| ledger.erased_at(id) > Some(self.since);
        self.keys.iter().any(|keys| {
            ledger.is_banned(keys, now.earliest)
                || ledger.erased_index() > 0 && keys.get(ACCOUNT_KEY).is_some_and(was_erased)
        })
    }
}
