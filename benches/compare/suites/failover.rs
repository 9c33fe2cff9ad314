//! The gap in service after kill -9 of the leader.
//!
//! A new write goes to a survivor every few milliseconds, each on its own connection, and the gap
//! ends with the first that succeeds. So it owes nothing to a client's timeout, nor to whether a
//! system holds a write or loses it while it has no leader.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};

use crate::load::{Answer, Connection, Keys, Load, Tally};
use crate::options::Options;
use crate::process::Server;
use crate::report::Bound::AtMost;
use crate::report::{Report, Series, Unit, table};
use crate::systems::etcd::Etcd;
use crate::systems::quorate::{Cluster, POLICY, check};

const ATTEMPT_EVERY: Duration = Duration::from_millis(5);
const LONGEST_GAP: Duration = Duration::from_secs(15);

trait Replicated {
    /// Waits until every node serves.
    async fn leader(&self) -> Result<usize>;
    fn server(&mut self, node: usize) -> &mut Server;
    fn writes(&self, node: usize, keys: Keys) -> Load;
    /// Grows by one with each of those writes.
    async fn count(&self, keys: Keys) -> Result<u64>;
}

impl Replicated for Cluster {
    async fn leader(&self) -> Result<usize> {
        Cluster::leader(self).await
    }

    fn server(&mut self, node: usize) -> &mut Server {
        &mut self.servers[node]
    }

    fn writes(&self, node: usize, keys: Keys) -> Load {
        self.load(node, check("quota"), keys)
    }

    async fn count(&self, keys: Keys) -> Result<u64> {
        self.counted("quota", keys).await
    }
}

impl Replicated for Etcd {
    async fn leader(&self) -> Result<usize> {
        Etcd::leader(self).await
    }

    fn server(&mut self, node: usize) -> &mut Server {
        &mut self.servers[node]
    }

    fn writes(&self, node: usize, keys: Keys) -> Load {
        self.load(node, keys)
    }

    async fn count(&self, _: Keys) -> Result<u64> {
        self.revision().await
    }
}

/// Every attempt but the one that succeeded is abandoned, and so unknown.
async fn first_success(load: &Load) -> Tally {
    let (mut attempts, mut ticks, mut sent) = (JoinSet::new(), interval(ATTEMPT_EVERY), 0);
    loop {
        tokio::select! {
            _ = ticks.tick() => {
                let load = load.clone();
                attempts.spawn_local(async move {
                    let mut connection = Connection::open(load.protocol, load.addresses[0]).await?;
                    connection.call(&load.requests, 0).await
                });
                sent += 1;
            }
            Some(ended) = attempts.join_next() => if matches!(ended, Ok(Ok(Answer::Admitted))) {
                return Tally { admitted: 1, unknown: sent - 1, ..Tally::default() };
            }
        }
    }
}

async fn gap(system: &mut impl Replicated) -> Result<f64> {
    let (leader, keys) = (system.leader().await?, Keys::fresh(1));
    let before = system.count(keys).await?;
    // It dies in use, and at any point between two heartbeats.
    let busy = Duration::from_millis(rand::random_range(300..500));
    let arrivals = system.writes(leader, keys).arrivals(200.0, 4).await?;
    let mut tally = arrivals.for_turn(busy).await?.tally();

    let load = system.writes((leader + rand::random_range(1..3)) % 3, keys);
    let killed = Instant::now();
    system.server(leader).kill()?;
    let served = timeout(LONGEST_GAP, first_success(&load)).await;
    let gap = killed.elapsed();
    tally += served.context("service did not come back")?;

    system.server(leader).revive()?;
    system.leader().await?;
    // Abandoned attempts may still be on their way, and must not count towards the next kill.
    sleep(Duration::from_millis(100)).await;
    tally.audit(system.count(keys).await? - before)?;
    Ok(gap.as_secs_f64())
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let mut cluster = Cluster::start(options, POLICY).await?;
    let mut etcd = Etcd::start(options).await?;
    let [mut ours, mut theirs] = <[Series; 2]>::default();
    for _ in 0..options.kills {
        ours.push(gap(&mut cluster).await.context("Quorate")?);
        theirs.push(gap(&mut etcd).await.context("etcd")?);
    }
    let rows = [("Quorate", &ours), ("etcd", &theirs)];
    let rows = rows.map(|(name, gaps)| [name.into(), gaps.show(Unit::Seconds)]);
    let title = format!("Gap in service, over {} kills of the leader", options.kills);
    table(&title, ["system", "median (range)"], rows);
    let what = "Gap in service after kill -9 of the leader, to etcd's";
    let gaps = [ours.median(), theirs.median()];
    let target = report.ratio(what, Unit::Seconds, gaps, AtMost(0.5));
    target.aim(0.25);
    Ok(())
}
