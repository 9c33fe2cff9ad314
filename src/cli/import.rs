//! `quorate account import`: a JSON Lines file of accounts.
//!
//! A bad line costs only itself. Each line replaces its account, so to run an import again is safe.

use std::collections::HashMap;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::output::{clean, counted, note, print_line};
use super::{exit_code, file};
use crate::client::{self, Transport};
use crate::policy::MAX_COUNT;
use crate::wire::{AccountBody, MAX_BODY_BYTES};

const MAX_FILE_BYTES: usize = 1 << 30;
/// Enough for the leader to commit many accounts with each sync.
const REQUESTS_IN_FLIGHT: usize = 64;
/// Together these outlast an election or a moment of overload.
const RETRIES: usize = 4;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// An [`AccountBody`] whose id is required, and whose numbers are as exports write them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    id: Value,
    plan: Option<String>,
    seats: Option<Value>,
    #[serde(rename = "type")]
    account_type: Option<String>,
    overrides: Option<Map<String, Value>>,
    time_zone: Option<String>,
    billing_day: Option<Value>,
}

enum Setback {
    BadLine(String),
    /// Says nothing about the line, and would befall the next one too.
    Cluster(client::Error),
}

pub async fn run(client: &Transport, path: &Path, as_json: bool) -> anyhow::Result<ExitCode> {
    let text = file::read_text(path, MAX_FILE_BYTES)?;
    let name = file::name(path);
    let content = text.trim_start_matches('\u{feff}').trim();
    ensure!(
        !(content.starts_with('[') && content.ends_with(']')),
        "{name} is a JSON array, not one object on each line; `jq -c '.[]'` converts it"
    );
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} accounts, {eta} left")?;
    let progress = ProgressBar::new(filled_lines(&text).count() as u64)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);

    let mut first_lines = HashMap::new();
    let imports = filled_lines(&text).map(|(number, line)| {
        let account = read_line(line).and_then(|(id, account)| {
            match *first_lines.entry(id.clone()).or_insert(number) {
                first if first == number => Ok((id, account)),
                first => Err(format!("the id `{id}` is already on line {first}")),
            }
        });
        async move {
            match account {
                Ok((id, account)) => (number, store(client, &id, &account).await),
                Err(cause) => (number, Err(Setback::BadLine(cause))),
            }
        }
    });
    let mut imports = stream::iter(imports).buffered(REQUESTS_IN_FLIGHT);

    let (mut imported, mut bad_lines) = (0, Vec::new());
    while let Some((number, outcome)) = imports.next().await {
        match outcome {
            Ok(()) => imported += 1,
            Err(Setback::BadLine(cause)) => {
                if !as_json {
                    progress.suspend(|| note(&format!("{name}, line {number}: {}", clean(&cause))));
                }
                bad_lines.push((number, cause));
            }
            Err(Setback::Cluster(error)) => {
                return Err(anyhow!(error).context(format!(
                    "the import stopped at line {number} of {name}, and is safe to run again"
                )));
            }
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    print_line(&summary(imported, &bad_lines, as_json))?;
    Ok(exit_code(bad_lines.is_empty()))
}

fn summary(imported: usize, bad_lines: &[(usize, String)], as_json: bool) -> String {
    if as_json {
        let entry = |(line, cause): &(usize, String)| json!({"line": line, "message": cause});
        let bad_lines: Vec<Value> = bad_lines.iter().map(entry).collect();
        return json!({"imported": imported, "bad_lines": bad_lines}).to_string();
    }
    let imported = counted(imported, "account");
    match bad_lines.len() {
        0 => format!("Imported {imported}."),
        bad => format!(
            "Imported {imported}, and skipped {}.",
            counted(bad, "bad line")
        ),
    }
}

/// Files that were joined have a byte-order mark at the start of any line.
fn filled_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}'));
    (1..).zip(lines).filter(|(_, line)| !line.trim().is_empty())
}

fn read_line(text: &str) -> Result<(String, AccountBody), String> {
    if !text.trim_start().starts_with('{') {
        return Err(r#"expected one JSON object on each line, such as {"id": "acme"}"#.to_owned());
    }
    if text.len() > MAX_BODY_BYTES {
        return Err(format!("the line is over {MAX_BODY_BYTES} bytes"));
    }
    let mut json = serde_json::Deserializer::from_str(text);
    let line: Line = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let cause = without_line(error.inner());
        match error.path().iter().next() {
            Some(_) if error.inner().is_data() => format!("`{}`: {cause}", error.path()),
            _ => cause,
        }
    })?;
    json.end().map_err(|error| {
        let column = error.column();
        format!("more follows the object, at column {column}; end each one with a line feed")
    })?;
    let id = match line.id {
        Value::String(id) if id.is_empty() => return Err("`id` is empty".to_owned()),
        Value::String(id) => id,
        Value::Number(id) if !id.is_f64() => id.to_string(),
        other => whole_number(&other)
            .ok_or("`id` must be a string or a 64-bit integer")?
            .to_string(),
    };
    let count = |field: &str, value: Option<Value>| {
        let fault = |value| format!("`{field}`: expected a whole number, found {value}");
        let read = |value| whole_number(&value).ok_or_else(|| fault(value));
        value.map(read).transpose()
    };
    let mut overrides = line.overrides;
    overrides
        .iter_mut()
        .flat_map(Map::values_mut)
        .for_each(respell_numbers);
    let account = AccountBody {
        id: None,
        plan: line.plan,
        seats: count("seats", line.seats)?,
        account_type: line.account_type,
        overrides,
        time_zone: line.time_zone,
        billing_day: count("billing_day", line.billing_day)?,
    };
    Ok((id, account))
}

/// A data frame exports 12 as `12.0`, and a converted CSV as `"12"`.
fn whole_number(value: &Value) -> Option<u64> {
    if let Value::String(text) = value {
        return text.parse().ok();
    }
    let is_exact = |it: &f64| it.fract() == 0.0 && (0.0..=MAX_COUNT as f64).contains(it);
    let from_float = || value.as_f64().filter(is_exact).map(|it| it as u64);
    value.as_u64().or_else(from_float)
}

fn respell_numbers(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.values_mut().for_each(respell_numbers);
    } else if let Some(number) = whole_number(value) {
        *value = number.into();
    }
}

/// The parser sees one line, so to it every error is on line 1.
fn without_line(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let (cause, _) = message.rsplit_once(" at line ").unwrap_or((&message, ""));
    if error.is_data() {
        return cause.to_owned();
    }
    format!("not valid JSON: {cause} at column {}", error.column())
}

async fn store(client: &Transport, id: &str, account: &AccountBody) -> Result<(), Setback> {
    let mut retries = 0;
    loop {
        let Err(error) = client.put_account(id, account).await else {
            return Ok(());
        };
        match &error {
            client::Error::Invalid(_)
            | client::Error::Failed {
                status: StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE,
                ..
            } => return Err(Setback::BadLine(error.to_string())),
            // To store an account twice leaves it as once does.
            client::Error::InDoubt(_)
            | client::Error::Failed {
                status: StatusCode::SERVICE_UNAVAILABLE,
                ..
            } if retries < RETRIES => retries += 1,
            _ => return Err(Setback::Cluster(error)),
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
