//! A real three-node cluster beside nginx `limit_req` and Redis, in turns on the same cores.
//!
//! One load generator drives all of them over loopback. After each turn the system must show that
//! it counted what it admitted. `nginx` and `redis-server` must be on the `PATH`.

mod load;
mod nginx;
mod process;
mod quorate;
mod redis;

use std::time::Duration;

use anyhow::Result;
use comfy_table::{Table, presets};

use crate::nginx::Nginx;
use crate::quorate::{Cluster, Operation, Target};
use crate::redis::Redis;

const ROUNDS: usize = 5;
const TURN: Duration = Duration::from_secs(3);
/// The counters that each turn spreads its requests over.
const KEYS: usize = 1000;

/// Requests a second, one figure a round.
#[derive(Default)]
struct Rates(Vec<f64>);

impl Rates {
    fn sorted(&self) -> Vec<f64> {
        let mut rates = self.0.clone();
        rates.sort_by(f64::total_cmp);
        rates
    }

    fn median(&self) -> f64 {
        self.sorted()[self.0.len() / 2]
    }

    fn describe(&self) -> String {
        let thousands: Vec<_> = self.sorted().iter().map(|rate| rate / 1000.0).collect();
        let (least, most) = (thousands[0], thousands[thousands.len() - 1]);
        format!("{:.1}k ({least:.1} to {most:.1})", self.median() / 1000.0)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    // The build directory is on a real disk, which the temporary one may not be.
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let nginx = Nginx::start(scratch.path()).await?;
    let redis = Redis::start(scratch.path()).await?;
    let cluster = Cluster::start(scratch.path()).await?;

    let [mut local, mut limit_req, mut at_leader, mut at_all, mut lua] = <[Rates; 5]>::default();
    for round in 1..=ROUNDS {
        eprintln!("round {round} of {ROUNDS}");
        limit_req.0.push(nginx.turn(64).await?);
        local.0.push(
            cluster
                .turn(Operation::Burst, Target::All, 64, round)
                .await?,
        );
        lua.0.push(redis.turn(256, round).await?);
        at_leader.0.push(
            cluster
                .turn(Operation::Quota, Target::Leader, 256, round)
                .await?,
        );
        at_all.0.push(
            cluster
                .turn(Operation::Quota, Target::All, 256, round)
                .await?,
        );
    }

    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header([
        "load",
        "connections",
        "Quorate, a second",
        "peer",
        "peer, a second",
        "ratio",
    ]);
    let (nginx, redis) = ("nginx limit_req", "one Redis, appendfsync always");
    for (load, connections, ours, peer, theirs) in [
        (
            "local checks, at all nodes",
            "64",
            &local,
            nginx,
            &limit_req,
        ),
        (
            "quota checks, at the leader",
            "256",
            &at_leader,
            redis,
            &lua,
        ),
        ("quota checks, at all nodes", "256", &at_all, redis, &lua),
    ] {
        let ratio = format!("{:.2}", ours.median() / theirs.median());
        table.add_row([
            load,
            connections,
            &ours.describe(),
            peer,
            &theirs.describe(),
            &ratio,
        ]);
    }
    println!("{table}\n\nMedians of {ROUNDS} turns of {TURN:?}, with the range.");
    Ok(())
}
