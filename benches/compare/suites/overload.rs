//! Three times the durable checks that the cluster can carry, and a quiet account beside a flood.
//!
//! The nodes have slow links or share one core, which leaves the generator the means to outrun them.
//! On one core, most of a plain check's cost is HTTP, which a 503 costs too; most of a heavy one's is
//! in the ledger, and of a bulky one's in the log.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;
use tokio::time::sleep;

use super::QUICK_S;
use super::floods::QUIET_P99_S;
use crate::load::{Answer, KEY, Keys, Samples, Tally, post};
use crate::options::Options;
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{Report, Unit, table};
use crate::systems::quorate::{Cluster, POLICY};

const OVERLOAD: f64 = 3.0;
/// HTTP/1.1 takes one for each request that is under way.
const CONNECTIONS: usize = 8192;
/// The heavy operation charges this many quotas.
const HEAVY_LIMITS: usize = 16;
/// The bulky one has keys of 1,000 bytes, which the log must store.
const BULKY_KEYS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
/// A node sheds only an overload that lasts, so the start of a flood is left out.
const ONSET: Duration = Duration::from_secs(4);
const QUIET_PER_SECOND: f64 = 100.0;
/// A flood lasts for this many turns.
const TURNS: u32 = 4;
/// The policy's operations, and how each is run.
pub const LOADS: [(&str, &str); 4] = [
    ("linked", "one quota, slow links"),
    ("plain", "one quota, one core"),
    ("heavy", "16 quotas, one core"),
    ("bulky", "8 kB of keys, one core"),
];

/// Every operation charges the limit `quota`.
fn policy() -> String {
    let (mut policy, mut limits) = (POLICY.to_owned(), vec!["quota".to_owned()]);
    let fields = "kind = 'quota', limit = 1_000_000_000, period = 'month'";
    for name in (1..HEAVY_LIMITS).map(|index| format!("q{index}")) {
        policy += &format!("{name} = {{ {fields}, per = ['account'] }}\n");
        limits.push(name);
    }
    policy += &format!("bulk = {{ {fields}, per = {BULKY_KEYS:?} }}\n");
    policy += "[operations.plain]\nlimits = ['quota']\n";
    policy += "[operations.linked]\nlimits = ['quota']\n";
    policy += "[operations.bulky]\nlimits = ['quota', 'bulk']\n";
    policy + &format!("[operations.heavy]\nlimits = {limits:?}")
}

fn check(operation: &str) -> String {
    let mut keys = json!({ "account": KEY });
    for name in BULKY_KEYS.into_iter().filter(|_| operation == "bulky") {
        keys[name] = "x".repeat(1000).into();
    }
    let body = json!({ "operation": operation, "keys": keys });
    post("/v1/check", &body.to_string())
}

struct Trial<'a> {
    cluster: Cluster,
    leader: usize,
    operation: &'a str,
    turn: Duration,
}

impl Trial<'_> {
    /// The best that closed loops get.
    async fn peak(&self) -> Result<f64> {
        let mut peak = 0_f64;
        for connections in [256, 1024] {
            let keys = Keys::fresh(Keys::MANY);
            let load = self.cluster.load(self.leader, check(self.operation), keys);
            let (tally, rate) = load.saturate(connections, self.turn).await?;
            self.audit(keys, tally).await?;
            peak = peak.max(rate);
        }
        Ok(peak)
    }

    async fn audit(&self, keys: Keys, tally: Tally) -> Result<()> {
        self.cluster.audit("quota", keys, tally).await
    }

    async fn flood<T>(
        &self,
        keys: u64,
        per_second: f64,
        meanwhile: impl Future<Output = Result<T>>,
    ) -> Result<(Samples, T)> {
        let keys = Keys::fresh(keys);
        let load = self.cluster.load(self.leader, check(self.operation), keys);
        let arrivals = load.arrivals(per_second, CONNECTIONS).await?.impatient();
        // Accepting the connections is no part of the flood.
        self.cluster.settle().await?;
        let (samples, outcome) = arrivals.during(meanwhile).await?;
        self.audit(keys, samples.tally()).await?;
        Ok((samples, outcome))
    }

    /// The most that any node holds in half a flood.
    async fn resident_bytes(&self) -> Result<f64> {
        let (started, mut most) = (Instant::now(), 0_f64);
        while started.elapsed() < self.turn * TURNS / 2 {
            sleep(Duration::from_millis(50)).await;
            for server in &self.cluster.servers {
                most = most.max(server.resident_bytes()?);
            }
        }
        Ok(most)
    }

    async fn measure(&self, report: &mut Report) -> Result<[String; 8]> {
        let what = |text| format!("Overload, {} checks: {text}", self.operation);
        let term = self.cluster.ready(self.leader).await?.term;
        let peak = self.peak().await?;

        let watch = async {
            sleep(ONSET).await;
            let started = Instant::now();
            let (early, late) = (self.resident_bytes().await?, self.resident_bytes().await?);
            Ok((started..Instant::now(), early, late))
        };
        let (samples, (span, early, late)) = self.flood(Keys::MANY, OVERLOAD * peak, watch).await?;
        let seconds = (span.end - span.start).as_secs_f64();
        let timely = samples
            .only(|it| span.contains(&(it.due + it.delay)))
            .tally();
        let samples = samples.due_in(&span);
        let (sent, admitted) = (samples.0.len() as f64, timely.admitted as f64 / seconds);
        let p99_of = |is_admitted| {
            let chosen = samples.only(|it| (it.answer == Answer::Admitted) == is_admitted);
            chosen.delays().quantile(0.99)
        };
        let (rate, time, offered) = (Unit::PerSecond, Unit::Seconds, sent / seconds);
        // It falls short when every connection waits, as it does at a node that sheds nothing.
        let nearly_all = AtLeast(0.97 * OVERLOAD);
        report.ratio(
            &what("sent, to the peak"),
            rate,
            [offered, peak],
            nearly_all,
        );
        let pair = [admitted, peak];
        report.ratio(&what("admitted, to the peak"), rate, pair, AtLeast(0.8));
        report.figure(&what("p99 of a 503"), time, p99_of(false), AtMost(QUICK_S));
        let name = what("memory in the second half, to the first");
        report.ratio(&name, Unit::Bytes, [late, early], AtMost(1.25));

        let keys = Keys::fresh(1);
        let quiet = self.cluster.load(self.leader, check(self.operation), keys);
        let quiet = quiet.arrivals(QUIET_PER_SECOND, 256).await?;
        let quiet = quiet.for_turn(ONSET + self.turn * TURNS);
        let (_, quiet) = self.flood(1, OVERLOAD * peak, quiet).await?;
        self.audit(keys, quiet.tally()).await?;
        let name = what("a quiet account's 503s");
        let failed = quiet.tally().undecided() as f64;
        report.figure(&name, Unit::Count, failed, AtMost(0.0));
        let began = quiet
            .0
            .iter()
            .map(|it| it.due)
            .min()
            .context("no samples")?;
        let quiet = quiet.only(|it| it.due >= began + ONSET);
        let quiet_p99 = quiet.delays().quantile(0.99);
        report.figure(
            &what("a quiet account's p99"),
            time,
            quiet_p99,
            AtMost(QUIET_P99_S),
        );

        let leader = self.cluster.leader().await?;
        let terms = (self.cluster.ready(leader).await?.term - term) as f64;
        report.figure(&what("new terms"), Unit::Count, terms, AtMost(0.0));
        Ok([
            format!("`{}`", self.operation),
            rate.show(peak),
            rate.show(offered),
            rate.show(admitted),
            time.show(p99_of(true)),
            Unit::Share.show(samples.tally().undecided() as f64 / sent),
            Unit::Bytes.show(early.max(late)),
            time.show(quiet_p99),
        ])
    }
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let mut rows = Vec::new();
    for (operation, what) in LOADS.into_iter().filter(|it| options.wants(it.0)) {
        let cluster = match operation {
            "linked" => Cluster::start_linked(options, &policy()).await?,
            _ => Cluster::start_confined(options, &policy()).await?,
        };
        let trial = Trial {
            leader: cluster.leader().await?,
            cluster,
            operation,
            turn: options.turn,
        };
        let mut row = trial.measure(report).await.context(operation)?;
        row[0] += &format!(": {what}");
        rows.push(row);
    }
    let header = [
        "load",
        "peak",
        "sent",
        "admitted",
        "p99 admitted",
        "503s",
        "peak memory",
        "p99 of the quiet account",
    ];
    table("Overload", header, rows);
    Ok(())
}
