//! The command line.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use tempfile::TempDir;

use crate::suites::Suite;

/// Measures a real three-node cluster beside nginx, Redis and etcd, and prints Markdown
#[derive(Clone, Parser)]
#[command(bin_name = "cargo bench --bench compare --")]
pub struct Options {
    /// The suites to run [default: all, and `baseline` only with --baseline]
    pub suites: Vec<Suite>,
    /// Only these loads, named as in the tables: `leader/hot/256` is one, `leader/256` and `leader` are several
    #[arg(long, value_name = "LOAD,...", value_delimiter = ',')]
    pub only: Vec<String>,
    /// How many turns each load has
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// The length of a turn
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = turn)]
    pub turn: Duration,
    /// The live counters of the suites that need many. `scale` also takes ten times as many
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u64).range(10_000..))]
    pub counters: u64,
    /// How many limits those counters are spread over. One check makes a counter in each
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u64).range(1..=32))]
    pub limits: u64,
    /// The charges of the month that `billing` closes. Each takes up to 200 bytes at each node
    #[arg(long, value_name = "N", default_value_t = 5_000_000, value_parser = value_parser!(u64).range(..=100_000_000))]
    pub charges: u64,
    /// How often `failover` kills each system's leader
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(1..))]
    pub kills: u32,
    /// Write a bar chart of the ratios, as SVG
    #[arg(long, value_name = "FILE", value_parser = chart)]
    pub chart: Option<PathBuf>,
    /// The build to measure
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_quorate"), value_parser = binary)]
    pub binary: PathBuf,
    /// Another build, such as the last release, for the suite `baseline`
    #[arg(long, value_name = "PATH", value_parser = binary)]
    pub baseline: Option<PathBuf>,
    /// Where the systems keep their data. It must be on a real disk, which /tmp may not be
    #[arg(long, value_name = "DIR", default_value = env!("CARGO_TARGET_TMPDIR"))]
    scratch: PathBuf,
    #[arg(long, hide = true)]
    pub serve_bare: Option<SocketAddr>,
    /// The nodes' admin token, which every call then has.
    #[arg(skip)]
    pub token: Option<&'static str>,
    /// `cargo bench` passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    pub fn wants(&self, load: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|filter| selects(filter, load))
    }

    /// The same options, with `--baseline` as the build to measure.
    pub fn for_baseline(&self) -> Result<Options> {
        let binary = self.baseline.clone();
        let binary = binary.context("the suite `baseline` needs --baseline PATH")?;
        ensure!(binary.is_file(), "there is no {}", binary.display());
        Ok(Options {
            binary,
            ..self.clone()
        })
    }

    pub fn with_token(&self) -> Options {
        let mut options = self.clone();
        options.token = Some("a-token-for-the-benchmark-alone");
        options
    }

    pub fn folder(&self) -> Result<TempDir> {
        std::fs::create_dir_all(&self.scratch)?;
        tempfile::tempdir_in(&self.scratch).context("cannot use --scratch")
    }
}

/// Whether every part of the filter is a part of the load's name.
pub fn selects(filter: &str, load: &str) -> bool {
    let has = |part| load.split('/').any(|own| own == part);
    filter.split('/').all(has)
}

/// The chart is written last, when a mistake would cost the whole run.
fn chart(text: &str) -> Result<PathBuf> {
    let path = std::path::absolute(text)?;
    let is_placed = path.parent().is_some_and(Path::is_dir) && !path.is_dir();
    ensure!(is_placed, "it must be a file in a folder that exists");
    Ok(path)
}

fn turn(text: &str) -> Result<Duration> {
    let seconds = text.parse()?;
    // A turn and its audit must fit in a window of a minute.
    ensure!((0.1..=30.0).contains(&seconds), "it must be from 0.1 to 30");
    Ok(Duration::from_secs_f64(seconds))
}

/// The nodes run in another directory.
fn binary(text: &str) -> Result<PathBuf> {
    Ok(std::path::absolute(text)?)
}
