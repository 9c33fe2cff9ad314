//! Everything that a front end can ask of a node, whatever protocol it speaks.
//!
//! A request is decided by [`crate::burst`] if it can be, and by the ledger otherwise. Either way the
//! node must hold a quorum proof when it decides, and again when it answers. [`handle`] sees to that
//! for the rest: [`decide`], [`read`], [`admin`], the [`journal`], the [`audit`] trail, the [`export`], [`overview`] and the [`outbox`].
//!
//! Locks are taken in one order: the ledger, then the burst state, then the waiting lines.

mod admin;
mod audit;
mod bounds;
mod decide;
mod error;
mod export;
mod handle;
mod journal;
mod keys;
mod outbox;
mod overview;
mod read;
mod reporter;
mod sandbox;
mod turns;
mod upgrade;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Semaphore;

use self::admin::Admin;
pub use self::admin::{Adjusting, Expected, Overridden};
use self::audit::Audit;
pub use self::audit::Audited;
pub use self::bounds::{instant, short_text};
pub use self::decide::{Charging, Decisions, Metering, Part, Request, Retry, Settling};
pub use self::error::{Cursor, Error, Pending};
use self::export::Exports;
use self::handle::{LedgerHandle, deadline};
use self::journal::Charges;
pub use self::journal::{Filter, Listed};
pub use self::keys::is_counted_by;
pub use self::outbox::{Events, OutboxStatus, Outgoing};
pub use self::overview::TRAFFIC_SECONDS;
use self::overview::{Activity, Overview};
use self::read::Reads;
use self::reporter::{Alarm, Reporter};
pub use self::sandbox::Sandbox;
pub use self::turns::Order;
use self::turns::Turns;
use crate::consensus::{self, Consensus, Host};
use crate::env::clock::sleep;
use crate::env::random;
use crate::env::threads::halt;
use crate::ledger::{Command, Holding, Incarnation, Leap, Records, Size, Time};
use crate::policy::{Journal, Policy};
use crate::wire;

const SEED_RETRY: Duration = Duration::from_millis(20);
const HAND_BACK_AT_ONCE: Duration = Duration::from_millis(200);
const HAND_BACK_PATIENCE: Duration = Duration::from_secs(2);

pub struct Limiter {
    pub decisions: Arc<Decisions>,
    pub reads: Reads,
    pub admin: Admin,
    pub charges: Charges,
    pub audit: Audit,
    pub exports: Exports,
    pub overview: Overview,
    pub events: Arc<Events>,
    ledger: Arc<LedgerHandle>,
    reporter: Arc<Reporter>,
}

impl Limiter {
    /// `seed` is the policy for a cluster that has none, or empty.
    pub async fn start(
        settings: consensus::Settings,
        seed: String,
    ) -> anyhow::Result<Arc<Limiter>> {
        let incarnation = Incarnation(random::draw());
        let (alarm, activity) = (Arc::<Alarm>::default(), Arc::new(Activity::new()));
        let heeding = alarm.clone();
        let host = Host {
            incarnation,
            notice: Box::new(move |notice| heeding.heed(notice)),
            dashboard: activity.clone(),
            halt: Box::new(halt),
        };
        let ledger = Arc::new(LedgerHandle {
            consensus: Consensus::start(settings, host).await?,
            seed,
            is_closing: AtomicBool::new(false),
            scans: Arc::new(Semaphore::new(1)),
            policy_checks: Arc::new(Semaphore::new(1)),
            turns: Turns::new(),
        });
        let reporter = Arc::new(Reporter::new(incarnation, ledger.clone(), alarm));
        Ok(Arc::new(Limiter {
            decisions: Arc::new(Decisions::new(ledger.clone(), reporter.clone(), activity)),
            reads: Reads {
                ledger: ledger.clone(),
                reporter: reporter.clone(),
            },
            admin: Admin::new(ledger.clone()),
            charges: Charges::new(ledger.clone()),
            audit: Audit::new(ledger.clone()),
            exports: Exports::new(ledger.clone()),
            overview: Overview::new(ledger.clone()),
            events: Arc::new(Events {
                ledger: ledger.clone(),
            }),
            ledger,
            reporter,
        }))
    }

    /// Gives the cluster a policy and a salt if it has none, and says whether the policy that it
    /// then has is the one this node brought.
    pub async fn seed(&self) -> bool {
        let ledger = &self.ledger;
        let policy = Policy::compile(&ledger.seed);
        let mut has_warned = false;
        loop {
            if let Ok(replica) = ledger.read() {
                return *replica.policy().text == ledger.seed;
            }
            let is_proposed = match ledger
                .consensus
                .proof()
                .map(|_| ledger.check_policy(&policy))
            {
                Some(Ok(())) => {
                    let (policy, salt) = (ledger.seed.clone().into(), random::draw());
                    ledger
                        .submit(Command::Seed { policy, salt }, deadline())
                        .await
                        .is_ok()
                }
                Some(Err(Error::UpgradePending(_, pending))) if !has_warned => {
                    tracing::warn!("this node decides nothing yet: its --policy {pending}");
                    has_warned = true;
                    false
                }
                _ => false,
            };
            if !is_proposed {
                sleep(SEED_RETRY).await;
            }
        }
    }

    /// Reports spending, answers recalls and finishes what operators have begun, for as long as it is polled.
    pub async fn report(self: Arc<Self>) {
        futures_util::future::join(self.reporter.run(), self.admin.tend()).await;
    }

    /// Shares the CPU among accounts when it is short, for as long as it is polled.
    pub async fn give_turns(self: Arc<Self>) {
        let LedgerHandle {
            turns, consensus, ..
        } = &*self.ledger;
        turns.run(|strain| consensus.share_strain(strain)).await;
    }

    pub fn status(&self) -> Status {
        let consensus = &self.ledger.consensus;
        let (cluster, is_ready) = (consensus.status(), self.ledger.readiness().is_ok());
        let ledger = consensus.ledger();
        let now = consensus
            .proof()
            .map_or(ledger.stamp().now, |now| now.earliest);
        let named = |holding: Holding| (keys::shown(&ledger, &holding.keys), holding);
        Status {
            journal: ledger.format().meters().then(|| {
                let (manifest, settings) = (ledger.journal(), ledger.policy().journal());
                JournalStatus {
                    settings,
                    charges: manifest.charges - manifest.dropped(),
                    bytes: manifest.bytes,
                    oldest: manifest
                        .segments
                        .front()
                        .map(|it| (it.opened_at, now.since(it.opened_at))),
                    missing_bytes: consensus.missing_journal_bytes(),
                }
            }),
            leap: ledger.leaps().latest(now),
            expired_reservations: ledger.expired_reservations(),
            cluster,
            is_ready,
            policy_version: ledger.policy_version(),
            records: ledger.records(),
            size: ledger.size(),
            max: Size {
                records: ledger.policy().max_records,
                bytes: ledger.policy().max_bytes(),
            },
            largest: ledger.largest_holdings().into_iter().map(named).collect(),
            unshown_counters: self.reporter.burst.lock().unshown_counters(),
            lost_holders: ledger.lost_holders(now),
            waiting: self.decisions.waiting(),
            waiting_for_cpu: self.ledger.turns.waiting(),
        }
    }

    /// Ends when this node has been removed from its cluster.
    pub async fn removed(&self) {
        self.ledger.consensus.removed().await;
    }

    /// The first step of a clean stop: turn unready, send waiting requests away, and give up the
    /// shares and the lead. Requests under way are still decided.
    pub async fn begin_closing(&self) {
        self.ledger.is_closing.store(true, Ordering::Relaxed);
        // If all nodes are stopped together, there is a quorum only for a moment more.
        self.reporter.retire(HAND_BACK_AT_ONCE).await;
        self.ledger.consensus.hand_over().await;
    }

    /// The last step, once no request is under way: see the shares back, and stop.
    pub async fn close(&self) {
        self.reporter.retire(HAND_BACK_PATIENCE).await;
        self.ledger.consensus.shutdown().await;
    }
}

pub struct JournalStatus {
    pub settings: Journal,
    pub charges: u64,
    pub bytes: u64,
    /// When the oldest charge was made, and how many milliseconds ago that is.
    pub oldest: Option<(Time, u64)>,
    pub missing_bytes: u64,
}

pub struct Status {
    pub journal: Option<JournalStatus>,
    pub cluster: consensus::Status,
    pub is_ready: bool,
    pub policy_version: u64,
    pub records: Records,
    pub size: Size,
    pub max: Size,
    /// Each with its name, made fit to be shown.
    pub largest: Vec<(wire::Keys, Holding)>,
    /// Those from which this node has admitted more than the ledger shows yet.
    pub unshown_counters: usize,
    pub lost_holders: usize,
    pub waiting: usize,
    pub waiting_for_cpu: usize,
    /// With the time that it was undone, if it was.
    pub leap: Option<(Leap, Option<Time>)>,
    pub expired_reservations: u64,
}
