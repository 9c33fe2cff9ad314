//! This node's slices: its [`Burst`] state, and the reports that tell the ledger what it has spent.

use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::handle::{LedgerHandle, deadline};
use crate::burst::Burst;
use crate::consensus::Notice;
use crate::env::clock::{Instant, timeout};
use crate::env::landmark;
use crate::ledger::{Command, Incarnation, Ledger, Now, Report};

/// Well inside the 200 ms by which `remaining` may trail other nodes' spending.
const REPORT_EVERY: Duration = Duration::from_millis(80);
const REPORT_BYTES: usize = 256 << 10;
const HAND_BACK_PATIENCE: Duration = Duration::from_secs(2);

pub struct Slices {
    pub burst: Mutex<Burst>,
    /// Wakes the reporter early, because someone is waiting for a hand-back.
    recalled: Notify,
}

impl Slices {
    pub fn new(incarnation: Incarnation) -> Slices {
        metrics::counter!("quorate_slice_recalls_total").increment(0);
        Slices {
            burst: Mutex::new(Burst::new(incarnation)),
            recalled: Notify::new(),
        }
    }

    /// Stops spending from what the ledger has asked back.
    pub fn heed(&self, ledger: &Ledger, notice: Notice) {
        match notice {
            Notice::Recalls(recalls) => {
                landmark::reached(landmark::SLICE_RECALLED);
                metrics::counter!("quorate_slice_recalls_total").increment(recalls.len() as u64);
                self.burst.lock().hand_back(ledger, recalls);
            }
            Notice::Replaced => self.burst.lock().hand_back_all(ledger),
        }
        self.recalled.notify_one();
    }

    /// Reports spending and answers recalls, for as long as it is polled.
    pub async fn report(&self, handle: &LedgerHandle) {
        loop {
            timeout(REPORT_EVERY, self.recalled.notified()).await.ok();
            self.with_burst(handle, Burst::sweep);
            self.report_once(handle, deadline()).await;
        }
    }

    /// Hands every slice back, and borrows no more.
    pub async fn retire(&self, handle: &LedgerHandle) {
        let deadline = Instant::now() + HAND_BACK_PATIENCE;
        self.with_burst(handle, |burst, ledger, _| burst.retire(ledger));
        while Instant::now() < deadline && self.report_once(handle, deadline).await {
            tokio::task::yield_now().await;
        }
    }

    /// Does nothing without a proof: against an empty replica, unreported spending would be lost.
    fn with_burst<T>(
        &self,
        handle: &LedgerHandle,
        work: impl FnOnce(&mut Burst, &Ledger, Now) -> T,
    ) -> Option<T> {
        let (ledger, now) = handle.proven().ok()?;
        Some(work(&mut self.burst.lock(), &ledger, now))
    }

    /// Says whether there was anything to report. What fails is part of the next report.
    async fn report_once(&self, handle: &LedgerHandle, deadline: Instant) -> bool {
        let reports = self
            .with_burst(handle, |burst, ledger, _| burst.reports(ledger))
            .unwrap_or_default();
        let Some(heaviest) = reports.iter().map(Report::weight).max() else {
            return false;
        };
        let commands = reports
            .chunks(REPORT_BYTES.div_ceil(heaviest))
            .map(|some| Command::Report(some.to_vec()));
        join_all(commands.map(|command| handle.consensus.propose(command, deadline))).await;
        true
    }
}
