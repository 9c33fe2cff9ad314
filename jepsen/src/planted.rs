//! Shows that the checkers can fail: builds a copy of the product with bugs in it, and runs the suite
//! against one at a time.
//!
//! A patch opens with what it breaks, and puts its bug behind `planted("its-name")`, so one build
//! serves all. The default sweep must catch each. A patch may also name a run of real processes, and
//! the checkers that should see the bug there. An objection by any other checker is then no catch.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::check::check;
use crate::cluster::machine::files;
use crate::history::{self, History};
use crate::simulation::sweep;

const PATCHES: &str = "jepsen/planted";
pub(crate) const VARIABLE: &str = "PLANTED_BUG";
const SWITCH: &str = r#"
pub fn planted(bug: &str) -> bool {
    static BUG: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    BUG.get_or_init(|| std::env::var("PLANTED_BUG").unwrap_or_default()) == bug
}
"#;
/// Most bugs need a fault to land at the right moment.
const REAL_SEEDS: u64 = 5;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Names of patches in jepsen/planted [default: all]
    bugs: Vec<String>,
    /// Give up on a bug after the seeds below this one
    #[arg(long, default_value_t = 200, conflicts_with = "real")]
    seeds: u64,
    /// Use real processes, for the bugs that name such a run
    #[arg(long)]
    real: bool,
    /// Gets a copy of the source, its build, and each bug's last real run
    #[arg(long, value_name = "DIR", default_value = "target/planted")]
    out: PathBuf,
}

/// Says whether every bug was caught.
pub fn hunt(options: &Options) -> Result<bool> {
    let patches = files(Path::new(PATCHES)).context("run this at the root of the repository")?;
    let mut bugs = options.bugs.clone();
    if bugs.is_empty() {
        let names = patches.iter().filter_map(|it| it.file_stem()?.to_str());
        bugs = names.map(String::from).collect();
    }
    let mut wanted = Vec::new();
    for bug in bugs {
        let text = fs::read_to_string(format!("{PATCHES}/{bug}.patch"));
        let text = text.with_context(|| format!("there is no patch {bug}"))?;
        if !options.real || field(&text, "Run:").is_some() {
            wanted.push((bug, text));
        }
    }
    let program = build(&options.out.join("source"), &patches)?;
    let mut caught = 0;
    for (bug, text) in &wanted {
        let catch = match options.real {
            true => run(&program, bug, text, &options.out.join(bug)),
            false => sweep::catch(&program, bug, 0..options.seeds),
        };
        match catch.with_context(|| bug.clone())? {
            Some((seed, violation)) => {
                caught += 1;
                println!("{bug}: caught with seed {seed}, as a {violation}");
            }
            None => println!("{bug}: MISSED"),
        }
    }
    println!("caught {caught} of {}", wanted.len());
    Ok(caught == wanted.len())
}

/// The first seed that shows the bug in the run that its patch names, and the violation.
fn run(program: &Path, bug: &str, patch: &str, out: &Path) -> Result<Option<(u64, String)>> {
    let heading = field(patch, "Run:").zip(field(patch, "Caught by:"));
    let (arguments, checkers) = heading.context("the patch names no checkers")?;
    for seed in 1..=REAL_SEEDS {
        let mut command = Command::new(program);
        command
            .args(["run", "--seed", &seed.to_string()])
            .args(&arguments);
        let output = command.arg("--out").arg(out).env(VARIABLE, bug).output()?;
        let history = History::read(&out.join(history::FILE));
        let history =
            history.with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
        let mut violations = check(&history).violations.into_iter();
        if let Some(found) = violations.find(|it| checkers.contains(&it.checker)) {
            return Ok(Some((
                seed,
                format!("violation ({}): {}", found.checker, found.message),
            )));
        }
    }
    Ok(None)
}

fn field<'a>(patch: &'a str, name: &str) -> Option<Vec<&'a str>> {
    let words = patch.lines().find_map(|line| line.strip_prefix(name))?;
    Some(words.split_whitespace().collect())
}

/// Copies these files of the repository at `root`, and applies every patch to the copy.
fn plant<'a>(
    root: &Path,
    paths: impl Iterator<Item = &'a str>,
    copy: &Path,
    patches: &[PathBuf],
) -> Result<()> {
    for path in paths {
        let to = copy.join(path);
        fs::create_dir_all(to.parent().expect("it lies in the copy"))?;
        fs::copy(root.join(path), to).with_context(|| format!("cannot copy {path}"))?;
    }
    for patch in patches {
        let mut command = Command::new("patch");
        command.args([
            "--strip=1",
            "--fuzz=0",
            "--batch",
            "--forward",
            "--no-backup-if-mismatch",
        ]);
        let command = command.arg("--input").arg(std::path::absolute(patch)?);
        execute(command.current_dir(copy))
            .with_context(|| format!("{} no longer fits the source", patch.display()))?;
    }
    Ok(())
}

/// Returns the copy's `jepsen`, which has its `quorate` beside it.
fn build(source: &Path, patches: &[PathBuf]) -> Result<PathBuf> {
    let paths = execute(Command::new("git").args(["ls-files", "-z"]))?;
    plant(
        Path::new("."),
        paths.split_terminator('\0'),
        source,
        patches,
    )?;
    let library = source.join("src/lib.rs");
    fs::write(&library, fs::read_to_string(&library)? + SWITCH)?;
    let mut cargo = Command::new("cargo");
    cargo.args([
        "build",
        "--quiet",
        "--workspace",
        "--bins",
        "--example=shim",
        "--target-dir=target",
    ]);
    // It is the checkers that are tested, so the product's own assertions must not get there first.
    for setting in [
        "quorate.debug-assertions=false",
        "quorate.opt-level=1",
        "jepsen.opt-level=1",
    ] {
        cargo.arg(format!("--config=profile.dev.package.{setting}"));
    }
    // A planted bug may leave code unused, which must not fail the build.
    execute(cargo.env_remove("RUSTFLAGS").current_dir(source))?;
    Ok(source.join("target/debug/jepsen"))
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
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct RunLine {
        #[command(flatten)]
        options: crate::run::Options,
    }

    #[test]
    fn the_patches_fit_the_source_together_and_each_has_its_switch() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let patches = files(&root.join(PATCHES)).unwrap();
        assert!(patches.len() >= 25);
        let texts = Vec::from_iter(patches.iter().map(|it| fs::read_to_string(it).unwrap()));
        for (patch, text) in patches.iter().zip(&texts) {
            let switch = format!("planted({:?})", patch.file_stem().unwrap());
            assert!(text.contains(&switch), "{switch}");
            if let Some(arguments) = field(text, "Run:") {
                RunLine::try_parse_from([vec!["run"], arguments].concat()).unwrap();
                assert!(field(text, "Caught by:").is_some(), "{switch}");
            }
        }
        let lines = texts.iter().flat_map(|text| text.lines());
        let paths = lines.filter_map(|line| line.strip_prefix("--- a/"));
        plant(&root, paths, tempfile::tempdir().unwrap().path(), &patches).unwrap();
    }
}
