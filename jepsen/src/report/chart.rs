//! Throughput and latency over the time of the load, as SVG, with the faults shaded.

use super::Outcome;
use crate::check::Findings;
use crate::history::History;
use crate::workload;

const BUCKETS: usize = 150;
const LEFT: f64 = 56.0;
const WIDTH: f64 = 930.0;
const TOP: f64 = 34.0;
const HEIGHT: f64 = 180.0;
/// The latency axis, a step for each tenfold from 100 µs.
const LATENCIES: [&str; 6] = ["0.1 ms", "1 ms", "10 ms", "100 ms", "1 s", "10 s"];

#[derive(Clone, Default)]
struct Bucket {
    counts: [usize; Outcome::ALL.len()],
    latencies_us: Vec<u64>,
}

struct Frame<'a> {
    history: &'a History,
    findings: &'a Findings,
    end_us: u64,
}

pub fn charts(history: &History, findings: &Findings) -> String {
    let end_us = history.end.load_ended_us.max(1);
    let mut buckets = vec![Bucket::default(); BUCKETS];
    for call in history.calls.iter().filter(|it| it.answered_us < end_us) {
        let bucket = &mut buckets[(call.answered_us * BUCKETS as u64 / end_us) as usize];
        bucket.counts[Outcome::of(call) as usize] += 1;
        (bucket.latencies_us).extend(call.is_answered().then(|| call.latency_us()));
    }
    for bucket in &mut buckets {
        bucket.latencies_us.sort_unstable();
    }
    let frame = Frame {
        history,
        findings,
        end_us,
    };
    throughput(&frame, &buckets) + &latency(&frame, &buckets)
}

fn throughput(frame: &Frame, buckets: &[Bucket]) -> String {
    let per_s = |count: usize| count as f64 * BUCKETS as f64 * 1e6 / frame.end_us as f64;
    let totals = buckets.iter().map(|bucket| bucket.counts.iter().sum());
    let most = per_s(totals.max().unwrap_or(0));
    let step = round_step(most / 4.0);
    let steps = (most / step).ceil().max(1.0);
    let (mut marks, mut legend) = (String::new(), String::new());
    for (band, outcome) in Outcome::ALL.into_iter().enumerate() {
        let mut path = String::new();
        for (number, bucket) in buckets.iter().enumerate() {
            let top = |bands| y(per_s(bucket.counts[..bands].iter().sum()) / (step * steps));
            let (x, from, to) = (middle(number), top(band), top(band + 1));
            path += &format!("M{x:.1} {from:.1}V{to:.1}");
        }
        marks += &format!("<path class='bar band{band}' d='{path}'/>");
        legend += &format!("<i class=band{band}></i>{}", outcome.label());
    }
    let ticks = (0..=steps as usize).map(|tick| (tick as f64 * step).to_string());
    frame.draw("Calls a second", &legend, &Vec::from_iter(ticks), &marks)
}

fn latency(frame: &Frame, buckets: &[Bucket]) -> String {
    let (mut marks, mut legend) = (String::new(), String::new());
    for (label, percent, band) in [("median", 50, 0), ("99th percentile", 99, 2)] {
        let (mut path, mut joined) = (String::new(), false);
        for (number, Bucket { latencies_us, .. }) in buckets.iter().enumerate() {
            let latency_us = latencies_us.get(latencies_us.len() * percent / 100);
            if let Some(&latency_us) = latency_us {
                let share = (latency_us as f64 / 100.0).log10() / (LATENCIES.len() - 1) as f64;
                let pen = if joined { 'L' } else { 'M' };
                path += &format!("{pen}{:.1} {:.1}h0", middle(number), y(share));
            }
            joined = latency_us.is_some();
        }
        marks += &format!("<path class='line band{band}' d='{path}'/>");
        legend += &format!("<i class=band{band}></i>{label}");
    }
    let ticks = LATENCIES.map(String::from);
    frame.draw("Latency of answered calls", &legend, &ticks, &marks)
}

impl Frame<'_> {
    fn x(&self, time_us: u64) -> f64 {
        LEFT + WIDTH * time_us.min(self.end_us) as f64 / self.end_us as f64
    }

    fn draw(&self, title: &str, legend: &str, ticks: &[String], marks: &str) -> String {
        let mut svg = self.faults();
        for (number, tick) in ticks.iter().enumerate() {
            let y = y(number as f64 / (ticks.len() - 1) as f64);
            svg += &format!(
                "<path class=grid d='M{LEFT} {y:.1}h{WIDTH}'/>\
                 <text class=tick x='{}' y='{y:.1}'>{tick}</text>",
                LEFT - 6.0
            );
        }
        let step_s = round_step(self.end_us as f64 / 1e7) as usize;
        for second in (0..=self.end_us / 1_000_000).step_by(step_s) {
            let (x, y) = (self.x(second * 1_000_000), TOP + HEIGHT + 16.0);
            svg += &format!("<text x='{x:.1}' y='{y}'>{second} s</text>");
        }
        svg += marks;
        for call in (self.findings.violations.iter()).filter_map(|it| it.calls.last()) {
            let x = self.x(call.answered_us);
            svg += &format!("<path class=violation d='M{x:.1} {TOP}v{HEIGHT}'/>");
        }
        let violation = match self.findings.violations.is_empty() {
            true => "",
            false => "<i class=invalid></i>violation",
        };
        format!(
            "<h2>{title} <small>{legend}<i class=fault></i>fault{violation}</small></h2>\
             <div class=scroll><svg viewBox='0 0 1000 236' role=img aria-label='{title}'>{svg}</svg></div>"
        )
    }

    fn faults(&self) -> String {
        let mut svg = String::new();
        for (number, injection) in self.history.injections.iter().enumerate() {
            let (x, name) = (self.x(injection.began_us), workload::name(&injection.fault));
            let width = self.x(injection.healed_us) - x;
            svg += &format!(
                "<rect class=fault x='{x:.1}' y='{TOP}' width='{width:.1}' height='{HEIGHT}'>\
                 <title>{name}</title></rect>"
            );
            // In a long run the names would cover each other. The table has them all.
            if self.history.injections.len() <= 24 {
                let (x, y) = (x + width / 2.0, TOP - 6.0 - 13.0 * (number % 2) as f64);
                svg += &format!("<text x='{x:.1}' y='{y}'>{name}</text>");
            }
        }
        svg
    }
}

fn middle(bucket: usize) -> f64 {
    LEFT + WIDTH * (bucket as f64 + 0.5) / BUCKETS as f64
}

fn y(share: f64) -> f64 {
    TOP + HEIGHT * (1.0 - share.clamp(0.0, 1.0))
}

/// The first of 1, 2, 5, 10, 20 and so on that is at least this.
fn round_step(least: f64) -> f64 {
    let magnitude = 10_f64.powf(least.max(1.0).log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|step| step * magnitude);
    steps
        .find(|&step| step >= least)
        .unwrap_or(10.0 * magnitude)
}
