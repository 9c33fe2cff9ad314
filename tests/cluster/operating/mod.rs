//! Running a cluster as a team: the audit trail, bans, erasure, and the policy's versions.

mod audit;
mod bans;
mod erasure;
mod lists;
mod secrets;

use serde_json::{Value, json};

use crate::support::http::Answer;
use crate::support::node::Node;

const POLICY: &str = r#"
[keys]
ip = { type = "ip" }
api_key = { secret = true }
session = { header = "Cookie" }
user = { header = "X-User" }

[limits]
burst = { kind = "rate", limit = 1000, window = "1m", per = ["account"] }
hourly = { kind = "rate", limit = 1000, window = "1h", per = ["ip"], optional = true }
monthly = { kind = "quota", limit = 100, period = "month", per = ["account"], warn_at = [10] }
teams = { kind = "quota", limit = 100, period = "month", per = ["team", "account"], optional = true }
everyone = { kind = "quota", limit = 10000, period = "month" }
slots = { kind = "concurrency", limit = 1, per = ["account"] }

[plans]
pro = { monthly = 500 }

[operations]
search = { limits = ["burst", "hourly"], routes = ["GET /{account}"] }
spend = { limits = ["monthly", "teams", "everyone"] }
run = { limits = ["slots"] }
"#;

/// A call with a token, or with an empty one at a node that has none.
#[track_caller]
fn call(node: &Node, token: &str, line: &str, body: Value) -> Answer {
    let (method, path) = line.split_once(' ').unwrap();
    let body = match body {
        Value::Null => String::new(),
        Value::String(text) => text,
        body => body.to_string(),
    };
    let headers = [("quorate-token", token)];
    node.client().send(method, path, &headers, body).unwrap()
}

/// The whole audit trail, in pages of three.
#[track_caller]
fn trail(node: &Node, token: &str, order: &str) -> Vec<Value> {
    let (mut entries, mut cursor) = (Vec::new(), String::new());
    loop {
        let line = format!("GET /v1/audit?limit=3&order={order}&after={cursor}");
        let page = call(node, token, &line, json!(null)).is(200);
        entries.extend_from_slice(page["entries"].as_array().unwrap());
        if page["has_more"] == false {
            return entries;
        }
        cursor = page.string("/next_cursor");
    }
}

fn column(entries: &[Value], field: &str) -> Vec<String> {
    let text = |it: &Value| it[field].as_str().unwrap().to_owned();
    entries.iter().map(text).collect()
}
