//! Shows that the checkers can fail: builds a copy of the product with one patch at a time, and
//! runs the suite against it.
//!
//! A patch opens with what it breaks, the arguments of its run, and the checkers that should see
//! it. An objection by any other checker is not a catch.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::check::check;
use crate::cluster::machine::files;
use crate::history::{self, History};
use crate::{report, run};

const PATCHES: &str = "jepsen/planted";
/// Most bugs need a fault to land at the right moment.
const SEEDS: u64 = 5;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Names of patches in jepsen/planted [default: all]
    bugs: Vec<String>,
    /// Gets a copy of the source, its build, and each bug's last run
    #[arg(long, value_name = "DIR", default_value = "target/planted")]
    out: PathBuf,
}

#[derive(Parser)]
struct RunLine {
    #[command(flatten)]
    options: run::Options,
}

/// Says whether every bug was caught.
pub fn hunt(options: &Options) -> Result<bool> {
    let mut bugs = options.bugs.clone();
    let patches = files(Path::new(PATCHES)).context("run this at the root of the repository")?;
    if bugs.is_empty() {
        let names = patches
            .iter()
            .filter_map(|patch| patch.file_stem()?.to_str());
        bugs = names.map(String::from).collect();
    }
    let source = options.out.join("source");
    for path in execute(Command::new("git").args(["ls-files", "-z"]))?.split_terminator('\0') {
        let copy = source.join(path);
        fs::create_dir_all(copy.parent().expect("it lies in the copy"))?;
        fs::copy(path, copy).with_context(|| format!("cannot copy {path}"))?;
    }
    let mut caught = 0;
    for bug in &bugs {
        let catch = try_to_catch(bug, &source, &options.out).with_context(|| bug.clone())?;
        caught += usize::from(catch.is_some());
        println!("{bug}: {}", catch.as_deref().unwrap_or("MISSED"));
    }
    println!("caught {caught} of {}", bugs.len());
    Ok(caught == bugs.len())
}

fn try_to_catch(bug: &str, source: &Path, out: &Path) -> Result<Option<String>> {
    let path = std::path::absolute(format!("{PATCHES}/{bug}.patch"))?;
    let text = fs::read_to_string(&path).context("there is no such patch")?;
    let (mut options, checkers) = heading(&text)?;
    options.binary = Some(build(source, &path)?);
    options.out = out.join(bug);
    for seed in 1..=SEEDS {
        options.seed = seed;
        tokio::runtime::Runtime::new()?.block_on(run::run(&options))?;
        let history = History::read(&options.out.join(history::FILE))?;
        let findings = check(&history);
        fs::write(
            options.out.join(report::FILE),
            report::page(&history, &findings),
        )?;
        let mut violations = findings.violations.iter();
        if let Some(found) = violations.find(|it| checkers.contains(&it.checker)) {
            let (checker, message) = (found.checker, &found.message);
            return Ok(Some(format!(
                "caught by {checker} with seed {seed}. {message}"
            )));
        }
    }
    Ok(None)
}

/// The run that shows a patch's bug, and the checkers that should see it.
fn heading(patch: &str) -> Result<(run::Options, Vec<&str>)> {
    let field = |name: &str| {
        let line = patch.lines().find_map(|line| line.strip_prefix(name));
        let words = line.with_context(|| format!("the patch has no line `{name}`"))?;
        anyhow::Ok(Vec::from_iter(words.split_whitespace()))
    };
    let line = RunLine::try_parse_from([vec!["run"], field("Run:")?].concat())?;
    Ok((line.options, field("Caught by:")?))
}

fn apply(source: &Path, patch: &Path, flags: &[&str]) -> Result<String> {
    let mut command = Command::new("patch");
    command.args([
        "--strip=1",
        "--fuzz=0",
        "--batch",
        "--no-backup-if-mismatch",
    ]);
    execute(
        command
            .args(flags)
            .arg("--input")
            .arg(patch)
            .current_dir(source),
    )
}

fn build(source: &Path, patch: &Path) -> Result<PathBuf> {
    apply(source, patch, &["--forward"]).context("the patch no longer fits the source")?;
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--quiet", "--bin=quorate", "--target-dir=target"]);
    // It is the checkers that are tested, so the product's own assertions must not get there first.
    cargo.arg("--config=profile.dev.package.quorate.debug-assertions=false");
    // A planted bug may leave code unused, which must not fail the build.
    execute(cargo.env_remove("RUSTFLAGS").current_dir(source))?;
    apply(source, patch, &["--reverse"])?;
    Ok(source.join("target/debug/quorate"))
}

fn execute(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    let [out, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    ensure!(output.status.success(), "{program} failed:\n{out}{errors}");
    Ok(out.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_patch_fits_the_source_and_names_its_run() {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let patches = files(&source.join(PATCHES)).unwrap();
        assert!(patches.len() >= 8);
        for patch in patches {
            let fits = apply(&source, &patch, &["--forward", "--dry-run"]);
            let text = fs::read_to_string(&patch).unwrap();
            if let Err(error) = fits.and_then(|_| heading(&text)) {
                panic!("{}: {error:#}", patch.display());
            }
        }
    }
}
