//! The suites. Each starts its own systems, prints its table, and adds its targets to the report.

mod baseline;
mod billing;
mod capacity;
mod checkpoint;
mod expiry;
mod failover;
mod floods;
mod hostile;
mod idle;
mod latency;
mod memory;
mod operator;
mod overload;
mod scale;
mod state;
mod throughput;
mod traffic;

use anyhow::{Result, ensure};

use crate::load::Tally;
use crate::options::Options;
use crate::report::Report;

/// What is taken for a quick answer, or for no stall.
const QUICK_S: f64 = 0.1;

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Suite {
    /// Zipf over a million cold keys at real limits, and batches, beside nginx and Redis
    Traffic,
    /// Requests a second for warm keys, beside axum, nginx, Redis and etcd
    Throughput,
    /// p50 and p99 at a fixed arrival rate, beside the same
    Latency,
    /// p99 of local checks during a checkpoint
    Checkpoint,
    /// The gap in service after kill -9 of the leader, beside etcd
    Failover,
    /// Bytes a live counter, beside Redis
    Memory,
    /// Throughput, memory, checkpoint, restart and catch-up, at ten times the counters
    Scale,
    /// Delays while all counters expire at once
    Expiry,
    /// Three times the load that it can carry, and a quiet account beside a flood
    Overload,
    /// A quiet account beside each kind of flood
    Floods,
    /// A probe beside an operator's reads and changes, at ten times the counters
    Operator,
    /// Memory beside the sizing guide, for each kind of record
    Capacity,
    /// The cost of the journal, a month's close, a search among its charges, and a long export
    Billing,
    /// Writes to disk with no load
    Idle,
    /// Requests a second, beside another build of Quorate
    Baseline,
}

impl Suite {
    /// The names that `--only` chooses from.
    pub fn loads(self, options: &Options) -> Vec<String> {
        match self {
            Suite::Traffic => traffic::loads(),
            Suite::Throughput => throughput::loads(options),
            Suite::Latency => latency::LOADS.map(|it| it.0.name().into()).into(),
            Suite::Memory => memory::KINDS.map(|it| it.0.into()).into(),
            Suite::Overload => overload::LOADS.map(|it| it.0.into()).into(),
            Suite::Floods => floods::floods().iter().map(|it| it.0.into()).collect(),
            Suite::Operator => operator::JOBS.map(|it| it.0.into()).into(),
            Suite::Capacity => {
                let kinds = capacity::kinds().into_iter().map(|it| it.0);
                kinds.chain([capacity::MIX]).map(Into::into).collect()
            }
            Suite::Billing => billing::LOADS.map(Into::into).into(),
            Suite::Baseline => baseline::LOADS.map(|it| it.0.name().into()).into(),
            _ => Vec::new(),
        }
    }

    /// What all its loads need on the `PATH`.
    pub fn programs(self) -> &'static [&'static str] {
        match self {
            Suite::Throughput | Suite::Latency => &["nginx", "redis-server", "etcd"],
            Suite::Traffic => &["nginx", "redis-server"],
            Suite::Failover => &["etcd"],
            Suite::Memory => &["redis-server"],
            Suite::Overload | Suite::Floods => &["taskset"],
            _ => &[],
        }
    }

    pub async fn run(self, options: &Options, report: &mut Report) -> Result<()> {
        match self {
            Suite::Traffic => traffic::run(options, report).await,
            Suite::Throughput => throughput::run(options, report).await,
            Suite::Latency => latency::run(options).await,
            Suite::Checkpoint => checkpoint::run(options, report).await,
            Suite::Failover => failover::run(options, report).await,
            Suite::Memory => memory::run(options, report).await,
            Suite::Scale => scale::run(options, report).await,
            Suite::Expiry => expiry::run(options, report).await,
            Suite::Overload => overload::run(options, report).await,
            Suite::Floods => floods::run(options, report).await,
            Suite::Operator => operator::run(options, report).await,
            Suite::Capacity => capacity::run(options, report).await,
            Suite::Billing => billing::run(options, report).await,
            Suite::Idle => idle::run(options, report).await,
            Suite::Baseline => baseline::run(options, report).await,
        }
    }
}

/// A quick 503 must not pass for a quick answer.
fn expect_admitted(tally: Tally) -> Result<()> {
    ensure!(
        tally.refused + tally.undecided() == 0,
        "not every request was admitted: {tally:?}"
    );
    Ok(())
}
