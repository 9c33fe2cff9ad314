//! The product's real nodes in one thread, in a world that one seed controls.
//!
//! Each node runs on a [`machine`] with its own clocks, [`disk`] and tokio runtime, and they meet on
//! the [`network`]. The [`world`] moves them all forward a millisecond at a time, under the same load,
//! nemesis and checkers as a real run. What each [`seed`] draws is all that differs, since it also
//! fixes the process's [`entropy`]. A [`sweep`] runs many seeds, each in a process of its own.
//!
//! turmoil steps runtimes in the same way. But its hosts share one clock, so none can drift, sleep or
//! be paused, and it seeds tokio only in a build with unstable features.

mod disk;
mod entropy;
mod machine;
mod network;
mod seed;
pub(crate) mod sweep;
mod trace;
mod world;

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tracing_subscriber::filter::LevelFilter;

use crate::check::Verdict;

#[derive(Debug, Clone, clap::Args)]
pub struct Options {
    /// Fixes the cluster, the load, the faults and all timing
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Sweep the seeds from A up to, and not including, B
    #[arg(long, value_name = "A..B", value_parser = range, conflicts_with_all = ["seed", "out", "log"])]
    pub seeds: Option<Range<u64>>,
    /// Seeds of a sweep that run at once [default: one for each core]
    #[arg(long, requires = "seeds")]
    pub jobs: Option<std::num::NonZeroUsize>,
    /// Write one seed's history and report into this folder, for `jepsen check`
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Print one seed's logs to stderr with this filter, such as `info` or `quorate=debug`
    #[arg(long, value_name = "FILTER", value_parser = filter)]
    pub log: Option<String>,
    /// Print the result as one line for a sweep
    #[arg(long, hide = true)]
    pub json: bool,
}

fn range(text: &str) -> Result<Range<u64>> {
    let bounds = text.split_once("..");
    let range = bounds.and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    let range = range.context("expected a range such as 0..100")?;
    ensure!(!range.is_empty(), "the range holds no seed");
    Ok(range)
}

/// A misspelt level would pass for a target, and show nothing.
fn filter(text: &str) -> Result<String> {
    let mut levels = text.split(',').filter_map(|it| it.rsplit('=').next());
    ensure!(
        levels.all(|level| level.parse::<LevelFilter>().is_ok()),
        "expected a level such as info, or TARGET=LEVEL"
    );
    Ok(text.into())
}

pub fn simulate(options: &Options) -> Result<Verdict> {
    if let Some(seeds) = &options.seeds {
        return sweep::sweep(seeds.clone(), options.jobs);
    }
    let summary = seed::run(options.seed, options.log.as_deref(), options.out.as_deref())?;
    match options.json {
        true => println!("{}", serde_json::to_string(&summary)?),
        false => print!("{}", summary.text),
    }
    Ok(summary.verdict)
}
