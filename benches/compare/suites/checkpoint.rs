//! Local checks while their node writes a checkpoint, against the same checks while it does not.
//!
//! The load that brings the checkpoint on stops as it begins, so both halves have the probe alone.

use std::time::Instant;

use anyhow::Result;
use tokio::time::sleep;

use super::expect_admitted;
use super::state::{QUOTA, State};
use crate::load::Keys;
use crate::options::Options;
use crate::report::Bound::AtMost;
use crate::report::{Report, Series, Unit, table};
use crate::systems::quorate::check;

const PER_SECOND: f64 = 5000.0;

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let state = State::filled(options, QUOTA, options.counters).await?;
    let (cluster, mut halves) = (&state.cluster, <[[Series; 4]; 2]>::default());
    for _ in 0..options.rounds {
        let (node, keys) = (cluster.leader().await?, Keys::fresh(Keys::MANY));
        let load = cluster.load(node, check("burst"), keys);
        let mut tally = load.each_once(64).await?;
        cluster.settle().await?;
        // The old checkpoint and log are removed after a checkpoint, which is no part of a calm.
        sleep(options.turn).await;
        let arrivals = load.arrivals(PER_SECOND, 64).await?;
        let both = arrivals.during(async {
            let calm = Instant::now();
            sleep(options.turn).await;
            Ok([calm..Instant::now(), state.checkpoint(node, 1).await?])
        });
        let (samples, spans) = both.await?;
        for ([length, p50, p99, worst], span) in halves.iter_mut().zip(spans) {
            let delays = samples.due_in(&span).delays();
            length.push((span.end - span.start).as_secs_f64());
            p50.push(delays.quantile(0.5));
            p99.push(delays.quantile(0.99));
            worst.push(delays.quantile(1.0));
        }
        tally += samples.tally();
        expect_admitted(samples.tally())?;
        cluster.audit("burst", keys, tally).await?;
    }

    let rows = ["No checkpoint", "A checkpoint"].into_iter().zip(&halves);
    let rows = rows.map(|(name, half)| {
        let [length, p50, p99, worst] = half.each_ref().map(|it| it.show(Unit::Seconds));
        [name.into(), length, p50, p99, worst]
    });
    let counters = state.counters();
    let title = format!("{PER_SECOND} local checks a second, with {counters} live counters");
    table(&title, ["during", "length", "p50", "p99", "worst"], rows);
    let [without, during] = halves.map(|[_, _, p99, _]| p99.median());
    let what = "p99 of local checks during a checkpoint, to without one";
    let target = report.ratio(what, Unit::Seconds, [during, without], AtMost(3.0));
    target.aim(1.5);
    Ok(())
}
