//! One seed: what it draws, its run and its verdict.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::ValueEnum;
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

use super::entropy;
use super::machine::Hardware;
use super::trace::Trace;
use super::world::{Cluster, Plan, World};
use crate::check::{Verdict, check};
use crate::cluster::name;
use crate::fault::Fault;
use crate::history::{self, Event, History, Recorder, Start};
use crate::nemesis::Tempo;
use crate::report;
use crate::run::Trial;
use crate::testbed::Testbed;
use crate::workload::{MIDNIGHT_MS, PER_SEAT, Policy, Workload};

const LOAD_TIME: Duration = Duration::from_secs(30);
const MOST_WORKLOADS: usize = 6;
/// The most that two monotonic clocks may differ by, as the guarantees say.
const MAX_DRIFT_PPM: u64 = 10_000;

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub verdict: Verdict,
    pub calls: usize,
    pub simulated_ms: u64,
    pub landmarks: BTreeMap<String, u64>,
    /// The report. Its last word is the digest.
    pub text: String,
}

pub fn command(seed: u64) -> String {
    format!("jepsen simulate --seed {seed}")
}

/// A random part of `all`, and not an empty one. Leaving things out lets the rest meet more often.
fn some<T: Copy>(all: &[T], most: usize, rng: &mut Rng) -> Vec<T> {
    let mut drawn = all.to_vec();
    rng.shuffle(&mut drawn);
    drawn.truncate(rng.usize(1..=most.min(all.len())));
    drawn
}

fn draw(seed: u64, rng: &mut Rng) -> (Plan, Trial) {
    let pick = |values: &[u64], rng: &mut Rng| values[rng.usize(..values.len())];
    let nodes = pick(&[1, 3, 3, 3, 3, 3, 3, 3, 5, 5], rng);
    let is_possible = |fault: &Fault| {
        !fault.needs_processes() && *fault != Fault::Upgrade && (nodes > 1 || !fault.needs_peers())
    };
    let possible = Fault::value_variants().iter().copied().filter(is_possible);
    let mut faults = some(&Vec::from_iter(possible), usize::MAX, rng);
    let (is_healthy, starts_old) = match rng.u8(..20) {
        0 => (true, false),
        draw => (false, draw < 3 && nodes < 5),
    };
    // The old format undoes no leap.
    faults.retain(|&fault| !(is_healthy || starts_old && fault == Fault::Leap));
    faults.extend(starts_old.then_some(Fault::Upgrade));
    let mut workloads = some(&Workload::all(starts_old), MOST_WORKLOADS, rng);
    let (mut time, mut rate) = (LOAD_TIME, rng.u32(200..=700));
    if is_healthy {
        // It is there to judge refusals, so some window must be used up.
        workloads.retain(|&workload| workload != Workload::Burst);
        workloads.push(Workload::Burst);
        rate = 700;
    } else if starts_old {
        (time, rate) = (2 * time, rate / 2);
    }
    let disk_ms = pick(&[1, 3, 10], rng);
    let hardware = (0..nodes).map(|_| Hardware {
        // None loses time, since the checkers measure the guarantees' second by true time.
        drift_ppm: pick(&[0, rng.u64(..MAX_DRIFT_PPM), MAX_DRIFT_PPM], rng),
        disk_ms: rng.u64(1..=disk_ms),
    });
    let policy = Policy { starts_old, time };
    let plan = Plan {
        hardware: hardware.collect(),
        latency_ms: pick(&[1, 2, 5, 20], rng),
        checkpoint_entries: pick(&[10, 100, 1000, 50_000], rng),
        policy: policy.text(PER_SEAT[0]),
        clock_ms: MIDNIGHT_MS - time.as_millis() as u64 / 2,
        starts_old,
    };
    let trial = Trial {
        seed: rng.u64(..) ^ seed,
        time,
        policy,
        workloads,
        faults,
        tempo: Tempo {
            hold_ms: pick(&[100, 400, 1500, 1500, 2500], rng),
            overlap_one_in: rng.u8(1..=4),
        },
        clients: rng.u32(10..=30),
        rate: Some(rate),
    };
    (plan, trial)
}

/// Shows true time, and whose turn it is.
struct Stamp(Arc<Trace>, Arc<AtomicUsize>);

impl FormatTime for Stamp {
    fn format_time(&self, writer: &mut Writer) -> std::fmt::Result {
        let seconds = self.0.now_ms() as f64 / 1000.0;
        write!(writer, "{seconds:7.3} {}", name(self.1.load(Relaxed)))
    }
}

/// A process can do this once, and only before it has made a runtime.
pub fn run(seed: u64, log: Option<&str>, out: Option<&Path>) -> Result<Summary> {
    let (trace, turn) = (Arc::<Trace>::default(), Arc::<AtomicUsize>::default());
    if let Some(filter) = log {
        let logger = tracing_subscriber::fmt().with_env_filter(EnvFilter::try_new(filter)?);
        let logger = logger.with_timer(Stamp(trace.clone(), turn.clone()));
        logger.with_ansi(false).with_writer(std::io::stderr).init();
    }
    // tokio would let the rest of a node run on after a panic in one of its tasks.
    let (report_panic, at, whose) = (std::panic::take_hook(), trace.clone(), turn.clone());
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        let (at_ms, node) = (at.now_ms(), name(whose.load(Relaxed)));
        eprintln!("violation (crash): a panic at {at_ms} ms, in or after the turn of {node}");
        eprintln!("to repeat it: {}", command(seed));
        std::process::exit(Verdict::Invalid as i32);
    }));
    entropy::seed(seed);
    let simulate = || simulate(seed, &trace, &turn, out);
    let summary = std::thread::scope(|scope| {
        // A debug build's futures are large.
        let thread = std::thread::Builder::new().stack_size(64 << 20);
        thread.spawn_scoped(scope, simulate).map(|it| it.join())
    });
    summary?.map_err(|_| anyhow!("the simulation panicked"))?
}

fn simulate(
    seed: u64,
    trace: &Arc<Trace>,
    turn: &AtomicUsize,
    out: Option<&Path>,
) -> Result<Summary> {
    let mut rng = Rng::with_seed(seed);
    let (plan, trial) = draw(seed, &mut rng);
    let (world, clock_ms) = (World::new(&plan, &mut rng, trace), plan.clock_ms);
    let mut cluster = Cluster::new(world.clone(), plan);
    let driver = async {
        // The history's times are the logs'.
        let recorder = Arc::new(Recorder::in_memory());
        cluster
            .all()
            .into_iter()
            .try_for_each(|node| cluster.start(node))?;
        cluster.ready().await?;
        recorder.record(Event::Start(Start {
            format: history::FORMAT,
            command: command(seed),
            nodes: cluster.all().len(),
            workloads: trial.workloads.clone(),
            faults: trial.faults.clone(),
            clock_ms,
        }));
        recorder.finish(trial.run(&mut cluster, &recorder).await?)
    };
    let events = world.run(driver, |node| turn.store(node, Relaxed))?;

    let lines = Vec::from_iter(events.iter().map(Event::line)).concat();
    trace.note(&lines);
    let history = History::of(events.into_iter().map(Ok))?;
    let findings = check(&history);
    let (verdict, mut text) = (findings.verdict(), report::text(&history, &findings));
    if let Some(out) = out {
        fs::create_dir_all(out).with_context(|| format!("cannot make {}", out.display()))?;
        text += &format!("report: {}\n", out.join(report::FILE).display());
        fs::write(out.join(history::FILE), lines)?;
        fs::write(out.join(report::FILE), report::page(&history, &findings))?;
    }
    if verdict != Verdict::Valid {
        text += &format!("to repeat it: {}\n", command(seed));
    }
    text += &format!("{}, with the digest {}\n", verdict.word(), trace.digest());
    Ok(Summary {
        verdict,
        calls: history.calls.len(),
        simulated_ms: trace.now_ms(),
        landmarks: trace.landmarks.lock().clone(),
        text,
    })
}
