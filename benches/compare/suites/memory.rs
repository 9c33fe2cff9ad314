//! The growth of resident memory for each live counter, each kind in a new cluster.

use anyhow::{Result, ensure};

use super::state::{QUOTA, REST, State};
use crate::load::Keys;
use crate::options::Options;
use crate::report::Bound::AtMost;
use crate::report::{Report, Unit, table};
use crate::systems::redis::{Durability, Redis};

pub const KINDS: [(&str, &str, &str); 2] = [
    ("quota", "a quota counter", QUOTA),
    (
        "window",
        "a fixed window",
        r#"kind = "rate", window = "1h""#,
    ),
];

/// With no log, whose buffers would count against it.
async fn redis_bytes(options: &Options) -> Result<f64> {
    let redis = Redis::start(options, Durability::None).await?;
    let empty = redis.servers[0].resident_bytes()?;
    let load = redis.load(Keys::fresh(options.counters));
    load.each_once(64).await?;
    tokio::time::sleep(REST).await;
    let live = redis.counters().await?;
    ensure!(live == options.counters, "Redis has {live} counters");
    Ok((redis.servers[0].resident_bytes()? - empty) / live as f64)
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let redis = redis_bytes(options).await?;
    let name = "Redis, a key with an expiry".into();
    let mut rows = vec![[name, Unit::Bytes.show(redis), String::new()]];
    for (load, name, kind) in KINDS.into_iter().filter(|it| options.wants(it.0)) {
        let state = State::filled(options, kind, options.counters).await?;
        let [now, peak] = state.bytes_a_counter().await?;
        rows.push([
            format!("`{load}`: {name}"),
            now.show(Unit::Bytes),
            peak.show(Unit::Bytes),
        ]);
        let what = format!("Memory of {name}, to Redis");
        let target = report.ratio(&what, Unit::Bytes, [now.most(), redis], AtMost(1.2));
        target.aim(0.75);
    }
    let title = format!("Memory, with {} keys of 25 bytes", options.counters);
    let header = ["counter", "each, over the nodes", "at the peak"];
    table(&title, header, rows);
    Ok(())
}
