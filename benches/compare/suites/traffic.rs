//! Keys as real traffic has them: nobody has warmed them, a few are hot, and limits are reached.
//!
//! Each turn has a new cluster, and is beside nginx's turn at the same limit.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::load::{KEY, Keys, Load, Protocol, Requests, Tally, post};
use crate::options::Options;
use crate::report::Bound::AtLeast;
use crate::report::{Report, Series, Unit, table};
use crate::systems::SEATS;
use crate::systems::nginx::Nginx;
use crate::systems::quorate::{Cluster, POLICY, check};
use crate::systems::redis::{Durability, Redis};

const ZIPF_KEYS: u64 = 1_000_000;
const CONNECTIONS: usize = 64;
const BATCH: usize = 100;
const BATCH_CONNECTIONS: usize = 16;
const ARRIVALS_A_SECOND: f64 = 10_000.0;
/// The hot keys take a while to reach a limit, so a turn here is this many.
const TURNS: u32 = 4;

const LIMITS: &str = r#"
second = { kind = "rate", limit = 5, window = "1s", per = ["account"] }
minute = { kind = "rate", limit = 100, window = "1m", per = ["account"], max_keys = 10_000_000 }
hour = { kind = "rate", limit = 1000, window = "1h", per = ["account"] }
bucket = { kind = "rate", limit = 100, window = "1m", algorithm = "token_bucket", per = ["account"] }
sliding = { kind = "rate", limit = 100, window = "1m", algorithm = "sliding", per = ["account"] }
trickle = { kind = "rate", limit = 5, window = "1s", algorithm = "token_bucket", per = ["account"] }
"#;

/// Of ten calls to seats.toml's API.
const SEATS_MIX: [(&str, usize); 4] = [
    ("rest_read", 6),
    ("rest_write", 2),
    ("file_download", 1),
    ("mcp_read", 1),
];

#[derive(Clone, Copy, PartialEq)]
enum Way {
    AtOne,
    AtAll,
    /// At one node, and each key is used once.
    OneOff,
    /// At one node.
    Batched,
    Seats,
    Redis,
    RedisPipelined,
}

struct Row {
    name: &'static str,
    what: &'static str,
    /// Quorate's operation, and nginx's location.
    limits: [&'static str; 2],
    way: Way,
    /// The share that must be decided locally.
    local: Option<f64>,
    /// The ratio to nginx that must be reached, and the aim.
    speed: Option<[f64; 2]>,
}

#[rustfmt::skip]
const ROWS: &[Row] = {
    const fn zipf(name: &'static str, what: &'static str, limits: [&'static str; 2], way: Way) -> Row {
        Row { name, what, limits, way, local: Some(0.9), speed: Some([0.5, 0.75]) }
    }
    const fn shown(name: &'static str, what: &'static str, limits: [&'static str; 2], way: Way) -> Row {
        Row { name, what, limits, way, local: None, speed: None }
    }
    &[
        zipf("second/one", "5 a second", ["second", "second"], Way::AtOne),
        zipf("second/all", "5 a second, at all nodes", ["second", "second"], Way::AtAll),
        zipf("minute/one", "100 a minute", ["minute", "minute"], Way::AtOne),
        zipf("minute/all", "100 a minute, at all nodes", ["minute", "minute"], Way::AtAll),
        zipf("hour/one", "1,000 an hour", ["hour", "hour"], Way::AtOne),
        zipf("bucket/one", "A bucket of 100 a minute", ["bucket", "minute"], Way::AtOne),
        zipf("sliding/one", "A sliding 100 a minute", ["sliding", "minute"], Way::AtOne),
        shown("trickle/one", "A bucket of 5 a second", ["trickle", "second"], Way::AtOne),
        Row { local: Some(0.99), ..shown("new/one", "Every key new, 100 a minute", ["minute", "minute"], Way::OneOff) },
        shown("seats/one", "seats.toml's mix", ["", "minute"], Way::Seats),
        Row { speed: Some([2.0, 4.0]), ..shown("batch/local", "100 a minute, in batches of 100", ["minute", "minute"], Way::Batched) },
        Row { speed: Some([1.0, 2.0]), ..shown("batch/durable", "A quota, in batches of 100", ["quota", "minute"], Way::Batched) },
        shown("increx/alone", "One Redis, `INCREX`, 100 a minute", ["", "minute"], Way::Redis),
        shown("increx/pipelined", "The same, in pipelines of 100", ["", "minute"], Way::RedisPipelined),
    ]
};

pub fn loads() -> Vec<String> {
    ROWS.iter().map(|row| row.name.to_owned()).collect()
}

#[derive(Default)]
struct Figures {
    rate: Series,
    nginx: Series,
    ratio: Series,
    refused: Series,
    local: Series,
    delays: [Series; 2],
}

impl Row {
    /// The same requests, for keys that nothing has used.
    fn keyed(&self, load: &Load) -> Load {
        let requests = load.requests.again(match self.way {
            Way::OneOff => Keys::fresh(100 * ZIPF_KEYS),
            _ => Keys::fresh(ZIPF_KEYS),
        });
        let requests = if self.way == Way::OneOff {
            requests
        } else {
            requests.zipf()
        };
        Load {
            requests: requests.into(),
            ..load.clone()
        }
    }

    fn is_batched(&self) -> bool {
        matches!(self.way, Way::Batched | Way::RedisPipelined)
    }

    async fn load(&self, cluster: &Cluster) -> Result<Load> {
        let (node, operation, keys) = (cluster.follower().await?, self.limits[0], Keys::fresh(1));
        let load = cluster.load(node, check(operation), keys);
        Ok(match self.way {
            Way::AtAll => Load {
                addresses: cluster.addresses.clone(),
                ..load
            },
            Way::Batched => {
                let body =
                    serde_json::json!({ "operation": operation, "keys": { "account": KEY } });
                let calls = vec![serde_json::json!({"path": "/v1/check", "body": body}); BATCH];
                let request = post(
                    "/v1/batch",
                    &serde_json::json!({ "calls": calls }).to_string(),
                );
                Load {
                    protocol: Protocol::Batch,
                    requests: Requests::new([request], keys).batched().into(),
                    ..load
                }
            }
            Way::Seats => {
                let operations = SEATS_MIX
                    .iter()
                    .flat_map(|(name, share)| vec![name; *share]);
                let templates = operations.map(|operation| {
                    let keys = serde_json::json!({ "account": KEY, "api_key": KEY, "actor": KEY });
                    let body = serde_json::json!({ "operation": operation, "keys": keys });
                    post("/v1/check", &body.to_string())
                });
                Load::new(Protocol::Http, &load.addresses, templates, keys)
            }
            _ => load,
        })
    }

    async fn saturate(
        &self,
        load: &Load,
        turn: Duration,
        figures: &mut Figures,
    ) -> Result<(Tally, f64)> {
        let connections = if self.is_batched() {
            BATCH_CONNECTIONS
        } else {
            CONNECTIONS
        };
        let (tally, rate) = self.keyed(load).saturate(connections, turn).await?;
        ensure!(tally.undecided() == 0, "it answered 503: {tally:?}");
        figures.rate.push(rate);
        (figures.refused).push(tally.refused as f64 / (tally.admitted + tally.refused) as f64);
        Ok((tally, rate))
    }

    async fn time(&self, load: &Load, turn: Duration, figures: &mut Figures) -> Result<()> {
        if self.is_batched() {
            return Ok(());
        }
        let load = self.keyed(load);
        let arrivals = load.arrivals(ARRIVALS_A_SECOND, CONNECTIONS).await?;
        let delays = arrivals.for_turn(turn).await?.delays();
        figures.delays[0].push(delays.quantile(0.5));
        figures.delays[1].push(delays.quantile(0.99));
        Ok(())
    }

    /// Gives the decisions a second.
    async fn turn(&self, options: &Options, figures: &mut Figures) -> Result<f64> {
        let turn = options.turn * TURNS;
        if let Way::Redis | Way::RedisPipelined = self.way {
            let redis = Redis::start(options, Durability::None).await?;
            let load = redis.increx(100, 60, if self.is_batched() { BATCH } else { 1 });
            let (_, rate) = self.saturate(&load, turn, figures).await?;
            self.time(&load, turn / 2, figures).await?;
            return Ok(rate);
        }
        let cluster = Cluster::start(options, &self.policy()).await?;
        let load = self.load(&cluster).await?;
        cluster.settle().await?;
        let (tally, rate) = self.saturate(&load, turn, figures).await?;
        tally.audit(cluster.decisions(r#"outcome="admitted""#).await?)?;
        let local = cluster.decisions(r#"decided="local""#).await?;
        (figures.local).push(local as f64 / (tally.admitted + tally.refused) as f64);
        drop(cluster);
        // What the flood has left to expire or to checkpoint is no part of a steady load.
        let cluster = Cluster::start(options, &self.policy()).await?;
        self.time(&self.load(&cluster).await?, turn / 2, figures)
            .await?;
        Ok(rate)
    }

    fn policy(&self) -> String {
        let name = self.limits[0];
        match self.way {
            Way::Seats => SEATS.to_owned(),
            _ if name == "quota" => POLICY.to_owned(),
            _ => format!("[operations]\n{name}.limits = ['{name}']\n[limits]{LIMITS}"),
        }
    }
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let rows = ROWS.iter().filter(|row| options.wants(row.name));
    let mut rows = Vec::from_iter(rows.map(|row| (row, Figures::default())));
    let mut nginx_delays = Figures::default();
    for round in 1..=options.rounds {
        eprintln!("traffic: round {round} of {}", options.rounds);
        for (row, figures) in &mut rows {
            let nginx = Nginx::start(options).await?;
            let load = nginx.load(row.limits[1], Keys::fresh(1));
            let (_, theirs) = row
                .keyed(&load)
                .saturate(CONNECTIONS, options.turn * TURNS / 2)
                .await?;
            if row.name == "minute/one" {
                row.time(&load, options.turn * TURNS / 2, &mut nginx_delays)
                    .await?;
            }
            drop(nginx);
            let ours = row.turn(options, figures).await.context(row.name)?;
            figures.nginx.push(theirs);
            figures.ratio.push(ours / theirs);
        }
    }

    let median = |series: &Series, unit: Unit| match series.is_empty() {
        true => String::new(),
        false => unit.show(series.median()),
    };
    let cells = rows.iter().map(|(row, it)| {
        [
            format!("`{}`", row.name),
            row.what.into(),
            it.rate.show(Unit::PerSecond),
            median(&it.nginx, Unit::PerSecond),
            it.ratio.show(Unit::Ratio),
            median(&it.refused, Unit::Share),
            median(&it.local, Unit::Share),
            median(&it.delays[0], Unit::Seconds),
            median(&it.delays[1], Unit::Seconds),
        ]
    });
    #[rustfmt::skip]
    let header = ["load", "what", "decisions", "nginx", "ratio", "refused", "local", "p50", "p99"];
    table("Zipf over a million cold keys", header, cells);
    if let [p50, p99] = &nginx_delays.delays
        && !p50.is_empty()
    {
        let [p50, p99] = [p50, p99].map(|it| median(it, Unit::Seconds));
        println!(
            "Delays are at {ARRIVALS_A_SECOND} arrivals a second. nginx has {p50} and {p99}.\n"
        );
    }
    for (row, it) in &rows {
        if let Some(least) = row.local {
            let what = format!("{}: decided locally", row.what);
            report.figure(&what, Unit::Share, it.local.median(), AtLeast(least));
        }
        if let Some([least, aim]) = row.speed {
            let what = format!("{}, to nginx", row.what);
            let target = report.figure(&what, Unit::Ratio, it.ratio.median(), AtLeast(least));
            target.aim(aim);
        }
    }
    Ok(())
}
