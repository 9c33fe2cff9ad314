//! The command line. The exit code is the verdict, and a run that cannot be made is inconclusive.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use jepsen::check::{Verdict, check};
use jepsen::cluster::namespaces;
use jepsen::history::{self, History};
use jepsen::{planted, report, run, simulation, soak};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Tries to break Quorate's guarantees with injected faults
#[derive(Parser)]
#[command(after_help = "Exit code: 0 valid, 1 invalid, 2 inconclusive.")]
enum Command {
    /// Load a local cluster under faults, and judge what it answered
    Run(run::Options),
    /// Do the same to nodes in this process, on simulated time, so that a seed repeats exactly
    Simulate(simulation::Options),
    /// Judge a saved history again
    Check {
        /// Holds history.jsonl, and gets a new report.html
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Load a local cluster for long, and judge whether its memory and disk use stay flat
    Soak(soak::Options),
    /// Build the product with each planted bug, and exit 0 only if the suite catches them all
    Planted(planted::Options),
}

fn main() -> ExitCode {
    let verdict = match Command::parse() {
        Command::Run(options) => run_and_judge(&options),
        Command::Simulate(options) => simulation::simulate(&options),
        Command::Check { folder } => judge(&folder),
        Command::Soak(options) => soak(&options),
        Command::Planted(options) => planted::hunt(&options).map(|all_caught| match all_caught {
            true => Verdict::Valid,
            false => Verdict::Invalid,
        }),
    };
    let verdict = verdict.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        Verdict::Inconclusive
    });
    ExitCode::from(verdict as u8)
}

fn run_and_judge(options: &run::Options) -> Result<Verdict> {
    if options.namespaces {
        namespaces::enter()?;
    }
    tokio::runtime::Runtime::new()?.block_on(run::run(options))?;
    judge(&options.out)
}

fn soak(options: &soak::Options) -> Result<Verdict> {
    tokio::runtime::Runtime::new()?.block_on(soak::soak(options))
}

fn judge(folder: &Path) -> Result<Verdict> {
    ensure!(
        folder.is_dir(),
        "{} is not the folder of a run",
        folder.display()
    );
    let path = folder.join(history::FILE);
    let history =
        History::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let findings = check(&history);
    // The verdict must reach the exit code even if nobody reads this, or the folder is read-only.
    let mut text = report::text(&history, &findings);
    let page = folder.join(report::FILE);
    match std::fs::write(&page, report::page(&history, &findings)) {
        Ok(()) => text += &format!("report: {}\n", page.display()),
        Err(error) => eprintln!("warning: cannot write {}: {error}", page.display()),
    }
    writeln!(std::io::stdout(), "{text}{}", findings.verdict().word()).ok();
    Ok(findings.verdict())
}
