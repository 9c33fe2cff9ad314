//! Whether the samples are flat.
//!
//! Use rises and falls with every round of the lagging follower, so the time after the warm-up is
//! cut in two, and the halves are compared. A peak is one sample, and gets much room. A leak lifts
//! the troughs and the median together, which a round that is cut short does not, so they get less.

use std::fmt;
use std::time::Duration;

use super::NODES;
use super::sample::Sample;
use crate::check::Findings;
use crate::cluster::name;

pub const PAUSES: &str = "pauses that outlasted the log";
pub const SLOW_SPELLS: &str = "slow spells that left the follower behind";
pub const SNAPSHOTS: &str = "snapshots installed";
/// Enough for a snapshot over the slow link, and the time that its receiver then gets.
pub const OLDEST_ENTRY: Duration = Duration::from_secs(60);

/// The ledger recalls ended reservations for 5 minutes, and grows until then.
const WARM_UP: Duration = Duration::from_secs(330);
const SHORTEST_HALF: Duration = Duration::from_secs(130);
const MOST_PEAK_GROWTH: f64 = 1.2;
const MOST_LEVEL_GROWTH: f64 = 1.08;

/// Returns the figures, a line each.
pub fn judge(samples: &[Sample], findings: &mut Findings) -> Vec<String> {
    for event in [PAUSES, SLOW_SPELLS, SNAPSHOTS] {
        if findings.counts.get(event).is_none_or(|count| *count == 0) {
            findings.doubts.push(format!("There were no {event}."));
        }
    }
    let oldest = oldest_entry(samples);
    let mut figures = vec![format!("oldest entry at the leader: {oldest:.0?}")];
    if oldest > OLDEST_ENTRY {
        let message = format!("The leader kept an entry for {oldest:.0?}.");
        findings.violation("log", message, &[]);
    }

    let end = samples.last().map_or(Duration::ZERO, |last| last.at);
    let half = end.saturating_sub(WARM_UP) / 2;
    if half < SHORTEST_HALF {
        let doubt = "The run was too short to show that memory and disk use are flat.";
        findings.doubts.push(doubt.into());
        return figures;
    }
    let memory: fn(&Sample) -> u64 = |sample| sample.memory_bytes;
    for (what, bytes) in [("memory", memory), ("disk", |sample| sample.disk_bytes)] {
        for node in 0..NODES {
            let levels = |from: Duration| {
                let is_within = |it: &&Sample| (from..=from + half).contains(&it.at);
                let own = samples.iter().filter(|it| it.node == node);
                Levels::of(own.filter(is_within).map(bytes).collect())
            };
            let (first, second, name) = (levels(WARM_UP), levels(WARM_UP + half), name(node));
            let figure = format!("{name}'s {what} (trough, median, peak): {first}, then {second}");
            if second.outgrows(&first) {
                findings.violation(what, figure.clone(), &[]);
            }
            figures.push(figure);
        }
    }
    figures
}

/// In MiB.
struct Levels {
    /// The first decile.
    trough: f64,
    median: f64,
    peak: f64,
}

impl Levels {
    fn of(mut bytes: Vec<u64>) -> Levels {
        bytes.sort_unstable();
        let percentile = |percent: usize| {
            let sample = bytes.get(bytes.len().saturating_sub(1) * percent / 100);
            sample.copied().unwrap_or(0) as f64 / f64::from(1 << 20)
        };
        Levels {
            trough: percentile(10),
            median: percentile(50),
            peak: percentile(100),
        }
    }

    fn outgrows(&self, earlier: &Levels) -> bool {
        let is_lifted = self.trough > earlier.trough * MOST_LEVEL_GROWTH
            && self.median > earlier.median * MOST_LEVEL_GROWTH;
        is_lifted || self.peak > earlier.peak * MOST_PEAK_GROWTH
    }
}

impl fmt::Display for Levels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{:.1}, {:.1}, {:.1} MiB",
            self.trough, self.median, self.peak
        )
    }
}

/// The longest that the leader was seen to keep an entry after it had applied it.
fn oldest_entry(samples: &[Sample]) -> Duration {
    let logs = Vec::from_iter(samples.iter().filter_map(|it| Some((it.at, it.log?))));
    let ages = logs.iter().filter_map(|(now, log)| {
        let (applied_at, _) = logs.iter().find(|(_, then)| then.applied > log.purged)?;
        now.checked_sub(*applied_at)
    });
    ages.max().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::Verdict;
    use crate::soak::sample::Log;

    /// Judges a run that levels off after 5 minutes and has a peak every 2, but for `change`.
    fn judged(minutes: u64, change: fn(u64, &mut Sample)) -> Findings {
        let sample = |second: u64, node| {
            let bytes = (20 + second.min(300) / 10 + second % 120 / 4) << 20;
            let mut sample = Sample {
                at: Duration::from_secs(second),
                node,
                memory_bytes: bytes,
                disk_bytes: bytes,
                log: (node == 0).then_some(Log {
                    purged: 100 * second.saturating_sub(5),
                    applied: 100 * second,
                }),
            };
            change(second, &mut sample);
            sample
        };
        let seconds = 0..60 * minutes;
        let samples = seconds.flat_map(|second| (0..NODES).map(move |node| sample(second, node)));
        let mut findings = Findings::default();
        for event in [PAUSES, SLOW_SPELLS, SNAPSHOTS] {
            findings.count(event, 1);
        }
        judge(&Vec::from_iter(samples), &mut findings);
        findings
    }

    fn objection(change: fn(u64, &mut Sample)) -> &'static str {
        judged(20, change).violations[0].checker
    }

    #[test]
    fn use_that_levels_off_is_valid_once_the_run_is_long_enough() {
        assert_eq!(judged(10, |_, _| {}).verdict(), Verdict::Valid);
        assert_eq!(judged(9, |_, _| {}).verdict(), Verdict::Inconclusive);
    }

    #[test]
    fn steady_growth_is_a_violation() {
        assert_eq!(objection(|at, it| it.memory_bytes += at << 17), "memory");
        assert_eq!(objection(|at, it| it.disk_bytes += at << 17), "disk");
    }

    #[test]
    fn a_slow_leak_shows_under_the_sawtooth() {
        // It lifts the peak by less than a tenth.
        assert_eq!(objection(|at, it| it.memory_bytes += at << 14), "memory");
        for minutes in 10..=20 {
            assert_eq!(judged(minutes, |_, _| {}).verdict(), Verdict::Valid);
        }
    }

    #[test]
    fn a_leader_that_stops_purging_for_a_while_is_a_violation() {
        let stuck = |second, sample: &mut Sample| {
            if let (100..170, Some(log)) = (second, &mut sample.log) {
                log.purged = 9500;
            }
        };
        assert_eq!(objection(stuck), "log");
    }

    #[test]
    fn a_follower_that_never_fell_behind_proves_nothing() {
        let mut findings = Findings::default();
        judge(&[], &mut findings);
        assert!(findings.doubts.iter().any(|it| it.contains(SLOW_SPELLS)));
    }
}
