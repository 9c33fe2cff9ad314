//! A long run at full load, to show that memory and disk use level off.
//!
//! One follower keeps falling behind: it is paused until it needs a snapshot, and then gets its
//! entries more slowly than they are made. No history is kept, only totals and samples.

mod judge;
mod load;
mod sample;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::load::Load;
use self::sample::Sampler;
use crate::check::{Findings, Verdict};
use crate::cluster::network::Wiring;
use crate::cluster::proxy::Condition;
use crate::cluster::{Cluster, Plan, name};
use crate::testbed::Testbed;
use crate::workload::MIDNIGHT_MS;
use crate::{report, run};

const NODES: usize = 3;
const CHECKPOINT_ENTRIES: u64 = 500;
const TICK: Duration = Duration::from_secs(1);
/// Twice the age that the log may reach, so that a leader that waits for the follower is found out.
const SLOW_FOR: Duration = judge::OLDEST_ENTRY.saturating_mul(2);
/// Below the load, and above the speed at which a leader gives up on a call.
const SLOW_BYTES_PER_S: u64 = 100_000;
const CATCH_UP_WITHIN: Duration = Duration::from_secs(60);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// How long the load lasts; under 10m, it cannot show that anything is flat
    #[arg(long, default_value = "20m", value_parser = run::duration)]
    time: Duration,
    /// Gets samples.csv and the nodes' logs; an earlier run in it is replaced
    #[arg(long, value_name = "DIR", default_value = "target/soak")]
    out: PathBuf,
    /// Calls in flight at once
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(5..=500))]
    clients: u32,
    /// The program to test [default: quorate, beside this one]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub async fn soak(options: &Options) -> Result<Verdict> {
    let plan = Plan {
        binary: run::binary(options.binary.as_deref())?,
        old_binary: None,
        nodes: NODES,
        policy: load::POLICY.into(),
        wiring: Wiring::Proxies,
        checkpoint_entries: CHECKPOINT_ENTRIES,
        // Far from the end of a month.
        clock_offset_ms: MIDNIGHT_MS as i64 - run::host_clock_ms(),
    };
    let out = &options.out;
    run::clear(out, &[sample::FILE]).with_context(|| format!("cannot use {}", out.display()))?;
    let cluster = Cluster::launch(&out.join(run::NODES_FOLDER), plan).await?;
    let mut soak = Soak {
        load: Arc::new(Load::new(cluster.api.clone())),
        sampler: Sampler::create(&out.join(sample::FILE))?,
        until: Instant::now() + options.time,
        findings: Findings::default(),
        cluster,
    };
    let mut clients = JoinSet::new();
    for _ in 0..options.clients {
        clients.spawn(soak.load.clone().drive(soak.until));
    }
    while soak.goes_on() {
        soak.round().await?;
    }
    // After an early end, the clients would go on until their time is over.
    if soak.cluster.crashes.is_empty() && soak.findings.violations.is_empty() {
        clients.join_all().await;
        soak.load.audit(&mut soak.findings).await;
        soak.compare_replicas().await;
    }
    soak.read_logs()?;
    soak.cluster.kill(&soak.cluster.all()).await?;

    let mut findings = soak.findings;
    for crash in soak.cluster.crashes {
        findings.violation("crash", crash, &[]);
    }
    let figures = judge::judge(&soak.sampler.samples, &mut findings);
    let verdict = findings.verdict();
    println!("{}{}", report::outcome(figures, &findings), verdict.word());
    Ok(verdict)
}

struct Soak {
    cluster: Cluster,
    load: Arc<Load>,
    sampler: Sampler,
    until: Instant,
    findings: Findings,
}

impl Soak {
    fn goes_on(&self) -> bool {
        let is_sound = self.cluster.crashes.is_empty() && self.findings.violations.is_empty();
        is_sound && Instant::now() < self.until
    }

    async fn round(&mut self) -> Result<()> {
        let Some(leader) = self.cluster.leader().await else {
            return self.tick(None).await;
        };
        let laggard = self.load.avoid_a_follower_of(leader);
        // Calls that are under way there would end as unknown, and blur the totals.
        self.tick(None).await?;

        let held = self.applied(laggard).await.unwrap_or(0);
        self.cluster.signal(laggard, Signal::STOP);
        let is_purged = |soak: &Soak| soak.sampler.purged() > held + CHECKPOINT_ENTRIES;
        while self.goes_on() && !is_purged(self) {
            self.tick(Some(laggard)).await?;
        }
        self.findings.count(judge::PAUSES, is_purged(self).into());
        self.cluster.signal(laggard, Signal::CONT);
        self.catch_up(laggard).await?;

        self.throttle(laggard, Some(SLOW_BYTES_PER_S));
        let (slow_until, mut fell_behind) = (Instant::now() + SLOW_FOR, false);
        while self.goes_on() && Instant::now() < slow_until {
            self.tick(None).await?;
            let applied = self.applied(laggard).await.unwrap_or(u64::MAX);
            fell_behind |= self.sampler.applied().saturating_sub(applied) > 2 * CHECKPOINT_ENTRIES;
        }
        self.findings.count(judge::SLOW_SPELLS, fell_behind.into());
        self.throttle(laggard, None);
        self.catch_up(laggard).await
    }

    async fn tick(&mut self, paused: Option<usize>) -> Result<()> {
        let next = Instant::now() + TICK;
        self.sampler.take(&mut self.cluster, paused).await?;
        sleep_until(next).await;
        Ok(())
    }

    async fn applied(&self, node: usize) -> Option<u64> {
        self.cluster.status(node).await["applied_index"].as_u64()
    }

    fn throttle(&self, laggard: usize, bytes_per_s: Option<u64>) {
        for node in self.cluster.others(&[laggard]) {
            self.cluster.network.link(node, laggard).set(Condition {
                bytes_per_s,
                ..Condition::default()
            });
        }
    }

    async fn catch_up(&mut self, laggard: usize) -> Result<()> {
        let deadline = Instant::now() + CATCH_UP_WITHIN;
        while self.goes_on() && self.cluster.status(laggard).await["has_quorum"] != true {
            if Instant::now() > deadline {
                let message = format!("{} did not catch up in {CATCH_UP_WITHIN:?}.", name(laggard));
                self.findings.violation("recovery", message, &[]);
            }
            self.tick(None).await?;
        }
        Ok(())
    }

    async fn compare_replicas(&mut self) {
        let digests = run::digests(&self.cluster.api, Instant::now() + CATCH_UP_WITHIN).await;
        if !digests.iter().all(|it| it.is_some() && *it == digests[0]) {
            let message = format!("The replicas did not end the same: {digests:?}");
            self.findings.violation("replicas", message, &[]);
        }
    }

    fn read_logs(&mut self) -> Result<()> {
        for node in self.cluster.all() {
            let log = fs::read(self.cluster.machine(node).log())?;
            for line in String::from_utf8_lossy(&log).lines() {
                let installed = line.contains("from a snapshot");
                self.findings.count(judge::SNAPSHOTS, installed.into());
                if line.contains("panicked") {
                    let message = format!("{}: {line}", name(node));
                    self.findings.violation("crash", message, &[]);
                }
            }
        }
        Ok(())
    }
}
