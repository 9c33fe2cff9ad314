//! What the limiter does off the request path: seeding, reporting, and leaving in good order.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::{Error, Limiter, deadline};
use crate::burst::Burst;
use crate::ledger::{Command, Ledger, Now, Report};
use crate::policy::Policy;

/// Well inside the 200 ms by which `remaining` may trail other nodes' spending.
const REPORT_EVERY: Duration = Duration::from_millis(80);
const REPORT_BYTES: usize = 256 << 10;
const SEED_RETRY: Duration = Duration::from_millis(20);
const HAND_BACK_PATIENCE: Duration = Duration::from_secs(2);

impl Limiter {
    /// Gives the cluster a policy and a salt if it has none, and says whether the policy that it
    /// then has is the one this node brought.
    pub async fn seed(&self) -> bool {
        let policy = Policy::compile(&self.seed);
        let mut has_warned = false;
        loop {
            if let Ok(ledger) = self.ledger() {
                return ledger.policy().text == self.seed;
            }
            let is_proposed = match self.consensus.proof().map(|_| self.check_policy(&policy)) {
                Some(Ok(())) => {
                    let (policy, salt) = (self.seed.clone().into(), rand::random());
                    self.submit(Command::Seed { policy, salt }, deadline())
                        .await
                        .is_ok()
                }
                Some(Err(Error::UpgradePending(pending))) if !has_warned => {
                    tracing::warn!("this node decides nothing yet: its --policy {pending}");
                    has_warned = true;
                    false
                }
                _ => false,
            };
            if !is_proposed {
                tokio::time::sleep(SEED_RETRY).await;
            }
        }
    }

    /// Reports spending and answers recalls, for as long as it is polled.
    pub async fn report(&self) {
        loop {
            let _ = tokio::time::timeout(REPORT_EVERY, self.slices.recalled.notified()).await;
            self.with_burst(Burst::sweep);
            self.report_once(deadline()).await;
        }
    }

    /// Does nothing without a proof: against an empty replica, unreported spending would be lost.
    fn with_burst<T>(&self, work: impl FnOnce(&mut Burst, &Ledger, Now) -> T) -> Option<T> {
        let (ledger, now) = self.proven().ok()?;
        Some(work(&mut self.slices.burst.lock(), &ledger, now))
    }

    /// Says whether there was anything to report. What fails is part of the next report.
    async fn report_once(&self, deadline: Instant) -> bool {
        let reports = self
            .with_burst(|burst, ledger, _| burst.reports(ledger))
            .unwrap_or_default();
        let Some(heaviest) = reports.iter().map(Report::weight).max() else {
            return false;
        };
        let commands = reports
            .chunks(REPORT_BYTES.div_ceil(heaviest))
            .map(|some| Command::Report(some.to_vec()));
        join_all(commands.map(|command| self.consensus.propose(command, deadline))).await;
        true
    }

    /// The first step of a clean stop: turn unready, send waiting requests away, and give up the
    /// lead. Requests under way are still decided.
    pub async fn begin_closing(&self) {
        self.is_closing.store(true, Ordering::Relaxed);
        self.consensus.hand_over().await;
    }

    /// The last step, once no request is under way: hand back every slice, and stop.
    pub async fn close(&self) {
        let deadline = Instant::now() + HAND_BACK_PATIENCE;
        self.with_burst(|burst, ledger, _| burst.retire(ledger));
        while Instant::now() < deadline && self.report_once(deadline).await {
            tokio::task::yield_now().await;
        }
        self.consensus.shutdown().await;
    }
}
