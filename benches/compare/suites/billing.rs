//! What billing costs: the journal beside durable checks, a month's close, a search, and a long export.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::ToSpan;
use jiff::civil::Date;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::expect_admitted;
use super::state::{QUOTA, REST, State};
use crate::load::{KEY, Keys, Load, Protocol, post};
use crate::options::Options;
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{Report, Series, Unit, table};
use crate::systems::quorate::{Cluster, POLICY, check};

pub const LOADS: [&str; 3] = ["journal", "month", "export"];
const ACCOUNTS: u64 = 5000;
const MODELS: u64 = 5;
const DAYS: u64 = 28;
const MONTH_POLICY: &str = r#"
amounts = { tokens = {} }
journal = { max_bytes = "64GiB" }
operations.complete = { limits = ["tokens"] }

[limits.tokens]
kind = "quota"
period = "month"
counts = "tokens"
limit = "unlimited"
per = ["account", "model"]
"#;

async fn journal(options: &Options, report: &mut Report) -> Result<()> {
    let without = format!("{POLICY}[journal]\nenabled = false\n");
    let clusters = [
        Cluster::start(options, POLICY).await?,
        Cluster::start(options, &without).await?,
    ];
    let mut ratios = Series::default();
    for round in 0..options.rounds as usize {
        let mut rates = [0.0; 2];
        // Neither always runs in the other's wake.
        for turn in [round % 2, 1 - round % 2] {
            let cluster = &clusters[turn];
            let keys = Keys::fresh(Keys::MANY);
            let load = cluster.load(cluster.leader().await?, check("quota"), keys);
            let (tally, rate) = load.saturate(256, options.turn).await?;
            expect_admitted(tally)?;
            cluster.audit("quota", keys, tally).await?;
            cluster.settle().await?;
            rates[turn] = rate;
        }
        ratios.push(rates[0] / rates[1]);
    }
    let what = "Durable checks with the journal, to those without";
    report.figure(what, Unit::Ratio, ratios.median(), AtLeast(0.9));
    let row = [what.into(), ratios.show(Unit::Ratio)];
    table("The journal", ["what", "median (range)"], [row]);
    Ok(())
}

/// A batch of records on this day. The nth has n tokens, and the models take turns.
fn records(day: Date, calls: u64) -> String {
    let call = |number: u64| {
        let keys = json!({"account": KEY, "model": (number % MODELS).to_string()});
        let body = json!({"operation": "complete", "keys": keys, "amounts": {"tokens": number}, "at": format!("{day}T12:00:00Z")});
        json!({"path": "/v1/record", "body": body})
    };
    let calls = Vec::from_iter((1..=calls).map(call));
    post("/v1/batch", &json!({"calls": calls}).to_string())
}

/// Reads all the pages, and gives their time and how many charges they had.
async fn read_charges(cluster: &Cluster, node: usize, filter: &str) -> Result<(f64, u64)> {
    #[derive(Deserialize)]
    struct Page {
        charges: Vec<IgnoredAny>,
        next_cursor: String,
        has_more: bool,
    }
    let (started, mut count, mut after) = (Instant::now(), 0, String::new());
    loop {
        let path = format!("/v1/charges?limit=1000&after={after}{filter}");
        let page: Page = cluster.get(node, &path).await?.json().await?;
        (count, after) = (count + page.charges.len() as u64, page.next_cursor);
        if !page.has_more {
            return Ok((started.elapsed().as_secs_f64(), count));
        }
    }
}

/// Fails unless every account has a final row for each model, with the tokens of `calls` on every day.
fn audit_close(export: &str, calls: u64) -> Result<()> {
    #[derive(Deserialize, PartialEq, Eq, Hash)]
    struct RowKeys {
        account: String,
        model: String,
    }
    #[derive(Deserialize)]
    struct Row {
        keys: RowKeys,
        confirmed: u64,
        r#final: bool,
    }
    let mut seen = HashSet::new();
    for line in export.lines() {
        let row: Row = serde_json::from_str(line)?;
        let model: u64 = row.keys.model.parse()?;
        let sent = DAYS * (1..=calls).filter(|it| it % MODELS == model).sum::<u64>();
        ensure!(row.confirmed == sent && row.r#final, "sent {sent}: {line}");
        ensure!(seen.insert(row.keys), "twice: {line}");
    }
    let rows = seen.len() as u64;
    ensure!(rows == ACCOUNTS * MODELS, "the export has {rows} rows");
    Ok(())
}

async fn month(options: &Options, report: &mut Report) -> Result<()> {
    let cluster = Cluster::start(options, MONTH_POLICY).await?;
    let (leader, node) = (cluster.leader().await?, cluster.follower().await?);
    let today = jiff::Timestamp::now().in_tz("UTC")?.date();
    let end = today.first_of_month();
    let start = end - 1.month();
    // With no factor in common with the accounts, each of them has each place in a batch once.
    let least = options.charges.div_ceil(ACCOUNTS * DAYS).max(MODELS);
    let calls = (least..).find(|it| it % 2 != 0 && it % 5 != 0);
    let (calls, keys) = (calls.context("there is one")?, Keys::fresh(ACCOUNTS));
    for day in start.series(1.day()).take(DAYS as usize) {
        let address = cluster.addresses[leader];
        let mut load = Load::new(Protocol::Batch, &[address], [records(day, calls)], keys);
        load.requests = (*load.requests).clone().batched().into();
        expect_admitted(load.each_once((2000 / calls) as usize).await?)?;
    }
    cluster.settle().await?;

    let (all, count) = read_charges(&cluster, node, "").await?;
    ensure!(count == ACCOUNTS * DAYS * calls, "read {count} charges");
    let mut one = Series::default();
    for (account, day) in start.series(3.days()).take(9).enumerate() {
        let (account, next) = (keys.name(account as u64), day.tomorrow()?);
        let filter = format!("&account={account}&from={day}&to={next}");
        let (took, count) = read_charges(&cluster, node, &filter).await?;
        ensure!(count == calls, "{filter} has {count} charges");
        one.push(took);
    }
    let what = "One account's day, to reading all charges";
    report.ratio(what, Unit::Seconds, [one.median(), all], AtMost(0.01));

    let keys_sent = json!({"account": KEY, "model": "0"});
    let body = json!({"operation": "complete", "keys": keys_sent, "amounts": {"tokens": 1}});
    let traffic = cluster.load(node, post("/v1/check", &body.to_string()), keys);
    let close = async {
        tokio::time::sleep(options.turn).await;
        let (path, started) = (
            format!("/v1/export/tokens?from={start}&to={end}"),
            Instant::now(),
        );
        let export = cluster.get(node, &path).await?.text().await?;
        Ok((export, started.elapsed().as_secs_f64()))
    };
    let (samples, (export, took)) = traffic.arrivals(5000.0, 256).await?.during(close).await?;
    expect_admitted(samples.tally())?;
    audit_close(&export, calls)?;
    let row = [
        count.to_string(),
        Unit::Seconds.show(all),
        one.show(Unit::Seconds),
        Unit::Seconds.show(took),
    ];
    let header = ["charges", "reading all", "one account's day", "the close"];
    table("A month", header, [row]);
    Ok(())
}

async fn export(options: &Options, report: &mut Report) -> Result<()> {
    let mut one_limit = options.clone();
    one_limit.limits = 1;
    let state = State::filled(&one_limit, QUOTA, options.counters).await?;
    let (cluster, node) = (&state.cluster, state.cluster.follower().await?);
    tokio::time::sleep(REST).await;
    let before = cluster.servers[node].resident_bytes()?;
    let url = format!("http://{}/v1/export/c0", cluster.addresses[node]);
    let http = reqwest::Client::builder().tls_certs_only([]).no_proxy();
    let mut response = http.build()?.get(url).send().await?.error_for_status()?;
    let (started, mut rows, mut bytes, mut most) = (Instant::now(), 0, 0.0, before);
    // A reader that lags must hold the node back, and not make it gather rows.
    tokio::time::sleep(Duration::from_secs(2)).await;
    while let Some(piece) = response.chunk().await? {
        rows += memchr::memchr_iter(b'\n', &piece).count() as u64;
        bytes += piece.len() as f64;
        most = most.max(cluster.servers[node].resident_bytes()?);
    }
    ensure!(rows == state.counters(), "the export has {rows} rows");
    let what = "Memory that an export takes, to its size";
    report.ratio(what, Unit::Bytes, [most - before, bytes], AtMost(0.1));
    let row = [
        rows.to_string(),
        Unit::Bytes.show(bytes),
        Unit::Seconds.show(started.elapsed().as_secs_f64()),
        Unit::Bytes.show(most - before),
    ];
    let header = ["rows", "size", "time", "memory grew by"];
    table("An export", header, [row]);
    Ok(())
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    for name in LOADS.into_iter().filter(|it| options.wants(it)) {
        let measured = match name {
            "journal" => journal(options, report).await,
            "month" => month(options, report).await,
            _ => export(options, report).await,
        };
        measured.context(name)?;
    }
    Ok(())
}
