//! A quiet account's durable checks, beside each kind of flood from one other account.
//!
//! The three nodes share one core, so that the flood leaves them short of CPU. It goes to the same node.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::hostile::{Abuse, ENDLESS, long_key, policy};
use crate::load::{KEY, Keys, post};
use crate::options::Options;
use crate::report::Bound::AtMost;
use crate::report::{Report, Unit, table};
use crate::systems::quorate::{Cluster, check};

const CONNECTIONS: usize = 4096;
/// For batches, which are larger.
const FEWER: usize = 256;
/// The first second, in which the flood's connections all begin at once, is left out.
const ONSET: Duration = Duration::from_secs(1);
const QUIET_PER_SECOND: f64 = 200.0;
pub const QUIET_P99_S: f64 = 0.25;

/// Each with its connections.
pub fn floods() -> Vec<(&'static str, Abuse, usize)> {
    let one = |verb, operation, device, fields| Abuse::of(1, verb, operation, device, fields);
    let checks = |operation, fields| one("check", operation, "", fields);
    let unknown = post(
        "/v1/reservations/rsv_01MAQGYJ0FDBVK4QNEG5QQCT7Z/confirm",
        "{}",
    );
    let singles = [
        ("durable", checks("quota", json!({}))),
        ("local", checks("burst", json!({}))),
        ("refused", checks("tight", json!({}))),
        ("waits", checks("paced", json!({"wait_ms": 1000}))),
        (
            "keyed",
            checks("quota", json!({"cost": 0, "idempotency_key": KEY})),
        ),
        ("invented", one("check", "windows", KEY, json!({}))),
        ("long", one("check", "quotas", &long_key(), json!({}))),
        ("holds", one("reserve", "slots", KEY, json!({}))),
        ("results", Abuse::results()),
        ("dry", checks("slot", json!({"dry_run": true}))),
        ("sliding", checks("trail", json!({"cost": 999_999_999}))),
        ("usage", Abuse::usage()),
        ("unknown", Abuse::raw(unknown)),
        ("malformed", Abuse::raw(post("/v1/check", "{"))),
    ];
    let batches = [
        (
            "batches/durable",
            Abuse::of(1000, "check", "quota", "", json!({})),
        ),
        (
            "batches/local",
            Abuse::of(1000, "check", "burst", "", json!({})),
        ),
    ];
    let singles = singles.map(|(name, abuse)| (name, abuse, CONNECTIONS));
    let batches = batches.map(|(name, abuse)| (name, abuse, FEWER));
    singles.into_iter().chain(batches).collect()
}

async fn measure(
    options: &Options,
    report: &mut Report,
    (name, abuse, connections): (&str, Abuse, usize),
) -> Result<[String; 5]> {
    let cluster = Cluster::start_confined(options, &policy("96MiB")).await?;
    let leader = cluster.leader().await?;
    let term = cluster.ready(leader).await?.term;
    if name == "dry" {
        // On a counter with 100,000 slots.
        let slots = Abuse::of(1000, "reserve", "slot", "", json!({}));
        slots.load(&cluster, leader, 100).each_once(4).await?;
        let records = cluster.ready(leader).await?.records.total;
        ensure!(records >= 100_000, "there are only {records} records");
    }
    if name == "sliding" {
        // Its refusals ask when nearly all of a long log will have left the window.
        let entries = Abuse::of(1, "check", "trail", "", json!({}));
        let entries = entries.load(&cluster, leader, ENDLESS);
        entries.saturate(1, Duration::from_secs(10)).await?;
    }
    let (flood, keys) = (abuse.load(&cluster, leader, ENDLESS), Keys::fresh(1));
    let quiet = cluster.load(leader, check("quota"), keys);
    let quiet = quiet.arrivals(QUIET_PER_SECOND, 256).await?;
    let length = ONSET + options.turn * 3;
    let flooded = async {
        let (_, rate) = flood.saturate(connections, length).await?;
        Ok((Instant::now() - length + ONSET, rate))
    };
    let (all, (from, rate)) = quiet.during(flooded).await?;
    cluster.audit("quota", keys, all.tally()).await?;

    let what = |text| format!("Beside the flood `{name}`: {text}");
    let (failed, delays) = (
        all.tally().undecided(),
        all.only(|it| it.due >= from).delays(),
    );
    let p99 = delays.quantile(0.99);
    let terms = cluster.ready(cluster.leader().await?).await?.term - term;
    report.figure(
        &what("503s and new terms"),
        Unit::Count,
        (failed + terms) as f64,
        AtMost(0.0),
    );
    report.figure(&what("p99"), Unit::Seconds, p99, AtMost(QUIET_P99_S));
    Ok([
        format!("`{name}`"),
        Unit::PerSecond.show(rate),
        failed.to_string(),
        Unit::Seconds.show(delays.quantile(0.5)),
        Unit::Seconds.show(p99),
    ])
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let mut rows = Vec::new();
    for flood in floods().into_iter().filter(|it| options.wants(it.0)) {
        let name = flood.0;
        rows.push(measure(options, report, flood).await.context(name)?);
    }
    let header = [
        "flood",
        "its answers",
        "the quiet account's 503s",
        "its p50",
        "its p99",
    ];
    table("Floods", header, rows);
    Ok(())
}
