//! Erasing an account. Any node begins it and waits, and the leader does the work: see `ledger/apply/erase.rs`.

use std::time::Duration;

use super::Admin;
use crate::consensus::Unavailable;
use crate::env::clock::{Instant, timeout};
use crate::env::courtesy::Throttle;
use crate::env::threads::blocking;
use crate::ledger::{Command, Digest, Erase, Outcome, Place};
use crate::limiter::Error;
use crate::limiter::handle::{PATIENCE, deadline, unexpected};
use crate::limiter::keys::canonical_id;

/// The erasure goes on after its caller has been told that its outcome is unknown.
const ERASURE_PATIENCE: Duration = Duration::from_secs(25);
const LOOK_EVERY: Duration = Duration::from_millis(100);
const TRACES_IN_STEP: usize = 256;

impl Admin {
    /// Returns once no node shows the account, with the hash that stands for it.
    pub async fn erase_account(&self, id: &str, by: &str) -> Result<(Digest, Place), Error> {
        self.ledger.catch_up(deadline()).await?;
        self.ledger.require_metering("an erasure")?;
        let id = canonical_id(self.ledger.read()?.policy(), id)?;
        let (subject, by) = (self.ledger.read()?.subject(&id), by.into());
        let begin = Command::Erase(Erase::Begin { by, id });
        let (serial, place) = match self.ledger.submit(begin, deadline()).await? {
            (Outcome::Erasing(serial), place) => (serial, place),
            (other, _) => unexpected(&other),
        };
        let (mut applied, began) = (self.ledger.consensus.applied(), Instant::now());
        let mut proven_at = began;
        loop {
            let is_pending = (self.ledger.read()).map(|it| it.erasing().any(|it| it.1 == serial));
            match is_pending {
                Ok(false) => break,
                Ok(true) => proven_at = Instant::now(),
                Err(_) => {}
            }
            let is_late = began.elapsed() > ERASURE_PATIENCE || proven_at.elapsed() > PATIENCE;
            if is_late || self.ledger.is_closing() {
                return Err(Unavailable::Unknown.into());
            }
            timeout(LOOK_EVERY, applied.changed()).await.ok();
        }
        self.ledger.await_answers(deadline()).await;
        Ok((subject, place))
    }

    /// One search serves all the erasures that are under way. One that it finds nothing for is finished.
    pub(super) async fn advance_erasures(&self) -> Result<(), Error> {
        let last = self.ledger.read()?.erasing().map(|it| it.1).max();
        let Some(last) = last else {
            return Ok(());
        };
        // What the holders admitted before the ban must be in the ledger first.
        self.ledger.await_answers(deadline()).await;
        let consensus = self.ledger.consensus.clone();
        // Not in turn with the readers' scans, which could keep it waiting for ever.
        let found = blocking(move || {
            let search = consensus.ledger().search_traces();
            let mut throttle = Throttle::start();
            search.run(|| throttle.step())
        });
        for (serial, traces) in found
            .await
            .map_err(|_| Error::ShuttingDown)?
            .into_iter()
            .filter(|it| it.0 <= last)
        {
            let steps = traces.chunks(TRACES_IN_STEP);
            let steps = steps.map(|it| Erase::Remove(serial, it.to_vec()));
            for step in steps.chain(traces.is_empty().then_some(Erase::Finish(serial))) {
                self.ledger.submit(Command::Erase(step), deadline()).await?;
            }
        }
        Ok(())
    }
}
