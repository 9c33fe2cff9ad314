//! Amounts, grants, the journal and the export: all that a bill is made from.

mod ai_api;
mod amounts;
mod errors;
mod export;
mod grants;
mod holds;
mod import;
mod journal;
mod records;
mod replicas;
mod schedules;
mod values;
mod warnings;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};
use serde_json::{Value, json};

use crate::common::{request, with};
use crate::support::http::{Answer, holds as has_all};
use crate::support::node::Node;

const POLICY: &str = r#"
[amounts]
input_tokens = {}
output_tokens = { default = 4_096 }
micro_usd = {}

[limits]
input = { kind = "rate", window = "1m", counts = "input_tokens", per = ["account", "model"], limit = { by = "model", values = { large = 40_000 }, default = 200_000 } }
budget = { kind = "quota", period = "month", counts = "micro_usd", per = ["account"], limit = 50_000_000, rollover = { max = 25_000_000, periods = 2 }, history = 36 }
ceiling = { kind = "quota", period = "month", counts = "micro_usd", per = ["account", "team"], limit = "unlimited", overage = "cap" }
anything = { kind = "rate", window = "1m", limit = 60, per = ["key"], from_request = true }
output = { kind = "quota", period = "month", counts = "output_tokens", per = ["account"], limit = 10_000 }
units = { kind = "quota", period = "month", per = ["account"], limit = 100 }

[plans]
free = { units = 10 }
pro = { units = 1_000, input = { by = "model", values = { large = 400_000 } } }

[operations]
complete = { limits = ["input", "output", "budget", "ceiling"] }
custom = { limits = ["anything"] }
spend = { limits = ["units"] }
"#;

const INPUT: &str = "input?account=a&model=large";
const OUTPUT: &str = "output?account=a";
const BUDGET: &str = "budget?account=a";
const CEILING: &str = "ceiling?account=a&team=t";
const UNITS: &str = "units?account=a";

/// A request that the first four counters above count.
fn completion(input_tokens: u64, micro_usd: u64) -> Value {
    let keys = json!({"account": "a", "team": "t", "model": "large"});
    let amounts = json!({"input_tokens": input_tokens, "micro_usd": micro_usd});
    json!({"operation": "complete", "keys": keys, "amounts": amounts})
}

/// What those four have used.
#[track_caller]
fn used(node: &Node) -> [u64; 4] {
    [INPUT, OUTPUT, BUDGET, CEILING].map(|counter| node.usage(counter).number("/used"))
}

fn spend(cost: u64) -> Value {
    with(&request("spend", "a"), json!({"cost": cost}))
}

#[track_caller]
fn record(node: &Node, body: &Value) -> Answer {
    node.post("/v1/record", body)
}

/// To the counter [`UNITS`], with more `fields`.
#[track_caller]
fn grant(node: &Node, id: &str, units: u64, fields: Value) -> Answer {
    let body = json!({"id": id, "name": "units", "keys": {"account": "a"}, "units": units});
    node.post("/v1/grants", &with(&body, fields))
}

#[track_caller]
fn put_override(node: &Node, name: &str, body: Value) -> Answer {
    node.send("PUT", &format!("/v1/overrides/{name}"), body.to_string())
}

fn in_seconds(seconds: i64) -> String {
    let then = Timestamp::now() + SignedDuration::from_secs(seconds);
    format!("{then:.3}")
}

fn in_days(days: i64) -> String {
    in_seconds(days * 86_400)
}

/// The first day of a month, counted from this one.
fn month(from_now: i64) -> String {
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
    (today.first_of_month() + from_now.months()).to_string()
}

#[track_caller]
fn assert_holds(lines: &[Value], expected: Value) {
    let lines = json!(lines);
    assert!(has_all(&lines, &expected), "expected {expected} in {lines}");
}
