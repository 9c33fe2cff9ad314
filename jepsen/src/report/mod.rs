//! A verdict for people: a few lines for the terminal, and one page that needs no other file.

mod chart;

use std::collections::BTreeMap;

use crate::check::Findings;
use crate::cluster::name;
use crate::history::{Answer, Call, History, Injection};
use crate::workload;

pub const FILE: &str = "report.html";

pub fn text(history: &History, findings: &Findings) -> String {
    let mut lines = vec![history.start.command.clone(), totals(history)];
    let fault = |injection: &Injection| {
        let missed = if injection.took_effect {
            ""
        } else {
            " (no effect)"
        };
        format!("{}{missed}", workload::name(&injection.fault))
    };
    if !history.injections.is_empty() {
        let faults = Vec::from_iter(history.injections.iter().map(fault));
        lines.push(format!("faults: {}", faults.join(", ")));
    }
    outcome(lines, findings)
}

/// The findings, under some opening lines.
pub fn outcome(mut lines: Vec<String>, findings: &Findings) -> String {
    let counts = findings.counts.iter().filter(|(_, count)| **count > 0);
    lines.extend(counts.map(|(what, count)| format!("{count:>9} {what}")));
    for violation in &findings.violations {
        lines.push(format!(
            "violation ({}): {}",
            violation.checker, violation.message
        ));
        let calls = violation.calls.iter();
        lines.extend(calls.map(|call| format!("    {}", cells(call).join("  "))));
    }
    lines.extend(
        findings
            .doubts
            .iter()
            .map(|doubt| format!("doubt: {doubt}")),
    );
    // Nodes wrote some of this, and a terminal must not obey it.
    let printable = |letter: &char| *letter == '\n' || !letter.is_control();
    (lines.join("\n") + "\n")
        .chars()
        .filter(printable)
        .collect()
}

pub fn page(history: &History, findings: &Findings) -> String {
    let (verdict, style) = (findings.verdict().word(), include_str!("page.css"));
    let mut body = format!(
        "<h1>Quorate under faults: <span class={verdict}>{verdict}</span></h1>\
         <p>{}</p><pre>{}</pre>",
        totals(history),
        escape(&history.start.command),
    );
    for doubt in &findings.doubts {
        body += &format!("<p class=inconclusive>{}</p>", escape(doubt));
    }
    body += &chart::charts(history, findings);
    for violation in &findings.violations {
        let (checker, message) = (violation.checker, escape(&violation.message));
        body +=
            &format!("<h2 class=invalid>Violation: {checker}</h2><p class=message>{message}</p>");
        let head = ["Time (s)", "Node", "Subject", "Request", "Answer", "Log"];
        body += &table(head, violation.calls.iter().map(cells));
    }
    let fault = |injection: &Injection| {
        [
            span(injection.began_us, injection.healed_us),
            workload::name(&injection.fault),
            Vec::from_iter(injection.nodes.iter().map(|&node| name(node))).join(" "),
            if injection.took_effect { "yes" } else { "no" }.into(),
        ]
    };
    if !history.injections.is_empty() {
        let head = ["Time (s)", "Fault", "Nodes", "Took effect"];
        body += "<h2>Faults</h2>";
        body += &table(head, history.injections.iter().map(fault));
    }
    let counts = findings.counts.iter();
    let counts = counts.map(|(what, count)| [what.to_string(), count.to_string()]);
    body += "<h2>What was judged</h2>";
    body += &table(["Evidence", "Count"], counts);
    format!(
        "<!doctype html><html lang=en><meta charset=utf-8>\
         <meta name=viewport content='width=device-width'>\
         <title>Quorate under faults: {verdict}</title><style>{style}</style>{body}</html>\n"
    )
}

/// The bands of the throughput chart, from the bottom.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Done,
    Refused,
    NotApplied,
    Unknown,
}

impl Outcome {
    const ALL: [Outcome; 4] = [Self::Done, Self::Refused, Self::NotApplied, Self::Unknown];

    fn of(call: &Call) -> Outcome {
        match call.answer {
            Answer::Refused { .. } | Answer::Rejected(_) => Outcome::Refused,
            Answer::NotApplied(_) => Outcome::NotApplied,
            Answer::Unknown(_) | Answer::Malformed(_) => Outcome::Unknown,
            _ => Outcome::Done,
        }
    }

    fn label(self) -> &'static str {
        ["done", "refused", "not applied", "unknown"][self as usize]
    }
}

fn totals(history: &History) -> String {
    let mut counts = BTreeMap::new();
    for call in &history.calls {
        *counts.entry(Outcome::of(call)).or_insert(0) += 1;
    }
    let counts = (counts.iter()).map(|(outcome, count)| format!("{count} {}", outcome.label()));
    let counts = Vec::from_iter(counts).join(", ");
    // A workload with none never met its limit, and so showed little.
    let refusals = history.start.workloads.iter().map(|workload| {
        let own = history
            .calls
            .iter()
            .filter(|call| call.workload == *workload);
        let refused = own.filter(|call| matches!(call.answer, Answer::Refused { .. }));
        format!("{} {}", workload::name(workload), refused.count())
    });
    let refusals = Vec::from_iter(refusals).join(", ");
    format!(
        "{} calls: {counts}. Refused by a limit: {refusals}",
        history.calls.len()
    )
}

fn span(from_us: u64, to_us: u64) -> String {
    format!("{:.3}–{:.3}", from_us as f64 / 1e6, to_us as f64 / 1e6)
}

fn cells(call: &Call) -> [String; 6] {
    let mut answer = plain(&call.answer);
    for level in &call.limits {
        answer += &format!(", {} {}/{}", level.name, level.used, level.limit);
    }
    let place = call.place.map(|place| {
        let time = jiff::Timestamp::from_millisecond(place.at_ms as i64).unwrap_or_default();
        format!("{}.{} at {time:.3}", place.index, place.offset)
    });
    [
        span(call.sent_us, call.answered_us),
        name(call.node),
        format!("{}-{}", workload::name(&call.workload), call.subject),
        plain(&call.request),
        answer,
        place.unwrap_or_default(),
    ]
}

/// A request or an answer as `reserve cost 3, ttl_ms 200`.
fn plain(value: &impl serde::Serialize) -> String {
    use serde_json::Value;
    fn words(value: &Value) -> String {
        match value {
            Value::Object(fields) => {
                let fields = fields.iter().filter(|(_, value)| !value.is_null());
                let fields = fields.map(|(name, value)| format!("{name} {}", words(value)));
                Vec::from_iter(fields).join(", ")
            }
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }
    words(&serde_json::to_value(value).expect("calls are plain data"))
}

fn table<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let row = |cells: [String; N]| {
        let cells = cells.map(|cell| format!("<td>{}", escape(&cell)));
        format!("<tr>{}", cells.concat())
    };
    let (head, rows) = (head.join("<th>"), String::from_iter(rows.map(row)));
    match rows.is_empty() {
        true => String::new(),
        false => format!("<div class=scroll><table><tr><th>{head}{rows}</table></div>"),
    }
}

/// For the content of an element. Nothing from a history goes into an attribute.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
