//! A real three-node cluster beside nginx, Redis and etcd, in turns on the same cores.
//!
//! One load generator drives all of them over loopback. After each turn the system must show that
//! it counted what it admitted. `nginx`, `redis-server` and `etcd` must be on the `PATH`.
//!
//! Tables go to stdout, and progress to stderr. A missed target is a result; only a suite that
//! could not be measured, or a wrong count, makes the run fail.

mod chart;
mod host;
mod load;
mod options;
mod process;
mod report;
mod suites;
mod systems;

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, ValueEnum};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::LocalSet;

use crate::options::Options;
use crate::report::Report;
use crate::suites::Suite;

/// The product's, so that the bare handler is a true ceiling.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let options = Options::parse();
    match options.serve_bare {
        Some(address) => systems::bare::serve(address),
        // `cargo test --all-targets` runs this too, with no arguments.
        None if std::env::args_os().len() == 1 => Ok(()),
        None => run_until_stopped(&options),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run_until_stopped(options: &Options) -> Result<()> {
    // Overload takes thousands of connections, here and in the nodes, which inherit the limit.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files)?;

    let (tasks, mut terminate) = (LocalSet::new(), signal(SignalKind::terminate())?);
    tokio::select! {
        result = tasks.run_until(run(options)) => result,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}

fn check_before_running(suites: &[Suite], options: &Options) -> Result<()> {
    let loads: Vec<_> = suites.iter().flat_map(|it| it.loads(options)).collect();
    for filter in &options.only {
        ensure!(
            loads.iter().any(|load| options::selects(filter, load)),
            "--only {filter} names no load. The chosen suites have: [{}]",
            loads.join(", ")
        );
    }
    match suites.contains(&Suite::Baseline) {
        true => drop(options.for_baseline()?),
        false => ensure!(
            options.baseline.is_none(),
            "--baseline is only for the suite `baseline`"
        ),
    }
    // A few loads may need few peers, and meet a missing one soon enough.
    if options.only.is_empty() {
        let programs = suites.iter().flat_map(|suite| suite.programs());
        programs.copied().try_for_each(process::expect_installed)?;
    }
    Ok(())
}

async fn run(options: &Options) -> Result<()> {
    let mut suites = options.suites.clone();
    if suites.is_empty() {
        suites = Suite::value_variants().to_vec();
        suites.retain(|suite| *suite != Suite::Baseline || options.baseline.is_some());
    }
    check_before_running(&suites, options)?;
    let (mut report, mut failed) = (Report::default(), Vec::new());
    for suite in suites {
        let started = Instant::now();
        match suite.run(options, &mut report).await {
            Ok(()) => eprintln!("{suite:?} took {:.0?}", started.elapsed()),
            Err(error) => {
                println!("**{suite:?} failed:** {error:#}\n");
                failed.push(suite);
            }
        }
    }
    report.print();
    if let Some(path) = &options.chart {
        std::fs::write(path, chart::draw(&report.targets)).context("cannot write --chart")?;
    }
    ensure!(failed.is_empty(), "these suites failed: {failed:?}");
    Ok(())
}
