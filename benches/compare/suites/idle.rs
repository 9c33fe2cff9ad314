//! What a cluster with live counters writes to disk when nobody calls.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use crate::load::Keys;
use crate::options::Options;
use crate::report::Bound::AtMost;
use crate::report::{Report, Unit};
use crate::systems::quorate::{Cluster, POLICY, check};

/// For the syncs that follow the last entry.
const SETTLE: Duration = Duration::from_secs(2);
const IDLE: Duration = Duration::from_secs(5);

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (cluster, keys) = (Cluster::start(options, POLICY).await?, Keys::fresh(100));
    for limit in ["burst", "quota"] {
        let load = cluster.load(cluster.follower().await?, check(limit), keys);
        cluster.audit(limit, keys, load.each_once(8).await?).await?;
    }
    sleep(SETTLE).await;
    let written = || -> Result<f64> { cluster.servers.iter().map(|it| it.written_bytes()).sum() };
    let before = written()?;
    ensure!(before > 0.0, "the kernel counts no writes under --scratch");
    sleep(IDLE).await;
    let what = format!("Written to disk by an idle cluster in {IDLE:?}");
    report.figure(&what, Unit::Bytes, written()? - before, AtMost(0.0));
    Ok(())
}
