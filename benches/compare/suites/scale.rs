//! Two clusters, one with ten times the counters of the other.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::state::{QUOTA, State};
use crate::options::Options;
use crate::process::within;
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{Report, Series, Unit, table};
use crate::systems::quorate::{Cluster, SLOW};

const GROWTH: u64 = 10;
/// There are too many counters to read them all back.
const AUDITED: u64 = 500;
const COSTS: [(&str, Unit); 4] = [
    ("Memory of the largest node", Unit::Bytes),
    ("Checkpoint", Unit::Seconds),
    ("Restart", Unit::Seconds),
    ("Catch-up through a snapshot", Unit::Seconds),
];

/// In the order of [`COSTS`].
async fn costs(state: &mut State) -> Result<[f64; 4]> {
    let [bytes, _] = state.bytes_a_counter().await?;
    let bytes = bytes.most() * state.counters() as f64;
    let leader = state.cluster.leader().await?;
    let follower = (leader + 1) % 3;

    let applied = state.cluster.settle().await?.applied_index;
    state.cluster.servers[follower].kill()?;
    let checkpoint = checkpoint_past(state, leader, applied).await?;
    let applied = state.cluster.ready(leader).await?.applied_index;
    let catch_up = revive(&mut state.cluster, follower, applied).await?;
    let metrics = state
        .cluster
        .get(follower, "/metrics")
        .await?
        .text()
        .await?;
    let mut lines = metrics.lines();
    let installed = lines.find_map(|it| it.strip_prefix("quorate_snapshots_installed_total "));
    ensure!(
        installed.is_some_and(|count| count != "0"),
        "the follower needed no snapshot"
    );

    // It now has a checkpoint of everything and next to no log, whatever the size of the state.
    let applied = state.cluster.settle().await?.applied_index;
    state.cluster.servers[follower].kill()?;
    let restart = revive(&mut state.cluster, follower, applied).await?;
    Ok([bytes, checkpoint, restart, catch_up])
}

/// The seconds from the start of the process until it can decide, with `index` applied.
async fn revive(cluster: &mut Cluster, node: usize, index: u64) -> Result<f64> {
    let started = Instant::now();
    cluster.servers[node].revive()?;
    within(SLOW, async || {
        let applied = cluster.ready(node).await?.applied_index;
        ensure!(applied >= index, "n{node} does not catch up");
        Ok(started.elapsed().as_secs_f64())
    })
    .await
}

/// The seconds of a checkpoint after which the leader no longer has the entries up to `index`.
async fn checkpoint_past(state: &State, leader: usize, index: u64) -> Result<f64> {
    let is_purged = async || {
        let purged = state.cluster.status(leader).await?.purged_index;
        ensure!(purged > index, "it is purged only to {purged}");
        Ok(())
    };
    // Each purges only up to halfway between itself and the one before.
    for _ in 0..3 {
        let span = state.checkpoint(leader, 4).await?;
        if within(Duration::from_secs(3), is_purged).await.is_ok() {
            return Ok((span.end - span.start).as_secs_f64());
        }
    }
    bail!("the leader keeps its log for a dead follower")
}

async fn turn(state: &State, length: Duration) -> Result<f64> {
    let load = state.scattered(state.cluster.leader().await?);
    let before = state.used_by_first(&load, AUDITED).await?;
    let (tally, rate) = load.saturate(256, length).await?;
    let counted = state.used_by_first(&load, AUDITED).await? - before;
    let cycle = load.requests.cycle();
    let times_sent = |number| tally.admitted.saturating_sub(number).div_ceil(cycle);
    let admitted: u64 = (0..AUDITED).map(times_sent).sum();
    ensure!(
        tally.refused == 0 && counted.abs_diff(admitted) <= tally.undecided(),
        "it counted {counted} of a sample of {admitted}, and answered {tally:?}"
    );
    // A checkpoint that this turn began must not slow the other cluster's.
    state.cluster.settle().await?;
    Ok(rate)
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let mut small = State::filled(options, QUOTA, options.counters).await?;
    let small_costs = costs(&mut small).await?;
    let mut large = State::filled(options, QUOTA, GROWTH * options.counters).await?;
    let large_costs = costs(&mut large).await?;
    let mut rates = <[Series; 2]>::default();
    for _ in 0..options.rounds {
        for (state, rates) in [&small, &large].into_iter().zip(&mut rates) {
            rates.push(turn(state, options.turn).await?);
        }
    }

    let [few, many] = rates.each_ref().map(|it| it.show(Unit::PerSecond));
    let mut rows = vec![["Durable checks, 256 connections".into(), few, many]];
    let what = format!("Durable checks, at {GROWTH} times the counters");
    let pair = [rates[1].median(), rates[0].median()];
    report.ratio(&what, Unit::PerSecond, pair, AtLeast(0.8));
    for (index, (name, unit)) in COSTS.into_iter().enumerate() {
        let (few, many) = (small_costs[index], large_costs[index]);
        rows.push([name.into(), unit.show(few), unit.show(many)]);
        let what = format!("{name}, at {GROWTH} times the counters");
        report.ratio(&what, unit, [many, few], AtMost(GROWTH as f64));
    }
    let [few, many] = [&small, &large].map(|it| format!("{} counters", it.counters()));
    table("Scale", ["what", &few, &many], rows);
    Ok(())
}
