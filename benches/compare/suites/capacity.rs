//! Fills `max_bytes` with each kind of record, and with all at once, and holds the nodes' memory
//! against what the ledger counts and what the sizing guide allows.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::hostile::{Abuse, ENDLESS, long_key, policy};
use super::state::REST;
use crate::load::{KEY, post};
use crate::options::Options;
use crate::report::Bound::AtMost;
use crate::report::{Report, Unit, table};
use crate::systems::quorate::Cluster;

const MAX_BYTES: f64 = (128 << 20) as f64;
/// As in docs/benchmarks.md, beside twice `max_bytes`.
const FIXED_BYTES: f64 = (200 << 20) as f64;
/// Small records take longer than this to fill it, and are measured by as many as there are then.
const LONGEST_FILL: Duration = Duration::from_secs(8);
const CALLS: usize = 100;
pub const MIX: &str = "mix";
/// These have no cap, and so are not in the mix.
const ADMINS: [&str; 3] = ["account", "override", "grant"];

/// Each with its connections, and how many values its key takes.
pub fn kinds() -> Vec<(&'static str, Abuse, usize, u64)> {
    let many = |verb, operation, device, fields| Abuse::of(CALLS, verb, operation, device, fields);
    let counters = |operation| many("check", operation, KEY, json!({}));
    let reserves = |operation, device, fields| many("reserve", operation, device, fields);
    let long = long_key();
    let batched = [
        ("quota", counters("quotas")),
        ("window", counters("windows")),
        ("sliding", counters("logs")),
        ("bucket", counters("buckets")),
        ("long-key", many("check", "quotas", &long, json!({}))),
        ("slots", reserves("slots", KEY, json!({}))),
        ("lockout", reserves("lockouts", KEY, json!({}))),
        ("open", reserves("quota", "", json!({"ttl_ms": 86_400_000}))),
        ("expired", reserves("quota", "", json!({"ttl_ms": 1}))),
        (
            "idempotency",
            many("check", "quota", "", json!({"idempotency_key": KEY})),
        ),
    ];
    let put = |path: &str, body: Value| post(path, &body.to_string()).replacen("POST", "PUT", 1);
    let (path, keys) = (format!("/v1/accounts/{KEY}"), json!({"account": KEY}));
    let grant = json!({"id": KEY, "name": "quota", "keys": keys, "units": 5});
    let admins = [
        put(&path, json!({"overrides": {"quota": 5}})),
        put("/v1/overrides/quota", json!({"keys": keys, "limit": 5})),
        post("/v1/grants", &grant.to_string()),
    ];
    let mut all = Vec::from(batched.map(|(name, abuse)| (name, abuse, 16, ENDLESS)));
    all.extend([
        ("log-entries", counters("logs"), 16, 1009),
        ("result", Abuse::results(), 256, ENDLESS),
    ]);
    let admins = ADMINS.into_iter().zip(admins);
    all.extend(admins.map(|(name, call)| (name, Abuse::raw(call), 256, ENDLESS)));
    all
}

async fn measure(options: &Options, report: &mut Report, name: &str) -> Result<[String; 6]> {
    let cluster = Cluster::start(options, &policy(&MAX_BYTES.to_string())).await?;
    let leader = cluster.leader().await?;
    let largest = |bytes: fn(&_) -> Result<f64>| {
        let each = cluster.servers.iter().map(bytes);
        Ok::<_, anyhow::Error>(
            each.collect::<Result<Vec<_>>>()?
                .into_iter()
                .fold(0.0, f64::max),
        )
    };
    let empty = largest(|it| it.resident_bytes())?;
    let is_chosen = |own: &str| own == name || name == MIX && !ADMINS.contains(&own);
    let chosen = Vec::from_iter(kinds().into_iter().filter(|it| is_chosen(it.0)));
    let (started, mut same, mut calls) = (Instant::now(), None, 0);
    let has_room = async || {
        let records = cluster.ready(leader).await?.records;
        anyhow::Ok((records.bytes as f64) < 0.9 * MAX_BYTES)
    };
    // The mix goes on at the cap, through checkpoints.
    while match name {
        MIX => started.elapsed() < 3 * LONGEST_FILL,
        _ => started.elapsed() < LONGEST_FILL && has_room().await?,
    } {
        let loads = chosen.iter().map(|(_, abuse, connections, keys)| {
            let new = || abuse.load(&cluster, leader, *keys);
            let load = match *keys {
                ENDLESS => new(),
                _ => same.get_or_insert_with(new).clone(),
            };
            async move { load.saturate(*connections, Duration::from_secs(1)).await }
        });
        let tallies = try_join_all(loads).await?;
        calls += tallies.iter().map(|it| it.0.admitted).sum::<u64>();
    }
    let records = cluster.settle().await?.records;
    tokio::time::sleep(REST).await;
    let grown = largest(|it| it.resident_bytes())? - empty;
    let peak = largest(|it| it.peak_resident_bytes())?;
    // An override counts in bytes alone.
    let count = Some(records.total).filter(|it| *it > 0).unwrap_or(calls);
    let bytes = records.bytes as f64;
    let what = format!("Peak memory with `{name}` records, to the guide's");
    report.ratio(
        &what,
        Unit::Bytes,
        [peak, FIXED_BYTES + 2.0 * bytes],
        AtMost(1.0),
    );
    Ok([
        format!("`{name}`"),
        count.to_string(),
        Unit::Bytes.show(bytes / count as f64),
        Unit::Bytes.show(bytes),
        Unit::Bytes.show(grown),
        Unit::Bytes.show(peak),
    ])
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let mut rows = Vec::new();
    let names = kinds().into_iter().map(|it| it.0).chain([MIX]);
    for name in names.filter(|it| options.wants(it)) {
        rows.push(measure(options, report, name).await.context(name)?);
    }
    let header = [
        "kind",
        "records",
        "each counts",
        "all count",
        "memory grew by",
        "its peak",
    ];
    table("Capacity", header, rows);
    Ok(())
}
