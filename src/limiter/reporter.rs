//! This node's [`Burst`] state, and the reports that tell the ledger what it has admitted.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::handle::{LedgerHandle, deadline};
use crate::burst::{Burst, REPORT_EVERY_MS, Step};
use crate::consensus::Notice;
use crate::env::clock::{Instant, timeout, timeout_at};
use crate::env::landmark;
use crate::ledger::{Command, Incarnation, Ledger, Now, Rejection, Report, ResolvedRequest};

const REPORT_EVERY: Duration = Duration::from_millis(REPORT_EVERY_MS);
/// Until this node is a holder, it asks the leader for every admission.
const JOIN_EVERY: Duration = Duration::from_millis(10);

/// Wakes the reporter early, because a request may be waiting for its answer to a recall.
#[derive(Default)]
pub struct Alarm(Notify);

impl Alarm {
    pub fn heed(&self, notice: Notice) {
        if let Notice::Recalls(recalls) = notice {
            landmark::reached(landmark::SHARES_RECALLED);
            metrics::counter!("quorate_slice_recalls_total").increment(recalls);
        }
        self.0.notify_one();
    }
}

pub struct Reporter {
    pub burst: Mutex<Burst>,
    /// For each report under way, in order: whether it was applied. Changed only while `burst` is locked.
    receipts: Mutex<VecDeque<BoxFuture<'static, bool>>>,
    alarm: Arc<Alarm>,
    ledger: Arc<LedgerHandle>,
}

impl Reporter {
    pub fn new(me: Incarnation, ledger: Arc<LedgerHandle>, alarm: Arc<Alarm>) -> Reporter {
        metrics::counter!("quorate_slice_recalls_total").increment(0);
        Reporter {
            burst: Mutex::new(Burst::new(me, ledger.consensus.node())),
            receipts: Mutex::default(),
            alarm,
            ledger,
        }
    }

    /// [`Burst::decide`]. A report that it makes due is queued ahead of the request.
    pub fn decide(
        &self,
        ledger: &Ledger,
        request: &mut ResolvedRequest,
        now: Now,
    ) -> Result<Step, Rejection> {
        let mut burst = self.burst.lock();
        let step = burst.decide(ledger, request, now);
        if burst.is_report_due() {
            self.send(burst.report(ledger));
        }
        step
    }

    fn send(&self, reports: impl IntoIterator<Item = Arc<Report>>) {
        self.receipts.lock().extend(reports.into_iter().map(|it| {
            let applied = self
                .ledger
                .consensus
                .propose(Command::Report(it), None, deadline());
            applied.map(|result| result.is_ok()).boxed()
        }));
    }

    /// Reports admissions and answers recalls, for as long as it is polled.
    pub async fn run(&self) {
        loop {
            let is_holder = self.with_burst(|burst, ledger, now| {
                burst.sweep(ledger, now);
                self.report(burst, ledger);
                burst.is_holder(ledger) || !ledger.format().lends_shares()
            });
            self.revoke_silent();
            let pause = match is_holder {
                Some(true) => REPORT_EVERY,
                _ => JOIN_EVERY,
            };
            timeout(pause, self.alarm.0.notified()).await.ok();
        }
    }

    /// Sends the next report. If one may have been lost, all that are not shown go again first.
    fn report(&self, burst: &mut Burst, ledger: &Ledger) {
        let mut has_failed = false;
        self.receipts.lock().retain_mut(|receipt| {
            let is_applied = tokio::task::unconstrained(receipt).now_or_never();
            has_failed |= is_applied == Some(false);
            is_applied.is_none()
        });
        // One that overtook the report before it, as when a leap outdates that one's proposal, is
        // applied and yet dropped.
        let under_way = self.receipts.lock().len();
        if has_failed || burst.unshown_reports(ledger).count() > under_way {
            self.receipts.lock().clear();
            self.send(burst.unshown_reports(ledger).cloned());
        }
        self.send(burst.report(ledger));
    }

    /// At the leader, gives up on the holders that it does not hear from, even if nobody waits for them.
    fn revoke_silent(&self) {
        let consensus = &self.ledger.consensus;
        let silent = self.ledger.read().map_or(Vec::new(), |ledger| {
            let active = ledger.holders().active();
            let silent = active.filter(|it| consensus.is_silent(it.node));
            silent.map(|it| it.incarnation).collect()
        });
        for holder in silent {
            tokio::spawn(consensus.propose(
                Command::Revoke(holder),
                None,
                Instant::now() + REPORT_EVERY * 4,
            ));
        }
    }

    /// Reports, and waits until the replica shows all that this node has admitted so far.
    pub async fn flush(&self, deadline: Instant) {
        let (mut applied, mut awaited) = (self.ledger.consensus.applied(), None);
        let mut is_pending = |burst: &mut Burst, ledger: &Ledger, _| {
            let last = *awaited.get_or_insert_with(|| {
                self.report(burst, ledger);
                burst
                    .unshown_reports(ledger)
                    .next_back()
                    .map(|it| it.number)
            });
            let first = burst.unshown_reports(ledger).next();
            first.is_some_and(|it| Some(it.number) <= last)
        };
        while self.with_burst(&mut is_pending) == Some(true) && Instant::now() < deadline {
            let next_look = deadline.min(Instant::now() + REPORT_EVERY);
            timeout_at(next_look, applied.changed()).await.ok();
        }
    }

    /// Hands every share back, and spends no more.
    pub async fn retire(&self, patience: Duration) {
        self.burst.lock().retire();
        self.flush(Instant::now() + patience).await;
    }

    /// Does nothing without a proof: against an empty replica, unreported admissions would be lost.
    fn with_burst<T>(&self, work: impl FnOnce(&mut Burst, &Ledger, Now) -> T) -> Option<T> {
        let (ledger, now) = self.ledger.proven().ok()?;
        Some(work(&mut self.burst.lock(), &ledger, now))
    }
}
