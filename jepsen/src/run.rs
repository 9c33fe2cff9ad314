//! One run: start a cluster, load it under faults, heal it, and read its final state.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use fastrand::Rng;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::books::{Books, Reader};
use crate::check::RECOVERY_US;
use crate::client::{self, Client};
use crate::cluster::network::Wiring;
use crate::cluster::{Cluster, POLL, Plan};
use crate::fault::Fault;
use crate::history::{self, Answer, Digest, End, Event, Recorder, Request, Start};
use crate::load::Load;
use crate::nemesis::{Nemesis, Tempo};
use crate::operator::Operator;
use crate::testbed::{Endpoints, Testbed};
use crate::workload::{self, MIDNIGHT_MS, PER_SEAT, Policy, Workload};
use crate::{report, watch};

pub(crate) const NODES_FOLDER: &str = "nodes";

#[derive(Debug, Clone, clap::Args)]
pub struct Options {
    /// Fixes the faults and each client's choices, though not the timing
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// How long the load lasts
    #[arg(long, default_value = "30s", value_parser = duration)]
    pub time: Duration,
    /// Gets the history, the report and the nodes' logs; an earlier run in it is replaced
    #[arg(long, value_name = "DIR", default_value = "target/jepsen")]
    pub out: PathBuf,
    #[arg(long, default_value = "3", value_parser = cluster_size())]
    pub nodes: usize,
    /// Separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    pub workloads: Vec<Workload>,
    /// Separated by commas [default: all that the cluster allows]
    #[arg(long, value_delimiter = ',')]
    pub faults: Vec<Fault>,
    /// Inject nothing
    #[arg(long, conflicts_with = "faults")]
    pub no_faults: bool,
    /// Calls in flight at once, spread over the nodes
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(5..=500))]
    pub clients: u32,
    /// Calls a second, at most [default: as many as the cluster answers]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
    /// Log entries between a node's checkpoints
    #[arg(long, default_value_t = 100)]
    pub checkpoint_entries: u64,
    /// Partition with network namespaces and nftables instead of proxies; needs root
    #[arg(long)]
    pub namespaces: bool,
    /// The program to test [default: quorate, beside this one]
    #[arg(long, value_name = "FILE")]
    pub binary: Option<PathBuf>,
    /// The last release, on which the nodes start for the fault `upgrade`
    #[arg(long, value_name = "FILE")]
    pub old_binary: Option<PathBuf>,
}

fn cluster_size() -> impl TypedValueParser<Value = usize> {
    PossibleValuesParser::new(["1", "3", "5"]).try_map(|size| size.parse::<usize>())
}

pub(crate) fn duration(text: &str) -> Result<Duration> {
    let time: jiff::SignedDuration = text.parse().context("expected a time such as 30s or 2m")?;
    ensure!((1..=7200).contains(&time.as_secs()), "expected 1s to 2h");
    Ok(time.unsigned_abs())
}

impl Options {
    fn workloads(&self) -> Vec<Workload> {
        match self.workloads.is_empty() {
            true => Workload::all(self.old_binary.is_some()),
            false => self.workloads.clone(),
        }
    }

    fn faults(&self) -> Result<Vec<Fault>> {
        let obstacle = |fault: Fault| match () {
            () if self.nodes == 1 && fault.needs_peers() => Some("needs more than one node"),
            () if fault.needs_simulation() => Some("needs `jepsen simulate`"),
            () if self.namespaces && fault.needs_proxy() => Some("does not go with --namespaces"),
            () if fault == Fault::Upgrade && self.old_binary.is_none() => {
                Some("needs --old-binary")
            }
            () => None,
        };
        for &fault in &self.faults {
            if let Some(obstacle) = obstacle(fault) {
                bail!("the fault {} {obstacle}", workload::name(&fault));
            }
        }
        if self.no_faults || !self.faults.is_empty() {
            ensure!(
                self.old_binary.is_none() || self.faults.contains(&Fault::Upgrade),
                "--old-binary is only for the fault upgrade"
            );
            return Ok(self.faults.clone());
        }
        let all = Fault::value_variants().iter().copied();
        Ok(all.filter(|&fault| obstacle(fault).is_none()).collect())
    }

    /// What repeats this run, apart from its paths.
    fn command(&self) -> String {
        fn list(values: &[impl ValueEnum]) -> Option<String> {
            let names: Vec<String> = values.iter().map(workload::name).collect();
            (!names.is_empty()).then(|| names.join(","))
        }
        let (seed, time, nodes) = (self.seed, self.time, self.nodes);
        let (clients, entries) = (self.clients, self.checkpoint_entries);
        let words = [
            Some(format!(
                "jepsen run --seed {seed} --time {time:?} --nodes {nodes}"
            )),
            Some(format!(
                "--clients {clients} --checkpoint-entries {entries}"
            )),
            self.rate.map(|rate| format!("--rate {rate}")),
            list(&self.workloads).map(|names| format!("--workloads {names}")),
            list(&self.faults).map(|names| format!("--faults {names}")),
            self.no_faults.then(|| "--no-faults".into()),
            self.namespaces.then(|| "--namespaces".into()),
            (self.old_binary.as_ref()).map(|_| "--old-binary FILE".into()),
        ];
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    }
}

pub(crate) fn binary(given: Option<&Path>) -> Result<PathBuf> {
    let beside = std::env::current_exe()?.with_file_name("quorate");
    let path = given.unwrap_or(&beside);
    path.canonicalize().with_context(|| {
        let path = path.display();
        format!("there is no {path}; `cargo build --release --workspace` builds both programs")
    })
}

/// Leaves a history in `options.out`.
pub async fn run(options: &Options) -> Result<()> {
    let (workloads, faults) = (options.workloads(), options.faults()?);
    let binary = binary(options.binary.as_deref())?;
    let locate = |path: &PathBuf| {
        (path.canonicalize()).with_context(|| format!("there is no {}", path.display()))
    };
    let old_binary = options.old_binary.as_ref().map(locate).transpose()?;
    clear(&options.out, &[history::FILE, report::FILE])
        .with_context(|| format!("cannot use {}", options.out.display()))?;
    let half_ms = options.time.as_millis() as i64 / 2;
    let clock_offset_ms = MIDNIGHT_MS as i64 - half_ms - 1000 - host_clock_ms();
    let policy = Policy {
        starts_old: old_binary.is_some(),
        time: options.time,
    };
    ensure!(
        !(policy.starts_old && workloads.contains(&Workload::Metering)),
        "the workload metering does not go with --old-binary"
    );
    let plan = Plan {
        binary,
        old_binary,
        nodes: options.nodes,
        policy: policy.text(PER_SEAT[0]),
        wiring: if options.namespaces {
            Wiring::Namespaces
        } else {
            Wiring::Proxies
        },
        checkpoint_entries: options.checkpoint_entries,
        clock_offset_ms,
    };
    let folder = options.out.join(NODES_FOLDER);
    let mut cluster = Cluster::launch(&folder, plan).await?;

    let recorder = Arc::new(Recorder::create(&options.out.join(history::FILE))?);
    let host_started_ms = host_clock_ms() - recorder.now_us() as i64 / 1000;
    recorder.record(Event::Start(Start {
        format: history::FORMAT,
        command: options.command(),
        nodes: options.nodes,
        workloads: workloads.clone(),
        faults: faults.clone(),
        clock_ms: (host_started_ms + clock_offset_ms) as u64,
    }));
    let mut host = JoinSet::new();
    host.spawn(watch::host(
        recorder.clone(),
        File::create(folder.join("scratch"))?,
    ));
    let trial = Trial {
        seed: options.seed,
        time: options.time,
        policy,
        workloads,
        faults,
        tempo: Tempo::STEADY,
        clients: options.clients,
        rate: options.rate,
    };
    let mut end = trial.run(&mut cluster, &recorder).await?;
    host.shutdown().await;
    end.clock_drift_ms =
        host_clock_ms().abs_diff(host_started_ms + recorder.now_us() as i64 / 1000);
    recorder.finish(end).map(drop)
}

/// The load and the faults of a run, real or simulated.
pub struct Trial {
    pub seed: u64,
    pub time: Duration,
    pub policy: Policy,
    pub workloads: Vec<Workload>,
    pub faults: Vec<Fault>,
    pub tempo: Tempo,
    pub clients: u32,
    /// Calls a second, at most.
    pub rate: Option<u32>,
}

impl Trial {
    /// Leaves every node dead.
    pub async fn run(&self, cluster: &mut impl Testbed, recorder: &Arc<Recorder>) -> Result<End> {
        let client = Client {
            api: cluster.endpoints(),
            recorder: recorder.clone(),
            policy: self.policy,
        };
        let (nodes, mut watchers) = (cluster.all(), JoinSet::new());
        for &node in &nodes {
            watchers.spawn(watch::node(client.clone(), node));
        }

        let until = Instant::now() + self.time;
        let mut rng = Rng::with_seed(self.seed);
        let load = Arc::new(Load::new(&self.workloads, &mut rng));
        let pace = |rate| Duration::from_secs(self.clients.into()) / rate;
        let interval = self.rate.map_or(Duration::ZERO, pace);
        let mut nemesis = Nemesis {
            cluster,
            tempo: self.tempo,
            client: client.clone(),
            load: load.clone(),
            rng: rng.fork(),
            has_gone_back: false,
        };
        let mut clients = JoinSet::new();
        for &node in nodes.iter().cycle().take(self.clients as usize) {
            clients.spawn((load.clone()).drive(client.clone(), node, rng.fork(), interval, until));
        }
        let mut following = JoinSet::new();
        following.spawn(Reader::new(client.clone(), rng.fork()).follow(until));
        let mut operating = JoinSet::new();
        if self.workloads.contains(&Workload::Credits) && !self.policy.starts_old {
            operating.spawn(Operator::new(client.api.clone(), rng.fork()).work(until));
        }
        nemesis.run(&self.faults, until).await?;
        clients.join_all().await;
        let load_ended_us = recorder.now_us();

        // A longer run has more to read.
        let mut deadline = until + Duration::from_secs(8) + self.time / 50;
        if self.faults.contains(&Fault::Leap) {
            // Until the last leap is undone, a read is rightly of a later period.
            sleep(Duration::from_micros(RECOVERY_US)).await;
            deadline += Duration::from_micros(RECOVERY_US);
        }
        let (mut books, mut reader) = (Books::default(), following.join_all().await.remove(0));
        // A journal that cannot be read must not keep the usage from being judged.
        let caught_up = timeout(client::TIMEOUT, reader.catch_up()).await.is_ok();
        deadline += client::TIMEOUT * u32::from(!caught_up);
        timeout_at(deadline, read_usage(&client, &load)).await.ok();
        let began = Instant::now();
        let closing = close_books(&client, &load, &mut reader, &mut books);
        timeout(Duration::from_secs(8) + self.time / 4, closing)
            .await
            .ok();
        let mut operator = operating.join_all().await.pop();
        if let Some(operator) = &mut operator
            && let Err(_) = timeout(Duration::from_secs(8) + self.time / 4, operator.judge()).await
        {
            let complaint = "After healing, a node never gave its audit trail or a list.";
            operator.verdict.complaints.push(complaint.to_owned());
        }
        await_webhooks(cluster).await;
        deadline += began.elapsed() + Duration::from_secs(2);
        let digests = digests(&*client.api, deadline).await;
        watchers.shutdown().await;
        cluster.kill(&nodes).await?;
        Ok(End {
            load_ended_us,
            at_us: recorder.now_us(),
            clock_drift_ms: 0,
            digests,
            crashes: cluster.crashes(),
            webhooks: cluster.receiver().taken(),
            books: Some(books),
            operator: operator.map(|it| it.verdict),
        })
    }
}

pub(crate) fn host_clock_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// Removes an earlier run with these files, and nothing else.
pub(crate) fn clear(out: &Path, files: &[&str]) -> Result<()> {
    let nodes = out.join(NODES_FOLDER);
    if nodes.try_exists()? {
        let ours = nodes.join("shim.so").try_exists()?;
        ensure!(
            ours,
            "its folder `{NODES_FOLDER}` is not from an earlier run"
        );
        fs::remove_dir_all(nodes)?;
        for name in files {
            fs::remove_file(out.join(name)).ok();
        }
    }
    for name in files {
        let taken = out.join(name).try_exists()?;
        ensure!(!taken, "its `{name}` would be overwritten");
    }
    Ok(())
}

/// Reads every quota, again and again until its reservations have expired.
async fn read_usage(client: &Client, load: &Load) {
    let read = async |(subject, workload): (u64, Workload)| {
        for node in (subject as usize..).map(|turn| turn % client.api.nodes()) {
            let call = client.call(node, workload, subject, Request::FinalUsage);
            if matches!(call.await.answer, Answer::Usage { reserved: 0, .. }) {
                return;
            }
            sleep(Duration::from_millis(250)).await;
        }
    };
    let mut subjects = load.subjects();
    subjects.retain(|(_, workload)| workload.quota().is_some());
    stream::iter(subjects).for_each_concurrent(64, read).await;
}

/// An expiry or an unknown call may charge after the usage was read. Then all is read again.
async fn close_books(client: &Client, load: &Load, reader: &mut Reader, books: &mut Books) {
    loop {
        if !reader.catch_up().await {
            books.read_balances(&*client.api, &load.subjects()).await;
            if books.holds_units() {
                sleep(Duration::from_millis(250)).await;
                continue;
            }
            books.read_journals(&*client.api).await;
            if !reader.catch_up().await {
                return books.is_closed = true;
            }
        }
        read_usage(client, load).await;
    }
}

/// Waits until no node has an event left to deliver, or none has left for too long.
async fn await_webhooks(cluster: &impl Testbed) {
    /// A node that has given its receiver up tries it every 10 s, and several tries may fail.
    const PATIENCE: Duration = Duration::from_secs(65);
    let (mut fewest, mut deadline) = (u64::MAX, Instant::now() + PATIENCE);
    while Instant::now() < deadline {
        let statuses = join_all(cluster.all().into_iter().map(|node| cluster.status(node))).await;
        let waiting = statuses.iter().map(|it| it["notify"]["waiting"].as_u64());
        match waiting.max().flatten() {
            Some(0) => return,
            Some(most) if most < fewest => (fewest, deadline) = (most, Instant::now() + PATIENCE),
            _ => {}
        }
        sleep(5 * POLL).await;
    }
}

/// Every node's digest, at one index if they reach one by the deadline.
pub async fn digests(api: &dyn Endpoints, deadline: Instant) -> Vec<Option<Digest>> {
    let read = async |node| serde_json::from_value(api.get(node, "/v1/digest").await?).ok();
    loop {
        let digests: Vec<Option<Digest>> = join_all((0..api.nodes()).map(read)).await;
        let index = |node: usize| digests[node].as_ref().map(|digest| digest.applied_index);
        let level = (0..api.nodes()).all(|node| index(node).is_some() && index(node) == index(0));
        if level || Instant::now() > deadline {
            return digests;
        }
        sleep(POLL).await;
    }
}
