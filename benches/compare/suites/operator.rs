//! What an operator reads or changes, in a cluster with very many counters, beside a probe.
//!
//! The probe sends local and durable checks to a follower, and so does the operator its calls.
//! Work that moves much data is done by the `quorate` command, so that it does not hold up the probe's thread.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::sleep;

use super::state::{QUOTA, State};
use crate::host::Ticks;
use crate::load::Keys;
use crate::options::Options;
use crate::process::{Server, eventually, free_addresses, within};
use crate::report::Bound::AtMost;
use crate::report::{Report, Unit, table};
use crate::systems::quorate::{SLOW, check, serve};

const GROWTH: u64 = 10;
const ACCOUNTS: usize = 100_000;
const POLICY_BYTES: usize = (4 << 20) - 1000;
/// The operations, and how many of each a second.
const PROBES: [(&str, f64); 2] = [("burst", 1000.0), ("quota", 200.0)];
/// The share of the cores' time that the host may take from a probe that counts as alone.
const MOST_STOLEN: f64 = 0.002;
const TRIES_FOR_CALM: usize = 50;
/// The probe alone counts with the median of so many. After one stall of the disk, any work would pass.
const TIMES_ALONE: usize = 5;
/// Between one call and the next.
const PAUSE: Duration = Duration::from_millis(20);

/// Each is some calls, `METHOD PATH BODY`, or the arguments of a command.
pub const JOBS: [(&str, &[&str]); 20] = [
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
        "tokens",
        &[
            r#"POST /v1/tokens {"name": "t", "role": "read"}"#,
            "DELETE /v1/tokens/t",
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
    (MEMBERS, &["member add n3=SPARE", "member remove n3"]),
    (
        LEAD,
        &[
            "member transfer-leader THIRD",
            "member transfer-leader LEADER",
        ],
    ),
    (
        "policy/edit",
        &["policy apply edited.toml", "policy apply first.toml"],
    ),
    ("policy/long", &["policy apply long.toml"]),
    ("stop", &[STOP]),
    ("policy/drop", &["policy apply --force dropped.toml"]),
];
const MEMBERS: &str = "members";
/// Each of its calls begins a term.
const LEAD: &str = "lead";
/// Of the third node, which neither leads nor is probed.
const STOP: &str = "stop";
/// An erasure leaves the disks by a checkpoint at each node, which is a part of its cost.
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

struct Probed {
    /// Each probe's p99.
    delays: [f64; 2],
    undecided: u64,
    /// See [`Ticks`].
    stolen: f64,
}

impl Probed {
    fn row(&self, beside: String, took: String) -> [String; 6] {
        let [local, durable] = self.delays.map(|it| Unit::Seconds.show(it));
        let stolen = format!("{:.1}%", self.stolen * 100.0);
        [
            beside,
            took,
            self.undecided.to_string(),
            local,
            durable,
            stolen,
        ]
    }
}

struct Trial<'a> {
    options: &'a Options,
    state: State,
    node: usize,
    folder: &'a Path,
    /// The peer address of a fourth node.
    spare: SocketAddr,
}

impl Trial<'_> {
    /// It gives way to the others, since a new node serves nobody yet and would have cores of its own.
    async fn start_spare(&self) -> Result<Server> {
        let mut command = std::process::Command::new("nice");
        command.arg("-n19").arg(&self.options.binary);
        let members = format!("{},n3={}", self.state.cluster.members, self.spare);
        let [api] = free_addresses()?;
        serve(
            &mut command,
            self.options,
            "n3",
            &members,
            [api, self.spare],
        );
        let mut server = Server::start(command, self.folder, "n3")?;
        server.may_stop = true;
        eventually(async || Ok(TcpStream::connect(self.spare).await?)).await?;
        Ok(server)
    }

    async fn call(&self, call: &str) -> Result<()> {
        let url = format!("http://{}", self.state.cluster.addresses[self.node]);
        if call == STOP {
            return self.state.cluster.servers[(self.node + 1) % 3]
                .terminate()
                .await;
        }
        if call == CHECKPOINTED {
            let cluster = &self.state.cluster;
            let before = try_join_all((0..3).map(|node| cluster.ready(node))).await?;
            for (node, before) in before.iter().enumerate() {
                let has_ended = async || {
                    let index = cluster.ready(node).await?.checkpoint_index;
                    ensure!(index > before.checkpoint_index, "no checkpoint came");
                    Ok(())
                };
                within(3 * SLOW, has_ended).await?;
            }
            return Ok(());
        }
        if call.starts_with(char::is_lowercase) {
            let mut command = Command::new(&self.options.binary);
            let name = |after| format!("n{}", (self.node + after) % 3);
            let call = call.replace("THIRD", &name(1)).replace("LEADER", &name(2));
            let call = call.replace("SPARE", &self.spare.to_string());
            command.envs(self.options.token.map(|it| ("QUORATE_TOKEN", it)));
            command.args(call.split(' ')).args(["--url", &url]);
            command.current_dir(self.folder).stdout(Stdio::null());
            ensure!(command.kill_on_drop(true).status().await?.success());
            return Ok(());
        }
        let mut words = call.splitn(3, ' ');
        let [method, path, body] = [(); 3].map(|()| words.next().unwrap_or_default());
        let request = self.state.cluster.http.request(method.parse()?, url + path);
        let response = request.timeout(SLOW).body(body.to_owned()).send().await?;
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

    async fn probed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(Probed, T)> {
        let cluster = &self.state.cluster;
        cluster.settle().await?;
        let probe = async |(operation, rate)| {
            let load = cluster.load(self.node, check(operation), Keys::fresh(100));
            load.each_once(16).await?;
            load.arrivals(rate, 256).await
        };
        let (local, durable) = (probe(PROBES[0]).await?, probe(PROBES[1]).await?);
        let ticks = Ticks::now()?;
        // The durable probe closes its connections while the other still runs.
        let work = async { Ok((Instant::now(), work.await?, Instant::now())) };
        let (local, (durable, (from, outcome, to))) = local.during(durable.during(work)).await?;
        let undecided = local.tally().undecided() + durable.tally().undecided();
        let both = [local.due_in(&(from..to)), durable];
        let probed = Probed {
            delays: both.map(|it| it.delays().quantile(0.99)),
            undecided,
            stolen: ticks.stolen_since()?,
        };
        Ok((probed, outcome))
    }

    /// Waits for a calm host. Beside a busy one, the probe alone would be so slow that any work passed.
    async fn alone(&self, length: Duration) -> Result<Option<Probed>> {
        for _ in 0..TRIES_FOR_CALM {
            let (probed, ()) = self.probed(sleep(length).map(Ok)).await?;
            if probed.stolen <= MOST_STOLEN {
                return Ok(Some(probed));
            }
        }
        Ok(None)
    }

    async fn baseline(&self, length: Duration) -> Result<Probed> {
        let mut all = Vec::new();
        for _ in 0..TIMES_ALONE {
            let is_busy = "this machine's host takes too much of its cores to time a probe";
            all.push(self.alone(length).await?.context(is_busy)?);
        }
        let median = |kind: usize| {
            all.sort_by(|a, b| a.delays[kind].total_cmp(&b.delays[kind]));
            all[TIMES_ALONE / 2].delays[kind]
        };
        Ok(Probed {
            delays: [0, 1].map(median),
            undecided: all.iter().map(|it| it.undecided).sum(),
            stolen: all.iter().map(|it| it.stolen).fold(0.0, f64::max),
        })
    }
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let options = &options.with_token();
    let state = State::filled(options, QUOTA, GROWTH * options.counters).await?;
    let (node, folder) = (state.cluster.follower().await?, options.folder()?);
    let mut term = state.cluster.ready(node).await?.term;
    let policy = state.cluster.get(node, "/v1/policy").await?.text().await?;
    write_files(folder.path(), &policy)?;
    let [spare] = free_addresses()?;
    let mut trial = Trial {
        options,
        state,
        node,
        folder: folder.path(),
        spare,
    };
    let (length, time) = (options.turn * 3, Unit::Seconds);
    let alone = trial.baseline(2 * length).await?;
    let undecided = alone.undecided as f64;
    report.figure(
        "503s of the probe alone",
        Unit::Count,
        undecided,
        AtMost(0.0),
    );
    let (mut rows, mut stolen) = (vec![alone.row("Nothing".into(), String::new())], 0.0);
    for (name, calls) in JOBS.into_iter().filter(|it| options.wants(it.0)) {
        if stolen > MOST_STOLEN {
            // A host that stays busy shows in the row.
            trial.alone(options.turn).await?;
        }
        let _spare = match name {
            MEMBERS => Some(trial.start_spare().await?),
            _ => None,
        };
        term += calls.len() as u64 * u64::from(name == LEAD);
        let (probed, took) = trial.probed(trial.work(calls, length)).await?;
        stolen = probed.stolen;
        if calls == [STOP] {
            let stopped = &mut trial.state.cluster.servers[(node + 1) % 3];
            stopped.kill().and_then(|()| stopped.revive())?;
        }
        report.figure(
            &format!("503s beside `{name}`"),
            Unit::Count,
            probed.undecided as f64,
            AtMost(0.0),
        );
        for (index, kind) in ["local", "durable"].into_iter().enumerate() {
            let what = format!("p99 of {kind} checks beside `{name}`, to that alone");
            report.ratio(
                &what,
                time,
                [probed.delays[index], alone.delays[index]],
                AtMost(3.0),
            );
        }
        rows.push(probed.row(format!("`{name}`"), time.show(took)));
    }
    let terms = trial.state.cluster.ready(node).await?.term.abs_diff(term);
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
        "taken by the host",
    ];
    table(
        &format!("An operator, with {} counters", trial.state.counters()),
        header,
        rows,
    );
    Ok(())
}
