//! Requests a second of this build and of another, in alternating turns.
//!
//! The machine's speed drifts, so each turn is compared with the other build's turn beside it.

use anyhow::{Context, Result};

use super::expect_admitted;
use crate::options::Options;
use crate::report::Bound::AtLeast;
use crate::report::{Report, Series, Unit, table};
use crate::systems::{Subject, Systems};

/// With their connections.
pub const LOADS: [(Subject, usize); 3] = [
    (Subject::Local, 64),
    (Subject::Leader, 256),
    (Subject::Seats, 256),
];

const LEAST_RATIO: f64 = 0.95;

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let baseline = options.for_baseline()?;
    let mut rows = Vec::new();
    for (subject, connections) in LOADS.into_iter().filter(|it| options.wants(it.0.name())) {
        // Clusters of its own, so that what one load leaves to expire does not slow the next.
        let builds = [Systems::new(options), Systems::new(&baseline)];
        let [mut ours, mut theirs, mut ratios] = <[Series; 3]>::default();
        for round in 1..=options.rounds {
            let name = subject.name();
            eprintln!("baseline: {name}, round {round} of {}", options.rounds);
            let mut rates = [0.0; 2];
            // Neither build always runs in the other's wake.
            for build in if round % 2 == 1 { [0, 1] } else { [1, 0] } {
                let keys = subject.many_keys(options.turn);
                let turn = builds[build].turn(subject, keys, async |load| {
                    load.saturate(connections, options.turn).await
                });
                let (tally, rate) = turn.await.context(name)?;
                expect_admitted(tally)?;
                builds[build].cluster(subject).await?.settle().await?;
                rates[build] = rate;
            }
            ours.push(rates[0]);
            theirs.push(rates[1]);
            ratios.push(rates[0] / rates[1]);
        }
        let what = format!("{}, to the baseline", subject.describe());
        report.figure(&what, Unit::Ratio, ratios.median(), AtLeast(LEAST_RATIO));
        rows.push([
            format!("`{}`", subject.name()),
            connections.to_string(),
            ours.show(Unit::PerSecond),
            theirs.show(Unit::PerSecond),
            ratios.show(Unit::Ratio),
        ]);
    }
    let header = ["load", "connections", "this build", "baseline", "ratio"];
    table("Beside the baseline", header, rows);
    Ok(())
}
