//! Many windows that end at the same instant, while probes show whether anything stalls.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::QUICK_S;
use super::state::State;
use crate::load::Keys;
use crate::options::Options;
use crate::process::within;
use crate::report::Bound::AtMost;
use crate::report::{Report, Unit, table};
use crate::systems::quorate::{SLOW, check};

/// Lengths that divide a day, and are short enough to be lent.
const WINDOWS_S: [u64; 10] = [10, 20, 24, 30, 36, 40, 45, 50, 54, 60];
const PROBE_KEYS: u64 = 100;
const CALM: Duration = Duration::from_secs(2);

/// The aligned window that ends soonest but leaves the time needed, and its end.
async fn window_with(needed: Duration) -> Result<(u64, Instant)> {
    loop {
        let now_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
        let left = |window_s| Duration::from_millis(window_s * 1000 - now_ms % (window_s * 1000));
        let long_enough = WINDOWS_S.into_iter().filter(|it| left(*it) >= needed);
        match long_enough.min_by_key(|it| left(*it)) {
            Some(window_s) => return Ok((window_s, Instant::now() + left(window_s))),
            None => sleep(Duration::from_millis(250)).await,
        }
    }
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let needed = Duration::from_secs((8 + options.counters / 60_000).min(55));
    let (window_s, end) = window_with(needed).await?;
    let kind = format!(r#"kind = "rate", window = "{window_s}s", align = true"#);
    let state = State::filled(options, &kind, options.counters).await?;

    let (cluster, keys) = (&state.cluster, Keys::fresh(PROBE_KEYS));
    let node = cluster.leader().await?;
    let [local, durable] = ["burst", "quota"].map(|name| cluster.load(node, check(name), keys));
    let warm = [local.each_once(64).await?, durable.each_once(64).await?];
    let local = local.arrivals(1000.0, 64).await?;
    let durable = durable.arrivals(200.0, 64).await?;
    ensure!(
        Instant::now() + CALM < end,
        "making the counters took over {needed:?}: try fewer --counters"
    );
    tokio::time::sleep_until((end - CALM).into()).await;
    let freed = async {
        sleep(CALM).await;
        let all_freed = async || {
            for node in 0..3 {
                let live = cluster.status(node).await?.records.counters;
                ensure!(live <= 2 * PROBE_KEYS, "{live} counters were never freed");
            }
            Ok(end.elapsed())
        };
        let took = within(SLOW, all_freed).await?;
        // Memory may go back to the system after the last counter has gone.
        sleep(CALM / 2).await;
        Ok(took)
    };
    let (local, (durable, took)) = local.during(durable.during(freed)).await?;

    let (mut rows, mut undecided) = (Vec::new(), 0);
    let probes = [("local", "burst", local), ("durable", "quota", durable)];
    for ((name, limit, samples), mut tally) in probes.into_iter().zip(warm) {
        tally += samples.tally();
        cluster.audit(limit, keys, tally).await?;
        undecided += tally.undecided();
        let before = samples.only(|it| it.due + it.delay < end).delays();
        let after = samples.only(|it| it.due + it.delay >= end).delays();
        let show = |delays| Unit::Seconds.show(delays);
        let [worst_before, p99, worst] = [
            before.quantile(1.0),
            after.quantile(0.99),
            after.quantile(1.0),
        ];
        rows.push([name.into(), show(worst_before), show(p99), show(worst)]);
        let what = format!("Worst delay of a {name} check as the windows expire");
        report.figure(&what, Unit::Seconds, worst, AtMost(QUICK_S));
    }
    let what = "503s as the windows expire";
    report.figure(what, Unit::Count, undecided as f64, AtMost(0.0));
    let counters = state.counters();
    let title = format!("{counters} windows expiring at once, all freed in {took:.1?}");
    let header = ["probe", "worst before", "p99 during", "worst during"];
    table(&title, header, rows);
    Ok(())
}
