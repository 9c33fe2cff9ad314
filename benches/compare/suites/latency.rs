//! The time to an answer, at a fixed arrival rate that every system can carry.

use anyhow::{Context, Result};

use crate::load::Keys;
use crate::options::Options;
use crate::report::{Series, Unit, table};
use crate::systems::{Subject, Systems};

const CONNECTIONS: usize = 64;
/// With their arrivals a second.
pub const LOADS: [(Subject, u32); 8] = [
    (Subject::Axum, 10_000),
    (Subject::Nginx, 10_000),
    (Subject::Local, 10_000),
    (Subject::Redis, 2000),
    (Subject::PromptedRedis, 2000),
    (Subject::Etcd, 2000),
    (Subject::Leader, 2000),
    (Subject::Follower, 2000),
];

pub async fn run(options: &Options) -> Result<()> {
    let systems = Systems::new(options);
    let loads = LOADS.into_iter().filter(|it| options.wants(it.0.name()));
    let mut cases: Vec<_> = loads.map(|it| (it, <[Series; 2]>::default())).collect();
    for round in 1..=options.rounds {
        eprintln!("latency: round {round} of {}", options.rounds);
        for ((subject, rate), [p50, p99]) in &mut cases {
            let turn = systems.turn(*subject, Keys::MANY, async |load| {
                let arrivals = load.arrivals(f64::from(*rate), CONNECTIONS).await?;
                let samples = arrivals.for_turn(options.turn).await?;
                Ok((samples.tally(), samples.delays()))
            });
            let (tally, delays) = turn.await.context(subject.name())?;
            super::expect_admitted(tally).context(subject.name())?;
            p50.push(delays.quantile(0.5));
            p99.push(delays.quantile(0.99));
        }
    }
    let rows = cases.iter().map(|((subject, rate), [p50, p99])| {
        [
            format!("`{}`", subject.name()),
            subject.describe().into(),
            rate.to_string(),
            p50.show(Unit::Seconds),
            p99.show(Unit::Seconds),
        ]
    });
    let header = ["load", "what", "arrivals a second", "p50", "p99"];
    table("Latency", header, rows);
    Ok(())
}
