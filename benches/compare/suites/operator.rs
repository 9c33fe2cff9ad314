//! What an operator reads or changes, in a cluster with very many counters, beside a probe.
//!
//! The probe sends local and durable checks to a follower, and so does the operator its calls.
//! Work that moves much data is done by the `quorate` command, so that it does not hold up the probe's thread.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::process::Command;
use tokio::time::sleep;

use super::state::{QUOTA, State};
use crate::load::{Keys, Samples};
use crate::options::Options;
use crate::process::within;
use crate::report::Bound::AtMost;
use crate::report::{Report, Unit, table};
use crate::systems::quorate::{SLOW, check};

const GROWTH: u64 = 10;
const ACCOUNTS: usize = 100_000;
const POLICY_BYTES: usize = (4 << 20) - 1000;
/// The operations, and how many of each a second.
const PROBES: [(&str, f64); 2] = [("burst", 1000.0), ("quota", 200.0)];
/// Between one call and the next.
const PAUSE: Duration = Duration::from_millis(20);

/// Each is some calls, `METHOD PATH BODY`, or the arguments of a command.
pub const JOBS: [(&str, &[&str]); 17] = [
    (
        "reads",
        &[
            "GET /v1/status",
            "GET /v1/members",
            "GET /metrics",
            "GET /v1/policy",
            "GET /v1/usage/c0?c0=a",
            "GET /v1/reservations",
            "GET /v1/policy/versions",
            "GET /v1/policy/versions/1",
            "GET /v1/tokens",
        ],
    ),
    (
        "changes",
        &[
            r#"POST /v1/top-up {"name": "c0", "keys": {"c0": "a"}, "units": 5}"#,
            r#"POST /v1/refund {"name": "c0", "keys": {"c0": "a"}, "units": 1}"#,
            r#"POST /v1/reset {"name": "burst", "keys": {"account": "a"}}"#,
            r#"PUT /v1/accounts/a {"billing_day": 9}"#,
            r#"PATCH /v1/accounts/a {"time_zone": "Asia/Tokyo"}"#,
            "GET /v1/accounts/a",
            "DELETE /v1/accounts/a",
        ],
    ),
    (
        "grants",
        &[
            r#"POST /v1/grants {"id": "g", "name": "c0", "keys": {"c0": "a"}, "units": 5}"#,
            "GET /v1/grants",
            "DELETE /v1/grants/g",
            r#"PUT /v1/overrides/c0 {"keys": {"c0": "a"}, "limit": 7}"#,
            "GET /v1/overrides/c0",
            "DELETE /v1/overrides/c0?c0=a",
            r#"POST /v1/bans {"keys": {"account": "a"}}"#,
            "GET /v1/bans",
            "DELETE /v1/bans?account=a",
        ],
    ),
    (
        "list",
        &["GET /v1/counters/c0", "GET /v1/counters/c1?spent=true"],
    ),
    (
        "page",
        &[
            "GET /v1/overview",
            "GET /v1/overview/highlights",
            "GET /v1/overview/usage?c0=a",
            "GET /v1/overview/spending?account=a",
            "GET /v1/overview/policy",
        ],
    ),
    ("digest", &["GET /v1/digest"]),
    ("export", &["usage c0 --format csv"]),
    ("charges", &["charges --format jsonl"]),
    ("backup", &["backup backup"]),
    ("import", &["account import accounts.jsonl"]),
    (
        "accounts",
        &["GET /v1/accounts?limit=1000", "GET /v1/accounts?prefix=b"],
    ),
    ("audit", &["audit --json"]),
    ("erase", &["account delete a0 --erase --yes", CHECKPOINTED]),
    (
        "policy/edit",
        &["policy apply edited.toml", "policy apply first.toml"],
    ),
    ("policy/long", &["policy apply long.toml"]),
    ("stop", &[STOP]),
    ("policy/drop", &["policy apply --force dropped.toml"]),
];
/// Of the third node, which neither leads nor is probed.
const STOP: &str = "stop";
/// An erasure leaves the disks by a checkpoint, which is a part of its cost.
const CHECKPOINTED: &str = "checkpointed";

fn write_files(folder: &Path, policy: &str) -> Result<()> {
    let account =
        |number| json!({"id": format!("a{number}"), "billing_day": 15}).to_string() + "\n";
    let (mut long, mut numbers) = (policy.to_owned(), 0..);
    while long.len() < POLICY_BYTES
        && let Some(it) = numbers.next()
    {
        long += &format!(
            "[limits.l{it}]\nkind = 'rate'\nlimit = 9\nwindow = '1m'\nper = ['account']\n[operations.o{it}]\nlimits = ['l{it}']\n"
        );
    }
    let edited = policy.replace(QUOTA, "kind = 'quota', period = 'year'");
    let dropped = policy.replace(QUOTA, "kind = 'rate', window = '1h'");
    // The probe's own quota stays as it is.
    ensure!(edited != policy && edited.contains(r#"period = "month""#));
    for (name, text) in [
        ("accounts.jsonl", &(0..ACCOUNTS).map(account).collect()),
        ("first.toml", &policy.to_owned()),
        ("edited.toml", &edited),
        ("dropped.toml", &dropped),
        ("long.toml", &long),
    ] {
        std::fs::write(folder.join(name), text)?;
    }
    Ok(())
}

struct Trial<'a> {
    options: &'a Options,
    state: State,
    node: usize,
    folder: &'a Path,
    http: reqwest::Client,
}

impl Trial<'_> {
    async fn call(&self, call: &str) -> Result<()> {
        let url = format!("http://{}", self.state.cluster.addresses[self.node]);
        if call == STOP {
            return self.state.cluster.servers[(self.node + 1) % 3]
                .terminate()
                .await;
        }
        if call == CHECKPOINTED {
            let cluster = &self.state.cluster;
            let before = cluster.ready(self.node).await?.checkpoint_index;
            let has_ended = async || {
                let status = cluster.ready(self.node).await?;
                ensure!(status.checkpoint_index > before, "no checkpoint came");
                Ok(())
            };
            return within(SLOW, has_ended).await;
        }
        if call.starts_with(char::is_lowercase) {
            let mut command = Command::new(&self.options.binary);
            command.args(call.split(' ')).args(["--url", &url]);
            command.current_dir(self.folder).stdout(Stdio::null());
            ensure!(command.kill_on_drop(true).status().await?.success());
            return Ok(());
        }
        let mut words = call.splitn(3, ' ');
        let [method, path, body] = [(); 3].map(|()| words.next().unwrap_or_default());
        let request = self.http.request(method.parse()?, url + path);
        let response = request.body(body.to_owned()).send().await?;
        response.error_for_status()?.bytes().await?;
        Ok(())
    }

    /// Makes the calls once or, for at least `length`, again and again. Gives the time of one pass.
    async fn work(&self, calls: &[&str], length: Duration) -> Result<f64> {
        let (started, mut passes) = (Instant::now(), 0);
        let is_command = calls.iter().any(|it| it.starts_with(char::is_lowercase));
        while passes == 0 || !is_command && started.elapsed() < length {
            for call in calls {
                self.call(call).await.with_context(|| call.to_string())?;
                sleep(PAUSE).await;
            }
            passes += 1;
        }
        let took = started.elapsed().as_secs_f64() / f64::from(passes);
        sleep(length.saturating_sub(started.elapsed())).await;
        Ok(took)
    }

    async fn probed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<([Samples; 2], T)> {
        let cluster = &self.state.cluster;
        cluster.settle().await?;
        let probe = async |(operation, rate)| {
            let load = cluster.load(self.node, check(operation), Keys::fresh(100));
            load.each_once(16).await?;
            load.arrivals(rate, 256).await
        };
        let (local, durable) = (probe(PROBES[0]).await?, probe(PROBES[1]).await?);
        let (local, (durable, outcome)) = local.during(durable.during(work)).await?;
        Ok(([local, durable], outcome))
    }
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let state = State::filled(options, QUOTA, GROWTH * options.counters).await?;
    let (node, folder) = (state.cluster.follower().await?, options.folder()?);
    let term = state.cluster.ready(node).await?.term;
    let policy = state.cluster.get(node, "/v1/policy").await?.text().await?;
    write_files(folder.path(), &policy)?;
    let http = reqwest::Client::builder().tls_certs_only([]).no_proxy();
    let mut trial = Trial {
        options,
        state,
        node,
        folder: folder.path(),
        http: http.timeout(SLOW).build()?,
    };
    let (length, time) = (options.turn * 3, Unit::Seconds);
    let p99 = |samples: &Samples| samples.delays().quantile(0.99);
    let rest = async {
        sleep(2 * length).await;
        Ok(())
    };
    let alone = trial.probed(rest).await?.0.each_ref().map(p99);
    let [local, durable] = alone.map(|it| time.show(it));
    let mut rows = vec![["Nothing".into(), String::new(), "0".into(), local, durable]];
    for (name, calls) in JOBS.into_iter().filter(|it| options.wants(it.0)) {
        let (samples, took) = trial.probed(trial.work(calls, length)).await?;
        if calls == [STOP] {
            let stopped = &mut trial.state.cluster.servers[(node + 1) % 3];
            stopped.kill().and_then(|()| stopped.revive())?;
        }
        let failed: u64 = samples.iter().map(|it| it.tally().undecided()).sum();
        report.figure(
            &format!("503s beside `{name}`"),
            Unit::Count,
            failed as f64,
            AtMost(0.0),
        );
        let delays = samples.each_ref().map(p99);
        for (index, kind) in ["local", "durable"].into_iter().enumerate() {
            let what = format!("p99 of {kind} checks beside `{name}`, to that alone");
            report.ratio(&what, time, [delays[index], alone[index]], AtMost(3.0));
        }
        let [local, durable] = delays.map(|it| time.show(it));
        rows.push([
            format!("`{name}`"),
            time.show(took),
            failed.to_string(),
            local,
            durable,
        ]);
    }
    let terms = trial.state.cluster.ready(node).await?.term - term;
    report.figure(
        "New terms beside an operator",
        Unit::Count,
        terms as f64,
        AtMost(0.0),
    );
    let header = [
        "beside",
        "which takes",
        "503s",
        "p99 of local checks",
        "of durable checks",
    ];
    table(
        &format!("An operator, with {} counters", trial.state.counters()),
        header,
        rows,
    );
    Ok(())
}
