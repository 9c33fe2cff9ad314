//! Many seeds, each in a process of its own, so that none depends on those before it.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use quorate::internals::landmark;
use tokio::process::Command;
use tokio::time::timeout;

use super::seed::{Summary, command};
use crate::check::Verdict;
use crate::planted;

/// A task that never waits would hold simulated time still for ever.
const PATIENCE: Duration = Duration::from_secs(600);

/// The seed's summary, and how long it took.
async fn run(program: &Path, planted_bug: &str, seed: u64) -> Result<(Summary, Duration)> {
    let mut process = Command::new(program);
    process.env(planted::VARIABLE, planted_bug);
    process.args(["simulate", "--json", "--seed", &seed.to_string()]);
    let started = Instant::now();
    let output = timeout(
        PATIENCE,
        process.stdin(Stdio::null()).kill_on_drop(true).output(),
    )
    .await;
    let failed = |why: &str| Summary {
        verdict: Verdict::Invalid,
        calls: 0,
        simulated_ms: 0,
        landmarks: BTreeMap::new(),
        text: format!("{}\n{}\n", command(seed), why.trim_end()),
    };
    let summary = match output {
        Ok(output) => {
            let output = output?;
            let summary = serde_json::from_slice(&output.stdout);
            summary.unwrap_or_else(|_| failed(&String::from_utf8_lossy(&output.stderr)))
        }
        Err(_) => failed(&format!("It did not end within {PATIENCE:?}.")),
    };
    Ok((summary, started.elapsed()))
}

/// The first seed that a planted bug makes invalid, and its first violation.
pub fn catch(program: &Path, bug: &str, seeds: Range<u64>) -> Result<Option<(u64, String)>> {
    let runs = stream::iter(seeds).map(|seed| async move { (seed, run(program, bug, seed).await) });
    let mut runs = runs.buffered(std::thread::available_parallelism()?.get());
    tokio::runtime::Runtime::new()?.block_on(async move {
        while let Some((seed, result)) = runs.next().await {
            let (summary, _) = result?;
            if let Some(violation) = summary.text.lines().find(|it| it.starts_with("violation")) {
                drop(runs);
                let (control, _) = run(program, "", seed).await?;
                ensure!(
                    control.verdict != Verdict::Invalid,
                    "seed {seed} fails without the bug too"
                );
                return Ok(Some((seed, violation.into())));
            }
        }
        Ok(None)
    })
}

/// Invalid if any seed is. Inconclusive if over a tenth are, since some seeds draw faults that miss.
pub fn sweep(seeds: Range<u64>, jobs: Option<NonZeroUsize>) -> Result<Verdict> {
    let jobs = jobs
        .map_or_else(std::thread::available_parallelism, Ok)?
        .get();
    let (mut invalid, mut inconclusive) = (Vec::new(), Vec::new());
    let (mut calls, mut simulated_ms, mut times) = (0, 0, Vec::new());
    let mut landmarks = BTreeMap::from_iter(landmark::ALL.iter().map(|it| (it.to_string(), 0)));
    let program = &std::env::current_exe()?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let runs =
            stream::iter(seeds).map(|seed| async move { (seed, run(program, "", seed).await) });
        let mut runs = runs.buffer_unordered(jobs);
        while let Some((seed, result)) = runs.next().await {
            let (summary, took) = result?;
            match summary.verdict {
                Verdict::Valid => {}
                Verdict::Inconclusive => inconclusive.push(seed),
                Verdict::Invalid => {
                    println!("{}", summary.text);
                    invalid.push(seed);
                }
            }
            (calls, simulated_ms) = (calls + summary.calls, simulated_ms + summary.simulated_ms);
            times.push(took);
            for (landmark, count) in summary.landmarks {
                *landmarks.entry(landmark).or_default() += count;
            }
        }
        anyhow::Ok(())
    })?;

    println!("how often each rare path was reached:");
    for (landmark, count) in &landmarks {
        match count {
            0 => println!("    never {landmark}"),
            _ => println!("{count:>9} {landmark}"),
        }
    }
    times.sort();
    let (count, total) = (times.len(), times.iter().sum::<Duration>());
    let (median, longest) = (times[count / 2], times[count - 1]);
    let speed = Duration::from_millis(simulated_ms).div_duration_f64(total);
    println!("{count} seeds, {calls} calls; a seed took {median:.1?}, and {longest:.1?} at most");
    println!("simulated time ran {speed:.1} times as fast as real time");
    for (word, seeds) in [
        ("inconclusive", &mut inconclusive),
        ("invalid", &mut invalid),
    ] {
        seeds.sort_unstable();
        if !seeds.is_empty() {
            println!("{word} seeds: {seeds:?}");
        }
    }
    let verdict = match (invalid.is_empty(), inconclusive.len() * 10 <= count) {
        (false, _) => Verdict::Invalid,
        (true, false) => Verdict::Inconclusive,
        (true, true) => Verdict::Valid,
    };
    println!("{}", verdict.word());
    Ok(verdict)
}
