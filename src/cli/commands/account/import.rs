//! `quorate account import`: stores the accounts of a file.
//!
//! A bad line costs only itself. Each line sets values and adds to none, so an import can be run again.

use std::collections::HashMap;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::{StreamExt, stream};
use reqwest::StatusCode;
use serde_json::{Map, Value, json};

use super::lines::{entries, read_entry};
use crate::cli::failure::exit_code;
use crate::cli::file;
use crate::cli::output::{clean, counted, note, print_line, progress_bar};
use crate::client::{self, Transport};

const MAX_FILE_BYTES: usize = 1 << 30;
/// Enough for the leader to commit many accounts with each sync.
const REQUESTS_IN_FLIGHT: usize = 64;
/// Together these outlast an election or a moment of overload.
const RETRIES: usize = 4;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

enum Setback {
    BadLine(String),
    /// Says nothing about the line, and would befall the next one too.
    Cluster(client::Error),
}

pub async fn run(
    client: &Transport,
    path: &Path,
    replaces: bool,
    as_json: bool,
) -> anyhow::Result<ExitCode> {
    let text = file::read_text(path, MAX_FILE_BYTES)?;
    let name = file::name(path);
    let entries = entries(&text).map_err(|why| anyhow!("{name} {why}"))?;
    let progress = progress_bar("accounts")?;
    progress.set_length(entries.len() as u64);

    let mut first_lines = HashMap::new();
    let imports = entries.into_iter().map(|(number, entry)| {
        let account = read_entry(entry).and_then(|(id, account)| {
            if let Some(first) = first_lines.get(&id) {
                return Err(format!("the id `{id}` is already on line {first}"));
            }
            first_lines.insert(id.clone(), number);
            Ok((id, account))
        });
        async move {
            match account {
                Ok((id, account)) => (number, store(client, &id, account, replaces).await),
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

/// Makes an override in a merge patch drop the bounds of the one that it replaces.
pub fn replace_whole(value: &mut Value) {
    if let Value::Object(fields) = value {
        for field in ["per_seat", "min", "max"] {
            fields.entry(field).or_insert(Value::Null);
        }
    }
}

async fn store(
    client: &Transport,
    id: &str,
    fields: Map<String, Value>,
    replaces: bool,
) -> Result<(), Setback> {
    let mut fields = Value::from(fields);
    if !replaces && let Some(Value::Object(overrides)) = fields.get_mut("overrides") {
        overrides.values_mut().for_each(replace_whole);
    }
    let mut retries = 0;
    loop {
        let Err(error) = client.store_account(id, &fields, replaces).await else {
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
