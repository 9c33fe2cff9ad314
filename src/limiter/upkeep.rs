//! What the limiter does off the request path: seeding, reporting, and leaving in good order.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::{Limiter, deadline};
use crate::ledger::{Command, Report};

/// Well inside the 200 ms by which `remaining` may trail other nodes' spending.
const REPORT_EVERY: Duration = Duration::from_millis(50);
const REPORT_BYTES: usize = 256 << 10;
const SEED_RETRY: Duration = Duration::from_millis(20);
const HAND_BACK_PATIENCE: Duration = Duration::from_secs(2);

impl Limiter {
    /// Gives the cluster a policy and a salt if it has none, and says whether the policy that it
    /// then has is the one this node brought.
    pub async fn seed(&self) -> bool {
        let policy = self.seed.clone().unwrap_or_default();
        while self.consensus.proof().is_none() || !self.is_seeded(&self.consensus.ledger()) {
            let is_proposed = self.consensus.proof().is_some() && {
                let seed = Command::Seed {
                    policy: policy.clone(),
                    salt: rand::random(),
                };
                self.submit(seed, deadline()).await.is_ok()
            };
            if !is_proposed {
                tokio::time::sleep(SEED_RETRY).await;
            }
        }
        self.consensus.ledger().policy().text == policy
    }

    /// Reports spending and answers recalls, for as long as it is polled.
    pub async fn report(&self) {
        loop {
            let _ = tokio::time::timeout(REPORT_EVERY, self.slices.recalled.notified()).await;
            let Some(now) = self.consensus.proof() else {
                continue;
            };
            {
                let ledger = self.consensus.ledger();
                self.slices.burst.lock().sweep(&ledger, now);
            }
            self.report_once(deadline()).await;
        }
    }

    /// Says whether there was anything to report. What fails is part of the next report.
    async fn report_once(&self, deadline: Instant) -> bool {
        let reports = {
            let ledger = self.consensus.ledger();
            self.slices.burst.lock().reports(&ledger)
        };
        let heaviest = reports.iter().map(Report::weight).max();
        let Some(heaviest) = heaviest else {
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
        {
            let ledger = self.consensus.ledger();
            self.slices.burst.lock().retire(&ledger);
        }
        while Instant::now() < deadline
            && self.consensus.proof().is_some()
            && self.report_once(deadline).await
        {
            tokio::task::yield_now().await;
        }
        self.consensus.shutdown().await;
    }
}
