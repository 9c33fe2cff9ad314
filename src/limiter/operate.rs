//! What an operator asks of the cluster itself: changes of membership, and backups.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::{Error, Limiter, deadline};
use crate::consensus::{Change, Unavailable, Verdict};
use crate::storage::backup;

/// A frozen view costs memory as the ledger moves on, so a reader that has stopped is not waited for.
const READER_PATIENCE: Duration = Duration::from_secs(30);

impl Limiter {
    pub async fn change_members(&self, change: Change) -> Result<Verdict, Error> {
        self.readiness()?;
        Ok(self.consensus.change(change).await?)
    }

    /// Ends when this node has been removed from its cluster.
    pub async fn removed(&self) {
        self.consensus.removed().await;
    }

    /// All that was decided before the call: the index of its last entry, and its bytes.
    pub async fn backup(&self) -> Result<(u64, mpsc::Receiver<Vec<u8>>), Error> {
        let turn =
            (self.backups.clone().try_acquire_owned()).map_err(|_| Unavailable::Overloaded)?;
        self.consensus.catch_up(deadline()).await?;
        let (index, taken_at, frozen) = {
            let (ledger, now) = self.proven()?;
            (
                self.consensus.index_of(&ledger),
                now.earliest,
                ledger.freeze(),
            )
        };
        let (sender, receiver) = mpsc::channel(2);
        let runtime = Handle::current();
        tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let send = |bytes| runtime.block_on(sender.send_timeout(bytes, READER_PATIENCE));
            backup::write(index, taken_at, frozen)
                .try_for_each(send)
                .ok();
        });
        Ok((index, receiver))
    }
}
